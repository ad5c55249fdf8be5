#include "gates.h"

#include <inttypes.h>

#include "../event.h"
#include "../process.h"
#include "../snapshots.h"
#include "../writer.h"
#include "packets.h"
#include "progress.h"

#define DEFAULT_WAIT_SECONDS 10
#define SHORTEST_PAUSE 10000
#define LONGEST_PAUSE MILLISECOND
#define LATE_FAULT_GRACE (250 * MILLISECOND)
#define LOOKS_BEFORE_UNGATING 10

bool gate_wanted(const struct queue *queue, uint64_t count) {
    /* A producer that waits for room for a whole ring's worth would wait for ever behind a gate. */
    uint64_t size = queue->hardware->size;
    return selectors_in_use() & ~CONTROL_STACKS && (count + 2 < size || count > size);
}

static uint64_t pause_and_lengthen(uint64_t pause) {
    probe_pause(pause);
    return pause < LONGEST_PAUSE ? pause + pause / 2 : pause;
}

/* A reservation that has stood still for a second is passed over: its thread may need a lock that ours holds. */
static bool another_has_turn(void) {
    for (const struct queue *queue = queues; queue; queue = queue->next)
        for (const struct reservation *other = queue->reservations; other; other = other->later)
            if (other->gated && other->thread != thread_id() && (other->busy || other->looks < LOOKS_BEFORE_UNGATING))
                return true;
    return false;
}

void gate_await_turn(void) {
    for (uint64_t pause = SHORTEST_PAUSE; another_has_turn() && !header->errors;) pause = pause_and_lengthen(pause);
}

enum drained { DRAINED, BUSY, ONLY_OVERDUE };

static enum drained look_at_all(void) {
    enum drained state = DRAINED;
    for (struct queue *queue = queues; queue; queue = queue->next) {
        progress_look(queue);
        if (progress_drained(queue)) queue->overdue = false;
        else if (!queue->overdue) state = BUSY;
        else if (state == DRAINED) state = ONLY_OVERDUE;
    }
    return state;
}

/* Waits for every kernel on every queue. One may itself be waiting for something that the host has yet to do, so
 * the wait has an end, and is not repeated for that queue. */
static bool drain(void) {
    static double seconds;
    ONCE(seconds = setting("GPUDIAG_WAIT_SECONDS", DEFAULT_WAIT_SECONDS));
    uint64_t deadline = now() + seconds * SECOND, pause = SHORTEST_PAUSE;
    enum drained state;
    while ((state = look_at_all()) == BUSY && !header->errors && now() < deadline) pause = pause_and_lengthen(pause);
    if (state == BUSY && !header->errors) {
        for (struct queue *queue = queues; queue; queue = queue->next) queue->overdue = !progress_drained(queue);
        ONCE(notice("gave up waiting for the GPU after %g s (GPUDIAG_WAIT_SECONDS), at dispatch %" PRIu64
                    "; launches are not kept apart until that work ends", seconds, header->dispatches));
    }
    return state == DRAINED && !header->errors;
}

/* The driver may report a fault some time after the kernel seems to have finished. */
static void stop_after(struct queue *queue, uint64_t number, const struct kernel *kernel) {
    for (uint64_t pause = SHORTEST_PAUSE; queue->hardware && !header->errors; pause = pause_and_lengthen(pause)) {
        progress_look(queue);
        if (!progress_drained(queue)) continue;
        probe_pause(LATE_FAULT_GRACE);
        if (header->errors) return;
        dispatch_flag(number, DISPATCH_STOPPED_AFTER);
        process_stop(number, kernel->name);
    }
}

/* Never with less than before: the hardware may take the doorbell's value for the end of its work. */
static void ring(struct queue *queue, uint64_t index) {
    if (index > queue->rung) queue->rung = index;
    CALL(CALL_signal_store_screlease, queue->hardware->doorbell, queue->rung);
}

static uint32_t make_barrier(struct packet *slot, uint32_t first_word, handle dependency, handle completion) {
    volatile struct barrier *barrier = (volatile struct barrier *)slot;
    barrier->reserved_1 = barrier->reserved_2 = 0;
    for (size_t i = 0; i < COUNT(barrier->dependencies); i++) barrier->dependencies[i] = i ? 0 : dependency;
    barrier->completion = completion;
    return (uint16_t)(first_word & ~HEADER_TYPE) | PACKET_BARRIER_AND;
}

/* A ring in device memory is write-combining: only a full fence puts the stores to it in order. */
static void set_first_word(struct packet *slot, uint32_t first_word) {
    __sync_synchronize();
    STORE(slot->first_word, first_word);
    __sync_synchronize();
}

static bool copy_from_gpu(void *to, uint64_t from, size_t size) { return !HSA(memory_copy, to, from, size); }

static uint16_t prepare(const struct packet *packet, const struct kernel *kernel, unsigned controls) {
    uint16_t flags = controls & CONTROL_SKIP ? DISPATCH_SKIPPED : 0;
    if (!(controls & CONTROLS_THAT_WAIT) || !drain()) return flags;
    if (controls & (CONTROL_SERIALIZE | CONTROL_STOP_AFTER)) flags |= DISPATCH_SERIALIZED;
    if (controls & CONTROL_SNAPSHOT && snapshot_take(header->dispatches + 1, packet_arguments(packet, kernel),
                                                     kernel->kernarg_size, packet->kernel_object, copy_from_gpu))
        flags |= DISPATCH_SNAPSHOT;
    return flags;
}

/* Returns the first word that publishes it. */
static uint32_t edit_dispatch(struct queue *queue, struct packet *slot, const struct packet *packet, unsigned controls) {
    uint32_t first_word = packet->first_word;
    if (controls & CONTROL_SERIALIZE) first_word = (first_word & ~HEADER_ACQUIRE) | HEADER_ACQUIRE_SYSTEM | HEADER_BARRIER;
    /* A later snapshot must see what this kernel wrote. */
    if (controls & CONTROL_SERIALIZE || selectors_in_use() & CONTROL_SNAPSHOT)
        first_word = (first_word & ~HEADER_RELEASE) | HEADER_RELEASE_SYSTEM;
    if (!packet->completion && queue->counter) {
        __atomic_fetch_add(&((struct signal *)queue->counter)->value, 1, __ATOMIC_ACQ_REL);
        slot->completion = queue->counter;
    }
    if (!(controls & CONTROL_SKIP)) return first_word;
    return make_barrier(slot, first_word, packet_is_extended(first_word) ? packet->dependency : 0,
                        packet->completion ? packet->completion : queue->counter);
}

/* Records, edits and publishes the hidden packet at `next`. */
static void let_through(struct queue *queue, const struct reservation *reservation, bool launched_here) {
    struct packet *slot = queue_slot(queue, reservation->next);
    struct submission submission = {*slot, reservation->next, reservation->thread, launched_here, 0};
    uint32_t first_word = submission.packet.first_word = reservation->held;
    struct kernel *kernel = packet_kernel(&submission.packet);
    unsigned controls = kernel ? dispatch_controls(kernel) : 0;
    if (controls & CONTROLS_THAT_WAIT) ring(queue, submission.index - 1);
    submission.flags = prepare(&submission.packet, kernel, controls);
    if (!queue->hardware) return;
    if (kernel) first_word = edit_dispatch(queue, slot, &submission.packet, controls);
    packet_record(queue, &submission, kernel, controls);
    uint64_t number = header->dispatches;
    if (kernel && queue->counter) STORE(queue->entry->awaited, number);
    set_first_word(slot, first_word);
    if (!(controls & (CONTROL_SERIALIZE | CONTROL_STOP_AFTER))) return;
    ring(queue, submission.index);
    drain();
    if (controls & CONTROL_STOP_AFTER) stop_after(queue, number, kernel);
}

static bool is_written(const struct queue *queue, uint64_t index) {
    return index < LOAD(queue->hardware->read_index) + queue->hardware->size &&
           packet_is_valid(LOAD(queue_slot(queue, index)->first_word));
}

static void step(struct queue *queue, struct reservation *reservation, bool launched_here) {
    reservation->busy = true;
    struct packet *slot = queue_slot(queue, reservation->next);
    if (reservation->at_gate) set_first_word(slot, make_barrier(slot, 0, 0, 0));
    else let_through(queue, reservation, launched_here);
    reservation->busy = reservation->at_gate = false;
    reservation->looks = 0;
    reservation->next++;
}

/* The last packet written so far stays hidden if more are to come: it is their gate. */
void gate_advance(struct queue *queue, struct reservation *reservation, bool ringing) {
    bool launched_here = ringing && reservation->thread == thread_id() && !reservation->abandoned;
    uint64_t start = reservation->next;
    while (queue->hardware && reservation->next < reservation->end) {
        uint64_t following = reservation->next + 1;
        uint32_t held = 0;
        if (following < reservation->end) {
            if (!is_written(queue, following)) break;
            held = queue_slot(queue, following)->first_word;
            set_first_word(queue_slot(queue, following), PACKET_INVALID);
        }
        step(queue, reservation, launched_here);
        reservation->held = held;
    }
    if (!queue->hardware || reservation->next == start) return;
    if (reservation->next - 1 > queue->rung) queue->rung = reservation->next - 1;
    if (!ringing) ring(queue, queue->rung);
}

bool gate_rescue(struct queue *queue, struct reservation *reservation) {
    if (reservation->next >= reservation->end) return false;
    if (is_written(queue, reservation->next + 1)) {
        gate_advance(queue, reservation, false);
        return true;
    }
    /* Its producer may be waiting for the packet that we hold, before it writes the next. */
    bool reached = LOAD(queue->hardware->read_index) >= reservation->next;
    if (reservation->at_gate || reservation->looks < LOOKS_BEFORE_UNGATING || !reached) return false;
    step(queue, reservation, false);
    reservation->gated = false;
    if (queue->hardware) ring(queue, reservation->next - 1);
    return true;
}
