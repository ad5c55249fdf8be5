"""A module built for gfx906 is loaded on a GPU of another architecture."""

from gpudiag.samples._hip import build

SOURCE = """
__global__ void zero(float* out) { out[threadIdx.x] = 0; }
"""


def main() -> None:
    build(SOURCE, "zero", target="gfx906")


if __name__ == "__main__":
    main()
