/* The host calls that matter: their failures, and what they allocate, load and free. */
#pragma once

/* After every other replacement, so that failures of those calls are seen too. */
void calls_attach(void);
