// The bounds are what the registers allow.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx906 launch-bounds.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void __launch_bounds__(256) tuned(float *values) {
    asm volatile("v_mov_b32 v255, 0" ::: "v255");
    values[threadIdx.x] = 0;
}
