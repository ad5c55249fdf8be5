/* Host stacks, each written once. */
#pragma once
#include "probe.h"

/* Without the lock, before the first stack is taken: it may load the unwinder. */
void stacks_prepare(void);
/* The id of the calling thread's stack: its Python frames, and its native ones if asked for.
 * 0 if it has none, or if the thread is one of the runtime's, whose stack says nothing of the program. */
uint32_t stack_here(bool native);
/* From a signal handler: the stack of the code that was interrupted at `instruction`, on whatever thread.
 * Unless `whole`, only that one frame, which is safe to take from a damaged stack. */
uint32_t stack_interrupted(const void *instruction, bool whole);
void stacks_after_fork(void);
