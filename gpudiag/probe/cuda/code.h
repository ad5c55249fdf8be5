/* The cubin behind each module, and the PTX that came with it. Both are saved when a kernel of theirs is first used. */
#pragma once
#include "../kernels.h"
#include "abi.h"

/* CUPTI reports a cubin under an id of its own, during whichever call makes the driver load it. */
void code_loaded(const struct module_resource *resource);
void code_unloaded(const struct module_resource *resource);
/* Around a call that makes a module or a library from an image, which is NULL if it is a file. */
void code_begin_load(void);
void code_end_load(handle owner, const void *image);
/* The module has the PTX of this library. */
void code_inherit(handle module, handle library);
/* The hash of the cubin that holds the kernel, or "". `library` may be NULL. */
const char *code_of(handle module, handle library, const char *kernel, int gpu);
void code_after_fork(void);
