"""Submits ten packets through HSA, of which the sixth is as the argument says."""

import ctypes
import sys

from gpudiag.samples._hip import compile_kernels, download, upload
from gpudiag.samples._hsa import HsaQueue

SOURCE = """
__global__ void count(int* total) { atomicAdd(total, 1); }

__global__ __launch_bounds__(64) void greedy(int* total) { asm volatile("v_mov_b32 v255, 0" ::: "v255"); }

__global__ void deep(int* total) {
    volatile int table[100];
    table[threadIdx.x] = 1;
    atomicAdd(total, table[threadIdx.x]);
}
"""

count, greedy, deep = compile_kernels(SOURCE, "count", "greedy", "deep")
queue, total = HsaQueue(), upload([0], "i")
kernel, block, lds = {
    "registers": (greedy, 1024, 0),
    "fewer-registers": (greedy, 256, 0),
    "lds": (count, 64, 65537),
    "workgroup": (count, 1025, 0),
    "scratch": (deep, 64, 0),
    "no-doorbell": (count, 64, 0),
}[sys.argv[1]]
if sys.argv[1] == "no-doorbell":
    queue._doorbell = queue._make("signal_create", ctypes.c_uint64(0), 0, None)
for number in range(10):
    queue.launch(kernel, 1, block, total, lds=lds) if number == 5 else queue.launch(count, 1, 64, total)
queue.run()
print(download(total)[0])
