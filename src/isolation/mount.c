/* The steps that a sandbox's mounts are made of. Runs in the builder. */
#include <sys/fsuid.h>
#include <sys/mount.h>

#include "base/sys.h"
#include "base/text.h"
#include "isolation/plan.h"

int mount_open_source(const char *path)
{
    return or_errno(sys_openat2(AT_FDCWD, path, O_PATH | O_CLOEXEC, RESOLVE_NO_SYMLINKS));
}

int mount_change(int mount_fd, bool recursive, uint64_t attributes, int map_fd)
{
    struct mount_attr change = { .attr_set = attributes };
    if (map_fd >= 0) {
        change.attr_set |= MOUNT_ATTR_IDMAP;
        change.userns_fd = (unsigned)map_fd;
    }
    unsigned flags = AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0);
    return change.attr_set ? or_errno(mount_setattr(mount_fd, "", flags, &change, sizeof(change)))
                           : 0;
}

int mount_clone(const char *path, bool recursive, uint64_t attributes, int map_fd)
{
    auto_close int source = mount_open_source(path);
    if (source < 0)
        return source;
    unsigned flags = AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0);
    auto_close int tree =
        or_errno(open_tree(source, "", flags | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    int r = tree < 0 ? tree : mount_change(tree, recursive, attributes, map_fd);
    return r < 0 ? r : take_fd(&tree);
}

int mount_new(const char *type, unsigned attributes, const char *const *options)
{
    auto_close int context = fsopen(type, FSOPEN_CLOEXEC);
    bool has_source = options && text_equal(options[0], "source");
    if (context < 0 ||
        (!has_source && fsconfig(context, FSCONFIG_SET_STRING, "source", type, 0) < 0))
        return negative(-errno);
    for (; options && options[0]; options += 2)
        if (fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                     options[1], 0) < 0)
            return negative(-errno);
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return negative(-errno);
    return or_errno(fsmount(context, FSMOUNT_CLOEXEC, attributes));
}

int mount_attach_at(int mount_fd, int target_fd)
{
    if (mount_fd < 0 || target_fd < 0)
        return LESSER(mount_fd, target_fd);
    return or_errno(
        move_mount(mount_fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
}

int mount_attach(int mount_fd, const char *path)
{
    auto_close int target = mount_fd < 0 ? mount_fd : mount_open_source(path);
    return mount_attach_at(mount_fd, target);
}

void mount_act_as(const struct plan *plan, struct id_pair inside)
{
    struct id_pair ids = ids_for_builder(plan->ids, inside);
    setfsgid(ids.gid);
    setfsuid(ids.uid);
}
