"""An ordinary host array is passed to a kernel without being copied."""

import array

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "memory-fault"}
SOURCE = """
__global__ void square(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x] * in[threadIdx.x]; }
"""


def main() -> None:
    [square] = build(SOURCE, "square")
    on_host = array.array("f", range(1 << 18))
    launch(square, 1, 64, malloc(64), on_host.buffer_info()[0])
    synchronize()


if __name__ == "__main__":
    main()
