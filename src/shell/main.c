/* cloche-shell: reaches the machine, starts a worker for each of the keeper's orders, and in the
 * end takes back all that it has put there. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/text.h"
#include "model/spec.h"
#include "rpc/rpc.h"
#include "shell/shell.h"
#include "wire/rights.h"

enum { START_TIMEOUT_MS = 600000, WAKING_TIMEOUT_MS = 60000, STOP_TIMEOUT_MS = 30000 };
enum {
    CHECK_INTERVAL_MS = 10000,
    LAST_WORDS_MS = 2500,
    GRACE_STEP_MS = 100,
    KILL_TIMEOUT_MS = 15000
};

struct stand_in {
    struct shell shell;
    struct pool pool;
    int lifeline[2]; /* workers end when it is closed */
    int children_fd;
    size_t workers;
};

#define RENTAL "exec \"$CLOCHE_RENTAL_PROGRAM\" \"$CLOCHE_RENTAL_FOLDER\""

static int rent(struct stand_in *self, const json_t *rental, const json_t *spec)
{
    struct shell *shell = &self->shell;
    const char *program = pool_text(&self->pool, get_member(rental, "program"));
    const char *folder = pool_text(&self->pool, get_member(rental, "folder"));
    shell->rented = true;
    shell->via = RENTAL;
    shell->via_start = RENTAL " start";
    shell->via_stop = get_flag(spec, "ephemeral") ? NULL : RENTAL " stop";
    shell->via_status = RENTAL " status";
    shell->workdir = shell->workdir ? shell->workdir : DEFAULT_WORKDIR;
    return !program || !folder || setenv("CLOCHE_RENTAL_PROGRAM", program, 1) < 0
               ? -1
               : setenv("CLOCHE_RENTAL_FOLDER", folder, 1);
}

static int read_launch(struct stand_in *self, const json_t *args, struct cloche_error *err)
{
    struct shell *shell = &self->shell;
    const json_t *spec = get_member(args, "spec");
    shell->via = pool_text(&self->pool, get_member(spec, "via"));
    shell->via_start = pool_text(&self->pool, get_member(spec, "via_start"));
    shell->via_stop = pool_text(&self->pool, get_member(spec, "via_stop"));
    shell->via_status = pool_text(&self->pool, get_member(spec, "via_status"));
    shell->project = pool_text(&self->pool, get_member(spec, "project"));
    shell->workdir = pool_text(&self->pool, get_member(spec, "workdir"));
    const json_t *rental = get_member(args, "rental");
    const char *root = rental ? "/" : pool_text(&self->pool, get_member(spec, "via_root"));
    shell->turn_fd = memfd_create("turn", MFD_CLOEXEC);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    self->children_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self->pool.failed || self->children_fd < 0 || pipe2(self->lifeline, O_CLOEXEC) < 0 ||
        (rental && rent(self, rental, spec) < 0) ||
        setenv("CLOCHE_SANDBOX", get_text(args, "id"), 1) < 0 ||
        path_normalize(root ? root : DEFAULT_WORKDIR, shell->root, sizeof(shell->root)) < 0)
        return error_errno(err, "prepare cloche-shell");
    return 0;
}

static int settle(struct stand_in *self, struct cloche_error *err)
{
    struct shell *shell = &self->shell;
    auto_transport struct transport transport = NO_TRANSPORT;
    struct buffer folder = { 0 };
    char name[] = "cloche-0123456789abcdef";
    if (random_hex(strchr(name, '0'), sizeof("0123456789abcdef")) < 0)
        return error_errno(err, "name a folder");
    auto_pool struct pool pool = { 0 };
    struct step step = { "settle",
                         { machine_path(shell, shell->workdir, &pool), name, shell->root } };
    int r = transport_open(shell, "serve", NULL, -1, &transport, err);
    if (r == 0 && (r = step_take(&transport, step, &folder, err)) < 0 &&
        !error_is(err, "transport_failed")) {
        error_retype(err, "guest_command_failed");
        error_advise(err, "%s, and TMPDIR there another place for Cloche's own files",
                     shell->rented ? "--workdir names another folder"
                                   : "--via-root names another root");
    }
    shell->folder = pool_take(&self->pool, buffer_text(&folder));
    if (r == 0 &&
        (!shell->folder || !text_equal(path_last(shell->folder), name) || folder.size >= PATH_MAX))
        return error_say(err, -EBADMSG, "the machine's answer cannot be read");
    return r;
}

static void stop_machine(struct shell *shell)
{
    struct cloche_error error;
    shell->cancel_fd = -1;
    if (shell->via_stop && machine_run(shell, shell->rented ? "stop" : "--via-stop",
                                       shell->via_stop, STOP_TIMEOUT_MS, &error) < 0)
        guest_answer(GUEST_FD_CONTROL, -1, &error);
}

static int reach(struct stand_in *self, struct cloche_error *err)
{
    struct shell *shell = &self->shell;
    if (shell->rented)
        return machine_run(shell, "start", shell->via_start, START_TIMEOUT_MS, err) < 0
                   ? negative(err->code)
                   : settle(self, err);
    bool gone = machine_is_gone(shell);
    if (gone && !shell->via_start) {
        machine_explain_absence(shell->presence, err);
        return error_advise(err, "start it, or give --via-start");
    }
    if (!shell->via_start || shell->presence == PRESENCE_RUNNING)
        return settle(self, err);
    if (machine_run(shell, "--via-start", shell->via_start, START_TIMEOUT_MS, err) < 0)
        return shell->presence == PRESENCE_MISSING
                   ? error_wrap(err, error_retype(err, "missing"), "the machine is missing")
                   : negative(err->code);
    /* It may take a while to let anybody in. */
    int64_t deadline = deadline_after(WAKING_TIMEOUT_MS);
    int r = 0;
    while ((r = settle(self, err)) == -EHOSTUNREACH && deadline_left_ms(deadline) > 0 &&
           fd_wait(-1, 0, shell->cancel_fd, deadline_after(GRACE_STEP_MS)) != -ECANCELED)
        continue;
    return r;
}

static void check(struct shell *shell, int stream_fd)
{
    struct cloche_error error;
    int r = machine_is_gone(shell) ? error_say(&error, -ESRCH, "the machine has gone") : 0;
    if (stream_fd >= 0)
        guest_answer(stream_fd, r, &error);
}

static void start_worker(struct stand_in *self, enum guest_order order, int fds[MAX_PASSED_FDS])
{
    struct shell *shell = &self->shell;
    pid_t pid = fork();
    self->workers += pid > 0;
    if (pid != 0)
        return;
    close(GUEST_FD_CONTROL);
    close(self->lifeline[1]);
    shell->cancel_fd = self->lifeline[0];
    shell->presence = PRESENCE_UNKNOWN;
    if (order == ORDER_COMMAND || order == ORDER_MAIN)
        command_serve(shell, fds[0], fds[1], order == ORDER_MAIN);
    else if (order == ORDER_FILES)
        files_serve(shell, fds[0]);
    else if (order == ORDER_MEASURE)
        metrics_serve(shell, fds[0]);
    else if (order == ORDER_CHECK)
        check(shell, fds[0]);
    _exit((int)shell->presence);
}

static void reap(struct stand_in *self)
{
    BEST_EFFORT(
        read(self->children_fd, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo)));
    for (int status = 0; waitpid(-1, &status, WNOHANG) > 0; self->workers--)
        if (WEXITSTATUS(status) == PRESENCE_STOPPED || WEXITSTATUS(status) == PRESENCE_MISSING)
            self->shell.presence = WEXITSTATUS(status);
}

static void await_workers(struct stand_in *self)
{
    int64_t deadline = deadline_after(LAST_WORDS_MS);
    while (self->workers > 0 && fd_wait(self->children_fd, POLLIN, -1, deadline) == 0)
        reap(self);
}

/* Returns the order, or -EPIPE if the keeper has gone. */
static int take_order(struct stand_in *self)
{
    uint8_t order = 0;
    int fds[MAX_PASSED_FDS];
    if (rights_receive(GUEST_FD_CONTROL, &order, fds) < 0)
        return -EPIPE;
    if (fds[0] >= 0)
        start_worker(self, order, fds);
    close_fd(&fds[0]);
    close_fd(&fds[1]);
    return order;
}

static bool is_an_end(int order)
{
    return order < 0 || order == ORDER_TERMINATE || order == ORDER_KILL;
}

/* Returns the order that ends it, or 0 if the machine has gone. */
static int serve(struct stand_in *self)
{
    int64_t next_check = deadline_after(self->shell.via_status ? CHECK_INTERVAL_MS : 0);
    for (self->shell.presence = PRESENCE_RUNNING; self->shell.presence == PRESENCE_RUNNING;) {
        struct pollfd fds[] = { { GUEST_FD_CONTROL, POLLIN, 0 }, { self->children_fd, POLLIN, 0 } };
        poll(fds, ARRAY_SIZE(fds), deadline_left_ms(next_check));
        int order = fds[0].revents ? take_order(self) : 0;
        if (is_an_end(order))
            return order;
        if (deadline_left_ms(next_check) == 0) {
            start_worker(self, ORDER_CHECK, (int[]){ -1, -1 });
            next_check = deadline_after(CHECK_INTERVAL_MS);
        }
        reap(self);
    }
    return 0;
}

static int end_processes(struct stand_in *self, int order, struct cloche_error *err)
{
    auto_transport struct transport transport = NO_TRANSPORT;
    int r = transport_open(&self->shell, "serve", NULL, -1, &transport, err);
    for (int signal = SIGTERM; r >= 0 && order == ORDER_TERMINATE; signal = 0) {
        r = step_sweep(&transport, NULL, signal, err);
        int next =
            r > 0 && fd_wait(GUEST_FD_CONTROL, POLLIN, -1, deadline_after(GRACE_STEP_MS)) == 0
                ? take_order(self)
                : 0;
        order = r == 0 || (next != ORDER_TERMINATE && is_an_end(next)) ? ORDER_KILL : order;
    }
    /* However the machine stalls, there must be time left to stop it. */
    self->shell.deadline = deadline_after(KILL_TIMEOUT_MS);
    if (r < 0 || step_sweep(&transport, NULL, SIGKILL, err) < 0)
        return negative(err->code);
    await_workers(self); /* one may have a log still to read */
    return step_take(&transport, (struct step){ "leave" }, NULL, err);
}

int main(void)
{
    struct channel control = channel_take(GUEST_FD_CONTROL, RPC_MAX_BYTES);
    struct stand_in self = { .shell = { .cancel_fd = GUEST_FD_CONTROL, .deadline = NO_DEADLINE } };
    struct cloche_error error;
    struct frame frame;
    json_t *request = NULL;
    if (fcntl(GUEST_FD_CONTROL, F_SETFD, FD_CLOEXEC) < 0 ||
        channel_wait_receive(&control, &frame, -1, NO_DEADLINE) < 0 ||
        rpc_read_json(&frame, &request, &error) < 0) {
        fputs("cloche-shell is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    int r = read_launch(&self, get_member(request, "args"), &error);
    r = r < 0 ? r : reach(&self, &error);
    guest_answer(GUEST_FD_CONTROL, r, &error);
    if (r < 0)
        _exit(EXIT_FAILURE);

    self.shell.cancel_fd = -1;
    int order = serve(&self);
    if (order == 0)
        guest_answer(GUEST_FD_CONTROL, machine_explain_absence(self.shell.presence, &error),
                     &error);
    else if (end_processes(&self, order, &error) < 0 && (!self.shell.via_stop || self.shell.rented))
        guest_answer(GUEST_FD_CONTROL, error_advise(&error, "its commands may still run there"),
                     &error);
    close(self.lifeline[1]);
    await_workers(&self);
    /* Without a keeper, another may be starting the machine by now. */
    if (order > 0)
        stop_machine(&self.shell);
    _exit(EXIT_SUCCESS);
}
