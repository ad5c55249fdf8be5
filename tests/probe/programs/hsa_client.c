/* A program that uses ROCr with no HIP above it: hsa_client SCENARIO [COUNT]. */
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) \
    if ((call) != HSA_STATUS_SUCCESS) puts(#call), exit(3)

static hsa_agent_t gpu;
static hsa_amd_memory_pool_t pool;

static hsa_status_t keep_agent(hsa_agent_t agent, void *unused) { return gpu = agent, HSA_STATUS_SUCCESS; }
static hsa_status_t keep_first_pool(hsa_amd_memory_pool_t first, void *unused) {
    return pool = first, HSA_STATUS_INFO_BREAK;
}

static void start(void) {
    CHECK(hsa_init());
    CHECK(hsa_iterate_agents(keep_agent, NULL));
    hsa_amd_agent_iterate_memory_pools(gpu, keep_first_pool, NULL);
}

static void *allocate(size_t size) {
    void *memory;
    CHECK(hsa_amd_memory_pool_allocate(pool, size, 0, &memory));
    return memory;
}

static hsa_queue_t *new_queue(void) {
    hsa_queue_t *queue;
    CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue));
    return queue;
}

/* No kernel, no arguments, no callback and a work-group that is too large. */
static void wild_packet(void) {
    hsa_queue_t *queue = new_queue();
    hsa_signal_t done;
    CHECK(hsa_signal_create(1, 0, NULL, &done));
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    hsa_kernel_dispatch_packet_t *packet = queue->base_address;
    *packet = (hsa_kernel_dispatch_packet_t){HSA_PACKET_TYPE_INVALID,
                                             1,
                                             2048,
                                             1,
                                             1,
                                             0,
                                             2048,
                                             1,
                                             1,
                                             .kernel_object = 0x5000,
                                             .kernarg_address = (void *)0x6000,
                                             .completion_signal = done};
    __atomic_store_n(&packet->header, HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
    hsa_signal_store_relaxed(queue->doorbell_signal, index);
    sleep(20); /* the runtime aborts meanwhile */
}

int main(int argc, char **argv) {
    long count = argc > 2 ? atol(argv[2]) : 0;
    void *memory;
    if (!strcmp(argv[1], "idle")) return 0;
    start();
    if (!strcmp(argv[1], "wild-packet")) wild_packet();
    if (!strcmp(argv[1], "failures")) {
        hsa_queue_t *queue;
        printf("%d\n", hsa_amd_memory_pool_allocate(pool, 0, 0, &memory));
        printf("%d\n", hsa_amd_memory_async_copy(NULL, gpu, (void *)0x1000, gpu, 24, 0, NULL, (hsa_signal_t){0}));
        printf("%d\n", hsa_queue_create(gpu, 100, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    }
    if (!strcmp(argv[1], "churn")) {
        allocate(7);
        for (long i = 0; i < count; i++) CHECK(hsa_amd_memory_pool_free(allocate(8 + i)));
    }
    for (long i = 0; !strcmp(argv[1], "queues") && i < count; i++) CHECK(hsa_queue_destroy(new_queue()));
    if (!strcmp(argv[1], "restart")) {
        new_queue(), allocate(111);
        CHECK(hsa_shut_down());
        usleep(250000); /* the watcher looks meanwhile */
        start();
        new_queue(), allocate(222);
    }
    return 0;
}
