#include "code.h"

#include <stdio.h>
#include <stdlib.h>

#include "../event.h"
#include "../modules.h"
#include "../table.h"
#include "../writer.h"

#define MOST_WAITING_BYTES (512u << 20)

struct cubin {
    uint32_t id;
    char *bytes; /* a copy, until it is saved */
    size_t size;
    handle owner; /* its module or library, once known */
    code_hash hash;
    struct cubin *next;
};

struct ptx {
    const char *bytes, *extension;
    size_t size;
    char copy[];
};

static struct {
    struct cubin *cubins;
    struct table ptx;       /* by owner */
    struct table libraries; /* by module */
    size_t waiting_bytes;
} code;
static __thread uint64_t just_loaded; /* a cubin's id plus 1 */

static void drop_bytes(struct cubin *cubin) {
    if (cubin->bytes) code.waiting_bytes -= cubin->size;
    free(cubin->bytes);
    cubin->bytes = NULL;
}

void code_loaded(const struct module_resource *resource) {
    struct cubin *cubin = calloc(1, sizeof *cubin);
    if (!cubin) return;
    *cubin = (struct cubin){resource->id, .size = resource->size, .next = code.cubins};
    code.cubins = cubin;
    just_loaded = resource->id + 1ull;
    if (code.waiting_bytes + resource->size > MOST_WAITING_BYTES) {
        ONCE(notice("over %u MiB of loaded code was never launched, so later cubins are not saved",
                    MOST_WAITING_BYTES >> 20));
    } else if (resource->cubin && (cubin->bytes = malloc(resource->size))) {
        memcpy(cubin->bytes, resource->cubin, resource->size);
        code.waiting_bytes += resource->size;
    }
}

static void set_ptx(handle owner, struct ptx *ptx) {
    probe_free(TABLE_GET(&code.ptx, owner));
    TABLE_SET(&code.ptx, owner, ptx);
    table_set(&code.libraries, (uint64_t)owner, 0);
}

void code_unloaded(const struct module_resource *resource) {
    for (struct cubin **link = &code.cubins; *link; link = &(*link)->next) {
        struct cubin *cubin = *link;
        if (cubin->id != resource->id) continue;
        *link = cubin->next;
        drop_bytes(cubin);
        return free(cubin);
    }
}

/* The last entry of that kind, with its header: it may be compressed. */
static const char *ptx_entry(const struct fatbin_header *fatbin, size_t *size) {
    const char *start = (const char *)fatbin + fatbin->header_size, *found = NULL;
    struct fatbin_entry entry;
    for (uint64_t at = 0; at + sizeof entry <= fatbin->size; at += entry.header_size + entry.size) {
        memcpy(&entry, start + at, sizeof entry);
        if (entry.header_size < sizeof entry || entry.size > fatbin->size ||
            at + entry.header_size + entry.size > fatbin->size)
            break;
        if (entry.kind == FATBIN_PTX) found = start + at, *size = entry.header_size + entry.size;
    }
    return found;
}

/* A framework registers hundreds of fat binaries. Those in a library's constant data are not read until needed. */
static struct ptx *ptx_in(const void *image) {
    struct module module;
    uint32_t magic;
    memcpy(&magic, image, sizeof magic);
    if (magic == FATBIN_WRAPPER_MAGIC) image = ((const struct fatbin_wrapper *)image)->fatbin;
    bool lasting = magic == FATBIN_WRAPPER_MAGIC && module_at(image, &module) && module.read_only;
    struct ptx found = {image, "ptx", 0}, *ptx;
    if (magic == FATBIN_WRAPPER_MAGIC || magic == FATBIN_MAGIC) found.extension = "fatptx";
    else if (!memcmp(image, "\177ELF", 4) || !strstr(image, ".version")) return NULL;
    else found.size = strlen(image);
    if (!lasting && !found.size &&
        (*(const uint32_t *)image != FATBIN_MAGIC || !(found.bytes = ptx_entry(image, &found.size))))
        return NULL;
    if (!(ptx = probe_allocate(sizeof *ptx + found.size))) return NULL;
    *ptx = found;
    if (!lasting) ptx->bytes = memcpy(ptx->copy, found.bytes, found.size);
    return ptx;
}

void code_begin_load(void) { just_loaded = 0; }

void code_end_load(handle owner, const void *image) {
    for (struct cubin *cubin = code.cubins; just_loaded && cubin; cubin = cubin->next)
        if (cubin->id + 1ull == just_loaded) cubin->owner = owner, just_loaded = 0;
    set_ptx(owner, image ? ptx_in(image) : NULL);
}

void code_inherit(handle module, handle library) { TABLE_SET(&code.libraries, module, library); }

static void save_ptx(const struct ptx *ptx, const char *hash) {
    char name[64];
    const char *bytes = ptx->bytes;
    size_t size = ptx->size;
    if (!size && readable(bytes, sizeof(struct fatbin_header)) && *(const uint32_t *)bytes == FATBIN_MAGIC)
        bytes = ptx_entry((const void *)bytes, &size);
    snprintf(name, sizeof name, "code/%s.%s", hash, ptx->extension);
    if (size && writer_is_open()) writer_save_bytes(name, bytes, size);
}

static bool holds(const struct cubin *cubin, const char *section) {
    return !cubin->owner && cubin->bytes && memmem(cubin->bytes, cubin->size, section, strlen(section) + 1);
}

/* A library's cubin is loaded late, with nothing to tie it to a handle: it goes by the kernel's name. */
static struct cubin *cubin_holding(const char *kernel) {
    char *section;
    struct cubin *found = NULL;
    size_t count = 0;
    if (asprintf(&section, ".text.%s", kernel) < 0) return NULL;
    for (struct cubin *cubin = code.cubins; cubin && !found; cubin = cubin->next)
        if (cubin->id + 1ull == just_loaded && holds(cubin, section)) found = cubin, count = 1;
    for (struct cubin *cubin = found ? NULL : code.cubins; cubin; cubin = cubin->next) {
        if (!holds(cubin, section)) continue;
        if (!found || found->size != cubin->size || memcmp(found->bytes, cubin->bytes, cubin->size)) count++;
        found = cubin;
    }
    free(section);
    return count == 1 ? found : NULL;
}

const char *code_of(handle module, handle library, const char *kernel, int gpu) {
    if (!module) return "";
    if (!library) library = TABLE_GET(&code.libraries, module);
    struct cubin *cubin = code.cubins;
    while (cubin && cubin->owner != module && !(library && cubin->owner == library)) cubin = cubin->next;
    if (!cubin && (cubin = cubin_holding(kernel))) cubin->owner = module;
    if (!cubin) return "";
    if (cubin->bytes) {
        code_save(cubin->bytes, cubin->size, "cubin", cubin->hash);
        code_record(cubin->hash, gpu, 0, "");
        drop_bytes(cubin);
        const struct ptx *ptx = TABLE_GET(&code.ptx, library ? library : module);
        if (ptx) save_ptx(ptx, cubin->hash);
    }
    return cubin->hash;
}

void code_after_fork(void) { memset(&code, 0, sizeof code); }
