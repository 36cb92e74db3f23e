/* Binds, volumes and tmpfs. The image, and so each path inside, is hostile. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/sys.h"
#include "base/text.h"
#include "isolation/plan.h"

static int explain_source(const struct spec_mount *bind, int code, struct cloche_error *err)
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

/* A map that shows the owner of the host's file at path as the sandbox's user. */
static int map_owner(const struct plan *plan, const char *path, struct cloche_error *err)
{
    auto_close int fd = mount_open_source(path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return explain_source(&(struct spec_mount){ .source = path },
                              fd < 0 ? fd : negative(-errno), err);
    int map = ids_open_bind_map((struct id_pair){ status.st_uid, status.st_gid },
                                ids_for_builder(plan->ids, plan->user), err);
    return map < 0 ? error_wrap(err, map, "mount '%s'", path) : map;
}

int binds_prepare_maps(struct plan *plan, struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct spec_mount *bind = &plan->spec->mounts[i];
        plan->bind_map_fds[i] = bind->type == MOUNT_BIND ? map_owner(plan, bind->source, err) : -1;
        if (bind->type == MOUNT_BIND && plan->bind_map_fds[i] < 0 && !plan->lenient)
            return plan->bind_map_fds[i];
    }
    if (!plan->spec->workspace)
        return 0;
    plan->workspace_map_fd = map_owner(plan, plan->spec->workspace, err);
    return plan->workspace_map_fd < 0 ? negative(error_blame(err, "workspace")) : 0;
}

static int locate_volume(const struct plan *plan, const struct spec_mount *volume, bool whole,
                         char path[PATH_MAX])
{
    return text_format(path, PATH_MAX, "%s/" HOME_VOLUMES "/%s/" VOLUME_DATA "/%s", plan->home,
                       volume->source, !whole && volume->subpath ? volume->subpath : "");
}

/* One that is still empty and root's goes to the sandbox's user, who could not write there else. */
static int prepare_volume(const struct plan *plan, const struct spec_mount *volume)
{
    char path[PATH_MAX];
    int r = locate_volume(plan, volume, true, path);
    auto_close int data_fd = r < 0 ? r : dir_open(AT_FDCWD, path);
    snprintf(path, sizeof(path), "%s/", volume->subpath ? volume->subpath : ".");
    auto_close int fd = data_fd < 0 ? data_fd : open_parent_beneath(data_fd, path, 0755);
    if (fd < 0)
        return fd == -ENOTDIR ? 0 : fd;
    auto_dir DIR *dir = dir_list(fd, ".");
    struct stat status;
    if (dir && !volume->read_only && fstat(fd, &status) == 0 && status.st_uid == 0 &&
        !dir_next(dir))
        BEST_EFFORT(fchown(dirfd(dir), plan->user.uid, plan->user.gid));
    return 0;
}

static int explain_volume(const struct spec_mount *volume, int code, struct cloche_error *err)
{
    if (code == -ELOOP)
        error_say(err, code, "mount volume '%s': its subpath '%s' goes through a symlink",
                  volume->source, volume->subpath);
    else
        error_set(err, code, "mount volume '%s'", volume->source);
    return negative(error_blame(err, "mounts"));
}

int binds_prepare_volumes(const struct plan *plan, struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct spec_mount *volume = &plan->spec->mounts[i];
        int r = volume->type == MOUNT_VOLUME ? prepare_volume(plan, volume) : 0;
        if (r < 0 && !plan->lenient)
            return explain_volume(volume, r, err);
    }
    return 0;
}

static int open_volume(const struct plan *plan, const struct spec_mount *volume,
                       unsigned attributes, struct cloche_error *err)
{
    char path[PATH_MAX];
    int r = locate_volume(plan, volume, false, path);
    if (r == 0)
        r = mount_clone(path, false, attributes,
                        plan->ids->mode == IDS_OWN_RANGE ? plan->namespaces->fd[NS_USER] : -1);
    return r < 0 ? explain_volume(volume, r, err) : r;
}

static int open_tmpfs(const struct plan *plan, const struct spec_mount *tmpfs, unsigned attributes,
                      struct cloche_error *err)
{
    struct id_pair owner = ids_for_builder(plan->ids, plan->user);
    char values[4][24];
    snprintf(values[0], sizeof(values[0]), "%" PRIu64,
             tmpfs->size_bytes ? tmpfs->size_bytes : plan->spec->default_tmpfs_bytes);
    snprintf(values[1], sizeof(values[1]), "%o", tmpfs->mode);
    snprintf(values[2], sizeof(values[2]), "%u", owner.uid);
    snprintf(values[3], sizeof(values[3]), "%u", owner.gid);
    int fd = mount_new("tmpfs", attributes | MOUNT_ATTR_NOSUID,
                       (const char *const[]){ "size", values[0], "mode", values[1], "uid",
                                              values[2], "gid", values[3], NULL });
    return fd < 0 ? error_set(err, fd, "make a tmpfs for '%s'", tmpfs->target) : fd;
}

static int open_bind(const struct spec_mount *bind, unsigned attributes, int map_fd,
                     struct cloche_error *err)
{
    int fd = mount_clone(bind->source, true, attributes, map_fd);
    /* Unmapped, the sandbox can read only what everybody can, which is less. */
    if (fd == -EINVAL && bind->read_only)
        fd = mount_clone(bind->source, true, attributes, -1);
    return fd < 0 ? explain_source(bind, fd, err) : fd;
}

int binds_open(const struct plan *plan, int fds[MAX_MOUNTS], struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct spec_mount *mount = &plan->spec->mounts[i];
        unsigned attributes = MOUNT_ATTR_NODEV | (mount->read_only ? MOUNT_ATTR_RDONLY : 0) |
                              (mount->no_exec ? MOUNT_ATTR_NOEXEC : 0) |
                              (plan->spec->restricted ? MOUNT_ATTR_NOSUID : 0);
        fds[i] = mount->type == MOUNT_VOLUME ? open_volume(plan, mount, attributes, err)
                 : mount->type == MOUNT_TMPFS
                     ? open_tmpfs(plan, mount, attributes, err)
                     : open_bind(mount, attributes, plan->bind_map_fds[i], err);
        if (fds[i] < 0 && !plan->lenient)
            return fds[i];
    }
    return 0;
}

/* Symlinks are followed, since the host is out of view. Those of /proc are not: an earlier bind may
 * hold the host's. */
static int open_inside(const char *path)
{
    return or_errno(sys_openat2(AT_FDCWD, path, O_PATH | O_CLOEXEC, RESOLVE_NO_MAGICLINKS));
}

static int make_target(const char *target, bool folder)
{
    auto_free char *path = strdup(target);
    auto_close int fd = path ? open_inside("/") : -ENOMEM;
    for (char *end = path; fd >= 0 && *end;) {
        const char *name = end + 1;
        end += 1 + strcspn(name, "/");
        char next = *end;
        *end = '\0';
        auto_close int parent_fd = take_fd(&fd);
        fd = open_inside(path);
        if (fd == -ENOENT) {
            int r = next || folder ? dir_make(parent_fd, name, 0755)
                                   : file_create(parent_fd, name, 0644, NULL, 0);
            fd = r < 0 ? r : open_inside(path);
        }
        *end = next;
    }
    return take_fd(&fd);
}

static int attach(const struct plan *plan, const char *target, int tree_fd,
                  struct cloche_error *err)
{
    struct stat source;
    if (fstat(tree_fd, &source) < 0)
        return error_errno(err, "read its source");
    auto_close int fd = make_target(target, S_ISDIR(source.st_mode));
    if (fd == -EOVERFLOW) { /* inside another bind, where only the sandbox's user can create */
        mount_act_as(plan, plan->user);
        fd = make_target(target, S_ISDIR(source.st_mode));
        mount_act_as(plan, ids_of_root(plan->ids));
    }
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
    int r = mount_attach_at(tree_fd, fd);
    return r < 0 ? error_set(err, r, "attach it") : 0;
}

/* Each folder on the way becomes a mount point, which cannot be renamed to make way for another. */
static int cover_below(int tree_fd, const char *below)
{
    auto_free char *path = strdup(below);
    auto_close int folder_fd = path ? or_errno(fcntl(tree_fd, F_DUPFD_CLOEXEC, 0)) : -ENOMEM;
    for (char *rest = path; folder_fd >= 0 && rest;) {
        auto_close int parent_fd = take_fd(&folder_fd);
        auto_close int point_fd = sys_openat2(parent_fd, strsep(&rest, "/"), O_PATH | O_CLOEXEC,
                                              RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
        if (point_fd < 0)
            return -errno;
        folder_fd = rest ? or_errno(open_tree(point_fd, "",
                                              AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE |
                                                  OPEN_TREE_CLOEXEC))
                         : mount_new("tmpfs", MOUNT_ATTR_RDONLY,
                                     (const char *const[]){ "mode", "555", NULL });
        int r = mount_attach_at(folder_fd, point_fd);
        if (r < 0)
            return r;
    }
    return LESSER(folder_fd, 0);
}

/* Through Cloche's state a sandbox could give orders to the keepers of others. */
static int hide_home(const struct plan *plan, const struct spec_mount *bind, int tree_fd,
                     struct cloche_error *err)
{
    const char *below = bind->type == MOUNT_BIND ? path_below(plan->home, bind->source) : NULL;
    if (!below)
        return 0;
    mount_act_as(plan, plan->user);
    int r = cover_below(tree_fd, below);
    mount_act_as(plan, ids_of_root(plan->ids));
    if (r == 0)
        return 0;
    error_set(err, r, "hide CLOCHE_HOME in it");
    return error_advise(err, "mount a folder that does not hold %s", plan->home);
}

int binds_attach(const struct plan *plan, const int fds[MAX_MOUNTS], struct cloche_error *err)
{
    for (size_t i = 0; i < plan->spec->mount_count; i++) {
        const struct spec_mount *bind = &plan->spec->mounts[i];
        if (fds[i] >= 0 && (attach(plan, bind->target, fds[i], err) < 0 ||
                            hide_home(plan, bind, fds[i], err) < 0)) {
            error_blame(err, "mounts");
            return error_wrap(err, err->code, "mount '%s' at '%s'",
                              bind->source ? bind->source : "tmpfs", bind->target);
        }
    }
    return 0;
}
