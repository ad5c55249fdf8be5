// The compiler cannot tell how deep the recursion goes.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a dynamic-stack.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__global__ void series(int *values) { values[threadIdx.x] = fibonacci(values[threadIdx.x]); }
