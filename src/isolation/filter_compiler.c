/* Runs at build time: prints the system call filters as C, since compiling one takes longer than
 * starting a sandbox.
 *
 * Each filter is two programs, joined. The first refuses certain arguments, compared as the
 * kernel will read them; what it passes goes on to the second, the allow-list. */
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "isolation/profile.h"

static const char allowed[] =
    /* Files. */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat "
    "fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init "
    "inotify_init1 inotify_rm_watch ioctl lchown lgetxattr link linkat listxattr llistxattr "
    "lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 "
    "pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat "
    "readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx "
    "symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime "
    "utimensat utimes write writev io_cancel io_destroy io_getevents io_pgetevents io_setup "
    "io_submit "
    /* Memory. */
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap "
    "mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    "set_mempolicy map_shadow_stack "
    /* Processes. */
    "arch_prctl capget capset clone clone3 execve execveat exit exit_group fork get_robust_list "
    "getcpu getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom "
    "getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 "
    "process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp "
    "set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority "
    "setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname unshare "
    "vfork wait4 waitid "
    /* Signals, time and waiting. */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl "
    "epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_waitv getitimer gettimeofday "
    "kill nanosleep pause pidfd_send_signal poll ppoll pselect6 restart_syscall rt_sigaction "
    "rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "rt_tgsigqueueinfo select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create "
    "timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime "
    "timerfd_settime tkill "
    /* Sockets and IPC. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open "
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop "
    "semtimedop shmat shmctl shmdt shmget";

static const char for_nesting[] = "mount umount2 pivot_root setns sethostname setdomainname";

/* These get EPERM. Any other call gets ENOSYS, after which programs fall back to an older one. */
static const char forbidden[] =
    "acct add_key bpf clock_settime delete_module finit_module init_module io_uring_setup "
    "kexec_file_load kexec_load keyctl open_by_handle_at perf_event_open reboot request_key "
    "settimeofday swapoff swapon syslog userfaultfd";

/* Where each call that sets a file's mode has it. */
static const struct {
    const char *name;
    unsigned argument;
} mode_setters[] = {
    { "chmod", 1 }, { "fchmod", 1 }, { "fchmodat", 2 }, { "fchmodat2", 2 }, { "creat", 1 },
    { "open", 2 },  { "openat", 3 }, { "mknod", 1 },    { "mknodat", 2 },
};

#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define IS(argument, value) SCMP_CMP(argument, SCMP_CMP_EQ, value, 0)
#define MASKED(argument, mask, value) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value)
/* The kernel ignores the upper half of an int, so a refusal must too. */
#define INT_IS(argument, value) MASKED(argument, 0xffffffff, value)
#define HAS(argument, bit) MASKED(argument, bit, bit)
#define RULE(filter, action, name, ...)                                \
    add_rule(filter, action, name, (struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
             sizeof((struct scmp_arg_cmp[]){ __VA_ARGS__ }) / sizeof(struct scmp_arg_cmp))

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "cannot compile the system call filter: %s\n", what);
    exit(EXIT_FAILURE);
}

static void add_rule(scmp_filter_ctx filter, uint32_t action, const char *name,
                     const struct scmp_arg_cmp *conditions, size_t count)
{
    /* A call that this architecture or this libseccomp lacks is not on the allow-list either. */
    int number = seccomp_syscall_resolve_name(name);
    if (number >= 0)
        require(seccomp_rule_add_array(filter, action, number, (unsigned)count, conditions) == 0,
                name);
}

static void add_names(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    auto_free char *copy = strdup(names);
    require(copy != NULL, "out of memory");
    char *rest = copy;
    for (const char *name = NULL; (name = strsep(&rest, " "));)
        add_rule(filter, action, name, NULL, 0);
}

static void refuse_arguments(scmp_filter_ctx filter, enum filter_kind kind)
{
    RULE(filter, REFUSE, "ioctl", INT_IS(1, TIOCSTI));
    RULE(filter, REFUSE, "ioctl", INT_IS(1, TIOCLINUX));
    RULE(filter, REFUSE, "prlimit64", INT_IS(0, 1));
    RULE(filter, REFUSE, "socket", INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_NETFILTER));
    if (kind != FILTER_NESTED) {
        RULE(filter, REFUSE, "clone", HAS(0, CLONE_NEWUSER));
        RULE(filter, REFUSE, "unshare", HAS(0, CLONE_NEWUSER));
    }
    if (kind != FILTER_WRITABLE_BIND)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(mode_setters); i++) {
        RULE(filter, REFUSE, mode_setters[i].name, HAS(mode_setters[i].argument, S_ISUID));
        RULE(filter, REFUSE, mode_setters[i].name, HAS(mode_setters[i].argument, S_ISGID));
    }
    /* Its mode is behind a pointer. */
    add_names(filter, SCMP_ACT_ERRNO(ENOSYS), "openat2");
}

static void allow_sockets(scmp_filter_ctx filter)
{
    static const unsigned internet[] = { AF_INET, AF_INET6 };
    static const unsigned netlink[] = { NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_AUDIT,
                                        NETLINK_KOBJECT_UEVENT };
    static const unsigned datagrams[] = { 0, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6 };
    const unsigned type_bits = 0xf;
    RULE(filter, SCMP_ACT_ALLOW, "socket", IS(0, AF_UNIX));
    RULE(filter, SCMP_ACT_ALLOW, "socketpair", IS(0, AF_UNIX));
    for (size_t i = 0; i < ARRAY_SIZE(netlink); i++)
        RULE(filter, SCMP_ACT_ALLOW, "socket", IS(0, AF_NETLINK), IS(2, netlink[i]));
    for (size_t i = 0; i < ARRAY_SIZE(internet); i++) {
        struct scmp_arg_cmp family = IS(0, internet[i]);
        struct scmp_arg_cmp stream = MASKED(1, type_bits, SOCK_STREAM);
        RULE(filter, SCMP_ACT_ALLOW, "socket", family, stream, IS(2, 0));
        RULE(filter, SCMP_ACT_ALLOW, "socket", family, stream, IS(2, IPPROTO_TCP));
        for (size_t j = 0; j < ARRAY_SIZE(datagrams); j++)
            RULE(filter, SCMP_ACT_ALLOW, "socket", family, MASKED(1, type_bits, SOCK_DGRAM),
                 IS(2, datagrams[j]));
    }
}

static void allow_calls(scmp_filter_ctx filter, enum filter_kind kind)
{
    static const unsigned personalities[] = { PER_LINUX, PER_LINUX32, ADDR_NO_RANDOMIZE,
                                              0xffffffff };
    add_names(filter, SCMP_ACT_ALLOW, allowed);
    add_names(filter, kind == FILTER_NESTED ? SCMP_ACT_ALLOW : REFUSE, for_nesting);
    add_names(filter, REFUSE, forbidden);
    allow_sockets(filter);
    for (size_t i = 0; i < ARRAY_SIZE(personalities); i++)
        RULE(filter, SCMP_ACT_ALLOW, "personality", INT_IS(0, personalities[i]));
}

static size_t compile(uint32_t otherwise, void (*fill)(scmp_filter_ctx, enum filter_kind),
                      enum filter_kind kind, struct sock_filter *out, size_t room)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    require(filter != NULL, "seccomp_init");
    require(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0, "arch");
    require(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2) == 0, "binary tree");
    fill(filter, kind);
    auto_close int fd = memfd_create("filter", MFD_CLOEXEC);
    require(fd >= 0 && seccomp_export_bpf(filter, fd) == 0, "export");
    seccomp_release(filter);
    ssize_t size = pread(fd, out, room * sizeof(*out), 0);
    require(size > 0 && (size_t)size < room * sizeof(*out), "too long");
    return (size_t)size / sizeof(*out);
}

static size_t print_filter(enum filter_kind kind)
{
    struct sock_filter code[BPF_MAXINSNS];
    size_t first = compile(SCMP_ACT_ALLOW, refuse_arguments, kind, code, ARRAY_SIZE(code));
    for (size_t i = 0; i < first; i++)
        if (code[i].code == (BPF_RET | BPF_K) && code[i].k == SECCOMP_RET_ALLOW)
            code[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(first - i - 1));
    size_t count = first + compile(SCMP_ACT_ERRNO(ENOSYS), allow_calls, kind, code + first,
                                   ARRAY_SIZE(code) - first);
    printf("static const struct sock_filter code_%d[] = {\n", kind);
    for (size_t i = 0; i < count; i++)
        printf("    { %#x, %u, %u, %#x },\n", code[i].code, code[i].jt, code[i].jf, code[i].k);
    printf("};\n");
    return count;
}

int main(int argc, char **argv)
{
    require(argc == 2 && freopen(argv[1], "w", stdout), "usage: filter-compiler OUTPUT.c");
    printf("#include \"isolation/profile.h\"\n");
    size_t counts[FILTER_COUNT];
    for (enum filter_kind kind = 0; kind < FILTER_COUNT; kind++)
        counts[kind] = print_filter(kind);
    printf("const struct sock_fprog syscall_filters[] = {\n");
    for (enum filter_kind kind = 0; kind < FILTER_COUNT; kind++)
        printf("    { %zu, (struct sock_filter *)code_%d },\n", counts[kind], kind);
    printf("};\n");
    return fclose(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
