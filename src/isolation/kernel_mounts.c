/* A minimal /dev, and /proc and /sys with what tells of the host masked. Runs in the builder. */
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "isolation/plan.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

static const struct {
    const char *path;
    unsigned major;
    unsigned minor;
} devices[DEVICE_COUNT] = {
    { "/dev/null", 1, 3 },   { "/dev/zero", 1, 5 },    { "/dev/full", 1, 7 },
    { "/dev/random", 1, 8 }, { "/dev/urandom", 1, 9 }, { "/dev/tty", 5, 0 },
    { "/dev/kvm", 10, 232 }, /* only for QEMU */
};

static const char *const links[][2] = {
    { "/dev/fd", "/proc/self/fd" },       { "/dev/stdin", "/proc/self/fd/0" },
    { "/dev/stdout", "/proc/self/fd/1" }, { "/dev/stderr", "/proc/self/fd/2" },
    { "/dev/ptmx", "pts/ptmx" },
};

/* Whatever else can be written there belongs to the host's root, who is nobody inside. */
static const char *const read_only[] = { "/proc/sys", "/proc/sysrq-trigger" };

static const char *const masked_files[] = {
    "/proc/kcore",         "/proc/keys",        "/proc/key-users",
    "/proc/cmdline",       "/proc/kallsyms",    "/proc/timer_list",
    "/proc/latency_stats", "/proc/sched_debug", "/proc/interrupts",
};

static const char *const masked_folders[] = {
    "/proc/acpi",
    "/proc/asound",
    "/proc/scsi",
    "/sys/firmware",
    "/sys/fs",
    "/sys/devices/virtual/dmi",
    "/sys/devices/virtual/powercap",
};

static bool may_make_devices(void)
{
    return prctl(PR_CAPBSET_READ, CAP_MKNOD, 0, 0, 0) == 1;
}

int kernel_mounts_open(const struct plan *plan, struct kernel_mounts *mounts,
                       struct cloche_error *err)
{
    static const char *const hidden[] = { "hidepid", "invisible", NULL };
    /* An ordinary user may mount these two only while the host's own are in view. */
    mounts->proc_fd = mount_new("proc", INERT, plan->spec->hide_processes ? hidden : NULL);
    mounts->sys_fd = mount_new("sysfs", INERT | MOUNT_ATTR_RDONLY, NULL);
    if (mounts->proc_fd < 0 || mounts->sys_fd < 0) {
        error_set(err, LESSER(mounts->proc_fd, mounts->sys_fd), "mount %s",
                  mounts->proc_fd < 0 ? "/proc" : "/sys");
        return negative(namespaces_advise(err));
    }
    mounts->device_count = plan->kvm ? DEVICE_COUNT : DEVICE_COUNT - 1;
    /* Root makes the nodes anew, which is quicker. */
    mounts->bound_devices = plan->ids->mode != IDS_OWN_RANGE || !may_make_devices();
    for (size_t i = 0; mounts->bound_devices && i < mounts->device_count; i++) {
        /* Read-only still lets the device be written, but not its node be changed. */
        mounts->device_fds[i] = mount_clone(devices[i].path, false, MOUNT_ATTR_RDONLY, -1);
        if (mounts->device_fds[i] < 0)
            return error_set(err, mounts->device_fds[i], "mount %s", devices[i].path);
    }
    return 0;
}

static int mount_folder(const char *path, const char *type, unsigned long flags,
                        const char *options)
{
    int r = dir_make(AT_FDCWD, path, 0755);
    return r < 0 ? r : or_errno(mount(type, path, type, flags, options));
}

static int make_dev(const struct kernel_mounts *mounts, const struct spec *spec)
{
    auto_close int dev =
        mount_new("tmpfs", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
                  (const char *const[]){ "mode", "755", "size", "1m", "nr_inodes", "1024", NULL });
    int r = mount_attach(dev, "/dev");
    mode_t mask = umask(0);
    for (size_t i = 0; r == 0 && i < mounts->device_count; i++) {
        mode_t mode = mounts->bound_devices ? S_IFREG : S_IFCHR | 0666;
        r = or_errno(mknod(devices[i].path, mode, makedev(devices[i].major, devices[i].minor)));
        if (r == 0 && mounts->bound_devices)
            r = mount_attach(mounts->device_fds[i], devices[i].path);
    }
    umask(mask);
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(links); i++)
        r = or_errno(symlink(links[i][1], links[i][0]));
    /* Terminals come from a pool that the whole machine shares. */
    if (r == 0)
        r = mount_folder("/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
                         "newinstance,ptmxmode=0666,mode=0620,max=256");
    char options[64];
    snprintf(options, sizeof(options), "mode=1777,size=%" PRIu64, spec->shm_bytes);
    return r < 0 ? r : mount_folder("/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options);
}

static int make_read_only(const char *path)
{
    auto_close int tree = mount_clone(path, false, MOUNT_ATTR_RDONLY, -1);
    return mount_attach(tree, path);
}

static int mask_file(const char *path)
{
    return or_errno(mount("/dev/null", path, NULL, MS_BIND, NULL));
}

/* All show one empty file system: each more makes every memory cgroup on the machine larger. */
static int mask_folders(struct cloche_error *err)
{
    const unsigned long flags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    const char *empty = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(masked_folders); i++) {
        const char *path = masked_folders[i];
        if ((empty ? mount(empty, path, NULL, MS_BIND, NULL)
                   : mount("none", path, "tmpfs", flags, "mode=555")) == 0)
            empty = path;
        else if (errno != ENOENT)
            return error_errno(err, "mask %s", path);
    }
    return 0;
}

/* The host's would tell which sandboxes share a machine, and not that this one has restarted. */
static int give_boot_id(const char *path)
{
    static const char draft[] = "/dev/boot_id";
    char id[64];
    ssize_t size = -ENOENT;
    auto_close int fd = open("/proc/sys/kernel/random/uuid", O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        size = read_some(fd, id, sizeof(id));
    int r = size < 0 ? (int)size : file_create(AT_FDCWD, draft, 0444, id, (size_t)size);
    if (r == 0)
        r = or_errno(mount(draft, path, NULL, MS_BIND, NULL));
    unlink(draft);
    return r;
}

static int protect(const char *const *paths, size_t count, int (*how)(const char *path),
                   struct cloche_error *err)
{
    for (size_t i = 0; i < count; i++) {
        int r = how(paths[i]);
        if (r < 0 && r != -ENOENT)
            return error_set(err, r, "mask %s", paths[i]);
    }
    return 0;
}

int kernel_mounts_attach(const struct kernel_mounts *mounts, const struct spec *spec,
                         struct cloche_error *err)
{
    int r = make_dev(mounts, spec);
    if (r < 0)
        return error_set(err, r, "make /dev");
    r = mount_attach(mounts->proc_fd, "/proc");
    if (r == 0)
        r = mount_attach(mounts->sys_fd, "/sys");
    if (r < 0)
        return error_set(err, r, "mount /proc and /sys");
    r = protect(read_only, ARRAY_SIZE(read_only), make_read_only, err);
    if (r == 0)
        r = protect((const char *const[]){ "/proc/sys/kernel/random/boot_id" }, 1, give_boot_id,
                    err);
    if (r == 0)
        r = protect(masked_files, ARRAY_SIZE(masked_files), mask_file, err);
    return r < 0 ? r : mask_folders(err);
}
