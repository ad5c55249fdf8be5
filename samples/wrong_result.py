"""A wrong total with no error at all: a kernel clears more than its own part of a shared buffer.

The program exits 1, and the GPU reports nothing. `gpudiag bisect --check 'exit $GPUDIAG_STATUS'` names the kernel.
"""

import sys

from gpudiag.samples._hip import build, download, launch, upload

DEMO = {"shows": "none"}

SOURCE = """
__global__ void fill(float* data, float value) { data[threadIdx.x] = value; }
__global__ void scale(float* data, float factor) { data[threadIdx.x] *= factor; }

// `size` is in bytes, and is taken for a count of floats.
__global__ void clear_counters(float* counters, int size) {
    for (int i = threadIdx.x; i < size; i += blockDim.x) counters[i] = 0;
}

__global__ void sum(float* total, const float* data) { atomicAdd(total, data[threadIdx.x]); }
"""
COUNTERS, COUNT = 16, 256


def main() -> None:
    fill, scale, clear_counters, add_up = build(SOURCE, "fill", "scale", "clear_counters", "sum")
    arena, total = upload([0.0] * (COUNTERS + COUNT)), upload([0.0])
    data = arena.at(COUNTERS)
    launch(fill, 1, COUNT, data, 1.0)
    launch(clear_counters, 1, 64, arena, 4 * COUNTERS)
    launch(scale, 1, COUNT, data, 2.0)
    launch(add_up, 1, COUNT, total, data)
    [result] = download(total)
    print(f"total {result:g}, expected {2 * COUNT}")
    sys.exit(result != 2 * COUNT)


if __name__ == "__main__":
    main()
