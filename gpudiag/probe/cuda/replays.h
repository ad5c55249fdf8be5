/* A graph's launch: a dispatch for each kernel in it, and one breadcrumb after them all. Without the lock. */
#pragma once
#include "../probe.h"
#include "abi.h"

/* Called as the call is entered, and as it is left. */
void replay_called(const struct call *call, bool per_thread);
