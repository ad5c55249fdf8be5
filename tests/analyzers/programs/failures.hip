// Host-side ways to fail, chosen by the first argument.
#include <hip/hip_runtime.h>

#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

struct Extent { int rows, cols; };

__global__ void scale(float* values, Extent extent, float factor) { values[threadIdx.x] *= factor; }
__global__ void probe_limit() {}
__global__ void poke(float* target) { *target = 1; }

static sigjmp_buf recovery;

__attribute__((noinline)) void write_through(volatile int* pointer) {
    *pointer = 1;  // the segfault
}

int main(int, char** words) {
    std::string way = words[1];
    float* values;
    hipMalloc(&values, 4096);
    scale<<<1, 64>>>(values, {3, 4}, 2);
    hipDeviceSynchronize();
    if (way == "refused") {
        scale<<<1, dim3(64, 32)>>>(values, {317, 12}, 0.5f);  // the refusal
    } else if (way == "overflow") {
        scale<<<1, dim3(2048, 2048, 1024)>>>(values, {317, 12}, 0.5f);
        for (int i = 0; i < 30; i++) scale<<<1, 64>>>(values, {1, 1}, 1);
    } else if (way == "probe-then-fault") {
        probe_limit<<<1, 2048>>>();
        poke<<<1, 1>>>(nullptr);
    } else if (way == "unchecked-malloc") {
        float* huge = nullptr;
        hipMalloc(&huge, 1ul << 44);
        poke<<<1, 1>>>(huge);
    } else if (way == "segfault") {
        write_through(nullptr);
    } else if (way == "throw") {
        throw std::runtime_error("bad checkpoint");
    } else if (way == "survive") {
        signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
        if (!sigsetjmp(recovery, 1)) write_through(nullptr);
    } else if (way == "second-copy") {
        if (!dlopen(words[2], RTLD_NOW)) return 3;
        abort();
    } else if (way == "sleep") {
        pause();
    } else if (way == "busy") {
        for (;;) {
            scale<<<1, 64>>>(values, {1, 1}, 1);
            hipDeviceSynchronize();
        }
    }
    hipDeviceSynchronize();
}
