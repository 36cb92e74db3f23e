/* A sandbox's disk. A limited one is ext4 in a sparse file, which only the kernel ever writes. */
#include "isolation/disk.h"

#include <linux/loop.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "base/tree.h"
#include "isolation/plan.h"

#define IMAGE "ext4"
#define DRAFT "ext4.draft"
enum { MAX_LOOP_TRIES = 64 };

static int refuse(struct cloche_error *err)
{
    error_wrap(err, -EOPNOTSUPP, "cannot limit the disk");
    error_retype(err, "unsupported");
    return negative(error_blame(err, "disk_bytes"));
}

/* The keeper's working directory is the sandbox's folder. */
static int format(const struct disk *disk, int dir_fd, uint64_t bytes, bool fleeting,
                  struct cloche_error *err)
{
    static const char *const programs[] = { "/usr/sbin/mke2fs", "/sbin/mke2fs", "mke2fs" };
    auto_close int fd = openat(dir_fd, DRAFT, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0)
        return error_errno(err, "make the sandbox's disk");
    char path[64];
    snprintf(path, sizeof(path), "%s/" DRAFT, disk->name);
    int r = -ENOENT;
    for (size_t i = 0; r == -ENOENT && i < ARRAY_SIZE(programs); i++)
        r = process_run(
            (const char *const[]){ programs[i], "-qF", "-t", "ext4", "-m0", "-b4096", "-i8192",
                                   "-I256", "-O",
                                   fleeting ? "^resize_inode,^has_journal" : "^resize_inode", "-E",
                                   "lazy_itable_init,lazy_journal_init,nodiscard", path, NULL },
            err);
    if (r == -ENOENT)
        error_say(err, r, "mke2fs is missing; install e2fsprogs");
    if (r < 0)
        return refuse(err);
    if (renameat(dir_fd, DRAFT, dir_fd, IMAGE) < 0 || (!fleeting && fsync(dir_fd) < 0))
        return error_errno(err, "make the sandbox's disk");
    return 0;
}

/* The device goes by itself once nothing has it open or mounted. */
static int attach_loop(int image_fd, char path[32])
{
    auto_close int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    struct loop_config config = { .fd = (unsigned)image_fd,
                                  .block_size = 4096,
                                  .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO };
    for (int tries = 0; control_fd >= 0 && tries < MAX_LOOP_TRIES; tries++) {
        int number = ioctl(control_fd, LOOP_CTL_GET_FREE);
        snprintf(path, 32, "/dev/loop%d", number);
        auto_close int fd = number < 0 ? -1 : open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
            return take_fd(&fd);
        if (errno != EBUSY && errno != ENXIO) /* else somebody was quicker */
            break;
    }
    return negative(-errno);
}

static int mount_limited(struct disk *disk, int dir_fd, struct cloche_error *err)
{
    /* The loop device keeps this lock, so no earlier mount of the file can still be writing. */
    auto_close int image_fd = openat(dir_fd, IMAGE, O_RDWR | O_CLOEXEC);
    if (image_fd < 0 || flock(image_fd, LOCK_EX) < 0)
        return error_errno(err, "open the sandbox's disk");
    char device[32];
    auto_close int loop_fd = attach_loop(image_fd, device);
    if (loop_fd < 0) {
        error_set(err, loop_fd, "get a loop device");
        error_advise(err, "the machine must have them (modprobe loop), and show them in /dev");
        return refuse(err);
    }
    const char *const options[] = {
        "source", device, "discard", NULL, "noinit_itable", NULL, NULL
    };
    disk->fd = mount_new("ext4", MOUNT_ATTR_NODEV, options);
    disk->builder_fd = disk->fd < 0 ? disk->fd : mount_new("ext4", MOUNT_ATTR_NODEV, options);
    return disk->builder_fd < 0 ? error_set(err, disk->builder_fd, "mount the sandbox's disk") : 0;
}

int disk_open(struct disk *disk, int folder_fd, int64_t rollbacks, uint64_t limit_bytes,
              bool fleeting, struct cloche_error *err)
{
    snprintf(disk->name, sizeof(disk->name), rollbacks ? SANDBOX_DISK ".%lld" : SANDBOX_DISK,
             (long long)rollbacks);
    if (limit_bytes && geteuid() != 0) {
        error_say(err, -EOPNOTSUPP,
                  "only root can mount a file system; run as root, or leave "
                  "--disk and CLOCHE_DEFAULT_DISK out");
        return refuse(err);
    }
    int r = dir_make(folder_fd, disk->name, 0755);
    auto_close int dir_fd = r < 0 || !limit_bytes ? -1 : dir_open(folder_fd, disk->name);
    if (r < 0 || !limit_bytes)
        return r < 0 ? error_set(err, r, "make the sandbox's disk in CLOCHE_HOME") : 0;
    if (faccessat(dir_fd, IMAGE, F_OK, 0) < 0 &&
        format(disk, dir_fd, limit_bytes, fleeting, err) < 0)
        return negative(err->code);
    return mount_limited(disk, dir_fd, err);
}

int disk_lend(const struct disk *disk, int folder_fd)
{
    return disk->fd >= 0 ? dir_open(disk->fd, ".") : dir_open(folder_fd, disk->name);
}

void disk_remove_older(const struct disk *disk, int folder_fd)
{
    auto_dir DIR *folder = dir_list(folder_fd, ".");
    for (struct dirent *entry = NULL; folder && (entry = dir_next(folder));)
        if (text_after(entry->d_name, SANDBOX_DISK) && !text_equal(entry->d_name, disk->name))
            BEST_EFFORT(tree_remove(folder_fd, entry->d_name));
}

void disk_close(struct disk *disk)
{
    close_fd(&disk->builder_fd);
    close_fd(&disk->fd);
}
