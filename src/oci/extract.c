/* Applying a tar to this process's root, by the OCI's rules for layers. It runs in a cell, so paths
 * and symlinks may lead anywhere. Its working directory is that of the entry in hand. */
#include <archive.h>
#include <archive_entry.h>
#include <search.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "oci/oci.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
enum { NOBODY = 65534, MAX_DANGLING_LINKS = 16 };

struct extractor {
    struct archive *tar;
    struct unpacking *unpacking;
    void *made; /* the paths of this layer, which its own whiteouts spare */
    /* What the entry in hand has cost besides itself. */
    uint64_t implied_entries;
    uint64_t implied_bytes;
    char folder[PATH_MAX];
    struct timespec folder_times[2];
    char path[PATH_MAX];
};

/* Absolute and normal; ".." stops at the root. */
static int clean_path(const char *name, char out[PATH_MAX])
{
    size_t used = 0;
    unsigned depth = 0;
    for (size_t length = 0; name && *(name += strspn(name, "/")); name += length) {
        length = strcspn(name, "/");
        if (length == 2 && text_after(name, "..")) {
            depth -= depth > 0;
            while (used > 0 && out[--used] != '/')
                continue;
        } else if (length != 1 || *name != '.') {
            if (length + 2 > PATH_MAX - used || ++depth > MAX_WALK_DEPTH)
                return -ENAMETOOLONG;
            out[used++] = '/';
            memcpy(out + used, name, length);
            used += length;
        }
    }
    out[used] = '\0';
    return name ? 0 : -EILSEQ;
}

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool has_lower(const struct extractor *self)
{
    return self->unpacking->below > 0 || self->unpacking->over_host;
}

/* Each folder on the way is copied into this layer, if the tar has not listed it. */
static int note_made(struct extractor *self, const char *made)
{
    auto_free char *path = has_lower(self) ? strdup(made) : NULL;
    for (; path && *path && !tfind(path, &self->made, compare); *strrchr(path, '/') = '\0') {
        char *kept = strdup(path);
        if (!kept || !tsearch(kept, &self->made, compare))
            return -ENOMEM;
        self->implied_entries += !text_equal(path, made);
    }
    return has_lower(self) && !path ? -ENOMEM : 0;
}

// NOLINTBEGIN(misc-no-recursion): bounded by MAX_WALK_DEPTH and MAX_DANGLING_LINKS

/* Removes what the layers below have at self->path, or with only_inside in it. */
static int remove_lower(struct extractor *self, bool only_inside)
{
    if (!only_inside && !tfind(self->path, &self->made, compare)) {
        int r = tree_remove(AT_FDCWD, self->path);
        return r == -ENOTDIR ? 0 : r;
    }
    size_t length = strlen(self->path);
    auto_dir DIR *dir =
        only_inside ? opendir(length ? self->path : "/") : dir_list(AT_FDCWD, self->path);
    int r = 0;
    for (struct dirent *entry = NULL; r == 0 && dir && (entry = dir_next(dir));) {
        r = text_format(self->path + length, PATH_MAX - length, "/%s", entry->d_name);
        r = r < 0 ? r : remove_lower(self, false);
    }
    self->path[length] = '\0';
    return r;
}

/* Goes down path, making what is missing, also where a symlink leads to nothing yet. */
static int enter_making(struct extractor *self, char *path, int *links_left)
{
    int r = *path == '/' ? or_errno(chdir("/")) : 0;
    for (char *rest = path; r == 0 && rest;) {
        const char *name = strsep(&rest, "/");
        r = *name ? or_errno(chdir(name)) : 0;
        if (r != -ENOENT)
            continue;
        auto_free char *target = calloc(1, PATH_MAX);
        if (target && readlink(name, target, PATH_MAX - 1) > 0)
            r = --*links_left > 0 ? enter_making(self, target, links_left) : -ELOOP;
        else if ((r = mkdir(name, 0755) < 0 ? negative(-errno) : or_errno(chdir(name))) == 0)
            self->implied_entries += !has_lower(self) || *links_left < MAX_DANGLING_LINKS;
    }
    return r;
}
// NOLINTEND(misc-no-recursion)

/* What is made in a folder must not change its time. */
static void leave_folder(struct extractor *self)
{
    if (*self->folder)
        utimensat(AT_FDCWD, ".", self->folder_times, 0);
    *self->folder = '\0';
}

static int enter_folder(struct extractor *self)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%.*s", (int)(path_last(self->path) - self->path), self->path);
    if (text_equal(folder, self->folder))
        return 0;
    leave_folder(self);
    auto_free char *steps = strdup(folder);
    int r = or_errno(chdir(folder));
    if (r == -ENOENT && steps)
        r = enter_making(self, steps, &(int){ MAX_DANGLING_LINKS });
    struct stat status;
    if (r < 0 || stat(".", &status) < 0)
        return r < 0 ? r : -errno;
    self->folder_times[0] = status.st_atim;
    self->folder_times[1] = status.st_mtim;
    memcpy(self->folder, folder, sizeof(folder));
    return 0;
}

static int apply_whiteout(struct extractor *self)
{
    char *name = self->path + (path_last(self->path) - self->path);
    const char *hidden = name + strlen(WHITEOUT);
    if (!hidden[strspn(hidden, ".")] && strlen(hidden) < 3)
        return -EINVAL;
    bool opaque = text_equal(name, OPAQUE);
    if (!has_lower(self))
        return 0;
    if (opaque)
        name[-1] = '\0';
    else
        memmove(name, hidden, strlen(hidden) + 1);
    return remove_lower(self, opaque);
}

/* Returns 1 if the tar is at fault. */
static int write_file(struct extractor *self, struct archive_entry *entry, const char *name)
{
    auto_close int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    const void *data = NULL;
    size_t size = 0;
    la_int64_t offset = 0;
    la_int64_t end = 0;
    int got = 0;
    while ((got = archive_read_data_block(self->tar, &data, &size, &offset)) == ARCHIVE_OK) {
        if (offset < 0 || offset > archive_entry_size(entry) - (la_int64_t)size)
            return 1;
        int r = offset != end && lseek(fd, offset, SEEK_SET) < 0 ? negative(-errno)
                                                                 : write_all(fd, data, size);
        if (r < 0)
            return r;
        end = offset + (la_int64_t)size;
    }
    if (got != ARCHIVE_EOF)
        return 1;
    return end < archive_entry_size(entry) ? or_errno(ftruncate(fd, archive_entry_size(entry))) : 0;
}

static void drop_attributes(const char *name)
{
    char keys[4096];
    ssize_t length = llistxattr(name, keys, sizeof(keys));
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(keys + at) + 1)
        if (attribute_is_portable(keys + at))
            lremovexattr(name, keys + at);
}

static int make(struct extractor *self, struct archive_entry *entry, const char *name)
{
    char target[PATH_MAX];
    if (archive_entry_hardlink(entry)) {
        int r = clean_path(archive_entry_hardlink(entry), target);
        /* The kernel copies a file of a lower layer to link to it. */
        struct stat status;
        if (r == 0 && has_lower(self) && !tfind(target, &self->made, compare) &&
            lstat(target, &status) == 0) {
            self->implied_bytes += (uint64_t)status.st_size;
            r = note_made(self, target);
        }
        return r < 0 ? r : or_errno(link(target, name));
    }
    switch (archive_entry_filetype(entry)) {
    case AE_IFDIR:
        return or_errno(mkdir(name, 0700));
    case AE_IFLNK:
        return archive_entry_symlink(entry) ? or_errno(symlink(archive_entry_symlink(entry), name))
                                            : -EINVAL;
    case AE_IFIFO:
        return or_errno(mkfifo(name, 0600));
    default:
        return write_file(self, entry, name);
    }
}

static uid_t usable_id(la_int64_t id)
{
    return id < 0 || id > MAX_SANDBOX_ID ? NOBODY : (uid_t)id;
}

/* In this order: a change of owner drops set-id bits and capabilities. */
static int set_status(const struct extractor *self, struct archive_entry *entry, const char *name)
{
    if (!self->unpacking->single_id &&
        lchown(name, usable_id(archive_entry_uid(entry)), usable_id(archive_entry_gid(entry))) < 0)
        return -errno;
    if (archive_entry_filetype(entry) != AE_IFLNK &&
        chmod(name, archive_entry_perm(entry) & 07777) < 0)
        return -errno;
    const char *key = NULL;
    const void *value = NULL;
    size_t size = 0;
    /* As in Docker, one that this file system or this kind of file cannot have is left out. */
    for (archive_entry_xattr_reset(entry);
         archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK;)
        if (attribute_is_portable(key) && lsetxattr(name, key, value, size, 0) < 0 &&
            errno != ENOTSUP && errno != EPERM && errno != EINVAL)
            return -errno;
    struct timespec modified = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    return or_errno(
        utimensat(AT_FDCWD, name, (struct timespec[]){ modified, modified }, AT_SYMLINK_NOFOLLOW));
}

static int apply_entry(struct extractor *self, struct archive_entry *entry)
{
    const char *name = path_last(self->path);
    mode_t type = archive_entry_filetype(entry);
    bool is_link = archive_entry_hardlink(entry) != NULL;
    int r = enter_folder(self);
    if (r == 0 && self->unpacking->is_layer && text_after(name, WHITEOUT))
        return apply_whiteout(self);
    if (r < 0 || (r = note_made(self, self->path)) < 0)
        return r;
    /* A sandbox can open no device but those of its own /dev. */
    if (type == AE_IFCHR || type == AE_IFBLK || type == AE_IFSOCK)
        return tree_remove(AT_FDCWD, name);
    r = make(self, entry, name);
    struct stat status;
    if (r == -EEXIST && type == AE_IFDIR && !is_link && lstat(name, &status) == 0 &&
        S_ISDIR(status.st_mode)) {
        drop_attributes(name);
        r = 0;
    } else if (r == -EEXIST && (r = tree_remove(AT_FDCWD, name)) == 0) {
        r = make(self, entry, name);
    }
    return r != 0 || is_link || !self->unpacking->is_layer ? r : set_status(self, entry, name);
}

int extract_all(struct archive *tar, struct unpacking *unpacking, struct cloche_error *err)
{
    struct extractor self = { tar, unpacking };
    struct archive_entry *entry = NULL;
    /* A warning says that a name is not of this locale; it is then taken byte for byte. */
    for (int got = 0; (got = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
        if (got != ARCHIVE_OK && got != ARCHIVE_WARN)
            return archive_failure(tar, err);
        int r = quota_charge(&unpacking->quota, (uint64_t)GREATER(archive_entry_size(entry), 0), 1,
                             err);
        if (r < 0)
            return r;
        const char *name = archive_entry_pathname(entry);
        r = clean_path(name, self.path);
        const char *marked = r < 0 ? NULL : strstr(self.path, "/" WHITEOUT);
        if (r == 0 && *self.path && !(marked && strchr(marked + 1, '/')))
            r = apply_entry(&self, entry);
        if (r != 0)
            return r > 0 ? archive_failure(tar, err)
                         : error_set(err, r, "unpack '%.200s'", name ? name : "");
        r = quota_charge(&unpacking->quota, self.implied_bytes, self.implied_entries, err);
        if (r < 0)
            return r;
        self.implied_bytes = self.implied_entries = 0;
    }
    leave_folder(&self);
    return 0;
}
