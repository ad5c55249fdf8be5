#include "snapshots.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "event.h"
#include "writer.h"

#define DEFAULT_MEGABYTES 1024
#define CHUNK (16 << 20)
#define SEARCHED_FOR_POINTERS (1 << 20) /* bytes at the start of each buffer */

struct snapshot {
    struct span *spans; /* by address */
    size_t count;
    bool *wanted;
    size_t *order, wanted_count; /* as they were reached */
    struct span current;
    snapshot_copy *copy;
    void *chunk;
};

static int by_address(const void *left, const void *right) {
    uint64_t a = ((const struct span *)left)->address, b = ((const struct span *)right)->address;
    return (a > b) - (a < b);
}

/* A pointer just past a buffer's end counts too, unless another buffer starts there. */
static void want(struct snapshot *snapshot, uint64_t pointer) {
    size_t low = 0, high = snapshot->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (snapshot->spans[middle].address <= pointer) low = middle + 1;
        else high = middle;
    }
    if (!low-- || pointer - snapshot->spans[low].address > snapshot->spans[low].size || snapshot->wanted[low]) return;
    snapshot->wanted[low] = true;
    snapshot->order[snapshot->wanted_count++] = low;
}

static void want_targets(struct snapshot *snapshot, const char *bytes, size_t size) {
    uint64_t word;
    for (size_t at = 0; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        want(snapshot, word);
    }
}

static const void *read_chunk(void *context, uint64_t offset, size_t *size) {
    struct snapshot *snapshot = context;
    if (*size > CHUNK) *size = CHUNK;
    if (!snapshot->copy(snapshot->chunk, snapshot->current.address + offset, *size)) return NULL;
    if (!offset) want_targets(snapshot, snapshot->chunk, *size < SEARCHED_FOR_POINTERS ? *size : SEARCHED_FOR_POINTERS);
    return snapshot->chunk;
}

static void save(struct snapshot *snapshot, uint64_t number) {
    static uint64_t room;
    char name[128];
    ONCE(room = setting("GPUDIAG_SNAPSHOT_MB", DEFAULT_MEGABYTES) * (1 << 20));
    struct span span = snapshot->current;
    snprintf(name, sizeof name, "snapshots/%s/%" PRIu64 "/%" PRIx64 ".bin", writer_stem(), number, span.address);
    if (span.size > room)
        ONCE(notice("snapshots from dispatch %" PRIu64 " on lack buffers, the first of %" PRIu64 " bytes: raise "
                    "GPUDIAG_SNAPSHOT_MB or select fewer launches", number, span.size));
    else if (writer_save(name, span.size, read_chunk, snapshot)) room -= span.size;
    else ONCE(notice("the buffer at %#" PRIx64 " could not be saved for dispatch %" PRIu64, span.address, number));
}

bool snapshot_take(uint64_t number, const void *arguments, size_t size, uint64_t code, snapshot_copy *copy) {
    if (!writer_is_open()) {
        ONCE(say("GPUDIAG_SNAPSHOT saves nothing without a capture: set GPUDIAG_OUTPUT"));
        return false;
    }
    struct snapshot snapshot = {.copy = copy, .chunk = malloc(CHUNK)};
    snapshot.spans = allocations_live(&snapshot.count);
    snapshot.wanted = calloc(snapshot.count + 1, sizeof *snapshot.wanted);
    snapshot.order = calloc(snapshot.count + 1, sizeof *snapshot.order);
    bool possible = snapshot.chunk && snapshot.spans && snapshot.wanted && snapshot.order;
    if (possible) {
        qsort(snapshot.spans, snapshot.count, sizeof *snapshot.spans, by_address);
        want(&snapshot, code);
        want_targets(&snapshot, arguments, arguments ? size : 0);
    }
    for (size_t i = 0; i < snapshot.wanted_count; i++) {
        snapshot.current = snapshot.spans[snapshot.order[i]];
        save(&snapshot, number);
    }
    free(snapshot.order);
    free(snapshot.wanted);
    free(snapshot.spans);
    free(snapshot.chunk);
    return possible;
}
