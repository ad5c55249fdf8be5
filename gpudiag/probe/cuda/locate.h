/* Finds libcupti. Without the lock. */
#pragma once

/* A handle for the one that the process has loaded, or NULL. */
void *locate_loaded_cupti(void);
/* Loads the one that the workload would load itself, or else the system's. NULL if there is none. */
void *locate_cupti(void);
