"""A gather that faults on indices which an earlier kernel got wrong.

The verdict names `gather`, which is innocent. `gpudiag bisect` names `make_indices` beside it.
"""

from gpudiag.samples._hip import build, download, launch, malloc, upload

DEMO = {"shows": "memory-fault"}

SOURCE = """
// Marks a missing row with -1, which is four billion once it is unsigned.
__global__ void make_indices(unsigned* indices, int count, int rows) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) indices[i] = i < rows ? rows - 1 - i : -1;
}

__global__ void gather(float* out, const float* table, const unsigned* indices, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = table[indices[i]];
}

__global__ void scale(float* data, float factor) { data[threadIdx.x] *= factor; }
__global__ void shift(float* data, float offset) { data[threadIdx.x] += offset; }
__global__ void clamp_above(float* data, float most) { data[threadIdx.x] = fminf(data[threadIdx.x], most); }
"""
ROWS, COUNT = 200, 256


def main() -> None:
    make_indices, gather, scale, shift, clamp_above = build(
        SOURCE, "make_indices", "gather", "scale", "shift", "clamp_above"
    )
    table, weights = upload(range(ROWS)), upload([1.0] * COUNT)
    indices, out = upload([0] * COUNT, "I"), malloc(COUNT)
    launch(make_indices, 1, COUNT, indices, COUNT, ROWS)
    for _ in range(4):
        launch(scale, 1, ROWS, table, 0.5)
        launch(shift, 1, COUNT, weights, 1.0)
        launch(clamp_above, 1, COUNT, weights, 3.0)
    launch(gather, 1, COUNT, out, table, indices, COUNT)
    launch(scale, 1, COUNT, out, 2.0)
    print("first rows:", download(out)[:4])


if __name__ == "__main__":
    main()
