/* CUPTI takes one subscriber. The probe is that one, and passes callbacks on to a guest: the workload's profiler,
 * whose calls it receives when it is preloaded. Nothing here needs the lock, or may be called with it. */
#pragma once
#include "../probe.h"
#include "abi.h"

#define CALLBACK_IDS 2048

/* Subscribes. Returns NULL, or why that is impossible, in words for the user. */
const char *cupti_attach(cupti_callback *callback);
/* NULL if this CUPTI has no such callback. */
const char *cupti_name(int domain, uint32_t id);
void cupti_listen(int domain, uint32_t id);
bool cupti_has_guest(void);
/* Runs a function as if it were a callback: nobody hears of the calls that it makes. */
void cupti_unheard(void (*function)(void));
void cupti_after_fork(void);
