/* The cache of the host image's generated layer. A shared lock marks a layer that is in use. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "image/image.h"

#define CACHE_FOLDER "host"
#define SCRATCH_NAME "host-layer"
/* Made last and removed first, so that a layer that is half removed is never used. */
#define WHOLE_MARK "whole"
#define CONTENTS "root"

static int open_cache(const char *home)
{
    auto_close int home_fd = dir_open(AT_FDCWD, home);
    int r = home_fd < 0 ? home_fd : dir_make(home_fd, CACHE_FOLDER, 0700);
    return r < 0 ? r : dir_open(home_fd, CACHE_FOLDER);
}

static int hold(int dir_fd, const char *name)
{
    auto_close int fd = dir_open(dir_fd, name);
    if (fd < 0)
        return fd;
    if (flock(fd, LOCK_SH) < 0 || faccessat(fd, WHOLE_MARK, F_OK, 0) < 0)
        return -errno;
    return take_fd(&fd);
}

static void prune(int cache_fd)
{
    auto_dir DIR *cache = dir_list(cache_fd, ".");
    for (struct dirent *entry = NULL; cache && (entry = dir_next(cache));) {
        auto_close int fd = dir_open(cache_fd, entry->d_name);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0) {
            unlinkat(fd, WHOLE_MARK, 0);
            BEST_EFFORT(tree_remove(cache_fd, entry->d_name));
        }
    }
}

static int build(int cache_fd, int scratch_fd, const char *name, struct cloche_error *err)
{
    int r = tree_remove(scratch_fd, SCRATCH_NAME);
    if (r == 0)
        r = dir_make_all(scratch_fd, SCRATCH_NAME "/" CONTENTS, 0755);
    auto_close int fd = r < 0 ? r : dir_open(scratch_fd, SCRATCH_NAME "/" CONTENTS);
    if (fd < 0)
        return error_set(err, fd, "make its folder");
    r = host_contents_write(fd, err);
    if (r < 0)
        return r;
    r = dir_make(scratch_fd, SCRATCH_NAME "/" WHOLE_MARK, 0700);
    if (r == 0)
        r = or_errno(renameat(scratch_fd, SCRATCH_NAME, cache_fd, name));
    return r < 0 ? error_set(err, r, "cache it") : 0;
}

int host_layer_open(const char *home, int scratch_fd, char *path, size_t path_size,
                    struct cloche_error *err)
{
    char name[17];
    snprintf(name, sizeof(name), "%016" PRIx64, host_contents_fingerprint());
    int r = text_format(path, path_size, "%s/" CACHE_FOLDER "/%s/" CONTENTS, home, name);
    auto_close int cache_fd = r < 0 ? r : open_cache(home);
    if (cache_fd < 0)
        return error_set(err, cache_fd, "open the host image's cache in %s", home);
    int fd = hold(cache_fd, name);
    if (fd >= 0)
        return fd;

    /* One builds, and the others wait for it. */
    if (flock(cache_fd, LOCK_EX) < 0)
        return error_errno(err, "lock the host image's cache");
    fd = hold(cache_fd, name);
    if (fd >= 0)
        return fd;
    prune(cache_fd);
    r = build(cache_fd, scratch_fd, name, err);
    if (r < 0)
        return error_wrap(err, r, "build the host image");
    fd = hold(cache_fd, name);
    return fd < 0 ? error_set(err, fd, "open the host image") : fd;
}

void host_layer_prune(const char *home)
{
    auto_close int cache_fd = open_cache(home);
    if (cache_fd >= 0 && flock(cache_fd, LOCK_EX) == 0)
        prune(cache_fd);
}
