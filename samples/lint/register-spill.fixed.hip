// With bounds of 256 it may have 256 VGPRs.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx906 register-spill.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void __launch_bounds__(256) reverse(volatile float *values) {
    float held[100];
#pragma unroll
    for (int i = 0; i < 100; i++) held[i] = values[threadIdx.x + 256 * i];
#pragma unroll
    for (int i = 0; i < 100; i++) values[threadIdx.x + 256 * i] = held[99 - i];
}
