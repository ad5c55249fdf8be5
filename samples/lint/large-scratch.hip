// Each work-item has a table of its own, indexed at run time, so it lives in scratch memory.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a large-scratch.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void look_up(int *keys) {
    int table[2048];
    for (int i = 0; i < 2048; i++) table[i] = i * i;
    keys[threadIdx.x] = table[keys[threadIdx.x] & 2047];
}
