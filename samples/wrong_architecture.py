"""A module built for gfx1011 is loaded on a GPU of another architecture."""

from gpudiag.samples._hip import build

DEMO = {"shows": "no-code-for-gpu", "harmless": True}
SOURCE = """
__global__ void zero(float* out) { out[threadIdx.x] = 0; }
"""


def main() -> None:
    build(SOURCE, "zero", target="gfx1011")


if __name__ == "__main__":
    main()
