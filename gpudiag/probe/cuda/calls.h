/* Which of CUDA's calls the probe hears, and what it does about each. Without the lock. */
#pragma once
#include "abi.h"

cupti_callback calls_hear;
void calls_listen(void);
