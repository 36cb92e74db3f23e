/* Bind mounts. The image, and so each path inside, is hostile. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/sys.h"
#include "base/text.h"
#include "isolation/plan.h"

static int explain_source(const struct bind_mount *bind, int code, struct cloche_error *err)
{
    error_set(err, code, "mount '%s'", bind->source);
    error_blame(err, "mounts");
    if (code == -ELOOP)
        return error_advise(err, "a symlink has appeared in that path since the sandbox was made");
    if (code == -EINVAL)
        return error_advise(err, "its file system, or one mounted below it, cannot map owners; add "
                                 ":ro, choose another folder, or run as an ordinary user");
    return code;
}

int binds_prepare_maps(struct plan *plan, struct cloche_error *err)
{
    struct id_pair user = ids_for_builder(plan->ids, plan->user);
    for (size_t i = 0; plan->ids->mode == IDS_OWN_RANGE && i < plan->spec->mount_count; i++) {
        const struct bind_mount *bind = &plan->spec->mounts[i];
        auto_close int fd = mount_open_source(bind->source);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0)
            return explain_source(bind, fd < 0 ? fd : negative(-errno), err);
        int map = ids_open_bind_map((struct id_pair){ status.st_uid, status.st_gid }, user, err);
        if (map < 0)
            return error_wrap(err, map, "mount '%s'", bind->source);
        plan->bind_map_fds[i] = map;
    }
    return 0;
}

int binds_open(const struct plan *plan, int fds[MAX_MOUNTS], struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct bind_mount *bind = &plan->spec->mounts[i];
        uint64_t attributes = MOUNT_ATTR_NODEV | (bind->read_only ? MOUNT_ATTR_RDONLY : 0) |
                              (plan->spec->restricted ? MOUNT_ATTR_NOSUID : 0);
        fds[i] = mount_clone(bind->source, true, attributes, plan->bind_map_fds[i]);
        /* Unmapped, the sandbox can read only what everybody can, which is less. */
        if (fds[i] == -EINVAL && bind->read_only)
            fds[i] = mount_clone(bind->source, true, attributes, -1);
        if (fds[i] < 0)
            return explain_source(bind, fds[i], err);
    }
    return 0;
}

static int make_target(const char *target, bool folder)
{
    if (folder)
        return dir_make_all(AT_FDCWD, target, 0755);
    auto_free char *parent = strndup(target, (size_t)(path_last(target) - target));
    int r = parent ? dir_make_all(AT_FDCWD, parent, 0755) : -ENOMEM;
    if (r == 0)
        r = file_create(AT_FDCWD, target, 0644, NULL, 0);
    return r == -EEXIST ? 0 : r;
}

/* Symlinks are followed: the host is out of view, and there is no /proc to lead back to it. */
static int attach(const struct plan *plan, const char *target, int tree_fd,
                  struct cloche_error *err)
{
    struct stat source;
    if (fstat(tree_fd, &source) < 0)
        return error_errno(err, "read its source");
    int r = make_target(target, S_ISDIR(source.st_mode));
    if (r == -EOVERFLOW) { /* inside another bind, where only the sandbox's user can create */
        mount_act_as(plan, plan->user);
        r = make_target(target, S_ISDIR(source.st_mode));
        mount_act_as(plan, ids_of_root(plan->ids));
    }
    auto_close int fd = r < 0 ? r : or_errno(open(target, O_PATH | O_CLOEXEC));
    struct stat point;
    struct stat root;
    if (fd < 0 || fstat(fd, &point) < 0 || stat("/", &root) < 0) {
        error_set(err, fd < 0 ? fd : -errno, "make its mount point");
        return error_advise(err, "choose another path, or one that exists");
    }
    if (point.st_dev == root.st_dev && point.st_ino == root.st_ino)
        return error_say(err, -EINVAL, "in the image that is a link to /; choose another path");
    if (S_ISDIR(point.st_mode) != S_ISDIR(source.st_mode))
        return error_say(err, -EINVAL, "in the image that is a %s; choose another path",
                         S_ISDIR(point.st_mode) ? "folder, and the source is a file"
                                                : "file, and the source is a folder");
    if (move_mount(tree_fd, "", fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return error_errno(err, "attach it");
    return 0;
}

/* Through Cloche's state a sandbox could give orders to the keepers of others. */
static int hide_home(const struct plan *plan, const struct bind_mount *bind,
                     struct cloche_error *err)
{
    const char *below = path_below(plan->home, bind->source);
    if (!below)
        return 0;
    char path[MAX_PATH_BYTES + 1];
    int r = text_format(path, sizeof(path), "%s/%s", bind->target, below);
    mount_act_as(plan, plan->user);
    if (r == 0)
        r = mount_cover(path);
    mount_act_as(plan, ids_of_root(plan->ids));
    if (r == 0)
        return 0;
    error_set(err, r, "hide CLOCHE_HOME in it");
    return error_advise(err, "mount a folder that does not hold %s", plan->home);
}

int binds_attach(const struct plan *plan, const int fds[MAX_MOUNTS], struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct bind_mount *bind = &plan->spec->mounts[i];
        if (attach(plan, bind->target, fds[i], err) < 0 || hide_home(plan, bind, err) < 0) {
            error_blame(err, "mounts");
            return error_wrap(err, err->code, "mount '%s' at '%s'", bind->source, bind->target);
        }
    }
    return 0;
}
