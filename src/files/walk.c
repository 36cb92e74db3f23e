/* Walking a tree that may change, or be changed on purpose, meanwhile. */
#include "base/fd.h"
#include "base/text.h"
#include "files/files.h"

int walk_fail(const struct walk *walk, int code, const char *action, struct cloche_error *err)
{
    return error_set(err, code, "%s '%s%s%s'", action, walk->top, *walk->path ? "/" : "",
                     walk->path);
}

static int by_bytes(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **names_sort(const struct buffer *names)
{
    size_t count = 0;
    for (size_t at = 0; at < names->size; at++)
        count += names->data[at] == '\0';
    const char **list = names->failed ? NULL : calloc(count + 1, sizeof(*list));
    for (size_t i = 0, at = 0; list && i < count; at += strlen(list[i++]) + 1)
        list[i] = (const char *)names->data + at;
    if (list)
        qsort(list, count, sizeof(*list), by_bytes);
    return list;
}

// NOLINTBEGIN(misc-no-recursion): bounded by MAX_WALK_DEPTH
static int walk_folder(struct walk *walk, int dir_fd, const char *name, struct cloche_error *err)
{
    auto_dir DIR *dir = walk->depth < MAX_WALK_DEPTH ? dir_list(dir_fd, name) : NULL;
    if (!dir) {
        int code = walk->depth < MAX_WALK_DEPTH ? -errno : -ENAMETOOLONG;
        bool passed_over = code == -ENOENT || (code == -EACCES && walk->skip_closed);
        return walk->depth > 0 && passed_over ? 0 : walk_fail(walk, code, "list", err);
    }
    auto_buffer struct buffer names = { 0 };
    for (struct dirent *entry = NULL; (entry = dir_next(dir));)
        buffer_add(&names, entry->d_name, strlen(entry->d_name) + 1);
    auto_free const char **list = names_sort(&names);
    if (!list)
        return error_oom(err);
    int r = 0;
    size_t length = strlen(walk->path);
    walk->depth++;
    for (size_t i = 0; r == 0 && list[i]; i++) {
        r = text_format(walk->path + length, sizeof(walk->path) - length, "%s%s", length ? "/" : "",
                        list[i]);
        r = r < 0 ? walk_fail(walk, r, "read", err) : walk_tree(walk, dirfd(dir), list[i], err);
    }
    walk->depth--;
    walk->path[length] = '\0';
    return r;
}

int walk_tree(struct walk *walk, int dir_fd, const char *name, struct cloche_error *err)
{
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        bool passed_over = errno == ENOENT || (errno == EACCES && walk->skip_closed);
        return walk->depth > 0 && passed_over ? 0 : walk_fail(walk, -errno, "read", err);
    }
    int r = walk->visit(walk, dir_fd, name, &status, err);
    return r != 0 || !S_ISDIR(status.st_mode) ? LESSER(r, 0) : walk_folder(walk, dir_fd, name, err);
}
// NOLINTEND(misc-no-recursion)

void entry_from_status(int dir_fd, const char *name, const struct stat *status, char link[PATH_MAX],
                       struct file_entry *out)
{
    mode_t mode = status->st_mode;
    ssize_t length = S_ISLNK(mode) ? readlinkat(dir_fd, name, link, PATH_MAX - 1) : 0;
    link[GREATER(length, 0)] = '\0';
    int64_t seconds = LESSER(GREATER(status->st_mtim.tv_sec, 0), INT64_MAX / 2000);
    *out = (struct file_entry){
        .target = link,
        .type = S_ISREG(mode)   ? TYPE_FILE
                : S_ISDIR(mode) ? TYPE_DIRECTORY
                : S_ISLNK(mode) ? TYPE_SYMLINK
                                : TYPE_OTHER,
        .mode = mode & 07777,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .size = (uint64_t)status->st_size,
        .modified_ms = seconds * 1000 + status->st_mtim.tv_nsec / 1000000,
    };
}

int open_regular(int dir_fd, const char *name, struct stat *status)
{
    auto_close int fd =
        openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, status) < 0)
        return negative(-errno);
    return S_ISREG(status->st_mode) ? take_fd(&fd) : S_ISDIR(status->st_mode) ? -EISDIR : -ENXIO;
}
