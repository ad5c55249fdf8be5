// Four conversions surround two operations.
//
// $ hipcc --genco -O2 -g --offload-arch=gfx90a half-via-float.hip -o sample.co
// $ gpudiag lint sample.co
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>

__global__ void scale_sum(__half *a, const __half *b, const __half *c) {
    int i = threadIdx.x;
    a[i] = __float2half((__half2float(a[i]) + __half2float(b[i])) * __half2float(c[i]));
}
