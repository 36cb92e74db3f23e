/* cloche-init: PID 1 of a sandbox. Trusts the keeper, and nothing else in the sandbox.
 *
 * Each worker is the subreaper of what it starts. So a child of init that is not a worker has
 * escaped from one, and with it from its timeout, and is killed. */
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "init/init.h"

struct init {
    struct guest_setup setup;
    struct buffer workers; /* of pid_t */
    bool terminating;
};

static pid_t *find_worker(struct init *init, pid_t pid)
{
    pid_t *workers = (pid_t *)(void *)init->workers.data;
    for (size_t i = 0; i < init->workers.size / sizeof(pid_t); i++)
        if (workers[i] == pid)
            return &workers[i];
    return NULL;
}

static bool is_worker(pid_t pid, void *init)
{
    return find_worker(init, pid) != NULL;
}

static void start_worker(struct init *init, enum guest_order order, const int fds[MAX_PASSED_FDS])
{
    pid_t *place = find_worker(init, 0);
    if (!place) {
        buffer_add(&init->workers, &(pid_t){ 0 }, sizeof(pid_t));
        place = find_worker(init, 0);
    }
    struct files_plan files = { &init->setup, fds[0] };
    pid_t pid = !place                 ? -1
                : order == ORDER_FILES ? confine_fork(&init->setup, files_serve, &files)
                                       : fork();
    if (pid == 0) {
        close(GUEST_FD_CONTROL);
        command_serve(&init->setup, fds);
    }
    if (pid > 0) {
        *place = pid;
        return;
    }
    struct guest_report report = { .type = GUEST_FAILED };
    error_errno(&report.error, "cannot start a process in the sandbox");
    struct channel stream = channel_take(fds[0], 0);
    BEST_EFFORT(guest_report_send(&stream, &report));
}

/* Returns whether any child is left. */
static bool reap(struct init *init)
{
    for (;;) {
        int status = 0;
        pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED);
        if (pid <= 0)
            return pid == 0;
        pid_t *worker = find_worker(init, pid);
        if (WIFSTOPPED(status)) {
            kill(pid, SIGCONT);
        } else if (worker) {
            *worker = 0;
            if (status != 0 && children_kill(is_worker, init) < 0)
                _exit(EXIT_FAILURE);
        }
    }
}

static void obey(struct init *init)
{
    uint8_t order = 0;
    int fds[MAX_PASSED_FDS];
    if (rights_receive(GUEST_FD_CONTROL, &order, fds) < 0)
        _exit(EXIT_FAILURE);
    if (order == ORDER_TERMINATE) {
        init->terminating = true;
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
    } else {
        start_worker(init, order, fds);
    }
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        close_fd(&fds[i]);
}

static int limit_privileges(const struct guest_setup *setup, struct cloche_error *err)
{
    for (unsigned long number = 0; number < 64; number++) {
        if (setup->capabilities & CAPABILITY(number) ||
            prctl(PR_CAPBSET_DROP, number, 0, 0, 0) == 0)
            continue;
        if (errno == EINVAL) /* past the last one that this kernel knows */
            break;
        return error_errno(err, "drop capability %lu", number);
    }
    /* With none inheritable, none is ambient. */
    if (sys_capset(setup->own_capabilities, 0) < 0)
        return error_errno(err, "drop capabilities");
    if (setup->no_new_privileges && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "set no_new_privs");
    return 0;
}

static int boot(struct init *init, struct channel *control, struct cloche_error *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
        return error_errno(err, "protect init");
    prctl(PR_SET_NAME, "cloche-init", 0, 0, 0);
    umask(022);
    struct frame frame;
    int r = channel_wait_receive(control, &frame, -1, NO_DEADLINE);
    if (r < 0 || frame.type != GUEST_SETUP || guest_setup_decode(&frame.payload, &init->setup) < 0)
        return error_say(err, -EBADMSG, "cloche-init and cloche-keeper do not match; reinstall");
    r = limit_privileges(&init->setup, err);
    if (r < 0 || furnish(&init->setup, err) < 0)
        return negative(err->code);

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return signal_fd < 0 ? error_errno(err, "watch init's children") : signal_fd;
}

int main(void)
{
    if (getpid() != 1) {
        static const char refusal[] = "cloche-init is started by cloche, not by hand\n";
        BEST_EFFORT(write(STDERR_FILENO, refusal, sizeof(refusal) - 1));
        return EXIT_FAILURE;
    }
    struct init init = { 0 };
    struct channel control = channel_take(GUEST_FD_CONTROL, GUEST_MAX_REQUEST_BYTES);
    struct guest_report report = { 0 };
    int signal_fd = boot(&init, &control, &report.error);
    report.type = signal_fd < 0 ? GUEST_FAILED : GUEST_READY;
    if (guest_report_send(&control, &report) < 0 || signal_fd < 0)
        return EXIT_FAILURE;

    while (reap(&init) || !init.terminating) {
        struct pollfd fds[] = { { .fd = GUEST_FD_CONTROL, .events = POLLIN },
                                { .fd = signal_fd, .events = POLLIN } };
        if (poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno != EINTR)
            return EXIT_FAILURE;
        if (fds[1].revents)
            BEST_EFFORT(
                read(signal_fd, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo)));
        if (fds[0].revents)
            obey(&init);
    }
    return EXIT_SUCCESS;
}
