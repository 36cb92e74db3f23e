/* The root of a sandbox that runs a virtual machine. What would have been its root goes to
 * MACHINE_ROOT, for the guest, and QEMU finds the host's programs and libraries. Runs in the
 * builder. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "isolation/plan.h"
#include "model/address.h"
#include "wire/machine.h"

static int show_host_folder(int room_fd, const char *name)
{
    char path[64];
    char target[PATH_MAX] = "";
    snprintf(path, sizeof(path), "/%s", name);
    if (readlink(path, target, sizeof(target) - 1) > 0)
        return or_errno(symlinkat(target, room_fd, name));
    if (errno == ENOENT)
        return -ENOENT;
    return dir_make(room_fd, name, 0755);
}

int room_open(struct room *room, struct cloche_error *err)
{
    static const char resolver[] = "nameserver " GUEST_RESOLVER_TEXT "\n";
    static const char *const folders[] = { "dev", "proc", "sys", "etc", &MACHINE_ROOT[1] };
    int r = room->fd = mount_new("tmpfs", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                                 (const char *const[]){ "mode", "755", "size", "64k", NULL });
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(folders); i++)
        r = dir_make(room->fd, folders[i], 0755);
    if (r >= 0)
        r = file_create(room->fd, "etc/resolv.conf", 0644, resolver, strlen(resolver));
    for (size_t i = 0; r >= 0 && host_folders[i]; i++) {
        char path[64];
        snprintf(path, sizeof(path), "/%s", host_folders[i]);
        r = show_host_folder(room->fd, host_folders[i]);
        /* This refuses a symlink. */
        int fd = room->host_fds[i] =
            mount_clone(path, true, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, -1);
        r = r == -ENOENT ? 0 : r < 0 || fd == -ELOOP ? r : fd;
    }
    return r < 0 ? error_set(err, r, "prepare a root for QEMU") : 0;
}

int room_enter(const struct room *room, struct cloche_error *err)
{
    auto_close int guest_fd = mount_clone("/", true, 0, -1);
    /* Only what is mounted somewhere can become the root. */
    int r = guest_fd < 0 ? guest_fd : mount_attach(room->fd, "/dev");
    if (r == 0 && (fchdir(room->fd) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
                   umount2(".", MNT_DETACH) < 0 || chdir("/") < 0))
        r = -errno;
    for (size_t i = 0; r == 0 && host_folders[i]; i++)
        r = room->host_fds[i] < 0 ? 0 : mount_attach(room->host_fds[i], host_folders[i]);
    if (r == 0)
        r = mount_attach(guest_fd, MACHINE_ROOT);
    if (r == 0)
        r = mount_change(room->fd, false, MOUNT_ATTR_RDONLY, -1);
    return r < 0 ? error_set(err, r, "switch to QEMU's root") : 0;
}
