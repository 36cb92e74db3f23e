/* A file that takes its name whole or not at all. */
#include <stdio.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/random.h"
#include "files/files.h"

int draft_open(struct draft *draft, int dir_fd)
{
    *draft = (struct draft){ .dir_fd = dir_fd, .fd = -1, .name = DRAFT_PREFIX };
    int r = random_hex(draft->name + sizeof(DRAFT_PREFIX) - 1,
                       sizeof(draft->name) - sizeof(DRAFT_PREFIX) + 1);
    if (r < 0)
        return r;
    /* With no name it goes even if this process is killed. Overlays can do that from Linux 6.10. */
    draft->fd = openat(dir_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (draft->fd < 0 && errno == EOPNOTSUPP) {
        draft->fd = openat(dir_fd, draft->name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        draft->named = draft->fd >= 0;
    }
    return draft->fd < 0 ? -errno : 0;
}

int draft_open_elsewhere(struct draft *draft, int dir_fd)
{
    char path[] = "/tmp/" DRAFT_PREFIX "XXXXXX";
    *draft = (struct draft){ .dir_fd = dir_fd, .fd = mkostemp(path, O_CLOEXEC), .elsewhere = true };
    return draft->fd < 0 ? -errno : or_errno(unlink(path));
}

/* For a file that is a mount point, which nothing can replace. */
static int overwrite(const struct draft *draft, const char *name)
{
    auto_close int fd = openat(draft->dir_fd, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    auto_free uint8_t *chunk = malloc(FILE_CHUNK_BYTES);
    off_t size = lseek(draft->fd, 0, SEEK_END);
    int r = fd < 0 || !chunk ? negative(-errno) : 0;
    /* Room first, so that a full disk leaves the old contents. */
    if (r == 0 && size > 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 &&
        errno != EOPNOTSUPP)
        r = -errno;
    for (off_t at = 0, got = 0; r == 0 && (got = pread(draft->fd, chunk, FILE_CHUNK_BYTES, at));
         at += got)
        r = got < 0 ? negative(-errno) : write_all(fd, chunk, (size_t)got);
    return r < 0 ? r : or_errno(ftruncate(fd, size));
}

static int rename_into_place(struct draft *draft, const char *name)
{
    int r = draft->named ? 0
                         : or_errno(linkat(AT_FDCWD, fd_path(draft->fd, "").text, draft->dir_fd,
                                           draft->name, AT_SYMLINK_FOLLOW));
    draft->named = r == 0;
    if (r == 0)
        r = or_errno(renameat(draft->dir_fd, draft->name, draft->dir_fd, name));
    draft->named &= r < 0;
    return r;
}

int draft_commit(struct draft *draft, const char *name)
{
    int r = draft->elsewhere ? -EBUSY : rename_into_place(draft, name);
    if (r == -EBUSY)
        r = overwrite(draft, name);
    draft_discard(draft);
    return r;
}

void draft_discard(struct draft *draft)
{
    if (draft->named)
        unlinkat(draft->dir_fd, draft->name, 0);
    draft->named = false;
    close_fd(&draft->fd);
}
