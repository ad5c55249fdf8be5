// The kernel follows warpSize, and its launch still says 32: the missing lanes read as 0.
//
// $ hipcc -O2 -g --offload-arch=gfx90a half-wavefront.hip -o sample
// $ gpudiag run --virtual gfx90a -o capture -- ./sample
// $ gpudiag lint capture
#include <hip/hip_runtime.h>

__global__ void smallest(int *result) {
    int value = threadIdx.x + 100;
    for (int step = warpSize / 2; step > 0; step /= 2) value = min(value, __shfl_down(value, step));
    if (threadIdx.x == 0) *result = value;
}

int main() {
    int *result, found = 0;
    if (hipMalloc(&result, sizeof found)) return 2;
    smallest<<<1, 32>>>(result);
    if (hipMemcpy(&found, result, sizeof found, hipMemcpyDeviceToHost)) return 2;
    printf("the smallest is %d\n", found);
}
