/* The sandbox's mounts inside the guest. What is read-only is so on the host too; the flags here
 * only make programs learn of it when they expect to. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "guest/guest.h"

#define NEW_ROOT "/sandbox"
/* Of open_tree() and move_mount(), which musl does not declare. */
enum { TREE_CLONE = 1, MOVE_EMPTY_PATH = 0x4, MOVE_TO_SYMLINKS = 0x10 };

static int mount_at(const char *path, const char *type, unsigned long flags, const char *options)
{
    int r = dir_make(AT_FDCWD, path, 0755);
    return r < 0 ? r : or_errno(mount(type, path, type, flags, options));
}

static int make_read_only(const char *path)
{
    if (mount(path, path, NULL, MS_BIND, NULL) < 0)
        return errno == ENOENT ? 0 : -errno;
    return or_errno(mount(NULL, path, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL));
}

/* Root owns the kernel's devices, and needs no capability to open them. */
static int make_harmless_devices(void)
{
    static const struct {
        const char *name;
        uint8_t major, minor;
    } nodes[] = { { "null", 1, 3 },    { "zero", 1, 5 }, { "full", 1, 7 }, { "random", 1, 8 },
                  { "urandom", 1, 9 }, { "tty", 5, 0 },  { "ptmx", 5, 2 } };
    int r = mount_at("/dev", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755,size=1m");
    auto_close int dev_fd = dir_open(AT_FDCWD, "/dev");
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(nodes); i++)
        r = or_errno(mknodat(dev_fd, nodes[i].name, S_IFCHR | 0666,
                             makedev(nodes[i].major, nodes[i].minor)));
    return r;
}

static int mount_devices(const struct machine_sandbox *sandbox)
{
    char options[64];
    snprintf(options, sizeof(options), "mode=1777,size=%" PRIu64, sandbox->shm_bytes);
    int r = sandbox->restricted ? make_harmless_devices()
                                : mount_at("/dev", "devtmpfs", MS_NOSUID | MS_NOEXEC, NULL);
    if (r == 0)
        r = mount_at("/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620");
    if (r == 0)
        r = mount_at("/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options);
    if (r == 0)
        r = or_errno(symlink("/proc/self/fd", "/dev/fd") | symlink("fd/0", "/dev/stdin") |
                     symlink("fd/1", "/dev/stdout") | symlink("fd/2", "/dev/stderr"));
    return r;
}

static int mount_kernel_folders(const struct machine_sandbox *sandbox)
{
    const unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    int r = mount_devices(sandbox);
    if (r == 0)
        r = or_errno(
            mount("proc", "/proc", "proc", inert, sandbox->hide_processes ? "hidepid=2" : NULL));
    if (r == 0)
        r = or_errno(
            mount("sysfs", "/sys", "sysfs", inert | (sandbox->restricted ? MS_RDONLY : 0), NULL));
    if (r < 0 || !sandbox->restricted)
        return r < 0 ? r : or_errno(mount("cgroup2", CGROUPS, "cgroup2", inert, NULL));
    r = make_read_only("/proc/sys");
    return r < 0 ? r : make_read_only("/proc/sysrq-trigger");
}

static int attach(const struct machine_mount *wanted, int tree_fd, bool restricted)
{
    unsigned long flags = MS_NODEV | (wanted->read_only ? MS_RDONLY : 0) |
                          (wanted->no_exec ? MS_NOEXEC : 0) | (restricted ? MS_NOSUID : 0);
    struct stat status;
    /* It may be inside a tmpfs that has just been mounted. */
    if (tree_fd < 0 || (fstat(tree_fd, &status) == 0 && S_ISDIR(status.st_mode))) {
        BEST_EFFORT(dir_make_all(AT_FDCWD, wanted->target, 0755));
    } else if (access(wanted->target, F_OK) < 0 &&
               dir_make_all(AT_FDCWD, wanted->target, 0755) == 0) {
        rmdir(wanted->target);
        BEST_EFFORT(file_create(AT_FDCWD, wanted->target, 0644, NULL, 0));
    }
    if (tree_fd < 0)
        return or_errno(
            mount("tmpfs", wanted->target, "tmpfs", flags | MS_NOSUID, wanted->tmpfs_options));
    if (syscall(SYS_move_mount, tree_fd, "", AT_FDCWD, wanted->target,
                MOVE_EMPTY_PATH | MOVE_TO_SYMLINKS) < 0)
        return -errno;
    return or_errno(mount(NULL, wanted->target, NULL, MS_BIND | MS_REMOUNT | flags, NULL));
}

/* All the trees are taken first, since one mount may cover the place of a later one. */
static int attach_all(const struct machine_sandbox *sandbox, struct cloche_error *err)
{
    int trees[MACHINE_MAX_MOUNTS];
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        const struct machine_mount *wanted = &sandbox->mounts[i];
        trees[i] = *wanted->tmpfs_options ? -1
                                          : (int)syscall(SYS_open_tree, AT_FDCWD, wanted->target,
                                                         TREE_CLONE | O_CLOEXEC);
        if (trees[i] < 0 && !*wanted->tmpfs_options)
            return error_errno(err, "find '%s' in the virtual machine", wanted->target);
    }
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        int r = attach(&sandbox->mounts[i], trees[i], sandbox->restricted);
        if (r < 0)
            return error_set(err, r, "mount '%s' in the virtual machine",
                             sandbox->mounts[i].target);
    }
    return 0;
}

int root_enter(const struct machine_sandbox *sandbox, int fuse_fd, int mounted_fd,
               struct cloche_error *err)
{
    char options[128];
    snprintf(options, sizeof(options),
             "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", fuse_fd);
    /* The initramfs cannot be pivoted away from, so it is covered. */
    if (dir_make(AT_FDCWD, NEW_ROOT, 0755) < 0 ||
        mount("cloche", NEW_ROOT, "fuse", MS_NODEV | MS_NOATIME, options) < 0 ||
        write(mounted_fd, "", 1) < 0 || chdir(NEW_ROOT) < 0 ||
        mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_errno(err, "mount the virtual machine's root");
    mode_t mask = umask(0);
    int r = mount_kernel_folders(sandbox);
    umask(mask);
    return r < 0 ? error_set(err, r, "mount /dev, /proc and /sys in the virtual machine")
                 : attach_all(sandbox, err);
}
