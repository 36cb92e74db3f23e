/* Descriptors and small files. Every function returns a negative errno on failure. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/types.h>

#include "base/buffer.h"

MUST_CHECK int write_all(int fd, const void *data, size_t size);
/* One read(), repeated if a signal interrupts it. */
MUST_CHECK ssize_t read_some(int fd, void *data, size_t size);
/* -EPIPE if fd ends first. */
MUST_CHECK int read_exactly(int fd, void *data, size_t size);
/* Between the files' own offsets; -EPIPE if from_fd ends first. */
MUST_CHECK int fd_copy(int from_fd, int to_fd, uint64_t size);
/* Appends all that fd holds to out; -EFBIG past max_bytes. */
MUST_CHECK int read_all(int fd, size_t max_bytes, struct buffer *out);

MUST_CHECK int file_read(int dir_fd, const char *path, size_t max_bytes, struct buffer *out);
/* Reads the start of a file as a string, without its final newline. */
MUST_CHECK int file_read_line(int dir_fd, const char *path, char *out, size_t size);
/* The number after key in a file of "key number" lines, or with no key the file's one number. */
MUST_CHECK int fd_read_number(int fd, const char *key, uint64_t *out);
MUST_CHECK int file_read_number(int dir_fd, const char *path, const char *key, uint64_t *out);
/* Writes to a file that exists, as the kernel's settings are written. */
MUST_CHECK int file_set(int dir_fd, const char *path, const char *text);
/* Makes a file that does not exist yet. */
MUST_CHECK int file_create(int dir_fd, const char *path, mode_t mode, const void *data,
                           size_t size);

/* Opens a folder for reading, and for use as a dir_fd. */
MUST_CHECK int dir_open(int dir_fd, const char *path);
/* mkdir for which an existing entry is no failure. */
MUST_CHECK int dir_make(int dir_fd, const char *path, mode_t mode);
/* dir_make() for each component of path. */
MUST_CHECK int dir_make_all(int dir_fd, const char *path, mode_t mode);
/* Lists the folder at path, which may not be a symlink. Returns NULL and sets errno on failure. */
DIR *dir_list(int dir_fd, const char *path);
/* The next entry other than "." and "..", or NULL. */
struct dirent *dir_next(DIR *dir);
void dir_close(DIR *dir);
DEFINE_AUTO(DIR, dir_close)
#define auto_dir AUTO(dir_close_at)

/* Waits for events on fd. Returns -ETIMEDOUT, or -ECANCELED once cancel_fd (or -1) is readable. */
MUST_CHECK int fd_wait(int fd, short events, int cancel_fd, int64_t deadline);
MUST_CHECK int fd_set_nonblocking(int fd);

enum { MAX_ARRANGED_FDS = 16 };
/* Makes fds[i] descriptor i, to be inherited, and closes every other. -1 leaves a gap. */
MUST_CHECK int fd_arrange(const int *fds, size_t count);

/* Opens path below dir_fd, through no symlink and into no other mount. "" is dir_fd itself. */
MUST_CHECK int open_beneath(int dir_fd, const char *path, int flags);
/* Opens what holds path's last name in the same way, making folders with mode unless that is 0. */
MUST_CHECK int open_parent_beneath(int dir_fd, const char *path, mode_t mode);
/* fsync() for a name in a folder. */
MUST_CHECK int path_sync(int dir_fd, const char *path);
/* Waits for a flock() on the folder at path, which lasts until the result is closed. */
MUST_CHECK int dir_lock(int dir_fd, const char *path, int how);

/* A name by which calls that take only a path reach name in dir_fd, or with "" dir_fd itself. */
struct fd_path {
    char text[32 + 256];
};

struct fd_path fd_path(int dir_fd, const char *name);
