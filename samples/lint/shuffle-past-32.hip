// With 32 lanes, the first step adds each value to itself.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx1030 shuffle-past-32.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void sum(const float *values, float *total) {
    float value = values[threadIdx.x];
    for (int step = 32; step > 0; step /= 2) value += __shfl_down(value, step);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, value);
}
