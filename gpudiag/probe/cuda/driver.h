/* The probe's own calls to the CUDA driver. Never make one with the lock: the driver may hold a lock of its own
 * while another thread's callback waits for ours. */
#pragma once
#include "../probe.h"
#include "abi.h"

#define DECLARE(name, version, parameters) result(*name) parameters;
extern struct driver {
    DRIVER_FUNCTIONS(DECLARE)
} driver;

void driver_find(void);
/* Without the lock: writes an event for each GPU, once. */
void driver_record_gpus(void);
/* Without the lock: that of the current context, or -1. */
int driver_current_gpu(void);

/* Until the end of the scope, this thread's calls cannot spoil another stream's graph capture. */
#define RELAXED __attribute__((cleanup(driver_restore_mode), unused)) int capture_mode = driver_relax_mode()
int driver_relax_mode(void);
void driver_restore_mode(int *mode);
void driver_after_fork(void);
