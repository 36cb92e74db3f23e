/* Making a tree from entries. The sender is hostile, and so may be whoever else can write there. */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "files/files.h"

enum { PLAIN_BITS = 0777, MAX_CLOSED_BYTES = 16 << 20 };

static int fail(const struct unpacker *self, int code, struct cloche_error *err)
{
    const char *below = self->path + strcspn(self->path, "/");
    return error_set(err, code, "write '%s%s'", self->shown, below);
}

static bool is_plain_name(const char *name, size_t length)
{
    return length > 0 && length <= NAME_MAX && !(length <= 2 && strspn(name, ".") >= length);
}

bool tree_path_is_plain(const char *path)
{
    for (size_t length = 0; is_plain_name(path, length = strcspn(path, "/")); path += length + 1)
        if (!path[length])
            return true;
    return false;
}

/* Opens the folder that holds self->path, one name at a time, and returns the last name. */
static int open_parent(struct unpacker *self, const char **last)
{
    close_fd(&self->parent_fd);
    self->parent_fd = or_errno(fcntl(self->dir_fd, F_DUPFD_CLOEXEC, 0));
    char *name = self->path;
    for (char *slash = NULL; self->parent_fd >= 0 && (slash = strchr(name, '/'));
         name = slash + 1) {
        if (!is_plain_name(slash + 1, strcspn(slash + 1, "/")))
            return -EBADMSG;
        auto_close int above = take_fd(&self->parent_fd);
        *slash = '\0';
        self->parent_fd =
            or_errno(openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
        *slash = '/';
    }
    *last = name;
    return LESSER(self->parent_fd, 0);
}

static const char *last_name(const struct unpacker *self)
{
    const char *slash = strrchr(self->path, '/');
    return slash ? slash + 1 : self->path;
}

static int finish_file(struct unpacker *self)
{
    if (self->draft.fd < 0)
        return 0;
    const struct timespec times[] = {
        { .tv_nsec = UTIME_NOW }, { self->modified_ms / 1000, self->modified_ms % 1000 * 1000000 }
    };
    if (self->modified_ms)
        futimens(self->draft.fd, times);
    return draft_commit(&self->draft, last_name(self));
}

static int make_folder(struct unpacker *self, const char *name, uint32_t mode)
{
    struct stat status;
    if (mkdirat(self->parent_fd, name, 0700) < 0) {
        if (errno != EEXIST || fstatat(self->parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return -errno;
        return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
    }
    if ((mode & 0700) != 0700 && self->closed.size < MAX_CLOSED_BYTES) {
        buffer_add(&self->closed, self->path, strlen(self->path));
        buffer_add(&self->closed, (uint32_t[]){ (uint32_t)strlen(self->path), mode },
                   2 * sizeof(uint32_t));
    }
    auto_dir DIR *made = dir_list(self->parent_fd, name);
    return made ? or_errno(fchmod(dirfd(made), mode | 0700)) : -errno;
}

static int make_link(const struct unpacker *self, const char *name, const char *target)
{
    if (symlinkat(target, self->parent_fd, name) == 0)
        return 0;
    return errno != EEXIST || unlinkat(self->parent_fd, name, 0) < 0
               ? -errno
               : or_errno(symlinkat(target, self->parent_fd, name));
}

static int make(struct unpacker *self, const struct file_entry *entry)
{
    const char *name = NULL;
    int r = text_format(self->path, sizeof(self->path), "%s%s%s", self->name,
                        *entry->path ? "/" : "", entry->path);
    if (r == 0)
        r = open_parent(self, &name);
    if (r != 0)
        return r;
    self->totals.count++;
    struct stat old;
    if (fstatat(self->parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISDIR(old.st_mode) && !S_ISLNK(old.st_mode))
        return -EEXIST; /* such as /dev/null */
    uint32_t mode = entry->mode & (self->moving ? PLAIN_BITS | S_ISVTX : PLAIN_BITS);
    self->modified_ms = entry->modified_ms;
    /* The caller would take a link at the top for the folder that it asked for. */
    if (entry->type == TYPE_SYMLINK)
        r = *entry->path || self->moving ? make_link(self, name, entry->target) : -ELOOP;
    else if (entry->type == TYPE_DIRECTORY)
        r = make_folder(self, name, mode);
    else if ((r = draft_open(&self->draft, self->parent_fd)) == 0)
        r = or_errno(fchmod(self->draft.fd, mode));
    if (r == 0 && self->moving)
        BEST_EFFORT(entry->type == TYPE_FILE ? fchown(self->draft.fd, entry->uid, entry->gid)
                                             : fchownat(self->parent_fd, name, entry->uid,
                                                        entry->gid, AT_SYMLINK_NOFOLLOW));
    return r;
}

static int on_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct unpacker *self = CONTAINER_OF(sink, struct unpacker, sink);
    int r = finish_file(self);
    if (r == 0 && entry->type == TYPE_OTHER && !*entry->path)
        return error_say(err, -EINVAL,
                         "the source is a device, pipe or socket, which is not copied");
    if (r == 0 && entry->type == TYPE_OTHER)
        self->totals.skipped++;
    else if (r == 0)
        r = make(self, entry);
    return r < 0 ? fail(self, r, err) : 0;
}

static int on_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct unpacker *self = CONTAINER_OF(sink, struct unpacker, sink);
    int r = self->draft.fd < 0 ? -EBADMSG : write_all(self->draft.fd, data, size);
    self->totals.bytes += size;
    return r < 0 ? fail(self, r, err) : 0;
}

void unpacker_init(struct unpacker *unpacker, int dir_fd, const char *name, const char *shown)
{
    *unpacker = (struct unpacker){ .sink = { on_entry, on_data },
                                   .dir_fd = dir_fd,
                                   .name = name,
                                   .shown = shown,
                                   .draft = NO_DRAFT,
                                   .parent_fd = -1 };
}

int unpacker_finish(struct unpacker *self, struct cloche_error *err)
{
    int r = finish_file(self);
    /* The deepest first, while those above it are still open. */
    for (struct buffer *closed = &self->closed; r == 0 && !closed->failed && closed->size > 0;) {
        uint32_t length_and_mode[2];
        closed->size -= sizeof(length_and_mode);
        memcpy(length_and_mode, closed->data + closed->size, sizeof(length_and_mode));
        closed->size -= length_and_mode[0];
        snprintf(self->path, sizeof(self->path), "%.*s", (int)length_and_mode[0],
                 (char *)closed->data + closed->size);
        const char *name = NULL;
        r = open_parent(self, &name);
        auto_dir DIR *folder = r < 0 ? NULL : dir_list(self->parent_fd, name);
        if (folder)
            fchmod(dirfd(folder), length_and_mode[1]);
    }
    return r < 0 ? fail(self, r, err) : 0;
}

void unpacker_clear(struct unpacker *unpacker)
{
    draft_discard(&unpacker->draft);
    close_fd(&unpacker->parent_fd);
    buffer_clear(&unpacker->closed);
}

int tree_name_of(const char *path, char out[NAME_MAX + 1])
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    if (end - start <= 2 && !is_plain_name(path + start, end - start))
        return text_format(out, NAME_MAX + 1, ".");
    return text_format(out, NAME_MAX + 1, "%.*s", (int)(end - start), path + start);
}
