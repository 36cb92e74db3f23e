/* Tries one thing inside a sandbox, and prints "ok" or the name of the error. */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The kernel ignores these bits of an int, and a careless filter does not. */
#define HIGH (1L << 32)

static long clone_user_namespace(void)
{
    uint64_t request[8] = { CLONE_NEWUSER, 0, 0, 0, SIGCHLD };
    long pid = syscall(SYS_clone3, request, sizeof(request));
    if (pid == 0)
        _exit(0);
    return pid;
}

/* Splicing from a silent socket holds the pipe's lock for as long as it waits. */
static long jam_stdout(void)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
        return -1;
    alarm(10);
    if (fork() == 0)
        for (;;)
            if (write(STDOUT_FILENO, "x", 1) < 0)
                _exit(1);
    return splice(pair[0], NULL, STDOUT_FILENO, NULL, 1, 0);
}

static long trace_child(long options)
{
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    return ptrace(PTRACE_SEIZE, child, NULL, options);
}

#ifdef __x86_64__
static long getpid_of_i386(void)
{
    long result = 20;
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    return result;
}
#endif

static long undo_read_only(const char *path)
{
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 && errno != EPERM)
        return -1;
    return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND, NULL) == 0 ? 0 : umount2(path, MNT_DETACH);
}

static long attempt(const char *name, const char *path)
{
#define TRY(label, call)          \
    if (strcmp(name, label) == 0) \
    return call
    TRY("tcp", socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    TRY("route", socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
    TRY("netfilter", socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER));
    TRY("netfilter-high",
        syscall(SYS_socket, HIGH | AF_NETLINK, SOCK_RAW, HIGH | NETLINK_NETFILTER));
    TRY("vsock", socket(AF_VSOCK, SOCK_STREAM, 0));
    TRY("packet", socket(AF_PACKET, SOCK_RAW, 0));
    TRY("tiocsti", syscall(SYS_ioctl, 0, HIGH | TIOCSTI, "x"));
    TRY("keyctl", syscall(SYS_keyctl, 0, -3, 0));
    TRY("io_uring", syscall(SYS_io_uring_setup, 0, NULL));
    TRY("bpf", syscall(SYS_bpf, -1, NULL, 0));
    TRY("perf", syscall(SYS_perf_event_open, NULL, 0, -1, -1, -1L));
    TRY("userfaultfd", syscall(SYS_userfaultfd, -1));
    TRY("mount", syscall(SYS_mount, NULL, "", NULL, 0, NULL));
#ifdef __x86_64__
    TRY("i386", getpid_of_i386());
#endif
    TRY("unlisted", syscall(SYS_vmsplice, -1, NULL, 0, 0));
    TRY("unshare", unshare(CLONE_NEWUSER));
    TRY("clone3", clone_user_namespace());
    TRY("mknod", mknod("/dev/probe", S_IFCHR | 0600, makedev(1, 3)));
    TRY("trace-init", ptrace(PTRACE_SEIZE, 1, NULL, NULL));
    TRY("trace-worker", ptrace(PTRACE_SEIZE, 2, NULL, NULL));
    TRY("trace-child", trace_child(0));
    TRY("trace-exit", trace_child(PTRACE_O_TRACEEXIT));
    TRY("cgroup-namespace", unshare(CLONE_NEWUSER | CLONE_NEWCGROUP));
    TRY("limit-init", prlimit(1, RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }, NULL));
    TRY("renice-init", setpriority(PRIO_PROCESS, 1, 19));
    TRY("read", open(path, O_RDONLY));
    TRY("write", open(path, O_WRONLY | O_CREAT, 0644));
    TRY("create-setuid", open(path, O_WRONLY | O_CREAT, 04755));
    TRY("mknod-setgid", mknod(path, S_IFREG | 02755, 0));
    TRY("chmod-setuid", chmod(path, 04755));
    TRY("remount", mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_NODEV, NULL));
    TRY("undo-read-only", undo_read_only(path));
    TRY("jam-stdout", jam_stdout());
    abort();
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        char *path = argv[i];
        const char *name = strsep(&path, ":");
        puts(attempt(name, path ? path : "") < 0 ? strerrorname_np(errno) : "ok");
    }
    return 0;
}
