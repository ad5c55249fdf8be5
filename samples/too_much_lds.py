"""Static and dynamic LDS each fit, but not together. HIP lets it through, and the queue stops."""

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "queue-error"}
SOURCE = """
__global__ void histogram(int* out, int bins) {
    __shared__ int staged[8192];
    extern __shared__ int counts[];
    staged[threadIdx.x * 31 % 8192] = counts[threadIdx.x % bins] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = staged[threadIdx.x * 31 % 8192] + counts[0];
}
"""


def main() -> None:
    [histogram] = build(SOURCE, "histogram")
    out = malloc(256, "i")
    for bins in (256, 10000, 256):
        launch(histogram, 1, 256, out, bins, lds=4 * bins)
    synchronize()


if __name__ == "__main__":
    main()
