/* The one thing that the probe reads from a code object's metadata: how large a kernel's arguments are. A refused
 * launch gives only pointers to them, and whatever lies behind each is the program's private memory. */
#pragma once
#include "../probe.h"

/* The sizes of the explicit arguments, in order. Returns how many; 0 if the metadata does not say. */
size_t metadata_argument_sizes(const void *elf, size_t elf_size, const char *kernel, uint32_t *sizes, size_t most);
