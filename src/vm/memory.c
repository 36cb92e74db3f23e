/* A virtual machine's memory in a file. This is a stored format: a struct header; what QEMU saves
 * of the CPUs and devices; and runs of RAM that is not zero, each a struct run and its bytes, up to
 * an empty one. What is read may have been written by a process that a guest had taken over. */
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "vm/vm.h"

#define MAGIC "clochemem"
enum { FORMAT = 1, PAGE_BYTES = 4096 };
#define MAX_STATE_BYTES (64 * MIB)

struct header {
    char magic[12];
    uint32_t format;
    struct machine_shape shape;
    uint64_t state_bytes;
};

struct run {
    uint64_t offset;
    uint64_t size;
};

static bool is_zero(const uint8_t *page)
{
    return page[0] == 0 && memcmp(page, page + 1, PAGE_BYTES - 1) == 0;
}

static int save_extent(int fd, const uint8_t *ram, uint64_t start, uint64_t end)
{
    int r = 0;
    while (r == 0 && start < end) {
        struct run run = { start, 0 };
        while (start + run.size < end && !is_zero(ram + start + run.size))
            run.size += PAGE_BYTES;
        if (run.size > 0 && (r = write_all(fd, &run, sizeof(run))) == 0)
            r = write_all(fd, ram + start, run.size);
        start += run.size + PAGE_BYTES;
    }
    return r;
}

/* Looking at a page that the guest has never touched would bring it into being. */
static int save_ram(const struct vm *vm, int fd)
{
    uint64_t size = vm->plan.shape.ram_bytes;
    uint8_t *ram = mmap(NULL, size, PROT_READ, MAP_SHARED, vm->ram_fd, 0);
    int r = ram == MAP_FAILED ? -errno : 0;
    for (off_t start = 0, end = 0; r == 0 && (start = lseek(vm->ram_fd, end, SEEK_DATA)) >= 0;) {
        end = lseek(vm->ram_fd, start, SEEK_HOLE);
        r = end <= start ? -EIO : save_extent(fd, ram, (uint64_t)start, (uint64_t)end);
    }
    if (ram != MAP_FAILED)
        munmap(ram, size);
    return r < 0 ? r : write_all(fd, &(struct run){ 0 }, sizeof(struct run));
}

int memory_save(struct vm *vm, int fd, struct cloche_error *err)
{
    auto_close int state_fd = memfd_create("state", MFD_CLOEXEC);
    if (monitor_run(vm, "stop", err) < 0 || monitor_migrate(vm, state_fd, false, err) < 0)
        return negative(err->code);
    struct header header = { MAGIC, FORMAT, vm->plan.shape,
                             (uint64_t)lseek(state_fd, 0, SEEK_END) };
    int r = header.state_bytes > MAX_STATE_BYTES ? -EFBIG : write_all(fd, &header, sizeof(header));
    if (r == 0)
        r = lseek(state_fd, 0, SEEK_SET) < 0 ? -errno : fd_copy(state_fd, fd, header.state_bytes);
    if (r == 0)
        r = save_ram(vm, fd);
    return r < 0 ? error_set(err, r, "save the virtual machine's memory") : 0;
}

static int restore_ram(const struct vm *vm, int fd)
{
    struct run run;
    int r = 0;
    while (r == 0 && (r = read_exactly(fd, &run, sizeof(run))) == 0 && run.size > 0)
        r = lseek(vm->ram_fd, (off_t)run.offset, SEEK_SET) < 0 ? -EBADMSG
                                                               : fd_copy(fd, vm->ram_fd, run.size);
    return r;
}

int memory_restore(struct vm *vm, int fd, struct cloche_error *err)
{
    struct header header;
    if (lseek(fd, 0, SEEK_SET) < 0 || read_exactly(fd, &header, sizeof(header)) < 0 ||
        strncmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
        header.state_bytes > MAX_STATE_BYTES)
        return error_say(err, -EBADMSG, "the saved memory is damaged");
    if (header.format != FORMAT)
        return error_say(err, -EOPNOTSUPP, "the saved memory is of a newer format; upgrade Cloche");
    if (memcmp(&header.shape, &vm->plan.shape, sizeof(header.shape)) != 0)
        return error_say(err, -EBADMSG, "the saved memory is of another kind of machine");
    /* QEMU takes a while to start, and does not look at the RAM until it is restored. */
    if (qemu_start(vm, NULL, err) < 0)
        return negative(err->code);
    auto_close int state_fd = memfd_create("state", MFD_CLOEXEC);
    int r = state_fd < 0 ? -errno : fd_copy(fd, state_fd, header.state_bytes);
    if (r == 0)
        r = lseek(state_fd, 0, SEEK_SET) < 0 ? -errno : restore_ram(vm, fd);
    if (r < 0)
        return r == -EPIPE ? error_say(err, -EBADMSG, "the saved memory is cut short")
                           : error_set(err, r, "read the saved memory");
    return monitor_greet(vm, err) < 0 ? negative(err->code)
                                      : monitor_migrate(vm, state_fd, true, err);
}
