/* The folder that holds a sandbox's upper layers. With a limit it is a file system of its own. */
#pragma once

#include "base/error.h"

struct disk {
    char name[32];  /* in the sandbox's folder */
    int fd;         /* of the file system, with the ids that its files have at rest; or -1 */
    int builder_fd; /* a second mount of it, for the builder to map */
};

#define NO_DISK ((struct disk){ .fd = -1, .builder_fd = -1 })

/* A rollback gives the sandbox a new disk, by nothing more than a change to its record. */
MUST_CHECK int disk_open(struct disk *disk, int folder_fd, int64_t rollbacks, uint64_t limit_bytes,
                         bool fleeting, struct cloche_error *err);
/* A descriptor for the folder of upper layers. */
MUST_CHECK int disk_lend(const struct disk *disk, int folder_fd);
/* Removes the disks that rollbacks have left behind. */
void disk_remove_older(const struct disk *disk, int folder_fd);
void disk_close(struct disk *disk);
