/* The one parser of selectors. docs/variables.md gives the grammar. Needs no lock. */
#pragma once
#include "probe.h"

struct term {
    char *text;    /* as written */
    char *glob;    /* NULL if the term counts the dispatches of the whole process */
    char hash[17]; /* how the code object's hash starts */
    long rank;     /* -1 for any */
    uint64_t first, last;
    bool literal; /* the glob has no wildcard */
    bool matched;
};

struct selector {
    struct term *terms;
    size_t count, capacity;
};

/* Adds the terms to `selector`. Returns NULL, or what is wrong, which lasts until this thread's next call. */
const char *selector_parse(const char *text, struct selector *selector);
void selector_clear(struct selector *selector);
