/* Building the sandbox inside the guest: its limits, its own pid and mount namespaces, and init. */
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/clone.h"
#include "base/fd.h"
#include "base/sys.h"
#include "guest/guest.h"

#define INIT_PROGRAM "/cloche-init"
enum { FD_PROGRAM = GUEST_FD_FIRST_JOIN + 1 };

struct birth {
    const struct machine_sandbox *sandbox;
    int control_fd;
    int fuse_fd;
    int mounted_fd;
};

static int set_limit(const char *path, uint64_t value, struct cloche_error *err)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, value);
    int r = file_set(AT_FDCWD, path, text);
    return r < 0 ? error_set(err, r, "set %s in the virtual machine", path) : 0;
}

static int apply_limits(struct guest *guest, const struct machine_sandbox *sandbox,
                        struct cloche_error *err)
{
    guest->memory_events_fd = open(WORK_CGROUP "/memory.events", O_RDONLY | O_CLOEXEC);
    guest->pids_events_fd = open(WORK_CGROUP "/pids.events", O_RDONLY | O_CLOEXEC);
    if (set_limit(WORK_CGROUP "/memory.max", sandbox->memory_bytes, err) < 0 ||
        set_limit(WORK_CGROUP "/pids.max", sandbox->pids, err) < 0)
        return negative(err->code);
    return sandbox->nested_userns ? 0 : set_limit("/proc/sys/user/max_user_namespaces", 0, err);
}

static void become_init(void *argument)
{
    const struct birth *birth = argument;
    struct cloche_error error;
    int null_fd = open("/dev/null", O_RDWR);
    const int fds[FD_PROGRAM + 1] = { null_fd,
                                      null_fd,
                                      null_fd,
                                      birth->control_fd,
                                      open(WORK_CGROUP, O_PATH | O_DIRECTORY),
                                      open(WORK_CGROUP "/cgroup.procs", O_WRONLY),
                                      open(INIT_PROGRAM, O_PATH) };
    int report_fd = birth->control_fd;
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/self/oom_score_adj", "0"));
    signal(SIGPIPE, SIG_DFL);
    if (root_enter(birth->sandbox, birth->fuse_fd, birth->mounted_fd, &error) == 0) {
        if (setsid() >= 0 && fd_arrange(fds, ARRAY_SIZE(fds)) == 0) {
            report_fd = GUEST_FD_CONTROL;
            fcntl(FD_PROGRAM, F_SETFD, FD_CLOEXEC);
            syscall(SYS_execveat, FD_PROGRAM, "", (char *[]){ "cloche-init", NULL },
                    (char *[]){ NULL }, AT_EMPTY_PATH);
        }
        error_errno(&error, "start init in the virtual machine");
    }
    guest_answer(report_fd, -1, &error);
    _exit(EXIT_FAILURE);
}

static int spawn_init(struct guest *guest, const struct machine_sandbox *sandbox)
{
    int control[2];
    int mounted[2];
    auto_close int fuse_fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fuse_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0 ||
        pipe2(mounted, O_CLOEXEC) < 0)
        return negative(-errno);
    guest->control = channel_take(control[0], GUEST_MAX_REPORT_BYTES);
    auto_close int news_fd = mounted[0];
    struct birth birth = { sandbox, control[1], fuse_fd, mounted[1] };
    guest->init_pid = clone_child(CLONE_NEWNS | CLONE_NEWPID, -1, NULL, become_init, &birth);
    guest->init_fd = guest->init_pid < 0 ? -1 : sys_pidfd_open(guest->init_pid);
    close_fd(&control[1]);
    close_fd(&mounted[1]);
    if (guest->init_fd < 0)
        return negative(-errno);
    /* The device cannot be read before it is mounted. If that fails, the child says why. */
    if (read_exactly(news_fd, &(uint8_t){ 0 }, 1) < 0)
        return 0;
    guest->courier_fd = courier_start(fuse_fd, guest->files_port_fd);
    return LESSER(guest->courier_fd, 0);
}

int sandbox_start(struct guest *guest, const struct machine_sandbox *sandbox,
                  const struct reader *setup, struct cloche_error *err)
{
    if (apply_limits(guest, sandbox, err) < 0)
        return negative(err->code);
    int r = spawn_init(guest, sandbox);
    if (r < 0)
        return error_set(err, r, "build the sandbox in the virtual machine");
    BEST_EFFORT(channel_send(&guest->control, GUEST_SETUP, setup->next, setup->left));
    return guest_await_answer(&guest->control, "init did not start in the virtual machine", -1,
                              NO_DEADLINE, err);
}
