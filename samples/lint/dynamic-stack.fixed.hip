// A loop needs no stack.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a dynamic-stack.fixed.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>

__device__ int fibonacci(int n) {
    int current = 0;
    for (int next = 1; n > 0; n--) {
        next += current;
        current = next - current;
    }
    return current;
}

__global__ void series(int *values) { values[threadIdx.x] = fibonacci(values[threadIdx.x]); }
