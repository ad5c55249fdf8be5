// The buffer holds every argument.
//
// $ hipcc --genco -O2 --offload-arch=gfx90a argument-size.fixed.hip -o sample.co
// $ hipcc -O2 -g --offload-arch=gfx90a argument-size.fixed.hip -o sample
// $ gpudiag run --virtual gfx90a -o capture -- ./sample
// $ gpudiag lint capture
#include <hip/hip_runtime.h>

extern "C" __global__ void fill(int *out, long value) { *out = value; }

int main() {
    struct { int *out; long value; } arguments = {};
    size_t size = sizeof arguments;
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &arguments, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     HIP_LAUNCH_PARAM_END};
    hipModule_t module;
    hipFunction_t function;
    return hipMalloc(&arguments.out, sizeof(int)) || hipModuleLoad(&module, "sample.co") ||
           hipModuleGetFunction(&function, module, "fill") ||
           hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, nullptr, nullptr, extra) || hipDeviceSynchronize();
}
