// The ballot has 64 bits, and the votes of lanes 32 to 63 are dropped.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a ballot-truncated.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void count_positive(const float *values, int *count) {
    unsigned votes = __ballot(values[threadIdx.x] > 0);
    if (threadIdx.x % warpSize == 0) atomicAdd(count, __popc(votes));
}
