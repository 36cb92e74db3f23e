/* QEMU's command line. Saved memory restores only onto the same devices in the same order, so those
 * are a stored format. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fd.h"
#include "base/sys.h"
#include "vm/vm.h"

/* As the words below have them. */
enum { FD_LANES = 3, FD_FILES, FD_MONITOR, FD_RAM, FD_KERNEL, FD_INITRAMFS, FD_COUNT };
enum { MAX_WORDS = 96, CALIBRATION_US = 20000 };

/* Told that byte-wise string moves are quick, a guest fills its memory five times as slowly. */
#define EMULATED_CPU "max,la57=off,erms=off,fsrm=off"

static const char network[] =
    "user,id=net,net=" MACHINE_NETWORK ",host=" MACHINE_ROUTER ",dns=" MACHINE_RESOLVER
    ",dhcpstart=192.0.2.4,ipv6-net=" MACHINE_NETWORK6 ",ipv6-host=" MACHINE_ROUTER6;

// clang-format off
static const char *const fixed_words[] = {
    "-nodefaults", "-no-user-config", "-nographic", "-no-reboot",
    "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
    "-machine", "microvm,memory-backend=ram,rtc=on",
    "-global", "virtio-mmio.force-legacy=false",
    "-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
    "-chardev", "socket,id=monitor,fd=5", "-mon", "chardev=monitor,mode=control",
    "-device", "virtio-serial-device,max_ports=3",
    "-chardev", "socket,id=lanes,fd=3",
    "-device", ("virtserialport,chardev=lanes,name=" MUX_PORT_NAME),
    "-chardev", "socket,id=files,fd=4",
    "-device", ("virtserialport,chardev=files,name=" FILES_PORT_NAME),
    "-netdev", network,
    "-device", "virtio-net-device,netdev=net",
};
// clang-format on

static uint64_t read_cycles(int64_t *now_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    *now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* An emulated guest reads the host's own counter, and cannot time it itself. */
static uint64_t measure_cycles_khz(void)
{
    uint64_t cycles[2];
    int64_t ns[2];
    for (size_t i = 0; i < 2; i++) {
        usleep(i ? CALIBRATION_US : 0);
        /* Again, if this process lost its turn between the two readings. */
        int64_t after_ns = 0;
        for (int tries = 0; tries == 0 || (tries < 100 && after_ns - ns[i] > 1000); tries++) {
            cycles[i] = read_cycles(&ns[i]);
            read_cycles(&after_ns);
        }
    }
    return (uint64_t)((double)(cycles[1] - cycles[0]) * 1e6 / (double)(ns[1] - ns[0]));
}

static void become_qemu(const struct vm *vm, void *booting)
{
    const struct machine_shape *shape = &vm->plan.shape;
    char ram[128];
    char size[32];
    char cpus[16];
    char kernel_line[256];
    snprintf(ram, sizeof(ram),
             "memory-backend-file,id=ram,mem-path=/proc/self/fd/6,share=on,size=%" PRIu64,
             shape->ram_bytes);
    snprintf(size, sizeof(size), "%" PRIu64 "B", shape->ram_bytes);
    snprintf(cpus, sizeof(cpus), "%u", shape->cpu_count);
    snprintf(kernel_line, sizeof(kernel_line),
             "console=ttyS0 loglevel=1 edd=off panic=-1 reboot=t rdinit=/cloche-guest audit=0 "
             "apparmor=0 "
             "selinux=0 nowatchdog tsc=reliable no_timer_check cryptomgr.notests i8042.nokbd "
             "i8042.noaux tsc_early_khz=%" PRIu64,
             booting && !shape->kvm ? measure_cycles_khz() : 0);
    const char *words[MAX_WORDS] = { vm->plan.qemu,
                                     "-object",
                                     ram,
                                     "-m",
                                     size,
                                     "-smp",
                                     cpus,
                                     "-accel",
                                     shape->kvm ? "kvm" : "tcg,tb-size=128",
                                     "-cpu",
                                     shape->kvm ? "host" : EMULATED_CPU };
    size_t count = 0;
    while (words[count])
        count++;
    for (size_t i = 0; i < ARRAY_SIZE(fixed_words); i++)
        words[count++] = fixed_words[i];
    const char *const boot[] = { "-kernel", "/proc/self/fd/7", "-initrd", "/proc/self/fd/8",
                                 "-append", kernel_line,       NULL };
    const char *const restore[] = { "-S", "-incoming", "defer", NULL };
    for (const char *const *word = booting ? boot : restore; *word; word++)
        words[count++] = *word;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && sys_capset(0, 0) == 0)
        execve(words[0], (char *const *)words, (char *[]){ NULL });
    dprintf(STDERR_FILENO, "cannot execute %s: %s\n", words[0], strerror(errno));
}

/* A copy, since QEMU opens it by a path, which it has no right to follow to the original. */
static int append_file(int to_fd, int fd)
{
    ssize_t done = 0;
    for (off_t offset = 0; (done = sendfile(to_fd, fd, &offset, GIB)) > 0;)
        continue;
    return or_errno(done);
}

static int pad(int fd)
{
    return write_all(fd, "\0\0\0", (size_t)-lseek(fd, 0, SEEK_CUR) % 4);
}

/* In the "new ASCII" cpio format. The kernel takes archives one after another. */
static int append_program(int archive_fd, const char *name, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || pad(archive_fd) < 0 ||
        dprintf(archive_fd, "070701%08x%08x%016x%08x%08x%08x%032x%08zx%08x%s%c", 0, S_IFREG | 0755,
                0, 1, 0, (unsigned)status.st_size, 0, strlen(name) + 1, 0, name, '\0') < 0 ||
        pad(archive_fd) < 0)
        return negative(-errno);
    int r = append_file(archive_fd, fd);
    return r < 0 ? r : pad(archive_fd);
}

/* The two programs join the initramfs only now, so that they are always of this very build. */
static int gather(const int files[MACHINE_FILE_COUNT], int kernel_fd, int initramfs_fd)
{
    int r = append_file(kernel_fd, files[MACHINE_KERNEL]);
    if (r == 0)
        r = append_file(initramfs_fd, files[MACHINE_MODULES]);
    if (r == 0)
        r = append_program(initramfs_fd, "cloche-guest", files[MACHINE_AGENT]);
    return r < 0 ? r : append_program(initramfs_fd, "cloche-init", files[MACHINE_INIT]);
}

int qemu_start(struct vm *vm, const int files[MACHINE_FILE_COUNT], struct cloche_error *err)
{
    int pair[2];
    auto_close int kernel_fd = files ? memfd_create("kernel", MFD_CLOEXEC) : -1;
    auto_close int initramfs_fd = files ? memfd_create("initramfs", MFD_CLOEXEC) : -1;
    auto_close int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    vm->ram_fd = memfd_create("ram", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (vm->ram_fd < 0 || ftruncate(vm->ram_fd, (off_t)vm->plan.shape.ram_bytes) < 0 ||
        fcntl(vm->ram_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0 ||
        (files && gather(files, kernel_fd, initramfs_fd) < 0) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare the virtual machine");
    vm->monitor = channel_take(pair[0], 0);
    auto_close int monitor_fd = pair[1];
    const int fds[FD_COUNT] = { null_fd,      vm->console_fd, vm->console_fd,
                                vm->lanes_fd, vm->files_fd,   monitor_fd,
                                vm->ram_fd,   kernel_fd,      initramfs_fd };
    return child_start(vm, &vm->qemu, fds, ARRAY_SIZE(fds), become_qemu, (void *)files, err);
}

void qemu_end(struct vm *vm)
{
    child_end(vm, &vm->qemu);
    channel_close(&vm->monitor);
    close_fd(&vm->ram_fd);
}
