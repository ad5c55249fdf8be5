/* What each executable graph holds. The graph that it was made from is often destroyed at once, so all is copied.
 * Without the lock. A program may not use one executable graph from two threads at once, so neither does this. */
#pragma once
#include "functions.h"

struct node {
    handle handle, parent; /* in the graph that was instantiated; `parent` is the child graph's node, or NULL */
    int type;
    const struct function *function; /* NULL unless it runs kernels */
    struct shape shape;
    void *arguments;
    uint32_t stack;      /* of the launch that was captured */
    bool disabled, held; /* by the program; by the probe */
};

struct graph {
    handle executable, source;
    bool divisible; /* each node can be switched off, so it can be run a part at a time */
    size_t count;
    struct node *nodes; /* each after those that it depends on */
};

/* Remembers the stack of a launch that a capturing stream has just made a node of. */
void graph_note_capture(handle stream, const struct function *function);
void graph_note_node(handle node, const struct kernel_node *kernel, handle context);

/* NULL if its making was not seen. */
struct graph *graph_of(handle executable);
void graph_instantiated(handle executable, handle source, handle context);
/* `parent` is NULL if the whole graph took on the other's parameters. */
void graph_updated(handle executable, handle parent, handle other, handle context);
void graph_node_changed(handle executable, handle node, const struct kernel_node *kernel, handle context);
void graph_node_enabled(handle executable, handle node, bool enabled);
void graph_destroyed(handle executable);
/* Switching a node off needs its graph alive. While selectors are in use, this swaps in a graph to destroy instead. */
void graph_source_ending(handle *source);
void graphs_after_fork(void);
