/* From a kernel that has just started to one that can be given a sandbox. */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "guest/guest.h"

#define MODULES "/modules"
#define PORTS "/sys/class/virtio-ports"
enum { PORT_TIMEOUT_MS = 20000, MAX_OPEN_FILES = 1 << 20, DEFAULT_OPEN_FILES = 65536 };

static int mount_kernel_folders(struct cloche_error *err)
{
    static const char *const mounts[][2] = {
        { "devtmpfs", "/dev" }, { "proc", "/proc" }, { "sysfs", "/sys" }, { "cgroup2", CGROUPS }
    };
    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++)
        if (dir_make(AT_FDCWD, mounts[i][1], 0755) < 0 ||
            mount(mounts[i][0], mounts[i][1], mounts[i][0], MS_NOSUID, NULL) < 0)
            return error_errno(err, "mount %s", mounts[i][0]);
    int r = file_set(AT_FDCWD, CGROUPS "/cgroup.subtree_control", "+memory +pids +cpu");
    if (r == 0)
        r = dir_make(AT_FDCWD, WORK_CGROUP, 0755);
    return r < 0 ? error_set(err, r, "make a cgroup with the memory, pids and cpu controllers") : 0;
}

/* Their names are in the order that they need. What is really missed shows where it is used. */
static void load_modules(void)
{
    struct dirent **entries = NULL;
    auto_close int folder_fd = dir_open(AT_FDCWD, MODULES);
    int count = scandir(MODULES, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        auto_free struct dirent *entry = entries[i];
        auto_close int fd = openat(folder_fd, entry->d_name, O_RDONLY | O_CLOEXEC);
        if (entry->d_name[0] != '.' && syscall(SYS_finit_module, fd, "", 0) < 0)
            dprintf(STDERR_FILENO, "cannot load %s: %s\n", entry->d_name, strerror(errno));
        unlinkat(folder_fd, entry->d_name, 0);
    }
    free(entries);
}

static int find_port(const char *name, int flags)
{
    auto_dir DIR *ports = dir_list(AT_FDCWD, PORTS);
    for (struct dirent *entry = NULL; ports && (entry = dir_next(ports));) {
        char path[PATH_MAX];
        char found[64];
        snprintf(path, sizeof(path), "%s/name", entry->d_name);
        if (file_read_line(dirfd(ports), path, found, sizeof(found)) < 0 ||
            !text_equal(found, name))
            continue;
        snprintf(path, sizeof(path), "/dev/%s", entry->d_name);
        auto_close int fd = open(path, O_RDWR | O_CLOEXEC | flags);
        /* It reads as ended until the host's side is known to be there. */
        return fd >= 0 && fd_wait(fd, POLLHUP, -1, 0) == -ETIMEDOUT ? take_fd(&fd) : -ENODEV;
    }
    return -ENODEV;
}

static int await_port(const char *name, int flags, struct cloche_error *err)
{
    struct backoff backoff = { .deadline = deadline_after(PORT_TIMEOUT_MS) };
    int fd = -1;
    while ((fd = find_port(name, flags)) < 0 && backoff_pause(&backoff))
        continue;
    return fd < 0 ? error_say(err, fd, "the kernel lacks virtio_mmio or virtio_console") : fd;
}

/* The machine is the sandbox's own, so a command may ask for any limit. */
static void lift_limits(void)
{
    for (unsigned resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        if (getrlimit((uint8_t)resource, &limit) < 0)
            continue;
        limit.rlim_max = resource == RLIMIT_NOFILE ? MAX_OPEN_FILES : RLIM_INFINITY;
        if (resource == RLIMIT_NOFILE || resource == RLIMIT_NPROC)
            limit.rlim_cur = resource == RLIMIT_NOFILE ? DEFAULT_OPEN_FILES : RLIM_INFINITY;
        setrlimit((uint8_t)resource, &limit);
    }
    /* As in a native sandbox, only --pids limits them. */
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/sys/kernel/threads-max", "4000000"));
}

int boot_machine(struct guest *guest, struct cloche_error *err)
{
    if (mount_kernel_folders(err) < 0)
        return negative(err->code);
    load_modules();
    lift_limits();
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/self/oom_score_adj", "-1000"));
    guest->files_port_fd = await_port(FILES_PORT_NAME, 0, err);
    if (guest->files_port_fd < 0)
        return guest->files_port_fd;
    int r = interfaces_bring_up();
    if (r < 0)
        return error_set(err, r, "set up the network, for which the kernel needs virtio_net");
    if (access("/dev/fuse", F_OK) < 0)
        return error_say(err, -ENODEV, "the kernel lacks fuse");
    return await_port(MUX_PORT_NAME, O_NONBLOCK, err);
}
