/* The probe defines dlsym, so that it also sees the calls that a program looks up by name. */
#pragma once

/* The real dlsym, leaving nothing for the program's dlerror. Never with the lock. */
void *find_symbol(void *handle, const char *name);
/* The same in a loaded library and its dependencies. The library stays loaded if the symbol is found. */
void *find_symbol_in(const char *library, const char *name);
