/* Resolving paths. Symlinks are read as text here, and so cannot lead outside the root. */
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "filer/internal.h"

enum { MAX_LINKS = 40, OUTSIDE = -EXDEV, SAID = 1 };

struct cursor {
    struct filer *filer;
    char here[PATH_MAX]; /* "" for / */
    char rest[2 * PATH_MAX];
    unsigned links;
};

int path_join(const char *folder, const char *below, char out[PATH_MAX], struct cloche_error *err)
{
    bool slash = *below && !text_equal(folder, "/");
    int r = text_format(out, PATH_MAX, "%s%s%s", folder, slash ? "/" : "", below);
    return r < 0 ? error_set(err, r, "'%s/%s'", folder, below) : 0;
}

static void go_to_root(struct cursor *cursor)
{
    const char *root = cursor->filer->root;
    snprintf(cursor->here, sizeof(cursor->here), "%s", text_equal(root, "/") ? "" : root);
}

static int put_back(struct cursor *cursor, const char *path)
{
    return path_prepend(cursor->rest, sizeof(cursor->rest), path);
}

/* Puts path before what is left to resolve. */
static int divert(struct cursor *cursor, const char *path)
{
    if (*path != '/')
        return put_back(cursor, path);
    path = path_below(path, cursor->filer->root);
    go_to_root(cursor);
    return path ? put_back(cursor, path) : OUTSIDE;
}

/* Moves names from what is left to here, up to a ".." that follows one. */
static int take_names(struct cursor *cursor)
{
    const char *next = cursor->rest;
    int r = 0;
    for (bool taken = false; r == 0 && *(next += strspn(next, "/"));) {
        size_t length = strcspn(next, "/");
        size_t used = strlen(cursor->here);
        bool dots = length <= 2 && strspn(next, ".") == length;
        if (dots && length == 2 && taken)
            break;
        if (!dots)
            r = length > NAME_MAX ? -ENAMETOOLONG
                                  : text_format(cursor->here + used, sizeof(cursor->here) - used,
                                                "/%.*s", (int)length, next);
        else if (length == 2 && text_equal(cursor->here, cursor->filer->root))
            r = OUTSIDE;
        else if (length == 2 && used > 0)
            *strrchr(cursor->here, '/') = '\0';
        taken |= !dots;
        next += length;
    }
    memmove(cursor->rest, next, strlen(next) + 1);
    return r;
}

/* Returns 0 at the end, -EAGAIN to go on, or SAID if err has the failure. */
static int advance(struct cursor *cursor, unsigned how, struct spot *out, struct cloche_error *err)
{
    struct filer *filer = cursor->filer;
    int r = take_names(cursor);
    if (r < 0)
        return r;
    snprintf(out->path, sizeof(out->path), "%s", *cursor->here ? cursor->here : "/");
    size_t length = 0;
    r = filer->steps->reach(filer, out->path, &length, &out->entry, err);
    out->exists = r == 0;
    if (r < 0 && r != -ENOENT)
        return SAID;
    bool last = !out->path[length] && !*cursor->rest;
    if (*cursor->here && put_back(cursor, cursor->here + length) < 0)
        return -ENAMETOOLONG;
    cursor->here[*cursor->here ? length : 0] = '\0';
    if (spot_is(out, TYPE_SYMLINK) && (!last || how & FOLLOW_LAST)) {
        *strrchr(cursor->here, '/') = '\0';
        r = ++cursor->links > MAX_LINKS ? -ELOOP : divert(cursor, out->entry.target);
        return r < 0 ? r : -EAGAIN;
    }
    if (last)
        return out->exists || !(how & MUST_EXIST) ? 0 : -ENOENT;
    if (out->exists || !(how & MAKE_PARENTS))
        return spot_is(out, TYPE_DIRECTORY) ? -EAGAIN : out->exists ? -ENOTDIR : -ENOENT;
    struct file_entry parent = { cursor->here, .owner = filer->request->owner,
                                 .type = TYPE_DIRECTORY, .mode = 0755 };
    /* Somebody else may just have made it. */
    r = filer->steps->make(filer, &parent, err);
    return r == 0 || (r == -EEXIST && ++cursor->links <= MAX_LINKS) ? -EAGAIN : SAID;
}

int filer_resolve(struct filer *filer, const char *path, unsigned how, struct spot *out,
                  struct cloche_error *err)
{
    struct cursor cursor = { filer };
    go_to_root(&cursor);
    int r = *path ? divert(&cursor, path) : -ENOENT;
    if (r == 0 && *path != '/' && !*filer->request->root)
        r = divert(&cursor, filer->request->cwd);
    if (r == 0)
        while ((r = advance(&cursor, how, out, err)) == -EAGAIN)
            continue;
    out->entry.path = out->path;
    if (r == SAID)
        return negative(err->code);
    if (r == OUTSIDE)
        return error_typed(err, -EACCES, "invalid_path", "'%s' leads outside the root '%s'", path,
                           filer->root);
    if (r == 0 && !*path_last(path) && how & FOLLOW_LAST && out->exists &&
        !spot_is(out, TYPE_DIRECTORY))
        r = -ENOTDIR;
    return r < 0 ? error_set(err, r, "'%s'", path) : 0;
}

int filer_look(struct filer *filer, struct spot *out, struct cloche_error *err)
{
    size_t length = 0;
    int r = filer->steps->reach(filer, out->path, &length, &out->entry, err);
    out->exists = r == 0;
    out->entry.path = out->path;
    if (r < 0 && r != -ENOENT)
        return r;
    return out->path[length] ? error_set(err, r < 0 ? r : -ENOTDIR, "'%s'", out->path) : 0;
}

int filer_resolve_destination(struct filer *filer, const char *path, const char *source_path,
                              struct spot *out, struct cloche_error *err)
{
    unsigned how = FOLLOW_LAST | (filer->request->flags & FILE_PARENTS ? MAKE_PARENTS : 0);
    struct spot given = { 0 };
    if (filer_resolve(filer, path, how, &given, err) < 0)
        return negative(err->code);
    bool made = !given.exists && !*path_last(path);
    struct file_entry folder = { given.path, .owner = "", .type = TYPE_DIRECTORY, .mode = 0755 };
    if (made && filer->steps->make(filer, &folder, err) < 0)
        return negative(err->code);
    char name[NAME_MAX + 1] = ".";
    if ((made || spot_is(&given, TYPE_DIRECTORY)) && tree_name_of(source_path, name) < 0)
        return error_set(err, -ENAMETOOLONG, "'%s'", source_path);
    int r = path_join(given.path, text_equal(name, ".") ? "" : name, out->path, err);
    return r < 0 ? r : filer_look(filer, out, err);
}

int filer_open_root(struct filer *filer, struct cloche_error *err)
{
    const char *root = *filer->request->root ? filer->request->root : filer->base;
    if (path_normalize(root, filer->root, sizeof(filer->root)) < 0)
        return error_typed(err, -EINVAL, "invalid_path",
                           "the root '%s' must be absolute, without '..'", root);
    if (!path_below(filer->root, filer->base))
        return error_typed(err, -EACCES, "invalid_path",
                           "the root '%s' is outside the sandbox's, '%s'", root, filer->base);
    if (text_equal(filer->root, filer->base))
        return 0;
    struct spot spot;
    memcpy(spot.path, filer->root, sizeof(spot.path));
    int r = filer_look(filer, &spot, err);
    if (r < 0 ? r != -ENOENT && r != -ENOTDIR : spot_is(&spot, TYPE_DIRECTORY))
        return r;
    error_set(err, spot.exists ? -ENOTDIR : -ENOENT, "the root '%s'", root);
    return error_advise(err, "it must be a folder, reached through no symlink");
}
