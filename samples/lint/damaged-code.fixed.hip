// The assembler encodes the instruction.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a damaged-code.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__global__ void pause_briefly() { asm volatile("s_nop 7"); }
