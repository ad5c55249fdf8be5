// The assembly claims 256 VGPRs, which leaves room for 256 work-items, not 512.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx906 launch-bounds.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void __launch_bounds__(512) tuned(float *values) {
    asm volatile("v_mov_b32 v255, 0" ::: "v255");
    values[threadIdx.x] = 0;
}
