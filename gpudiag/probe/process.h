/* The life of a recording: attaching, the watcher thread, fork and exit. */
#pragma once
#include "probe.h"

/* Without the lock, when the runtime hands over its calls. A bad selector ends the process here.
 * False if there is nothing to record or obey, and the runtime is best left alone. */
bool process_attach(void);
/* Without the lock: starts watching for crashes if the runtime's library is loaded. */
void process_notice_runtime(void);
/* Opens the process file if that is still to do. False if there is none. */
bool process_open(void);
/* The same at a crash or exit, where only a runtime that is loaded but never attached is worth a new file. */
bool process_open_at_end(void);
/* Obeys GPUDIAG_STOP_AFTER, once that dispatch has finished. */
void process_stop(uint64_t number, const char *kernel) __attribute__((noreturn));
