// Without bounds the kernel must suit 1,024 work-items, so it gets 64 VGPRs for 100 live values.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx906 register-spill.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void reverse(volatile float *values) {
    float held[100];
#pragma unroll
    for (int i = 0; i < 100; i++) held[i] = values[threadIdx.x + 256 * i];
#pragma unroll
    for (int i = 0; i < 100; i++) values[threadIdx.x + 256 * i] = held[99 - i];
}
