/* Each sandbox's lock is one byte of an empty file, so that it leaves nothing behind. The kernel
 * walks all of a file's locks for each question, so a new home spreads them over several files. One
 * from format 1 keeps them in HOME_LOCKS, where its older keepers and programs have theirs. */
#include <stdio.h>

#include "base/fd.h"
#include "manager/internal.h"

enum { LOCK_FILE_COUNT = 16 };
#define FIRST_OF_SEVERAL HOME_LOCKS ".0"

int locks_open(struct manager *manager)
{
    int home_fd = manager->home_fd;
    const int flags = O_RDWR | O_CLOEXEC;
    int fd = or_errno(openat(home_fd, HOME_LOCKS, flags));
    /* In this order, so that whoever finds the second also finds the first. */
    if (fd == -ENOENT) {
        auto_close int first_fd =
            or_errno(openat(home_fd, FIRST_OF_SEVERAL, flags | O_CREAT, 0600));
        fd = first_fd < 0 ? first_fd : or_errno(openat(home_fd, HOME_LOCKS, flags | O_CREAT, 0600));
    }
    if (fd < 0)
        return fd;
    manager->locks_fd = fd;
    int r = or_errno(faccessat(home_fd, FIRST_OF_SEVERAL, F_OK, 0));
    manager->spreads_locks = r == 0;
    return r == -ENOENT ? 0 : r;
}

static struct flock lock_of(const char *id)
{
    return (struct flock){ .l_type = F_WRLCK,
                           .l_start = (off_t)(strtoull(id, NULL, 16) >> 2),
                           .l_len = 1 };
}

static int open_file_of(const struct manager *manager, struct flock lock, int flags)
{
    char name[32] = HOME_LOCKS;
    if (manager->spreads_locks)
        snprintf(name, sizeof(name), HOME_LOCKS ".%x", (unsigned)(lock.l_start % LOCK_FILE_COUNT));
    return or_errno(manager->site.home
                        ? openat(manager->home_fd, name, flags | O_RDWR | O_CLOEXEC, 0600)
                        : open(fd_path(manager->locks_fd, "").text, O_RDWR | O_CLOEXEC));
}

int lock_take(const struct manager *manager, const char *id)
{
    struct flock lock = lock_of(id);
    auto_close int fd = open_file_of(manager, lock, manager->spreads_locks ? O_CREAT : 0);
    return fd < 0 ? fd : fcntl(fd, F_OFD_SETLK, &lock) < 0 ? negative(-errno) : take_fd(&fd);
}

bool lock_is_taken(const struct manager *manager, const char *id)
{
    struct flock lock = lock_of(id);
    auto_close int own_fd = manager->spreads_locks ? open_file_of(manager, lock, 0) : -1;
    int fd = manager->spreads_locks ? own_fd : manager->locks_fd;
    return fd != -ENOENT && (fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
}
