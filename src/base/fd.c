/* Descriptors and small files. Paths here are ones that no sandbox can influence. */
#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/sys.h"
#include "base/text.h"

int write_all(int fd, const void *data, size_t size)
{
    const uint8_t *next = data;
    while (size > 0) {
        ssize_t written = write(fd, next, size);
        if (written < 0 && errno == EAGAIN) {
            int r = fd_wait(fd, POLLOUT, -1, NO_DEADLINE);
            if (r < 0)
                return r;
        } else if (written < 0 && errno != EINTR) {
            return -errno;
        } else if (written > 0) {
            next += written;
            size -= (size_t)written;
        }
    }
    return 0;
}

ssize_t read_some(int fd, void *data, size_t size)
{
    ssize_t got = 0;
    do
        got = read(fd, data, size);
    while (got < 0 && errno == EINTR);
    return got < 0 ? negative(-errno) : got;
}

int read_exactly(int fd, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read_some(fd, (uint8_t *)data + done, size - done);
        if (got <= 0)
            return got < 0 ? (int)got : -EPIPE;
        done += (size_t)got;
    }
    return 0;
}

int fd_copy(int from_fd, int to_fd, uint64_t size)
{
    while (size > 0) {
        ssize_t done = sendfile(to_fd, from_fd, NULL, LESSER(size, GIB));
        if (done <= 0)
            return done < 0 ? -errno : -EPIPE;
        size -= (uint64_t)done;
    }
    return 0;
}

int read_all(int fd, size_t max_bytes, struct buffer *out)
{
    /* By way of the stack, so that a small file takes a small allocation: musl maps larger ones. */
    uint8_t chunk[8 * KIB];
    for (size_t total = 0;;) {
        ssize_t got = read_some(fd, chunk, sizeof(chunk));
        uint8_t *room = buffer_reserve(out, got > 0 ? (size_t)got : 0);
        if (!room)
            return -ENOMEM;
        if (got <= 0)
            return (int)got;
        memcpy(room, chunk, (size_t)got);
        out->size += (size_t)got;
        total += (size_t)got;
        if (total > max_bytes)
            return -EFBIG;
    }
}

int file_read(int dir_fd, const char *path, size_t max_bytes, struct buffer *out)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? or_errno(fd) : read_all(fd, max_bytes, out);
}

int file_read_line(int dir_fd, const char *path, char *out, size_t size)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? or_errno(fd) : read_some(fd, out, size - 1);
    if (got < 0)
        return negative((int)got);
    out[got > 0 && out[got - 1] == '\n' ? got - 1 : got] = '\0';
    return 0;
}

int fd_read_number(int fd, const char *key, uint64_t *out)
{
    char text[8192];
    ssize_t size = pread(fd, text, sizeof(text) - 1, 0);
    if (size < 0)
        return -errno;
    text[size] = '\0';
    char *rest = text;
    for (char *line = NULL; (line = strsep(&rest, "\n"));)
        if (!key || (text_equal(strsep(&line, " "), key) && line))
            return text_to_u64(line, UINT64_MAX, out);
    return -ENOENT;
}

int file_read_number(int dir_fd, const char *path, const char *key, uint64_t *out)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -ENOENT : fd_read_number(fd, key, out);
}

int file_set(int dir_fd, const char *path, const char *text)
{
    auto_close int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? negative(-errno) : 0;
}

int file_create(int dir_fd, const char *path, mode_t mode, const void *data, size_t size)
{
    auto_close int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? or_errno(fd) : write_all(fd, data, size);
}

int dir_open(int dir_fd, const char *path)
{
    return or_errno(openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int dir_make(int dir_fd, const char *path, mode_t mode)
{
    return mkdirat(dir_fd, path, mode) < 0 && errno != EEXIST ? negative(-errno) : 0;
}

int dir_make_all(int dir_fd, const char *path, mode_t mode)
{
    int r = dir_make(dir_fd, path, mode);
    if (r != -ENOENT || !*path)
        return r;
    char partial[PATH_MAX];
    r = text_format(partial, sizeof(partial), "%s", path);
    for (char *slash = partial; r == 0 && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        r = dir_make(dir_fd, partial, mode);
        *slash = '/';
    }
    return r < 0 ? r : dir_make(dir_fd, path, mode);
}

DIR *dir_list(int dir_fd, const char *path)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (dir)
        take_fd(&fd);
    return dir;
}

struct dirent *dir_next(DIR *dir)
{
    struct dirent *entry = NULL;
    do
        entry = readdir(dir);
    while (entry && (text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..")));
    return entry;
}

void dir_close(DIR *dir)
{
    if (dir)
        closedir(dir);
}

int fd_wait(int fd, short events, int cancel_fd, int64_t deadline)
{
    struct pollfd fds[] = { { .fd = fd, .events = events }, { .fd = cancel_fd, .events = POLLIN } };
    int ready = 0;
    do
        ready = poll(fds, ARRAY_SIZE(fds), deadline_left_ms(deadline));
    while (ready < 0 && errno == EINTR);
    if (ready <= 0)
        return ready < 0 ? negative(-errno) : -ETIMEDOUT;
    return fds[1].revents ? -ECANCELED : 0;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return or_errno(flags < 0 ? flags : fcntl(fd, F_SETFL, flags | O_NONBLOCK));
}

int fd_arrange(const int *fds, size_t count)
{
    /* Moved out of the way first: a descriptor may sit where another one must go. */
    int moved[MAX_ARRANGED_FDS];
    if (count > MAX_ARRANGED_FDS)
        return -E2BIG;
    for (size_t i = 0; i < count; i++) {
        bool in_the_way = fds[i] >= 0 && fds[i] < (int)count;
        moved[i] = in_the_way ? fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count) : fds[i];
        if (in_the_way && moved[i] < 0)
            return -errno;
    }
    for (size_t i = 0; i < count; i++) {
        if (moved[i] < 0)
            close((int)i);
        else if (dup2(moved[i], (int)i) < 0)
            return -errno;
    }
    return or_errno(sys_close_range((unsigned)count, ~0U, 0));
}

int open_beneath(int dir_fd, const char *path, int flags)
{
    /* EAGAIN says that a rename somewhere made the walk unsure. */
    int fd = -EAGAIN;
    for (int tries = 0; fd == -EAGAIN && tries < 64; tries++)
        fd = or_errno(sys_openat2(dir_fd, *path ? path : ".", flags | O_CLOEXEC,
                                  RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV));
    return fd;
}

int open_parent_beneath(int dir_fd, const char *path, mode_t mode)
{
    const char *slash = strrchr(path, '/');
    auto_free char *parent = strndup(path, slash ? (size_t)(slash - path) : 0);
    auto_close int fd = parent ? open_beneath(dir_fd, parent, O_PATH | O_DIRECTORY) : -ENOMEM;
    if (fd != -ENOENT || mode == 0)
        return take_fd(&fd);
    fd = open_beneath(dir_fd, "", O_PATH);
    for (char *rest = parent; fd >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        auto_close int above_fd = take_fd(&fd);
        int r = *name ? dir_make(above_fd, name, mode) : 0;
        fd = r < 0 ? r : open_beneath(above_fd, name, O_PATH | O_DIRECTORY);
    }
    return take_fd(&fd);
}

int path_sync(int dir_fd, const char *path)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    return or_errno(fd < 0 ? fd : fsync(fd));
}

int dir_lock(int dir_fd, const char *path, int how)
{
    auto_close int fd = dir_open(dir_fd, path);
    while (fd >= 0 && flock(fd, how) < 0)
        if (errno != EINTR)
            return negative(-errno);
    return take_fd(&fd);
}

struct fd_path fd_path(int dir_fd, const char *name)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d%s%s", dir_fd, *name ? "/" : "", name);
    return path;
}
