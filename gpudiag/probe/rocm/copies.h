/* Copies that pass through none of the program's queues. One that faults beside a serialised kernel would be taken for
 * that kernel's fault, so each waits for the other. They are followed only where a selector serialises. */
#pragma once
#include "fences.h"

void copies_attach(void);
enum state copies_state(void);
/* Those that are under way are not worth waiting for again. */
void copies_give_up(void);
/* While held, a new copy waits. */
void copies_hold(bool hold);
/* The program is about to overwrite or destroy this signal. */
void copies_forget(handle signal);
void copies_forget_all(void);
