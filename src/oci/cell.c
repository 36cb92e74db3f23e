/* Unpacking in a child whose root is the folder that it fills. Whatever path or link a tar holds,
 * and even if it takes the child over, there is nothing else to reach: no file, process or network.
 *
 * A layer is unpacked through an overlay on those below it. The kernel then makes the whiteouts,
 * and finds the folders, symlinks and hard links that the tar takes for granted. */
#include <iconv.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/clone.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "isolation/plan.h"
#include "isolation/profile.h"
#include "oci/oci.h"

#define WORK "overlay"
#define CELL WORK "/cell"
#define FILE_CAPABILITIES                                                            \
    (CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_FOWNER) | \
     CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_SETFCAP))
enum { TICK_MS = 100 };

/* Shared with the child, which may overwrite all of it. */
struct cell {
    const struct job *job;
    struct unpacking unpacking;
    struct cloche_error error;
};

static int mount_part(const struct cell *cell, const char *part, const char *base,
                      const char *target)
{
    auto_buffer struct buffer options = { 0 };
    char path[64];
    buffer_add_text(&options, "lowerdir=");
    for (size_t i = cell->unpacking.below; i-- > 0;) {
        snprintf(path, sizeof(path), "%zu/%s", i, part);
        if (access(path, F_OK) == 0)
            buffer_add_format(&options, "%s:", path);
    }
    options.size -= !base && !options.failed;
    buffer_add_format(&options,
                      "%s,upperdir=%s/%s,workdir=" WORK
                      "/%s,volatile,index=off,metacopy=off,xino=off%s",
                      base ? base : "", cell->unpacking.folder, part, part,
                      cell->job->by_root ? "" : ",userxattr");
    snprintf(path, sizeof(path), "%s/%s", cell->unpacking.folder, part);
    int r = buffer_text(&options) ? dir_make(AT_FDCWD, path, 0755) : -ENOMEM;
    snprintf(path, sizeof(path), WORK "/%s", part);
    if (r == 0)
        r = dir_make(AT_FDCWD, path, 0700);
    auto_close int checked = r < 0 ? r : mount_open_source(target);
    return checked < 0 ? checked
                       : or_errno(mount("overlay", target, "overlay",
                                        MS_NODEV | MS_NOEXEC | MS_NOSUID, options.data));
}

static int mount_host(const struct cell *cell)
{
    int r = symlink(cell->job->host_layer, WORK "/host") < 0
                ? negative(-errno)
                : mount_part(cell, PART_ROOT, WORK "/host", CELL);
    for (size_t i = 0; r == 0 && host_folders[i]; i++) {
        char target[32];
        snprintf(target, sizeof(target), CELL "/%s", host_folders[i]);
        const char *folder = target + strlen(CELL);
        struct stat status;
        if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
            continue;
        auto_close int closed_fd =
            cell->job->by_root ? -1 : mount_new("tmpfs", MOUNT_ATTR_RDONLY, NULL);
        r = cell->job->by_root ? mount_part(cell, host_folders[i], folder, target)
                               : mount_attach(closed_fd, target);
    }
    return r;
}

static int mount_cell(const struct cell *cell)
{
    const struct unpacking *unpacking = &cell->unpacking;
    int r = mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0
                ? negative(-errno)
                : dir_make_all(AT_FDCWD, CELL, 0755);
    if (r < 0 || unpacking->over_host || unpacking->below > 0)
        return r < 0                  ? r
               : unpacking->over_host ? mount_host(cell)
                                      : mount_part(cell, PART_ROOT, NULL, CELL);
    char path[64];
    snprintf(path, sizeof(path), "%s/%s", unpacking->folder, unpacking->is_layer ? PART_ROOT : "");
    r = dir_make(AT_FDCWD, path, 0755);
    auto_close int fd =
        r < 0 ? r
              : mount_clone(path, false, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOSUID,
                            -1);
    return mount_attach(fd, CELL);
}

static int enter_cell(const struct cell *cell, struct cloche_error *err)
{
    int r = mount_cell(cell);
    if (r < 0) {
        error_set(err, r, "mount a folder to unpack into");
        return r == -EINVAL ? error_advise(err, "set CLOCHE_HOME to a folder on a local file "
                                                "system such as ext4, XFS or Btrfs")
                            : r;
    }
    if (chdir(CELL) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0 || fd_arrange(&cell->unpacking.tar_fd, 1) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || sys_capset(FILE_CAPABILITIES, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &syscall_filters[FILTER_UNPACKING]) < 0)
        return error_errno(err, "confine the unpacking");
    return 0;
}

static void run_cell(void *argument)
{
    struct cell *cell = argument;
    struct unpacking *unpacking = &cell->unpacking;
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    /* Both read their settings at first use, which must not be the image's. */
    BEST_EFFORT(iconv_open("ASCII", "UTF-8"));
    struct tar_reader reader = { .hasher = unpacking->is_layer ? hasher_new() : NULL,
                                 .room = unpacking->quota.max_bytes
                                             ? 2 * unpacking->quota.max_bytes + GIB
                                             : UINT64_MAX };
    bool done = enter_cell(cell, &cell->error) == 0 &&
                tar_reader_open(&reader, STDIN_FILENO, &cell->error) == 0 &&
                extract_all(reader.tar, unpacking, &cell->error) == 0 &&
                tar_reader_finish(&reader, &unpacking->diff_id, &cell->error) == 0;
    _exit(done ? EXIT_SUCCESS : EXIT_FAILURE);
}

static int await_cell(pid_t pid, const struct unpacking *unpacking)
{
    auto_close int fd = sys_pidfd_open(pid);
    struct origin *origin = unpacking->origin;
    while (fd >= 0 && origin && origin->tick &&
           fd_wait(fd, POLLIN, -1, deadline_after(TICK_MS)) == -ETIMEDOUT)
        origin->tick(origin, unpacking->below, false);
    return sys_reap(pid);
}

static int read_outcome(const struct cell *cell, int status, struct unpacking *unpacking,
                        struct cloche_error *err)
{
    if (status == 0) {
        unpacking->quota.bytes = cell->unpacking.quota.bytes;
        unpacking->quota.entries = cell->unpacking.quota.entries;
        memcpy(unpacking->diff_id.text, cell->unpacking.diff_id.text, DIGEST_SIZE - 1);
        return 0;
    }
    if (cell->error.code >= 0)
        return error_say(err, -EIO, "the process that was unpacking it was killed");
    return error_say(err, cell->error.code, "%.*s", (int)sizeof(cell->error.message) - 1,
                     cell->error.message);
}

int cell_unpack(struct job *job, struct unpacking *unpacking, struct cloche_error *err)
{
    struct cell *cell =
        mmap(NULL, sizeof(*cell), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (cell == MAP_FAILED)
        return error_oom(err);
    *cell = (struct cell){ job, *unpacking };
    pid_t pid =
        fchdir(job->lease.fd) < 0
            ? -1
            : clone_child(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS,
                          -1, NULL, run_cell, cell);
    int r = pid < 0 ? error_errno(err, "make namespaces to unpack in")
                    : read_outcome(cell, await_cell(pid, unpacking), unpacking, err);
    munmap(cell, sizeof(*cell));
    if (r == 0 && (r = tree_remove(job->lease.fd, WORK)) < 0)
        return error_set(err, r, "clear up after unpacking");
    for (size_t i = 0; r == 0 && unpacking->over_host && host_folders[i]; i++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/%s", unpacking->folder, host_folders[i]);
        unlinkat(job->lease.fd, path, AT_REMOVEDIR);
    }
    return r == -EROFS && unpacking->over_host
               ? error_advise(err, "only root can change the system folders of 'host'")
               : r;
}
