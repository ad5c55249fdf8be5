// Copies on the DMA engines, beside kernels: copies SCENARIO.
#include <hip/hip_runtime.h>
#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

#include <functional>
#include <string>
#include <thread>

#define CHECK(call) \
    if (call) puts(#call), exit(3)

extern "C" __global__ void add(long *total) { *total += 1; }
extern "C" __global__ void await_host(volatile long *flag) {
    while (!*flag) __builtin_amdgcn_s_sleep(1);
}

static const size_t SIZE = 1 << 20;
static void *const UNMAPPED = (void *)0x7000000;
static hsa_agent_t cpu, gpu;
static long *total, *host, *device;

static hsa_status_t keep_agent(hsa_agent_t agent, void *) {
    hsa_device_type_t type;
    (hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type), type == HSA_DEVICE_TYPE_GPU ? gpu : cpu) = agent;
    return HSA_STATUS_SUCCESS;
}

static hsa_signal_t new_signal() {
    hsa_signal_t signal;
    CHECK(hsa_signal_create(1, 0, nullptr, &signal));
    return signal;
}

static hsa_status_t copy(void *to, size_t size, hsa_signal_t done, hsa_signal_t after = {}) {
    const hsa_signal_t *dependency = after.handle ? &after : nullptr;
    return hsa_amd_memory_async_copy(to, gpu, host, cpu, size, !!dependency, dependency, done);
}

static void await(hsa_signal_t signal) {
    while (hsa_signal_load_scacquire(signal) > 0) usleep(1000);
}

static void later(int milliseconds, std::function<void()> action) {
    std::thread([=] { usleep(1000 * milliseconds), action(); }).detach();
}

static void fault_from_before() {
    hsa_signal_t start = new_signal();
    CHECK(copy(UNMAPPED, 64, new_signal(), start));
    later(500, [=] { hsa_signal_store_screlease(start, 0); });
    await_host<<<1, 1>>>(total);
    sleep(20); // the runtime aborts meanwhile
}

static void fault_from_another_thread() {
    later(500, [] { copy(UNMAPPED, 64, new_signal()); });
    later(1500, [] { *total = 1; });
    await_host<<<1, 1>>>(total);
    sleep(20);
}

static void starts_after_the_launches() {
    hsa_signal_t start = new_signal(), done = new_signal();
    CHECK(copy(device, SIZE, done, start));
    add<<<1, 1>>>(total);
    add<<<1, 1>>>(total);
    hsa_signal_store_screlease(start, 0);
    await(done);
    add<<<1, 1>>>(total);
}

// At each launch the signal is above 0 or gone, with no copy under way.
static void signals() {
    hsa_signal_t done = new_signal();
    CHECK(copy(device, 0, done));
    add<<<1, 1>>>(total);
    CHECK(!copy(nullptr, SIZE, done));
    add<<<1, 1>>>(total);
    CHECK(copy(device, SIZE, done));
    await(done);
    hsa_signal_store_relaxed(done, 1);
    add<<<1, 1>>>(total);
    CHECK(copy(device, SIZE, done));
    await(done);
    CHECK(hsa_signal_destroy(done));
    new_signal();
    add<<<1, 1>>>(total);
}

static void hip_threads() {
    auto rounds = [](bool launching) {
        hipStream_t stream;
        CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
        for (int round = 0; round < 40; round++) {
            CHECK(hipMemcpyAsync(device, host, SIZE, hipMemcpyHostToDevice, stream));
            if (launching) add<<<1, 1, 0, stream>>>(total);
        }
        CHECK(hipStreamSynchronize(stream));
    };
    std::thread copier(rounds, false);
    rounds(true);
    copier.join();
}

int main(int, char **argv) {
    std::string name = argv[1];
    CHECK(hipHostMalloc(&total, sizeof *total));
    CHECK(hipHostMalloc(&host, SIZE));
    CHECK(hipMalloc(&device, SIZE));
    CHECK(hsa_iterate_agents(keep_agent, nullptr));
    *total = 1;
    await_host<<<1, 1>>>(total); // the first launch is slow
    CHECK(hipDeviceSynchronize());
    *total = 0;
    if (name == "fault-from-before") fault_from_before();
    if (name == "fault-from-another-thread") fault_from_another_thread();
    if (name == "starts-after-the-launches") starts_after_the_launches();
    if (name == "signals") signals();
    if (name == "hip-threads") hip_threads();
    CHECK(hipDeviceSynchronize());
    printf("total %ld\n", *total);
}
