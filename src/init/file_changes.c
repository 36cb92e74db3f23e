/* File requests that make, move, remove or re-own things. The files are hostile. */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "init/file_job.h"

struct change {
    struct walk walk;
    struct job *job;
    uid_t uid;
    gid_t gid;
};

static int change_entry(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                        struct cloche_error *err)
{
    (void)status;
    struct change *change = CONTAINER_OF(walk, struct change, walk);
    const struct file_request *request = change->job->request;
    /* chmod() would follow a symlink that has just been put there, so it goes by descriptor. */
    auto_close int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat held;
    char self[32];
    snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
    if (fd < 0 || fstat(fd, &held) < 0 ||
        (*request->owner && fchownat(fd, "", change->uid, change->gid, AT_EMPTY_PATH) < 0) ||
        (request->flags & FILE_HAS_MODE && !S_ISLNK(held.st_mode) &&
         chmod(self, request->mode) < 0))
        return walk_fail(walk, -errno, "change", err);
    change->job->totals.count++;
    return request->flags & FILE_RECURSIVE ? 0 : WALK_SKIP;
}

static int change_at(struct job *job, const struct place *place, struct cloche_error *err)
{
    struct change change = { { change_entry, job->request->path }, job };
    int r = job_find_owner(job, &change.uid, &change.gid, err);
    return r < 0 ? r : walk_tree(&change.walk, place->dir_fd, place->name, err);
}

FILE_HANDLER(job_change_attributes)
{
    auto_place struct place place = NO_PLACE;
    int r = job_resolve(job, job->request->path, FOLLOW_LAST, &place, err);
    return r < 0 ? r : change_at(job, &place, err);
}

FILE_HANDLER(job_mkdir)
{
    const struct file_request *request = job->request;
    bool parents = request->flags & FILE_PARENTS;
    auto_place struct place place = NO_PLACE;
    uid_t uid = 0;
    gid_t gid = 0;
    if (job_find_owner(job, &uid, &gid, err) < 0 ||
        job_resolve(job, request->path, parents ? FOLLOW_LAST | MAKE_PARENTS : 0, &place, err) < 0)
        return negative(err->code);
    if (mkdirat(place.dir_fd, place.name, request->flags & FILE_HAS_MODE ? 0700 : 0755) == 0) {
        int r = change_at(job, &place, err);
        if (r < 0)
            unlinkat(place.dir_fd, place.name, AT_REMOVEDIR);
        return r;
    }
    int r = -errno;
    struct stat status;
    if (parents && fstatat(place.dir_fd, place.name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(status.st_mode))
        return 0;
    return error_set(err, r, "make '%s'", request->path);
}

static int resolve_removable(const struct job *job, struct place *out, struct cloche_error *err)
{
    const char *path = job->request->path;
    char last[NAME_MAX + 1];
    int r = job_resolve(job, path, 0, out, err);
    if (r == 0 &&
        (text_equal(out->name, ".") || tree_name_of(path, last) < 0 || text_equal(last, ".")))
        return error_typed(err, -EINVAL, "invalid_path",
                           "'%s' is the root, or ends in . or ..; name the thing itself", path);
    struct stat status;
    if (r == 0 && !*path_last(path) &&
        fstatat(out->dir_fd, out->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISDIR(status.st_mode))
        return error_set(err, -ENOTDIR, "'%s'", path);
    return r;
}

FILE_HANDLER(job_remove)
{
    const struct file_request *request = job->request;
    auto_place struct place place = NO_PLACE;
    int r = resolve_removable(job, &place, err);
    if (r < 0)
        return r == -ENOENT && request->flags & FILE_FORCE ? 0 : r;
    r = or_errno(unlinkat(place.dir_fd, place.name, 0));
    if (r == -EISDIR)
        r = request->flags & FILE_RECURSIVE ? tree_remove(place.dir_fd, place.name)
            : unlinkat(place.dir_fd, place.name, AT_REMOVEDIR) == 0 ? 0
            : errno == ENOTEMPTY                                    ? -EISDIR
                                                                    : -errno;
    job->totals.count = r == 0;
    if (r == 0 || (r == -ENOENT && request->flags & FILE_FORCE))
        return 0;
    error_set(err, r, "remove '%s'", request->path);
    return r == -EISDIR ? error_advise(err, "it is not empty, so remove it recursively (-r)") : r;
}

static int resolve_other(const struct job *job, const struct place *from, struct place *to,
                         struct cloche_error *err)
{
    const struct file_request *request = job->request;
    struct stat status;
    if (fstatat(from->dir_fd, from->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "'%s'", request->path);
    bool exact = request->flags & FILE_EXACT;
    int r = exact ? job_resolve(job, request->other,
                                request->flags & FILE_PARENTS ? MAKE_PARENTS : 0, to, err)
                  : job_resolve_destination(job, request->other, request->path, to, err);
    /* Two mounts may show one file under two paths. */
    struct stat other;
    bool same = r == 0 && fstatat(to->dir_fd, to->name, &other, AT_SYMLINK_NOFOLLOW) == 0 &&
                other.st_dev == status.st_dev && other.st_ino == status.st_ino;
    if (same && exact && text_equal(to->path, from->path))
        return 0;
    if (same || (r == 0 && path_below(to->path, from->path)))
        return error_typed(err, -EINVAL, "invalid_path", "'%s' would go into itself at '%s'",
                           request->path, to->path);
    return r;
}

static int copy(struct job *job, const struct place *from, const struct place *to,
                struct cloche_error *err)
{
    AUTO(unpacker_clear) struct unpacker unpacker;
    unpacker_init(&unpacker, to->dir_fd, to->name, to->path);
    unpacker.moving = job->request->verb == FILE_MOVE;
    if (tree_pack(from->dir_fd, from->name, job->request->path, &unpacker.sink, err) < 0 ||
        unpacker_finish(&unpacker, err) < 0)
        return negative(err->code);
    job->totals = unpacker.totals;
    return 0;
}

FILE_HANDLER(job_copy)
{
    auto_place struct place from = NO_PLACE;
    auto_place struct place to = NO_PLACE;
    if (job_resolve(job, job->request->path, FOLLOW_LAST, &from, err) < 0 ||
        resolve_other(job, &from, &to, err) < 0)
        return negative(err->code);
    return copy(job, &from, &to, err);
}

static bool holds_anything(const struct place *place)
{
    auto_dir DIR *dir = dir_list(place->dir_fd, place->name);
    return dir && dir_next(dir);
}

FILE_HANDLER(job_move)
{
    auto_place struct place from = NO_PLACE;
    auto_place struct place to = NO_PLACE;
    if (resolve_removable(job, &from, err) < 0 || resolve_other(job, &from, &to, err) < 0)
        return negative(err->code);
    job->totals.count = 1;
    int r = or_errno(renameat(from.dir_fd, from.name, to.dir_fd, to.name));
    /* As with a rename, a folder takes the place of an empty one only. */
    if (r == -EXDEV && holds_anything(&to))
        r = -ENOTEMPTY;
    if (r == -EXDEV) {
        if (copy(job, &from, &to, err) < 0)
            return negative(err->code);
        if (job->totals.skipped > 0)
            return error_say(err, -EXDEV,
                             "'%s' was copied to '%s' and not removed: it holds pipes or sockets, "
                             "which cannot be moved to another mount",
                             job->request->path, to.path);
        r = tree_remove(from.dir_fd, from.name);
    }
    return r < 0 ? error_set(err, r, "move '%s' to '%s'", job->request->path, to.path) : 0;
}

FILE_HANDLER(job_unpack)
{
    auto_place struct place to = NO_PLACE;
    int r = job_resolve_destination(job, job->request->path, job->request->other, &to, err);
    if (r < 0)
        return r;
    AUTO(unpacker_clear) struct unpacker unpacker;
    unpacker_init(&unpacker, to.dir_fd, to.name, to.path);
    if (file_server_receive(&job->server, &unpacker.sink, err) < 0 ||
        unpacker_finish(&unpacker, err) < 0)
        return negative(err->code);
    job->totals = unpacker.totals;
    return 0;
}
