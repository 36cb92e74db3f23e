/* Runs at build time: prints the system call filters as C, since compiling one takes longer than
 * starting a sandbox.
 *
 * Each filter is three programs, joined. The first is the allow-list, as a search over runs of
 * call numbers: loading a filter takes time by its length, and libseccomp would spend an
 * instruction on each call. Calls with rules on their arguments go on to the other two, which are
 * libseccomp's: one refuses certain values, and the last allows only certain others. */
#include <fcntl.h>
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
#include <sys/ptrace.h>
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
    "pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink "
    "readlinkat "
    "readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx "
    "symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime "
    "utimensat utimes write writev "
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

static const char for_gateway[] =
    "accept4 bind connect getpeername getsockname getsockopt recvfrom recvmmsg recvmsg sendmmsg "
    "sendmsg sendto setsockopt shutdown read readv pread64 write writev close lseek fcntl pipe2 "
    "splice access faccessat faccessat2 fstat newfstatat stat statx getdents64 readlink poll ppoll "
    "epoll_ctl epoll_pwait epoll_wait timerfd_settime brk madvise mmap mprotect mremap munmap "
    "futex "
    "rseq set_robust_list sched_getaffinity sched_yield exit exit_group getpid gettid getuid "
    "geteuid "
    "getgid getegid getrandom uname sysinfo clock_gettime clock_nanosleep gettimeofday "
    "restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn";

static const char for_nesting[] = "mount umount2 pivot_root setns sethostname setdomainname";

/* The flags of clone3() are behind a pointer. A sandbox's own user namespace limits them, but the
 * child that unpacks may be the host's root, in none. */
static const char not_for_unpacking[] =
    "clone clone3 fork vfork unshare execve execveat socket socketpair";

/* These get EPERM. Any other call gets ENOSYS, after which programs fall back to an older one.
 * That includes io_setup(), whose pool the whole machine shares. */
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
#define RULE(filter, action, name, ...)                                    \
    add_rule(filter, action, name, (struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
             sizeof((struct scmp_arg_cmp[]){ __VA_ARGS__ }) / sizeof(struct scmp_arg_cmp))

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "cannot compile the system call filter: %s\n", what);
    exit(EXIT_FAILURE);
}

/* Stands for "see the rules on its arguments". */
#define BY_ARGUMENTS SCMP_ACT_TRACE(0)
enum { CALL_NUMBERS = 1024, OLD_SETOPTIONS = 21 };

struct compiler {
    enum filter_kind kind;
    uint32_t actions[CALL_NUMBERS]; /* the last also stands for all above it */
    scmp_filter_ctx refusals;
    scmp_filter_ctx permissions;
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

/* A call that this architecture or this libseccomp lacks gets a negative number, and ENOSYS. */
static void set_actions(struct compiler *filter, uint32_t action, const char *names)
{
    auto_free char *copy = strdup(names);
    require(copy != NULL, "out of memory");
    char *rest = copy;
    for (const char *name = NULL; (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        require(number < CALL_NUMBERS - 1, name);
        if (number >= 0)
            filter->actions[number] = action;
    }
}

static void add_rule(struct compiler *filter, uint32_t action, const char *name,
                     const struct scmp_arg_cmp *conditions, size_t count)
{
    int number = seccomp_syscall_resolve_name(name);
    if (number < 0)
        return;
    if (filter->actions[number] == SCMP_ACT_ALLOW)
        require(seccomp_rule_add(filter->permissions, SCMP_ACT_ALLOW, number, 0) == 0, name);
    filter->actions[number] = BY_ARGUMENTS;
    scmp_filter_ctx program = action == SCMP_ACT_ALLOW ? filter->permissions : filter->refusals;
    require(seccomp_rule_add_array(program, action, number, (unsigned)count, conditions) == 0,
            name);
}

static void refuse_arguments(struct compiler *filter)
{
    RULE(filter, REFUSE, "ioctl", INT_IS(1, TIOCSTI));
    RULE(filter, REFUSE, "ioctl", INT_IS(1, TIOCLINUX));
    /* Two processes that stop each other as they exit can never be killed. */
    static const unsigned option_setters[] = { PTRACE_SEIZE, PTRACE_SETOPTIONS, OLD_SETOPTIONS };
    for (size_t i = 0; i < ARRAY_SIZE(option_setters); i++)
        RULE(filter, REFUSE, "ptrace", INT_IS(0, option_setters[i]), HAS(3, PTRACE_O_TRACEEXIT));
    RULE(filter, REFUSE, "prlimit64", INT_IS(0, 1));
    RULE(filter, REFUSE, "socket", INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_NETFILTER));
    if (filter->kind != FILTER_NESTED) {
        RULE(filter, REFUSE, "clone", HAS(0, CLONE_NEWUSER));
        RULE(filter, REFUSE, "unshare", HAS(0, CLONE_NEWUSER));
    }
    if (filter->kind == FILTER_UNPACKING)
        set_actions(filter, REFUSE, not_for_unpacking);
    if (filter->kind != FILTER_WRITABLE_BIND)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(mode_setters); i++) {
        RULE(filter, REFUSE, mode_setters[i].name, HAS(mode_setters[i].argument, S_ISUID));
        RULE(filter, REFUSE, mode_setters[i].name, HAS(mode_setters[i].argument, S_ISGID));
    }
    /* Its mode is behind a pointer. */
    set_actions(filter, SCMP_ACT_ERRNO(ENOSYS), "openat2");
}

static void allow_sockets(struct compiler *filter)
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

static void allow_calls(struct compiler *filter)
{
    static const unsigned personalities[] = { PER_LINUX, PER_LINUX32, ADDR_NO_RANDOMIZE,
                                              0xffffffff };
    for (size_t number = 0; number < CALL_NUMBERS; number++)
        filter->actions[number] = SCMP_ACT_ERRNO(ENOSYS);
    set_actions(filter, SCMP_ACT_ALLOW, allowed);
    set_actions(filter, filter->kind == FILTER_NESTED ? SCMP_ACT_ALLOW : REFUSE, for_nesting);
    set_actions(filter, REFUSE, forbidden);
    allow_sockets(filter);
    for (size_t i = 0; i < ARRAY_SIZE(personalities); i++)
        RULE(filter, SCMP_ACT_ALLOW, "personality", INT_IS(0, personalities[i]));
}

/* The host's resolver loads modules. It gets no unix socket, which could lead to a keeper or to
 * the user's session. */
static void allow_for_gateway(struct compiler *filter)
{
    static const unsigned families[] = { AF_INET, AF_INET6 };
    for (size_t number = 0; number < CALL_NUMBERS; number++)
        filter->actions[number] = SCMP_ACT_ERRNO(ENOSYS);
    set_actions(filter, SCMP_ACT_ALLOW, for_gateway);
#ifdef SANITIZED
    set_actions(filter, SCMP_ACT_ALLOW, "sigaltstack");
#endif
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        RULE(filter, SCMP_ACT_ALLOW, "socket", IS(0, families[i]));
    RULE(filter, SCMP_ACT_ALLOW, "socket", IS(0, AF_NETLINK), IS(2, NETLINK_ROUTE));
    RULE(filter, SCMP_ACT_ALLOW, "openat", MASKED(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY));
    RULE(filter, SCMP_ACT_ALLOW, "clone", HAS(0, CLONE_THREAD));
    RULE(filter, SCMP_ACT_ALLOW, "ioctl", INT_IS(1, FIONREAD));
}

static size_t emit(struct compiler *filter, uint16_t operation, uint32_t operand)
{
    require(filter->length < ARRAY_SIZE(filter->code), "too long");
    filter->code[filter->length] = (struct sock_filter)BPF_STMT(operation, operand);
    return filter->length++;
}

/* Emits a binary search over the runs that start at the given numbers. */
// NOLINTNEXTLINE(misc-no-recursion): halves count
static void emit_search(struct compiler *filter, const uint32_t *starts, size_t count)
{
    if (count == 1) {
        emit(filter, BPF_RET | BPF_K, filter->actions[starts[0]]);
        return;
    }
    size_t branch = emit(filter, BPF_JMP | BPF_JGE | BPF_K, starts[count / 2]);
    emit_search(filter, starts, count / 2);
    require(filter->length - branch <= UINT8_MAX, "a jump is too long");
    filter->code[branch].jt = (uint8_t)(filter->length - branch - 1);
    emit_search(filter, starts + count / 2, count - count / 2);
}

static void emit_allow_list(struct compiler *filter)
{
    emit(filter, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch));
    filter->code[emit(filter, BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native())].jt = 1;
    emit(filter, BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    emit(filter, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    uint32_t starts[CALL_NUMBERS];
    size_t count = 0;
    for (uint32_t number = 0; number < CALL_NUMBERS; number++)
        if (number == 0 || filter->actions[number] != filter->actions[number - 1])
            starts[count++] = number;
    emit_search(filter, starts, count);
}

/* Appends program, and sends to it what the code from first on would have answered with action. */
static size_t continue_in(struct compiler *filter, size_t first, uint32_t action,
                          scmp_filter_ctx program)
{
    size_t start = filter->length;
    for (size_t i = first; i < start; i++)
        if (filter->code[i].code == (BPF_RET | BPF_K) && filter->code[i].k == action)
            filter->code[i] =
                (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(start - i - 1));
    auto_close int fd = memfd_create("filter", MFD_CLOEXEC);
    require(fd >= 0 && seccomp_export_bpf(program, fd) == 0, "export");
    seccomp_release(program);
    size_t room = sizeof(filter->code) - start * sizeof(filter->code[0]);
    ssize_t size = pread(fd, filter->code + start, room, 0);
    require(size > 0 && (size_t)size < room, "too long");
    filter->length += (size_t)size / sizeof(filter->code[0]);
    return start;
}

static size_t print_filter(enum filter_kind kind)
{
    struct compiler filter = { .kind = kind,
                               .refusals = seccomp_init(SCMP_ACT_ALLOW),
                               .permissions = seccomp_init(REFUSE) };
    require(filter.refusals && filter.permissions, "seccomp_init");
    if (kind == FILTER_GATEWAY) {
        allow_for_gateway(&filter);
    } else {
        allow_calls(&filter);
        refuse_arguments(&filter);
    }
    emit_allow_list(&filter);
    size_t refusals = continue_in(&filter, 0, BY_ARGUMENTS, filter.refusals);
    continue_in(&filter, refusals, SCMP_ACT_ALLOW, filter.permissions);
    const struct sock_filter *code = filter.code;
    size_t count = filter.length;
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
