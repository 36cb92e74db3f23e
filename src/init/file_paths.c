/* Resolving paths, one name at a time, while the sandbox may be moving things about.
 *
 * The kernel never follows a symlink or ".." here: links are read as text, and ".." goes back to a
 * folder that is still held open. openat2() would do as much, but the filter may refuse it. */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "init/file_job.h"

enum { MAX_LINKS = 40, OUTSIDE = -EXDEV };

struct cursor {
    const struct job *job;
    int fds[MAX_WALK_DEPTH]; /* the folders below the root, down to here */
    size_t depth;
    char path[PATH_MAX]; /* of here; "" for / */
    char rest[2 * PATH_MAX];
    unsigned links;
};

static int here(const struct cursor *cursor)
{
    return cursor->depth ? cursor->fds[cursor->depth - 1] : cursor->job->root_fd;
}

static void go_up(struct cursor *cursor)
{
    close(cursor->fds[--cursor->depth]);
    *strrchr(cursor->path, '/') = '\0';
}

static void cursor_close(struct cursor *cursor)
{
    while (cursor->depth > 0)
        go_up(cursor);
}

static int go_down(struct cursor *cursor, const char *name)
{
    size_t length = strlen(cursor->path);
    if (cursor->depth == MAX_WALK_DEPTH || length + strlen(name) + 2 > sizeof(cursor->path))
        return -ENAMETOOLONG;
    int fd = openat(here(cursor), name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    cursor->fds[cursor->depth++] = fd;
    return text_format(cursor->path + length, sizeof(cursor->path) - length, "/%s", name);
}

/* Puts path before what is left to resolve. */
static int divert(struct cursor *cursor, const char *path)
{
    if (*path == '/') {
        path = path_below(path, cursor->job->root);
        if (!path)
            return OUTSIDE;
        cursor_close(cursor);
    }
    return path_prepend(cursor->rest, sizeof(cursor->rest), path);
}

/* Takes the next name off what is left; "" if there is none. */
static int take_name(struct cursor *cursor, char name[NAME_MAX + 1])
{
    const char *start = cursor->rest + strspn(cursor->rest, "/");
    size_t length = strcspn(start, "/");
    int r = text_format(name, NAME_MAX + 1, "%.*s", (int)length, start);
    start += length + strspn(start + length, "/");
    memmove(cursor->rest, start, strlen(start) + 1);
    return r;
}

static int make_parent(const struct cursor *cursor, const char *name)
{
    struct cloche_error error;
    uid_t uid = 0;
    gid_t gid = 0;
    if (mkdirat(here(cursor), name, 0755) < 0)
        return errno == EEXIST ? 0 : -errno;
    if (*cursor->job->request->owner && job_find_owner(cursor->job, &uid, &gid, &error) == 0)
        return or_errno(fchownat(here(cursor), name, uid, gid, AT_SYMLINK_NOFOLLOW));
    return 0;
}

/* Returns 1 with the last name, or 0 if the path ends at the folder here. */
static int advance(struct cursor *cursor, unsigned how, char name[NAME_MAX + 1])
{
    int r = 0;
    while (r == 0 && (r = take_name(cursor, name)) == 0 && *name) {
        bool last = !*cursor->rest;
        char target[PATH_MAX] = "";
        if (text_equal(name, "."))
            continue;
        if (text_equal(name, "..") && cursor->depth > 0) {
            go_up(cursor);
        } else if (text_equal(name, "..")) {
            r = *cursor->path ? OUTSIDE : 0;
        } else if ((!last || how & FOLLOW_LAST) &&
                   readlinkat(here(cursor), name, target, sizeof(target) - 1) > 0) {
            r = ++cursor->links > MAX_LINKS ? -ELOOP : divert(cursor, target);
        } else if (last) {
            return 1;
        } else {
            r = go_down(cursor, name);
            if (r == -ENOENT && how & MAKE_PARENTS && (r = make_parent(cursor, name)) == 0)
                r = go_down(cursor, name);
        }
    }
    return r;
}

static int resolve(struct cursor *cursor, const char *path, unsigned how, struct place *out)
{
    const struct file_request *request = cursor->job->request;
    int r = divert(cursor, path);
    if (r == 0 && *path != '/' && !*request->root)
        r = divert(cursor, request->cwd);
    if (r == 0)
        r = advance(cursor, how, out->name);
    if (r < 0)
        return r;
    if (r == 0) {
        BEST_EFFORT(text_format(out->name, sizeof(out->name), "%s",
                                cursor->depth ? path_last(cursor->path) : "."));
        snprintf(out->path, sizeof(out->path), "%s", *cursor->path ? cursor->path : "/");
        if (cursor->depth > 0)
            go_up(cursor);
    } else if (text_format(out->path, sizeof(out->path), "%s/%s", cursor->path, out->name) < 0) {
        return -ENAMETOOLONG;
    }
    out->dir_fd = fcntl(here(cursor), F_DUPFD_CLOEXEC, 0);
    return out->dir_fd < 0 ? -errno : 0;
}

int job_resolve(const struct job *job, const char *path, unsigned how, struct place *out,
                struct cloche_error *err)
{
    AUTO(cursor_close) struct cursor cursor = { .job = job };
    snprintf(cursor.path, sizeof(cursor.path), "%s", text_equal(job->root, "/") ? "" : job->root);
    place_close(out);
    int r = *path ? resolve(&cursor, path, how, out) : -ENOENT;
    if (r == OUTSIDE)
        return error_typed(err, -EACCES, "invalid_path", "'%s' leads outside the root '%s'", path,
                           job->root);
    struct stat status;
    if (r == 0 && path[strlen(path) - 1] == '/' && how & FOLLOW_LAST &&
        fstatat(out->dir_fd, out->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISDIR(status.st_mode))
        r = -ENOTDIR;
    return r < 0 ? error_set(err, r, "'%s'", path) : 0;
}

int job_resolve_destination(const struct job *job, const char *path, const char *source_path,
                            struct place *out, struct cloche_error *err)
{
    int r = job_resolve(
        job, path, FOLLOW_LAST | (job->request->flags & FILE_PARENTS ? MAKE_PARENTS : 0), out, err);
    if (r < 0)
        return r;
    if (path[strlen(path) - 1] == '/' && (r = dir_make(out->dir_fd, out->name, 0755)) < 0)
        return error_set(err, r, "make '%s'", path);
    int folder_fd = openat(out->dir_fd, out->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder_fd < 0)
        return 0;
    close(out->dir_fd);
    out->dir_fd = folder_fd;
    size_t length = text_equal(out->path, "/") ? 0 : strlen(out->path);
    r = tree_name_of(source_path, out->name);
    if (r == 0 && !text_equal(out->name, "."))
        r = text_format(out->path + length, sizeof(out->path) - length, "/%s", out->name);
    return r < 0 ? error_set(err, r, "'%s'", path) : 0;
}

int job_open_root(struct job *job, struct cloche_error *err)
{
    const char *root = *job->request->root ? job->request->root : "/";
    if (path_normalize(root, job->root, sizeof(job->root)) < 0)
        return error_typed(err, -EINVAL, "invalid_path",
                           "the root '%s' must be absolute, without '..'", root);
    /* No symlink on the way: the sandbox could point it anywhere. */
    auto_free char *names = strdup(job->root + 1);
    job->root_fd = or_errno(open("/", O_PATH | O_CLOEXEC));
    for (char *rest = names; job->root_fd >= 0 && rest && *rest;) {
        auto_close int above = take_fd(&job->root_fd);
        job->root_fd = or_errno(
            openat(above, strsep(&rest, "/"), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    }
    if (job->root_fd >= 0)
        return names ? 0 : error_oom(err);
    error_set(err, job->root_fd, "the root '%s'", root);
    return error_advise(err, "it must be a folder, reached through no symlink");
}

int job_find_owner(const struct job *job, uid_t *uid, gid_t *gid, struct cloche_error *err)
{
    const char *owner = job->request->owner;
    struct account account;
    int r = *owner ? accounts_find(&job->accounts, owner, &account, err) : 0;
    if (r < 0)
        return negative(error_blame(err, "owner"));
    *uid = *owner && *owner != ':' ? account.uid : (uid_t)-1;
    bool with_group = job->request->verb != FILE_CHOWN || strchr(owner, ':');
    *gid = *owner && with_group ? account.gid : (gid_t)-1;
    return 0;
}

void place_close(struct place *place)
{
    close_fd(&place->dir_fd);
}
