/* File requests that make, move, remove or re-own things. */
#include "base/path.h"
#include "base/text.h"
#include "filer/internal.h"

struct counter {
    struct sink sink;
    uint64_t count;
};

static int count_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    (void)entry;
    (void)err;
    CONTAINER_OF(sink, struct counter, sink)->count++;
    return 0;
}

static int count_below(struct filer *filer, const struct spot *spot, uint64_t depth, uint64_t *out,
                       struct cloche_error *err)
{
    struct counter counter = { { count_entry } };
    int r = spot_is(spot, TYPE_DIRECTORY)
                ? filer->steps->list(filer, spot->path, depth, &counter.sink, err)
                : 0;
    *out = counter.count;
    return r;
}

FILER_HANDLER(filer_change)
{
    const struct file_request *request = filer->request;
    bool recursive = request->flags & FILE_RECURSIVE;
    struct spot spot;
    if (filer_resolve(filer, request->path, FOLLOW_LAST | MUST_EXIST, &spot, err) < 0 ||
        (recursive && count_below(filer, &spot, MAX_WALK_DEPTH, &filer->totals.count, err) < 0))
        return negative(err->code);
    filer->totals.count++;
    return filer->steps->change(filer, spot.path,
                                request->flags & FILE_HAS_MODE ? (int)request->mode : -1,
                                request->owner, recursive, err);
}

FILER_HANDLER(filer_mkdir)
{
    const struct file_request *request = filer->request;
    bool parents = request->flags & FILE_PARENTS;
    struct spot spot;
    if (filer_resolve(filer, request->path, parents ? FOLLOW_LAST | MAKE_PARENTS : 0, &spot, err) <
        0)
        return negative(err->code);
    if (spot.exists)
        return parents && spot_is(&spot, TYPE_DIRECTORY)
                   ? 0
                   : error_set(err, -EEXIST, "make '%s'", request->path);
    struct file_entry folder = { spot.path, .owner = request->owner, .type = TYPE_DIRECTORY,
                                 .mode = request->flags & FILE_HAS_MODE ? request->mode : 0755 };
    return filer->steps->make(filer, &folder, err);
}

static int resolve_removable(struct filer *filer, struct spot *out, struct cloche_error *err)
{
    const char *path = filer->request->path;
    char last[NAME_MAX + 1];
    int r = filer_resolve(filer, path, MUST_EXIST, out, err);
    if (r == 0 && (text_equal(out->path, filer->root) || tree_name_of(path, last) < 0 ||
                   text_equal(last, ".")))
        return error_typed(err, -EINVAL, "invalid_path",
                           "'%s' is the root, or ends in . or ..; name the thing itself", path);
    return r == 0 && !*path_last(path) && !spot_is(out, TYPE_DIRECTORY)
               ? error_set(err, -ENOTDIR, "'%s'", path)
               : r;
}

FILER_HANDLER(filer_remove)
{
    const struct file_request *request = filer->request;
    struct spot spot;
    uint64_t held = 0;
    int r = resolve_removable(filer, &spot, err);
    if (r < 0)
        return r == -ENOENT && request->flags & FILE_FORCE ? 0 : r;
    if (!(request->flags & FILE_RECURSIVE) && count_below(filer, &spot, 1, &held, err) < 0)
        return negative(err->code);
    if (held == 0)
        return filer->steps->remove(filer, spot.path, err);
    error_set(err, -EISDIR, "remove '%s'", request->path);
    return error_advise(err, "it is not empty, so remove it recursively (-r)");
}

int filer_resolve_other(struct filer *filer, const struct spot *from, struct spot *to,
                        struct cloche_error *err)
{
    const struct file_request *request = filer->request;
    int r = filer_resolve_destination(filer, request->other, request->path, to, err);
    if (r == 0 && path_below(to->path, from->path))
        return error_typed(err, -EINVAL, "invalid_path", "'%s' would go into itself at '%s'",
                           request->path, to->path);
    return r;
}

FILER_HANDLER(filer_move)
{
    struct spot from;
    struct spot to;
    uint64_t held = 0;
    if (resolve_removable(filer, &from, err) < 0 ||
        filer_resolve_other(filer, &from, &to, err) < 0 ||
        count_below(filer, &to, 1, &held, err) < 0)
        return negative(err->code);
    bool folder = spot_is(&from, TYPE_DIRECTORY);
    int r = !to.exists                               ? 0
            : folder != spot_is(&to, TYPE_DIRECTORY) ? (folder ? -ENOTDIR : -EISDIR)
            : held                                   ? -ENOTEMPTY
                                                     : 0;
    if (r < 0)
        return error_set(err, r, "move '%s' to '%s'", filer->request->path, to.path);
    if (folder && to.exists && filer->steps->remove(filer, to.path, err) < 0)
        return negative(err->code);
    return filer->steps->rename(filer, from.path, to.path, err);
}
