"""A large local array needs more scratch memory than the GPU has left."""

from gpudiag.samples._hip import build, launch, malloc, synchronize

SOURCE = """
__global__ void first(int* out) { out[0] = 1; }

__global__ void sort_locally(int* out, int pick) {
    volatile int local[30000];
    local[pick] = threadIdx.x;
    out[threadIdx.x] = local[pick];
}
"""
DEMO = {"shows": "queue-error", "virtual": "vram=512M"}


def main() -> None:
    first, sort_locally = build(SOURCE, "first", "sort_locally")
    out = malloc(80 << 20, "i")
    launch(first, 1, 64, out)
    launch(sort_locally, 4096, 256, out, 7)
    synchronize()


if __name__ == "__main__":
    main()
