// The work-group shares one table in LDS.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a large-scratch.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void look_up(int *keys) {
    __shared__ int table[2048];
    for (int i = threadIdx.x; i < 2048; i += blockDim.x) table[i] = i * i;
    __syncthreads();
    keys[threadIdx.x] = table[keys[threadIdx.x] & 2047];
}
