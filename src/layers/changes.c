/* Walking what the top layers of a view change. The layers are hostile. */
#include "layers/changes.h"

#include <search.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/text.h"

enum { MAX_ATTRIBUTE_BYTES = 64 << 10 };

static int add_names(const struct folder *folder, size_t below_layer, struct buffer *names)
{
    for (size_t i = 0; i < folder->count && folder->parts[i].layer < below_layer; i++) {
        auto_dir DIR *dir = dir_list(folder->parts[i].fd, ".");
        if (!dir)
            return -errno;
        /* A listing that fails half way must not pass for a whole one. */
        struct dirent *entry = NULL;
        while ((errno = 0, entry = dir_next(dir)))
            buffer_add(names, entry->d_name, strlen(entry->d_name) + 1);
        if (errno && errno != ENOENT)
            return -errno;
    }
    return names->failed ? -ENOMEM : 0;
}

static int fail(const struct changes *walk, int code, struct cloche_error *err)
{
    if (code == -ENAMETOOLONG)
        return error_say(err, code,
                         "'%.100s...' is more than %d folders deep or %d bytes long; remove it",
                         walk->path, MAX_WALK_DEPTH, PATH_MAX - 1);
    return error_set(err, code, "read '%s'", walk->path);
}

// NOLINTBEGIN(misc-no-recursion): bounded by MAX_WALK_DEPTH
static int walk_folder(struct changes *walk, const struct folder *before,
                       const struct folder *after, bool guided, struct cloche_error *err);

static int walk_name(struct changes *walk, const struct folder *before, const struct folder *after,
                     const char *name, bool guided, struct cloche_error *err)
{
    struct change change = { walk->path, name, after->lower_path };
    int r = folder_find(before, name, &change.before);
    if (r == 0)
        r = folder_find(after, name, &change.after);
    if (r < 0 || !(change.before.exists || change.after.exists))
        return r < 0 ? fail(walk, r, err) : 0;
    r = walk->visit(walk, &change, err);
    if (r != 0 || !(node_is_folder(&change.before) || node_is_folder(&change.after)))
        return LESSER(r, 0);

    auto_folder struct folder inner_before = { 0 };
    auto_folder struct folder inner_after = { 0 };
    r = walk->depth < MAX_WALK_DEPTH ? folder_enter(before, name, &inner_before) : -ENAMETOOLONG;
    if (r == 0)
        r = folder_enter(after, name, &inner_after);
    if (r < 0)
        return fail(walk, r, err);
    walk->depth++;
    r = walk_folder(
        walk, &inner_before, &inner_after,
        guided && node_is_folder(&change.after) && inner_after.cut_at >= walk->top_layers, err);
    walk->depth--;
    return r == 0 && walk->leave ? walk->leave(walk, &change, err) : r;
}

/* If guided, after is before with the top layers laid over it, so only their names can differ. */
static int walk_folder(struct changes *walk, const struct folder *before,
                       const struct folder *after, bool guided, struct cloche_error *err)
{
    if (walk->enter)
        walk->enter(walk, before, after);
    auto_buffer struct buffer names = { 0 };
    int r = add_names(after, guided ? walk->top_layers : SIZE_MAX, &names);
    if (r == 0 && !guided)
        r = add_names(before, SIZE_MAX, &names);
    auto_free const char **list = r < 0 ? NULL : names_sort(&names);
    if (!list)
        return r < 0 ? fail(walk, r, err) : error_oom(err);
    size_t length = strlen(walk->path);
    for (size_t i = 0; r == 0 && list[i]; i++) {
        if (text_equal(list[i], list[i + 1]))
            continue;
        r = text_format(walk->path + length, sizeof(walk->path) - length, "%s%s", length ? "/" : "",
                        list[i]);
        r = r < 0 ? fail(walk, r, err) : walk_name(walk, before, after, list[i], guided, err);
    }
    walk->path[length] = '\0';
    return r;
}
// NOLINTEND(misc-no-recursion)

int changes_walk(struct changes *walk, struct cloche_error *err)
{
    auto_folder struct folder before = { 0 };
    auto_folder struct folder after = { 0 };
    int r = folder_top(walk->view, walk->top_layers, &before);
    if (r == 0)
        r = folder_top(walk->view, 0, &after);
    return r < 0 ? fail(walk, r, err) : walk_folder(walk, &before, &after, true, err);
}

bool change_was_copied_up(const struct view *view, const struct change *change)
{
    return lgetxattr(fd_path(change->after.dir_fd, change->name).text,
                     overlay_mark(view, "origin").name, NULL, 0) >= 0;
}

struct link {
    dev_t device;
    ino_t inode;
    char path[];
};

static int by_inode(const void *first, const void *second)
{
    const struct link *a = first;
    const struct link *b = second;
    return a->inode != b->inode ? (a->inode < b->inode ? -1 : 1)
                                : (a->device > b->device) - (a->device < b->device);
}

const char *links_first_path(struct links *links, const struct stat *status, const char *path)
{
    size_t size = strlen(path) + 1;
    auto_free struct link *link =
        status->st_nlink > 1 && !S_ISDIR(status->st_mode) ? malloc(sizeof(*link) + size) : NULL;
    if (!link)
        return NULL;
    *link = (struct link){ status->st_dev, status->st_ino };
    memcpy(link->path, path, size);
    struct link **found = tsearch(link, &links->root, by_inode);
    if (found && *found != link)
        return (*found)->path;
    if (found)
        link = NULL;
    return NULL;
}

void links_clear(struct links *links)
{
    tdestroy(take_ptr(&links->root), free);
}

bool attribute_is_portable(const char *key)
{
    return (text_after(key, "user.") && !overlay_is_mark(key)) ||
           text_equal(key, "security.capability") || text_after(key, "system.posix_acl_");
}

int attributes_each(int dir_fd, const char *name, bool all,
                    int (*each)(void *context, const char *key, const void *value, size_t size),
                    void *context)
{
    struct fd_path path = fd_path(dir_fd, name);
    ssize_t length = llistxattr(path.text, NULL, 0);
    if (length <= 0)
        return length == 0 || errno == ENOTSUP ? 0 : -errno;
    auto_free char *keys = malloc(2 * MAX_ATTRIBUTE_BYTES);
    length = keys ? llistxattr(path.text, keys, MAX_ATTRIBUTE_BYTES) : -1;
    int r = length < 0 ? negative(-errno) : 0;
    for (ssize_t at = 0; r == 0 && at < length; at += (ssize_t)strlen(keys + at) + 1) {
        const char *key = keys + at;
        if (!attribute_is_portable(key) && !(all && overlay_is_mark(key)))
            continue;
        char *value = keys + MAX_ATTRIBUTE_BYTES;
        ssize_t size = lgetxattr(path.text, key, value, MAX_ATTRIBUTE_BYTES);
        /* EOVERFLOW is a capability that holds only for ids that are not ours. */
        if (size < 0 && errno != ENODATA && errno != EOVERFLOW)
            return -errno;
        r = size < 0 ? 0 : each(context, key, value, (size_t)size);
    }
    return r;
}
