/* Kernel launches, through the driver and through the runtime above it. Without the lock. */
#pragma once
#include "../probe.h"
#include "abi.h"

enum launch_style { LAUNCH_PLAIN, LAUNCH_COOPERATIVE, LAUNCH_CONFIGURED };

/* Each is called as the call is entered, and as it is left. */
void launch_called(const struct call *call, enum launch_style style, bool per_thread);
void runtime_launch_called(const struct call *call, enum launch_style style);
/* Whether this thread is inside the runtime's launch, which will report any failure itself. */
bool launch_in_runtime(void);
/* A kernel's code did not load. The runtime's launch of it comes next, and fails the same way without naming it. */
void launch_note_missing(const struct call *call, const char *name);
/* Whether CUDA_LAUNCH_BLOCKING makes a launch return only when its kernel is done. */
bool launches_block(void);
