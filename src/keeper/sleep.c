/* Saving a virtual machine's memory, and waking it again. The guest must help with both, and may
 * not; the freezer holds it still either way. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "keeper/command.h"
#include "model/home.h"

enum { ORDER_TIMEOUT_MS = 300000 };

static int order(struct keeper *keeper, enum guest_order what, int file_fd, int64_t timeout_ms,
                 struct cloche_error *err)
{
    int fd = stand_in_open(keeper, what, file_fd);
    if (fd < 0)
        return error_set(err, fd, "reach the virtual machine");
    auto_channel struct channel stream = channel_take(fd, GUEST_MAX_REPORT_BYTES);
    return guest_await_answer(&stream, "the virtual machine did not answer", -1,
                              deadline_after(timeout_ms), err);
}

static void note_shelved(struct keeper *keeper, bool shelved)
{
    keeper->machine.shelved = shelved;
    set_member(get_member(keeper->status, "vm"), "saved", json_boolean(shelved));
}

void machine_lull(struct keeper *keeper)
{
    struct cloche_error error;
    if (order(keeper, ORDER_LULL, -1, LULL_TIMEOUT_MS, &error) < 0)
        log_say(keeper, LEVEL_DEBUG, "the guest is frozen before it has come to rest");
}

void machine_wake(struct keeper *keeper)
{
    /* The guest is not waited for, but QEMU may have to read it back from the disk. */
    struct cloche_error ignored;
    BEST_EFFORT(order(keeper, ORDER_WAKE, -1,
                      keeper->machine.shelved ? ORDER_TIMEOUT_MS : LULL_TIMEOUT_MS, &ignored));
    unlinkat(keeper->folder_fd, SANDBOX_MEMORY, 0);
    keeper->machine.saved = false;
    note_shelved(keeper, false);
}

/* The guest stays asleep while its QEMU is thawed. */
static int order_thawed(struct keeper *keeper, enum guest_order what, int file_fd,
                        struct cloche_error *err)
{
    struct cloche_error later;
    int r = cgroup_freeze(&keeper->isolation.cgroup, false, err);
    if (r == 0)
        r = order(keeper, what, file_fd, ORDER_TIMEOUT_MS, err);
    int frozen = cgroup_freeze(&keeper->isolation.cgroup, true, r < 0 ? &later : err);
    return r < 0 ? r : frozen;
}

static int save(struct keeper *keeper, struct cloche_error *err)
{
    if (keeper->machine.saved)
        return 0;
    unlinkat(keeper->folder_fd, SANDBOX_MEMORY, 0);
    auto_close int fd =
        openat(keeper->folder_fd, SANDBOX_MEMORY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    int r = fd < 0 ? error_errno(err, "make a file") : order_thawed(keeper, ORDER_SAVE, fd, err);
    keeper->machine.saved = r == 0;
    keeper->machine.saved_bytes += fd < 0 ? 0 : (uint64_t)lseek(fd, 0, SEEK_CUR);
    if (r == 0)
        return 0;
    unlinkat(keeper->folder_fd, SANDBOX_MEMORY, 0);
    /* -ESRCH would have the caller try again and again. */
    return error_wrap(err, r == -ESRCH ? -EIO : r, "cannot save the sandbox's memory");
}

int machine_shelve(struct keeper *keeper, struct cloche_error *err)
{
    int r = save(keeper, err);
    if (r < 0 || keeper->machine.shelved)
        return r;
    auto_close int fd = openat(keeper->folder_fd, SANDBOX_MEMORY, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fdatasync(fd) < 0)
        return error_errno(err, "cannot save the sandbox's memory");
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    r = order_thawed(keeper, ORDER_SHELVE, fd, err);
    note_shelved(keeper, r == 0);
    return r;
}

int machine_lend_memory(struct keeper *keeper, const char *lease, json_t **out,
                        struct cloche_error *err)
{
    if (save(keeper, err) < 0)
        return error_advise(err, "--disk-only saves the disk alone");
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof(path), "../" HOME_WORK "/%s/" STACK_MEMORY, lease);
    unlinkat(keeper->sandboxes_fd, path, 0);
    if (linkat(keeper->folder_fd, SANDBOX_MEMORY, keeper->sandboxes_fd, path, 0) < 0 ||
        fstatat(keeper->sandboxes_fd, path, &status, 0) < 0)
        return error_errno(err, "keep the sandbox's memory");
    auto_json json_t *memory = json_pack("{s:I,s:o}", "size_bytes", (json_int_t)status.st_size,
                                         "commands", commands_bequeath(keeper));
    if (copy_members(memory, get_member(keeper->status, "vm"),
                     (const char *const[]){ "accelerator", "ram_bytes", "cpu_count", NULL }) < 0)
        return error_oom(err);
    *out = take_ptr(&memory);
    return 0;
}
