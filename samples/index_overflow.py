"""A 32-bit index overflows in a 3 GiB image, and turns negative."""

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "memory-fault"}
SOURCE = """
__global__ void clear_row(unsigned char* pixels, unsigned row, unsigned width) {
    int start = row * width;
    pixels[start + (long)threadIdx.x] = 0;
}
"""
HEIGHT, WIDTH = 49152, 65536


def main() -> None:
    [clear_row] = build(SOURCE, "clear_row")
    pixels = malloc(HEIGHT * WIDTH, "B")
    for row in (0, 20000, 40000):
        launch(clear_row, 1, 256, pixels, row, WIDTH)
        synchronize()


if __name__ == "__main__":
    main()
