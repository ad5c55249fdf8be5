// Lane 0 gets the sum of only 32 of the 64 lanes.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a shuffle-stops-at-32.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void sum(const float *values, float *total) {
    float value = values[threadIdx.x];
    for (int step = 16; step > 0; step /= 2) value += __shfl_down(value, step);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, value);
}
