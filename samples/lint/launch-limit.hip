// 64 x 32 is twice what a work-group may hold. HIP refuses the launch, and nothing checks.
//
// $ hipcc -O2 -g --offload-arch=gfx90a launch-limit.hip -o sample
// $ gpudiag run --virtual gfx90a -o capture -- ./sample
// $ gpudiag lint capture
#include <hip/hip_runtime.h>

__global__ void clear(float *tile) { tile[threadIdx.y * blockDim.x + threadIdx.x] = 0; }

int main() {
    float *tile;
    if (hipMalloc(&tile, 2048 * sizeof *tile)) return 2;
    clear<<<1, dim3(64, 32)>>>(tile);
    return hipDeviceSynchronize();
}
