/* Leases. One whose folder is not locked has lost its holder, however that died. */
#include <limits.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "image/catalog.h"

int catalog_lock(int home_fd, int how, struct cloche_error *err)
{
    /* The last is the lock, so with it they are all there. */
    static const char *const folders[] = { HOME_IMAGES, HOME_SNAPSHOTS, HOME_VOLUMES,
                                           HOME_LAYERS, HOME_DOWNLOADS, HOME_WORK,
                                           HOME_STACKS };
    int r = dir_lock(home_fd, HOME_STACKS, how);
    if (r == -ENOENT) {
        r = 0;
        for (size_t i = 0; r == 0 && i < ARRAY_SIZE(folders); i++)
            r = dir_make(home_fd, folders[i], 0700);
        r = r < 0 ? r : dir_lock(home_fd, HOME_STACKS, how);
    }
    return r < 0 ? error_set(err, r, "open the images in CLOCHE_HOME") : r;
}

int lease_open(int home_fd, struct lease *out, struct cloche_error *err)
{
    auto_close int lock_fd = catalog_lock(home_fd, LOCK_SH, err);
    if (lock_fd < 0)
        return lock_fd;
    struct lease lease = { .home_fd = home_fd };
    auto_close int work_fd = dir_open(home_fd, HOME_WORK);
    int r = work_fd < 0 ? work_fd : random_hex(lease.name, sizeof(lease.name));
    if (r == 0)
        r = dir_make(work_fd, lease.name, 0700);
    if (r == 0)
        r = lease.fd = dir_lock(work_fd, lease.name, LOCK_EX);
    if (r < 0)
        return error_set(err, r, "make a folder to work in, in CLOCHE_HOME");
    *out = lease;
    return 0;
}

int lease_want(const struct lease *lease, const char *key, struct cloche_error *err)
{
    auto_close int lock_fd = catalog_lock(lease->home_fd, LOCK_SH, err);
    if (lock_fd < 0)
        return lock_fd;
    char line[sizeof(HOME_DOWNLOADS) + KEY_SIZE + 1];
    auto_close int fd =
        or_errno(openat(lease->fd, LEASE_WANTS, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
    int r = fd < 0 ? fd : text_format(line, sizeof(line), "%s\n", key);
    if (r == 0)
        r = write_all(fd, line, strlen(line));
    return r < 0 ? error_set(err, r, "write to CLOCHE_HOME") : 0;
}

int lease_want_download(const struct lease *lease, const char *key, struct cloche_error *err)
{
    char path[sizeof(HOME_DOWNLOADS) + KEY_SIZE];
    snprintf(path, sizeof(path), HOME_DOWNLOADS "/%s", key);
    return lease_want(lease, path, err);
}

int lease_publish(const struct lease *lease, const char *name, const char *folder, const char *key)
{
    char path[PATH_MAX];
    int r = text_format(path, sizeof(path), "%s/%s", folder, key);
    if (r == 0)
        r = or_errno(renameat(lease->fd, name, lease->home_fd, path));
    return r == -ENOTEMPTY ? -EEXIST : r;
}
