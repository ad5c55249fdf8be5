#include "locate.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../modules.h"

#define MOST_ROOTS 8
#define OLDEST_MAJOR 11
#define NEWEST_MAJOR 15

static void *load(const char *path, int flags) {
    void *library = dlopen(path, RTLD_LAZY | flags);
    if (!library) dlerror();
    return library;
}

static const char *loaded_name(const char *prefix) {
    LOCKED;
    struct module module;
    return module_named(prefix, &module) ? module.path : NULL;
}

void *locate_loaded_cupti(void) {
    const char *path = loaded_name("libcupti");
    return path ? load(path, RTLD_NOLOAD) : NULL;
}

/* The last name that fits is the newest. */
static void *load_under(const char *root, int length, const char *folder) {
    char pattern[2 * PATH_MAX], *end = pattern;
    if (length > PATH_MAX / 2) return NULL;
    for (int i = 0; i < length; i++) {
        if (strchr("*?[{\\", root[i])) *end++ = '\\';
        *end++ = root[i];
    }
    sprintf(end, "/%s/libcupti.so.[0-9][0-9]", folder);
    glob_t found;
    void *library = NULL;
    if (glob(pattern, GLOB_BRACE, NULL, &found)) return NULL;
    for (size_t i = found.gl_pathc; i-- && !library;) library = load(found.gl_pathv[i], 0);
    globfree(&found);
    return library;
}

struct roots {
    char *paths[MOST_ROOTS];
    size_t count;
};

static int add_package_root(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct roots *roots = context;
    const char *end = strstr(info->dlpi_name, "-packages/");
    if (!end) return false;
    size_t length = end - info->dlpi_name + strlen("-packages");
    for (size_t i = 0; i < roots->count; i++)
        if (!strncmp(roots->paths[i], info->dlpi_name, length)) return false;
    if ((roots->paths[roots->count] = strndup(info->dlpi_name, length))) roots->count++;
    return roots->count == MOST_ROOTS;
}

/* A framework that is imported later would be handed whichever library of that name came first. */
static void *from_wheels(void) {
    struct roots roots = {0};
    void *library = NULL;
    dl_iterate_phdr(add_package_root, &roots);
    for (size_t i = 0; i < roots.count; i++) {
        if (!library) library = load_under(roots.paths[i], strlen(roots.paths[i]), "nvidia/*/lib");
        free(roots.paths[i]);
    }
    return library;
}

static void *beside_runtime(void) {
    const char *path = loaded_name("libcudart"), *name = path ? strrchr(path, '/') : NULL;
    return name ? load_under(path, name - path, ".") : NULL;
}

static void *from_system(void) {
    const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), getenv("CONDA_PREFIX"), "/usr/local/cuda",
                              "/opt/cuda"};
    void *library = NULL;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR && !library; major--) {
        char name[32];
        snprintf(name, sizeof name, "libcupti.so.%d", major);
        library = load(name, 0);
    }
    for (size_t i = 0; i < COUNT(toolkits) && !library; i++)
        if (toolkits[i] && *toolkits[i] == '/')
            library = load_under(toolkits[i], strlen(toolkits[i]), "{lib,lib64,extras/CUPTI/lib64}");
    return library;
}

void *locate_cupti(void) {
    const char *chosen = getenv("GPUDIAG_CUPTI");
    void *library = locate_loaded_cupti();
    if (!library && chosen && *chosen) return load(chosen, 0);
    if (!library) library = from_wheels();
    if (!library) library = beside_runtime();
    return library ? library : from_system();
}
