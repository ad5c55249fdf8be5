// The word is no instruction of this GPU.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a damaged-code.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void pause_briefly() { asm volatile(".long 0xbfff0007"); }
