"""A column reduction whose block is wavefront × 32: 1,024 on NVIDIA, and 2,048 on AMD.

Modelled on a failure in TensorFlow's ROCm port. The packets go straight to an HSA queue, so the GPU is the first to
see the mistake, and the runtime aborts without naming a kernel. COLUMN_REDUCE_SIMPLE=1 picks the simple kernel.
"""

import ctypes
import os

from gpudiag.samples._hip import attribute, compile_kernels, download, upload
from gpudiag.samples._hsa import HsaQueue

DEMO = {"shows": "queue-error"}
SOURCE = """
struct Extent { int rows, cols; };

__global__ void scale(float* data, float factor, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) data[i] *= factor;
}

// Up to 16 columns: one block, in which each wavefront sums every 32nd row.
template <typename T> __global__ void column_reduce(T* out, const T* in, Extent extent) {
    __shared__ T partial[32][16];
    int col = threadIdx.x;
    if (col < extent.cols) {
        T sum = 0;
        for (int row = threadIdx.y; row < extent.rows; row += blockDim.y) sum += in[row * extent.cols + col];
        partial[threadIdx.y][col] = sum;
    }
    __syncthreads();
    if (threadIdx.y == 0 && col < extent.cols) {
        T sum = 0;
        for (int y = 0; y < blockDim.y; y++) sum += partial[y][col];
        out[col] = sum;
    }
}

// More columns: one block for each wavefront's width of them.
template <typename T> __global__ void column_reduce_wide(T* out, const T* in, Extent extent) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= extent.cols) return;
    T sum = 0;
    for (int row = threadIdx.y; row < extent.rows; row += blockDim.y) sum += in[row * extent.cols + col];
    atomicAdd(&out[col], sum);
}

template <typename T> __global__ void column_reduce_simple(T* out, const T* in, Extent extent) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= extent.cols) return;
    T sum = 0;
    for (int row = 0; row < extent.rows; row++) sum += in[row * extent.cols + col];
    out[col] = sum;
}
"""


class Extent(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("cols", ctypes.c_int))


def main() -> None:
    names = ("scale", "column_reduce<float>", "column_reduce_wide<float>", "column_reduce_simple<float>")
    scale, narrow, wide, simple = compile_kernels(SOURCE, *names)
    wavefront = attribute("WarpSize")
    queue = HsaQueue()
    results = []
    for extent, steps in ((Extent(317, 12), 40), (Extent(40, 96), 38)):
        matrix = upload([1.0] * (extent.rows * extent.cols))
        sums = upload([0.0] * extent.cols)
        for step in range(steps):
            queue.launch(scale, -(-matrix.count // 256), 256, matrix, 0.5 if step % 2 else 2.0, matrix.count)
        blocks = -(-extent.cols // wavefront)
        if os.environ.get("COLUMN_REDUCE_SIMPLE") == "1":
            queue.launch(simple, blocks, wavefront, sums, matrix, extent)
        else:
            queue.launch(narrow if extent.cols <= 16 else wide, blocks, (wavefront, 32), sums, matrix, extent)
        results.append(sums)
    queue.launch(scale, 1, 256, sums, 1 / extent.rows, sums.count)
    queue.run()
    print("first column: sum", download(results[0])[0], "and mean", download(results[1])[0])


if __name__ == "__main__":
    main()
