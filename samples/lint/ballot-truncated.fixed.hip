// All 64 votes are counted.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a ballot-truncated.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void count_positive(const float *values, int *count) {
    unsigned long long votes = __ballot(values[threadIdx.x] > 0);
    if (threadIdx.x % warpSize == 0) atomicAdd(count, __popcll(votes));
}
