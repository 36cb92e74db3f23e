/* Each sandbox's lock is one byte of an empty file, so that it leaves nothing behind. The kernel
 * walks all of a file's locks for each question, so they are spread over several files. A keeper
 * that was started on a home of format 1 still has its byte in HOME_LOCKS itself. */
#include <stdio.h>

#include "base/fd.h"
#include "manager/internal.h"

enum { LOCK_FILE_COUNT = 16 };

static struct flock lock_of(const char *id)
{
    return (struct flock){ .l_type = F_WRLCK,
                           .l_start = (off_t)(strtoull(id, NULL, 16) >> 2),
                           .l_len = 1 };
}

static int open_file_of(const struct manager *manager, struct flock lock, int flags)
{
    char name[32];
    snprintf(name, sizeof(name), HOME_LOCKS ".%x", (unsigned)(lock.l_start % LOCK_FILE_COUNT));
    return or_errno(manager->site.home
                        ? openat(manager->home_fd, name, flags | O_RDWR | O_CLOEXEC, 0600)
                        : open(fd_path(manager->locks_fd, "").text, O_RDWR | O_CLOEXEC));
}

static bool is_held_in(int fd, struct flock lock)
{
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int lock_take(const struct manager *manager, const char *id)
{
    struct flock lock = lock_of(id);
    if (is_held_in(manager->locks_fd, lock))
        return -EAGAIN;
    auto_close int fd = open_file_of(manager, lock, O_CREAT);
    return fd < 0 ? fd : fcntl(fd, F_OFD_SETLK, &lock) < 0 ? negative(-errno) : take_fd(&fd);
}

bool lock_is_taken(const struct manager *manager, const char *id)
{
    struct flock lock = lock_of(id);
    auto_close int fd = open_file_of(manager, lock, 0);
    return (fd != -ENOENT && is_held_in(fd, lock)) || is_held_in(manager->locks_fd, lock);
}
