"""Frees a buffer through HSA, which unlike hipFree does not wait for the kernel that was given it."""

import ctypes

from gpudiag.samples._hip import build, launch, malloc, synchronize

[fill] = build("__global__ void fill(float* values) { *values = 1; }", "fill")
values = malloc(2 << 20)
free = ctypes.CDLL("libhsa-runtime64.so.1").hsa_amd_memory_pool_free
launch(fill, 1, 1, values)
free(values)
synchronize()
