/* The builder: born in the new mount and pid namespaces, it builds the sandbox around itself, gives
 * up its privileges and becomes init. Every failure is fatal. The keeper has one thread, so the C
 * library may be used. */
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/rlimits.h"
#include "isolation/plan.h"
#include "isolation/profile.h"
#include "wire/guest.h"

enum { GUEST_FD_PROGRAM = GUEST_FD_FIRST_JOIN + GUEST_MAX_JOINS, MAX_DEFAULT_OPEN_FILES = 65536 };
/* When the whole machine runs out of memory, sandboxes go first. */
#define OOM_PREFERENCE "500"

/* Init's hard limits bound those of every command. Only root can raise them, and only out here. */
static void prepare_rlimits(const struct plan *plan)
{
    struct rlimit limit;
    for (size_t i = 0; i < RLIMIT_NAME_COUNT; i++) {
        const json_t *asked = get_member(get_member(plan->spec->json, "ulimits"), rlimit_names[i]);
        uint8_t resource = rlimit_resources[i];
        if (getrlimit(resource, &limit) < 0)
            continue;
        const struct rlimit held = limit;
        /* At 1, not 0, no core dump is piped to the host's handler. */
        if (resource == RLIMIT_CORE)
            limit.rlim_cur = LESSER(held.rlim_max, 1);
        /* Such tasks would outrank the host's. */
        else if (resource == RLIMIT_RTPRIO || resource == RLIMIT_NICE)
            limit = (struct rlimit){ 0, asked ? held.rlim_max : 0 };
        else if (resource == RLIMIT_NOFILE)
            limit.rlim_cur = LESSER(held.rlim_max, MAX_DEFAULT_OPEN_FILES);
        /* Counted per user namespace, so it can stand in for a missing cgroup. */
        else if (resource == RLIMIT_NPROC && !plan->cgroup->pids_limit && !asked)
            limit.rlim_cur = limit.rlim_max = LESSER(held.rlim_cur, DEFAULT_PIDS);
        BEST_EFFORT(setrlimit(resource, &limit));
        uint64_t soft = 0;
        uint64_t hard = 0;
        ulimit_read(asked, &soft, &hard);
        if (hard > limit.rlim_max)
            BEST_EFFORT(setrlimit(resource, &(struct rlimit){ limit.rlim_cur, hard }));
    }
}

/* The quota is the limit. This is so that programs start the right number of threads. */
static int choose_cpus(uint64_t millicpus, struct cloche_error *err)
{
    cpu_set_t cpus;
    if (millicpus == 0 || sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return 0;
    int wanted = (int)((millicpus + 999) / 1000);
    int count = CPU_COUNT(&cpus);
    int place = (int)random_below((uint32_t)count);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && place++ % count >= wanted)
            CPU_CLR(cpu, &cpus);
    return sched_setaffinity(0, sizeof(cpus), &cpus) < 0 ? error_errno(err, "choose CPUs") : 0;
}

static int join_namespaces(const struct plan *plan, struct cloche_error *err)
{
    for (size_t i = NS_USER + 1; i < NS_COUNT; i++)
        if (setns(plan->namespaces->fd[i], 0) < 0)
            return error_errno(err, "join the sandbox's namespaces");
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        error_errno(err, "make the sandbox's mounts private");
        return negative(namespaces_advise(err));
    }
    /* Mounts are made under the sandbox's ids, with capabilities kept. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0)
        return error_errno(err, "keep capabilities");
    return 0;
}

/* Init's descriptors. What it holds of the host is on mounts of its own, from which ".." leads
 * nowhere, and its own program cannot be changed through /proc/1/exe. */
static int open_inheritance(const struct plan *plan, int fds[GUEST_FD_PROGRAM + 1],
                            struct cloche_error *err)
{
    for (size_t i = 0; i <= GUEST_FD_PROGRAM; i++)
        fds[i] = -1;
    fds[GUEST_FD_CONTROL] = plan->control_fd;
    for (size_t i = 0; i < plan->cgroup->join_count; i++)
        fds[GUEST_FD_FIRST_JOIN + i] = plan->cgroup->join_fds[i];
    if (plan->cgroup->v2 && plan->cgroup->join_count > 0) {
        char path[MAX_PATH_BYTES + 1];
        int r = cgroup_work_path(plan->cgroup, path, sizeof(path));
        fds[GUEST_FD_CGROUP] = r < 0 ? r : mount_clone(path, false, MOUNT_ATTR_RDONLY, -1);
        if (fds[GUEST_FD_CGROUP] < 0)
            return error_set(err, fds[GUEST_FD_CGROUP], "open the sandbox's cgroup");
    }
    fds[GUEST_FD_PROGRAM] =
        mount_clone(plan->init_path, false, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID, -1);
    if (fds[GUEST_FD_PROGRAM] < 0)
        return error_set(err, fds[GUEST_FD_PROGRAM], "open %s", plan->init_path);
    return 0;
}

/* *settings_fd is /proc/sys, from before that is made read-only. */
static int build_mounts(const struct plan *plan, int *settings_fd, struct cloche_error *err)
{
    int bind_fds[MAX_MOUNTS];
    struct kernel_mounts kernel;
    struct room room;
    mount_act_as(plan, ids_of_root(plan->ids));
    if (binds_open(plan, bind_fds, err) < 0 || kernel_mounts_open(plan, &kernel, err) < 0 ||
        (plan->machine && room_open(&room, err) < 0) || root_assemble(plan, err) < 0)
        return negative(err->code);
    *settings_fd = dir_open(kernel.proc_fd, "sys");
    if (*settings_fd < 0)
        return error_set(err, *settings_fd, "open /proc/sys");
    /* Not chroot(): that keeps the host's tree, and breaks sandboxes that programs make inside. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "switch to the sandbox's root");
    int r = binds_attach(plan, bind_fds, err);
    if (r == 0 && plan->machine)
        r = room_enter(&room, err);
    return r < 0 ? r : kernel_mounts_attach(&kernel, plan->spec, err);
}

static int enter_user_namespace(const struct plan *plan, int settings_fd, struct cloche_error *err)
{
    auto_close int fd = settings_fd;
    bool by_root = plan->ids->mode == IDS_OWN_RANGE;
    /* Without root, the keeper has joined already. */
    if (by_root && setns(plan->namespaces->fd[NS_USER], CLONE_NEWUSER) < 0)
        return error_errno(err, "join the sandbox's user namespace");
    return namespaces_configure(fd, plan->spec->nested_userns, err);
}

static int drop_privileges(const struct plan *plan, struct cloche_error *err)
{
    /* Init keeps an ordinary caller's ids, which are what lets it join that user's v1 cgroups. */
    struct id_pair init = plan->ids->caller;
    /* A group may be what lets that user open /dev/kvm. */
    bool keeps_groups =
        plan->ids->mode == IDS_SINGLE || (plan->kvm && plan->ids->mode != IDS_OWN_RANGE);
    if ((!keeps_groups && syscall(SYS_setgroups, 0, NULL) < 0) ||
        syscall(SYS_setresgid, init.gid, init.gid, init.gid) < 0 ||
        syscall(SYS_setresuid, init.uid, init.uid, init.uid) < 0)
        return error_errno(err, "become the sandbox's root");
    if (prctl(PR_SET_SECUREBITS, 0, 0, 0, 0) < 0)
        return error_errno(err, "reset the secure bits");

    enum filter_kind kind = plan->spec->has_writable_bind ? FILTER_WRITABLE_BIND
                            : plan->spec->nested_userns   ? FILTER_NESTED
                                                          : FILTER_PLAIN;
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &syscall_filters[kind]) < 0)
        return error_errno(err, "load the system call filter");

    /* Init gives up the rest. Where it is not uid 0, it keeps only ambient ones through exec. */
    if (plan->ids->caller.uid == 0)
        return 0;
    if (sys_capset(INIT_CAPABILITIES, INIT_CAPABILITIES) < 0)
        return error_errno(err, "drop capabilities");
    for (unsigned long number = 0; number < 64; number++)
        if (INIT_CAPABILITIES & CAPABILITY(number) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) < 0)
            return error_errno(err, "pass capability %lu to init", number);
    return 0;
}

/* By the raw call, which also reaches the two that posix_spawn() leaves ignored. */
static void reset_signals(void)
{
    const uint64_t by_default[4] = { 0 };
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, by_default, NULL, sizeof(uint64_t));
}

static int build(const struct plan *plan, int *report_fd, struct cloche_error *err)
{
    /* Until init runs, and notices by itself that the keeper has gone. */
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/self/oom_score_adj", OOM_PREFERENCE));
    personality(PER_LINUX);
    prepare_rlimits(plan);
    if (setsid() < 0)
        return error_errno(err, "leave the keeper's session");
    int fds[GUEST_FD_PROGRAM + 1];
    int settings_fd = -1;
    if (choose_cpus(plan->spec->millicpus, err) < 0 || join_namespaces(plan, err) < 0 ||
        open_inheritance(plan, fds, err) < 0 || build_mounts(plan, &settings_fd, err) < 0 ||
        enter_user_namespace(plan, settings_fd, err) < 0 || drop_privileges(plan, err) < 0)
        return negative(err->code);

    fds[STDIN_FILENO] = fds[STDOUT_FILENO] = fds[STDERR_FILENO] =
        open("/dev/null", O_RDWR | O_CLOEXEC);
    int r = fds[STDIN_FILENO] < 0 ? -errno : fd_arrange(fds, ARRAY_SIZE(fds));
    if (r < 0)
        return error_set(err, r, "pass descriptors to init");
    *report_fd = GUEST_FD_CONTROL;
    reset_signals();
    if (fcntl(GUEST_FD_PROGRAM, F_SETFD, FD_CLOEXEC) == 0)
        fexecve(GUEST_FD_PROGRAM, (char *[]){ "cloche-init", NULL }, (char *[]){ NULL });
    error_errno(err, "execute %s", plan->init_path);
    return error_advise(err, "it must be executable by everybody");
}

void builder_run(void *argument)
{
    const struct plan *plan = argument;
    struct guest_report report = { .type = GUEST_FAILED };
    int report_fd = plan->control_fd;
    build(plan, &report_fd, &report.error);
    struct channel control = channel_take(report_fd, 0);
    BEST_EFFORT(guest_report_send(&control, &report));
    _exit(EXIT_FAILURE);
}
