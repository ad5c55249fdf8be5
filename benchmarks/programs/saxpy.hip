#include <hip/hip_runtime.h>
#include <cstdlib>

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

// Arguments: elements allocated, elements used, and how many times.
int main(int, char** arguments) {
    int size = atoi(arguments[1]), n = atoi(arguments[2]);
    for (int round = atoi(arguments[3]); round > 0; round--) {
        float *x, *y;
        if (hipMalloc(&x, size * sizeof *x) || hipMalloc(&y, size * sizeof *y)) return 1;
        saxpy<<<(n + 255) / 256, 256>>>(2, x, y, n);
        if (hipFree(x) || hipFree(y)) return 1;
    }
}
