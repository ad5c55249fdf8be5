#include "table.h"

#include <stdbool.h>
#include <sys/mman.h>

static size_t home(const struct table *table, uint64_t key) { return hash_word(0, key) & (table->capacity - 1); }

static struct table_entry *find(const struct table *table, uint64_t key) {
    size_t slot = home(table, key);
    while (table->entries[slot].value && table->entries[slot].key != key) slot = (slot + 1) & (table->capacity - 1);
    return &table->entries[slot];
}

static bool grow(struct table *table) {
    struct table larger = {.capacity = table->capacity ? 2 * table->capacity : 256, .count = table->count};
    larger.entries = mmap(NULL, larger.capacity * sizeof *larger.entries, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (larger.entries == MAP_FAILED) return false;
    for (size_t slot = 0; slot < table->capacity; slot++)
        if (table->entries[slot].value) *find(&larger, table->entries[slot].key) = table->entries[slot];
    if (table->entries) munmap(table->entries, table->capacity * sizeof *table->entries);
    *table = larger;
    return true;
}

/* Later entries of the same run move back, so that no search stops early at the hole. */
static void vacate(struct table *table, size_t hole) {
    size_t mask = table->capacity - 1;
    for (size_t slot = (hole + 1) & mask; table->entries[slot].value; slot = (slot + 1) & mask) {
        if (((slot - home(table, table->entries[slot].key)) & mask) < ((slot - hole) & mask)) continue;
        table->entries[hole] = table->entries[slot];
        hole = slot;
    }
    table->entries[hole].value = 0;
    table->count--;
}

uint64_t table_get(const struct table *table, uint64_t key) { return table->count ? find(table, key)->value : 0; }

void table_set(struct table *table, uint64_t key, uint64_t value) {
    if (!table_get(table, key)) {
        if (!value || (2 * table->count >= table->capacity && !grow(table))) return;
        table->count++;
    }
    struct table_entry *entry = find(table, key);
    *entry = (struct table_entry){key, value};
    if (!value) vacate(table, entry - table->entries);
}

void table_clear(struct table *table) {
    if (table->entries) munmap(table->entries, table->capacity * sizeof *table->entries);
    *table = (struct table){0};
}
