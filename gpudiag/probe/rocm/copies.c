#include "copies.h"

#include "../allocations.h"

/* Under way until its signal is down to 0. */
static struct copy {
    const struct signal *signal;
    bool overdue;
    struct copy *next;
} *copies;

static any_call *wrapped[CALL_COUNT];
static unsigned calls_under_way;
static bool held;

/* Drops those with this signal, or else those that have finished. */
static void drop(const struct signal *signal) {
    for (struct copy **link = &copies, *copy; (copy = *link);) {
        if (signal ? copy->signal != signal : LOAD(copy->signal->value) > 0) {
            link = &copy->next;
            continue;
        }
        *link = copy->next;
        probe_free(copy);
    }
}

void copies_forget(handle signal) {
    if (signal) drop(signal_at(signal));
}

void copies_forget_all(void) { copies = NULL, calls_under_way = 0, held = false; }
void copies_hold(bool hold) { held = hold; }

void copies_give_up(void) {
    for (struct copy *copy = copies; copy; copy = copy->next) copy->overdue = true;
}

enum state copies_state(void) {
    drop(NULL);
    for (const struct copy *copy = copies; copy; copy = copy->next)
        if (!copy->overdue) return BUSY;
    return calls_under_way ? BUSY : copies ? NOT_WORTH_WAITING : DRAINED;
}

static void remember(handle signal) {
    const struct signal *place = signal_at(signal);
    struct copy *copy = place && allocation_readable(place, sizeof *place) ? probe_allocate(sizeof *copy) : NULL;
    if (copy) *copy = (struct copy){place, false, copies}, copies = copy;
}

/* A copy of no bytes never touches its signal. */
static void each_signal(enum call call, const word *a, void (*visit)(handle signal)) {
    if ((call == CALL_amd_memory_async_copy || call == CALL_amd_memory_async_copy_on_engine) && a[4]) visit(a[7]);
    if (call == CALL_amd_memory_async_copy_rect) visit(a[9]);
    if (call != CALL_amd_memory_async_batch_copy) return;
    const struct copy_operation *operation = (const void *)a[0];
    for (uint32_t left = a[1]; left && readable(operation, sizeof *operation); left--, operation++)
        if (operation->version == COPY_OPERATION_VERSION) visit(operation->completion);
}

/* It counts from before it waits, so the next serialised kernel cannot get in ahead of it. */
static status follow(enum call call, const word *a) {
    {
        LOCKED;
        drop(NULL);
        each_signal(call, a, remember);
        calls_under_way++;
        for (uint64_t pause = 0; held;) pause = pause_with_backoff(pause);
    }
    status error = wrapped[call](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]);
    LOCKED;
    calls_under_way--;
    if (error) each_signal(call, a, copies_forget);
    return error;
}

#define FOLLOWED(X)                                                                               \
    X(memory_copy) X(amd_memory_fill) X(amd_memory_async_copy) X(amd_memory_async_copy_on_engine) \
    X(amd_memory_async_copy_rect) X(amd_memory_async_batch_copy)
#define WRAPPER(name)                                                                                             \
    static status follow_##name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j) { \
        return follow(CALL_##name, (const word[]){a, b, c, d, e, f, g, h, i, j});                                 \
    }
FOLLOWED(WRAPPER)

void copies_attach(void) {
    if (!(selectors_in_use() & CONTROLS_THAT_WAIT_AFTER)) return;
#define INSTALL(name) wrapped[CALL_##name] = hsa_replace(CALL_##name, follow_##name);
    FOLLOWED(INSTALL)
}
