"""The host writes through a null pointer after the GPU's work has finished."""

import ctypes

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "host-crash"}
SOURCE = """
__global__ void iota(int* out) { out[threadIdx.x] = threadIdx.x; }
"""


def main() -> None:
    [iota] = build(SOURCE, "iota")
    launch(iota, 1, 64, malloc(64, "i"))
    synchronize()
    ctypes.memset(0, 0, 256)


if __name__ == "__main__":
    main()
