// Built only for a GPU with XNACK on.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a:xnack+ no-code-for-target.hip -o sample.co
// $ gpudiag lint sample.co --target gfx90a:xnack-
#include <hip/hip_runtime.h>

__global__ void clear(float *values) { values[threadIdx.x] = 0; }
