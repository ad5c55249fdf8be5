#include "hsa.h"

any_call *runtime_calls[CALL_COUNT];
static void **places[CALL_COUNT];

#define SLOT(table, slot, name) {offsetof(struct api_table, table), slot, "hsa_" #name},
static const struct {
    uint8_t table, slot;
    const char *name;
} SLOTS[] = {CALLS(SLOT)};

static void **place_of(struct api_table *root, enum call call) {
    struct call_table *table = SLOTS[call].table == offsetof(struct api_table, core) ? root->core : root->amd;
    size_t slot = SLOTS[call].slot;
    if (table == root->amd && table->size < AMD_TABLE_SIZE_5_6 && slot >= FIRST_INSERTED_SLOT) {
        if (slot < FIRST_INSERTED_SLOT + INSERTED_SLOTS) return NULL;
        slot -= INSERTED_SLOTS;
    }
    return sizeof *table + slot * sizeof *table->slots <= table->size ? &table->slots[slot - 1] : NULL;
}

bool hsa_adopt(struct api_table *table) {
    if (table->core->major > NEWEST_TABLE_MAJOR || table->amd->major > NEWEST_TABLE_MAJOR) return false;
    for (enum call call = 0; call < CALL_COUNT; call++) {
        places[call] = place_of(table, call);
        runtime_calls[call] = places[call] ? *places[call] : NULL;
    }
    return true;
}

any_call *hsa_replace(enum call call, void *replacement) {
    if (!runtime_calls[call]) return NULL;
    any_call *replaced = *places[call];
    *places[call] = replacement;
    return replaced;
}

const char *hsa_name(enum call call) { return SLOTS[call].name; }
