/* A file's extended attributes. The files are hostile. */
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/file_job.h"

static const char *next_own(const char *names, ssize_t size, ssize_t *at)
{
    while (*at < size) {
        const char *name = names + *at;
        *at += (ssize_t)strlen(name) + 1;
        if (text_after(name, FILE_XATTR_PREFIX))
            return name;
    }
    return NULL;
}

void xattrs_read(int dir_fd, const char *name, struct buffer *out)
{
    char names[FILE_MAX_XATTR_BYTES];
    char value[FILE_MAX_XATTR_BYTES];
    struct fd_path path = fd_path(dir_fd, name);
    ssize_t size = llistxattr(path.text, names, sizeof(names) - 1);
    ssize_t at = 0;
    for (const char *key = NULL; (key = next_own(names, size, &at));) {
        ssize_t length = lgetxattr(path.text, key, value, sizeof(value));
        if (length >= 0 && !memchr(value, '\0', (size_t)length) &&
            out->size + strlen(key) + (size_t)length + 2 <= FILE_MAX_XATTR_BYTES)
            buffer_add_format(out, "%s%c%.*s%c", key, '\0', (int)length, value, '\0');
    }
}

int xattrs_replace(int fd, struct span list)
{
    char names[FILE_MAX_XATTR_BYTES] = "";
    ssize_t size = flistxattr(fd, names, sizeof(names) - 1);
    ssize_t at = 0;
    const char *name = NULL;
    const char *value = NULL;
    while ((name = next_own(names, size, &at)))
        if (fremovexattr(fd, name) < 0 && errno != ENODATA)
            return -errno;
    while (xattr_next(&list, &name, &value))
        if (fsetxattr(fd, name, value, strlen(value), 0) < 0)
            return -errno;
    return 0;
}
