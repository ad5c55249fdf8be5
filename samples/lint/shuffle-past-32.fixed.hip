// The first step follows the wavefront size.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx1030 shuffle-past-32.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void sum(const float *values, float *total) {
    float value = values[threadIdx.x];
    for (int step = warpSize / 2; step > 0; step /= 2) value += __shfl_down(value, step);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, value);
}
