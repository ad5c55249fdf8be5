"""A row stride given in bytes, not elements, runs far past the end of a buffer."""

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "memory-fault"}
SOURCE = """
__global__ void fill(float* values, int count, float value) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = value;
}

__global__ void clear_first_column(float* matrix, int rows, int stride) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) matrix[(size_t)row * stride] = 0;
}
"""
ROWS, COLS = 1024, 1024


def main() -> None:
    fill, clear_first_column = build(SOURCE, "fill", "clear_first_column")
    matrix, bias = malloc(ROWS * COLS), malloc(COLS)
    launch(clear_first_column, ROWS // 256, 256, matrix, ROWS, 4 * COLS)
    launch(fill, COLS // 256, 256, bias, COLS, 0.5)
    synchronize()


if __name__ == "__main__":
    main()
