/* Writing changes as a layer. What is read is hostile; what is written is private until it is
 * whole. */
#include "layers/copy.h"

#include <sys/sendfile.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/text.h"
#include "model/setting.h"
#include "model/units.h"

#define DEFAULT_MAX_BYTES (128 * GIB)
enum { DEFAULT_MAX_ENTRIES = 4000000 };
/* No sandbox has it, so such a file stays as closed as it was. */
#define FOREIGN_ID (MAX_SANDBOX_ID + 1)

int quota_begin(struct quota *quota, struct cloche_error *err)
{
    int64_t bytes = DEFAULT_MAX_BYTES;
    int64_t entries = DEFAULT_MAX_ENTRIES;
    if (setting_read(MAX_BYTES_VARIABLE, &bytes, err) < 0 ||
        setting_read(MAX_ENTRIES_VARIABLE, &entries, err) < 0)
        return negative(err->code);
    *quota = (struct quota){ .max_bytes = (uint64_t)bytes, .max_entries = (uint64_t)entries };
    return 0;
}

int quota_charge(struct quota *quota, uint64_t bytes, uint64_t entries, struct cloche_error *err)
{
    if (quota->max_bytes && bytes > quota->max_bytes - quota->bytes)
        return error_say(
            err, -EFBIG,
            "the image unpacks to more than %s; to allow it, raise " MAX_BYTES_VARIABLE,
            size_format(quota->max_bytes).text);
    if (quota->max_entries && entries > quota->max_entries - quota->entries)
        return error_say(
            err, -EFBIG,
            "the image has more than %llu entries; to allow it, raise " MAX_ENTRIES_VARIABLE,
            (unsigned long long)quota->max_entries);
    quota->bytes += bytes;
    quota->entries += entries;
    return 0;
}

static uint32_t trade(uint32_t id, uint32_t other)
{
    return id == 0 ? other : id == other ? 0 : id;
}

struct id_pair owners_of(const struct owners *owners, const struct view *view,
                         const struct node *node)
{
    struct id_pair ids = { node->status.st_uid, node->status.st_gid };
    struct stat top;
    if (owners->borrows && node->layer + 1 == view->count &&
        fstat(view->fds[node->layer], &top) == 0)
        return (struct id_pair){ ids.uid == top.st_uid ? owners->user.uid : FOREIGN_ID,
                                 ids.gid == top.st_gid ? owners->user.gid : FOREIGN_ID };
    if (node->layer > 0)
        return ids;
    return (struct id_pair){ trade(ids.uid, owners->traded.uid),
                             trade(ids.gid, owners->traded.gid) };
}

static int copy_range(int from_fd, int to_fd, off_t start, off_t end)
{
    bool across = false;
    if (lseek(to_fd, start, SEEK_SET) < 0)
        return -errno;
    while (start < end) {
        size_t size = (size_t)LESSER(end - start, (off_t)GIB);
        ssize_t done = across ? sendfile(to_fd, from_fd, &start, size)
                              : copy_file_range(from_fd, &start, to_fd, NULL, size, 0);
        if (done < 0 && !across && errno != ENOSPC)
            across = true;
        else if (done <= 0)
            return done < 0 ? -errno : 0;
    }
    return 0;
}

int copy_contents(int from_fd, int to_fd, off_t size)
{
    off_t end = 0;
    for (off_t start = 0; end < size && (start = lseek(from_fd, end, SEEK_DATA)) >= 0;) {
        end = lseek(from_fd, start, SEEK_HOLE);
        int r = end < 0 ? negative(-errno) : copy_range(from_fd, to_fd, start, LESSER(end, size));
        if (r < 0)
            return r;
    }
    if (end < size && errno != ENXIO)
        return -errno;
    return end < size ? or_errno(ftruncate(to_fd, size)) : 0;
}

struct writer {
    struct changes walk;
    const struct copy *copy;
    int folder_fds[MAX_WALK_DEPTH + 2]; /* by depth */
    struct links links;
};

static int set_attribute(void *path, const char *key, const void *value, size_t size)
{
    return or_errno(lsetxattr(path, key, value, size, 0));
}

/* In this order: a change of owner drops set-id bits and capabilities. */
static int copy_status(const struct writer *self, const struct change *change, int dir_fd)
{
    const struct copy *copy = self->copy;
    const struct stat *status = &change->after.status;
    struct id_pair ids = owners_of(&copy->owners, copy->view, &change->after);
    struct fd_path path = fd_path(dir_fd, change->name);
    if (!copy->owners.single &&
        fchownat(dir_fd, change->name, ids.uid, ids.gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    int r = attributes_each(change->after.dir_fd, change->name, copy->keeps_marks, set_attribute,
                            path.text);
    /* On a folder it makes the kernel look for whiteouts even if no other layer has the folder. */
    if (!copy->view->verbatim &&
        (S_ISDIR(status->st_mode)
             ? node_is_folder(&change->before)
             : copy->owners.borrows && change_was_copied_up(copy->view, change)))
        BEST_EFFORT(lsetxattr(path.text, overlay_mark(copy->view, "origin").name, "", 0, 0));
    if (r == 0 && !S_ISLNK(status->st_mode))
        r = or_errno(fchmodat(dir_fd, change->name, status->st_mode & 07777, 0));
    const struct timespec times[] = { status->st_atim, status->st_mtim };
    return r < 0 ? r : or_errno(utimensat(dir_fd, change->name, times, AT_SYMLINK_NOFOLLOW));
}

static int copy_file(const struct change *change, int dir_fd)
{
    struct stat status;
    auto_close int from_fd = open_regular(change->after.dir_fd, change->name, &status);
    auto_close int to_fd =
        from_fd < 0
            ? from_fd
            : or_errno(openat(dir_fd, change->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    return to_fd < 0 ? to_fd : copy_contents(from_fd, to_fd, status.st_size);
}

static int make_entry(struct writer *self, const struct change *change, int dir_fd)
{
    const struct node *node = &change->after;
    mode_t type = node->status.st_mode & S_IFMT;
    if (!node->exists || type == S_IFCHR)
        return or_errno(mknodat(dir_fd, change->name, S_IFCHR, 0));
    if (type == S_IFDIR) {
        int *fd = &self->folder_fds[self->walk.depth + 1];
        *fd = mkdirat(dir_fd, change->name, 0700) < 0 ? -errno : dir_open(dir_fd, change->name);
        return LESSER(*fd, 0);
    }
    const char *first = links_first_path(&self->links, &node->status, change->path);
    if (first)
        return or_errno(linkat(self->folder_fds[0], first, dir_fd, change->name, 0));
    char target[PATH_MAX] = "";
    if (type == S_IFLNK && readlinkat(node->dir_fd, change->name, target, sizeof(target) - 1) < 0)
        return -errno;
    int r = type == S_IFREG   ? copy_file(change, dir_fd)
            : type == S_IFLNK ? or_errno(symlinkat(target, dir_fd, change->name))
                              : or_errno(mknodat(dir_fd, change->name, type | 0600, 0));
    return r < 0 ? r : copy_status(self, change, dir_fd);
}

static int visit(struct changes *walk, const struct change *change, struct cloche_error *err)
{
    struct writer *self = CONTAINER_OF(walk, struct writer, walk);
    const struct copy *copy = self->copy;
    const struct stat *status = &change->after.status;
    bool device = S_ISBLK(status->st_mode) || S_ISCHR(status->st_mode);
    if ((device && !copy->keeps_marks) ||
        (copy->only && walk->depth == 0 && !text_equal(change->name, copy->only)))
        return WALK_SKIP;
    int r = quota_charge(copy->quota, (uint64_t)status->st_blocks * 512, 1, err);
    if (r < 0)
        return r;
    r = make_entry(self, change, self->folder_fds[walk->depth]);
    if (r < 0)
        return error_set(err, r, "copy '%s'", change->path);
    return node_is_folder(&change->after) ? 0 : WALK_SKIP;
}

static int leave(struct changes *walk, const struct change *change, struct cloche_error *err)
{
    struct writer *self = CONTAINER_OF(walk, struct writer, walk);
    close_fd(&self->folder_fds[walk->depth + 1]);
    int r = copy_status(self, change, self->folder_fds[walk->depth]);
    return r < 0 ? error_set(err, r, "copy '%s'", change->path) : 0;
}

int copy_changes(const struct copy *copy, int dir_fd, const char *name, struct cloche_error *err)
{
    struct writer self = { { visit, leave, NULL, copy->view, copy->top_layers }, copy };
    for (size_t i = 0; i < ARRAY_SIZE(self.folder_fds); i++)
        self.folder_fds[i] = -1;
    int r = dir_make(dir_fd, name, 0755);
    if (r == 0)
        r = self.folder_fds[0] = dir_open(dir_fd, name);
    r = r < 0 ? error_set(err, r, "make a layer") : changes_walk(&self.walk, err);
    for (size_t i = 0; i < ARRAY_SIZE(self.folder_fds); i++)
        close_fd(&self.folder_fds[i]);
    links_clear(&self.links);
    return r;
}
