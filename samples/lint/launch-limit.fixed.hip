// 64 x 16 fits.
//
// $ hipcc -O2 -g --offload-arch=gfx90a launch-limit.fixed.hip -o sample
// $ gpudiag run --virtual gfx90a -o capture -- ./sample
// $ gpudiag lint capture
#include <hip/hip_runtime.h>

__global__ void clear(float *tile) { tile[threadIdx.y * blockDim.x + threadIdx.x] = 0; }

int main() {
    float *tile;
    if (hipMalloc(&tile, 2048 * sizeof *tile)) return 2;
    clear<<<1, dim3(64, 16)>>>(tile);
    return hipDeviceSynchronize();
}
