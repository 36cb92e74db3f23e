/* The worker behind one command: starts it, signals it, reports its end and reaps its orphans.
 * Trusts the keeper; the command is hostile. */
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "init/init.h"
#include "init/relay.h"

struct command {
    struct channel stream;
    struct relay relay;
    int signal_fd;
    pid_t pid;
    bool exited;
    bool reported;
    int status;
};

static int spawn(struct command *command, const struct guest_setup *setup,
                 const struct guest_exec *exec, const int stdio[3], struct guest_report *report)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(&report->error, "cannot start the command");
    auto_close int report_fd = pipe_fds[0];
    struct command_plan plan = { setup, exec, { stdio[0], stdio[1], stdio[2], pipe_fds[1] } };
    command->pid = confine_spawn(setup, command_become, &plan);
    close_fd(&pipe_fds[1]);
    if (command->pid < 0)
        return error_errno(&report->error, "cannot start the command");
    /* The pipe closes at exec, with nothing written. */
    if (read_some(report_fd, report, sizeof(*report)) <= 0)
        return 0;
    sys_reap(command->pid);
    report->error.type[sizeof(report->error.type) - 1] = '\0';
    report->error.field[sizeof(report->error.field) - 1] = '\0';
    report->error.message[sizeof(report->error.message) - 1] = '\0';
    return -ECHILD;
}

static int start(struct command *command, const struct guest_setup *setup,
                 struct guest_report *report)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    command->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (command->signal_fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return error_errno(&report->error, "cannot watch the command");

    struct frame frame;
    struct guest_exec exec;
    int r = channel_wait_receive(&command->stream, &frame, -1, NO_DEADLINE);
    if (r == 0)
        r = frame.type == GUEST_EXEC ? guest_exec_decode(&frame.payload, &exec) : -EBADMSG;
    if (r < 0)
        return error_set(&report->error, r, "read the command");
    int stdio[3];
    r = relay_open(&command->relay, &exec, stdio, &report->error);
    if (r < 0)
        return r;
    r = spawn(command, setup, &exec, stdio, report);
    relay_release(&command->relay, stdio);
    return r;
}

static void reap(struct command *command)
{
    BEST_EFFORT(
        read(command->signal_fd, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo)));
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == command->pid && !command->exited) {
            command->exited = true;
            command->status = status;
            relay_count_owed(&command->relay);
        }
    }
}

static void send_signal(const struct command *command, int signal, enum signal_target target)
{
    if (target == TARGET_TREE) {
        /* If this fails, dying hands the tree to init. */
        if (children_kill(NULL, NULL) < 0)
            _exit(EXIT_FAILURE);
        return;
    }
    if (command->exited)
        return;
    pid_t group = command->pid;
    bool from_keyboard = signal == SIGINT || signal == SIGQUIT || signal == SIGTSTP;
    if (from_keyboard && command->relay.terminal)
        group = tcgetpgrp(command->relay.output_fds[0]);
    if (target == TARGET_PROCESS || group <= 1 || kill(-group, signal) < 0)
        kill(command->pid, signal);
}

static void obey(struct command *command)
{
    struct frame frame;
    int r = 0;
    while ((r = channel_receive(&command->stream, &frame)) > 0) {
        uint32_t first = read_u32(&frame.payload);
        uint32_t second = read_u32(&frame.payload);
        if (read_end(&frame.payload) < 0)
            _exit(EXIT_FAILURE);
        if (frame.type == GUEST_SIGNAL)
            send_signal(command, (int)first, second);
        else if (frame.type == GUEST_RESIZE)
            relay_resize(&command->relay, first, second);
    }
    if (r < 0)
        _exit(EXIT_FAILURE);
}

static bool is_full(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_blocks > 0 && status.f_bavail == 0;
}

static struct guest_report describe_end(int status)
{
    struct guest_report report = { .type = GUEST_EXITED };
    if (WIFSIGNALED(status))
        report.signal = (uint32_t)WTERMSIG(status);
    else
        report.exit_code = (uint32_t)WEXITSTATUS(status);
    if (status != 0)
        report.full = (is_full("/") ? FULL_DISK : 0U) | (is_full("/dev/shm") ? FULL_SHM : 0U);
    return report;
}

/* Does not wait for the host to read: a kill must get through while it is not. */
static void report_soon(struct command *command, const struct guest_report *report)
{
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(report, &payload);
    if (channel_send_buffer(&command->stream, report->type, &payload) < 0)
        _exit(EXIT_FAILURE);
}

static void attend(struct command *command)
{
    obey(command);
    while (!command->reported || relay_is_open(&command->relay) ||
           channel_is_backlogged(&command->stream)) {
        short events = channel_is_backlogged(&command->stream) ? POLLIN | POLLOUT : POLLIN;
        struct pollfd fds[2 + RELAY_POLL_COUNT] = {
            { .fd = command->stream.fd, .events = events },
            { .fd = command->signal_fd, .events = POLLIN },
        };
        relay_want(&command->relay, fds + 2);
        if ((poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno != EINTR) ||
            channel_flush(&command->stream) < 0)
            _exit(EXIT_FAILURE);
        if (fds[0].revents & ~POLLOUT)
            obey(command);
        relay_move(&command->relay, fds + 2);
        if (fds[1].revents)
            reap(command);
        if (command->exited && !command->reported && relay_settle(&command->relay)) {
            struct guest_report end = describe_end(command->status);
            report_soon(command, &end);
            command->reported = true;
        }
    }
}

void command_serve(const struct guest_setup *setup, const int fds[MAX_PASSED_FDS])
{
    struct command command = { .stream = channel_take(fds[0], GUEST_MAX_REQUEST_BYTES),
                               .relay = { .stream = &command.stream, .source_fd = fds[1] } };
    struct guest_report report = { .type = GUEST_FAILED };
    if (start(&command, setup, &report) == 0) {
        report_soon(&command,
                    &(struct guest_report){ .type = GUEST_STARTED, .pid = (uint32_t)command.pid });
        attend(&command);
    } else {
        BEST_EFFORT(guest_report_send(&command.stream, &report));
    }
    sys_close_range(3, ~0U, 0);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    _exit(EXIT_SUCCESS);
}
