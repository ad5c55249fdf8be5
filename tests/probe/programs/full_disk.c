/* Preloaded, this makes the disk full after DISK_BLOCKS reservations. Mounting a small one would need privileges. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

int posix_fallocate(int descriptor, off_t offset, off_t size) {
    static int taken;
    if (taken++ >= atoi(getenv("DISK_BLOCKS"))) return ENOSPC;
    return fallocate(descriptor, 0, offset, size) ? errno : 0;
}
