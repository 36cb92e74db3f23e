/* A running sandbox's states, up to its end. Nothing here relies on init to cooperate. */
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "keeper/command.h"
#include "model/home.h"
#include "wire/rights.h"

enum { DEATH_TIMEOUT_MS = 60000 };

static const struct {
    const char *reason;
    const char *message;
    bool crash;
} causes[] = {
    [CAUSE_STOPPED] = { "stopped", "it was asked to stop", false },
    [CAUSE_KILLED] = { "killed", "it was killed", false },
    [CAUSE_REMOVED] = { "removed", "it was removed", false },
    [CAUSE_FINISHED] = { "finished", "the command that it was made for ended", false },
    [CAUSE_CREATOR_EXITED] = { "creator_exited", "the process that made it exited", false },
    [CAUSE_SIGNALED] = { "keeper_signaled", "its keeper got a signal to end", false },
    [CAUSE_INIT_DIED] = { "init_died", "its init was killed", true },
    [CAUSE_UNRESPONSIVE] = { "unresponsive", "its init stopped obeying, so it was killed", true },
    [CAUSE_STUCK] = { "stuck", "it was killed, but a process is stuck in the kernel", true },
};

enum cause lifecycle_find_cause(const char *reason)
{
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
        if (text_equal(causes[i].reason, reason))
            return (enum cause)i;
    return CAUSE_STOPPED;
}

void status_publish(struct keeper *keeper)
{
    auto_buffer struct buffer text = { 0 };
    json_write(keeper->status, &text);
    unlinkat(keeper->folder_fd, "status.new", 0);
    if (!text.failed &&
        file_create(keeper->folder_fd, "status.new", 0600, text.data, text.size) == 0)
        renameat(keeper->folder_fd, "status.new", keeper->sandboxes_fd, keeper->status_name);
}

static void set_state(struct keeper *keeper, enum state state)
{
    keeper->state = state;
    set_text(keeper->status, "state", state_names[state]);
}

static void set_cause(struct keeper *keeper, enum cause cause, const char *by)
{
    keeper->cause = cause;
    set_text(keeper->status, "reason", causes[cause].reason);
    set_text(keeper->status, "message", causes[cause].message);
    set_text(keeper->status, "stopped_by", by ? by : causes[cause].reason);
}

const char *lifecycle_stop_message(const struct keeper *keeper)
{
    return keeper->state == STATE_STOPPING ? get_text(keeper->status, "message") : NULL;
}

static void on_grace_over(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, grace);
    /* A process that is stuck in the kernel must not keep the callers waiting with it. */
    if (keeper->killed) {
        set_cause(keeper, CAUSE_STUCK, NULL);
        keeper->init_watch.ready(&keeper->init_watch, 0);
        return;
    }
    keeper->killed = true;
    isolation_kill(&keeper->isolation);
    loop_set_timer(&keeper->loop, timer, deadline_after(DEATH_TIMEOUT_MS));
}

void lifecycle_stop(struct keeper *keeper, enum cause cause, const char *by, int64_t grace_ms)
{
    if (!state_is_live(keeper->state) || keeper->killed)
        return;
    bool first = keeper->state != STATE_STOPPING;
    if (first) {
        set_state(keeper, STATE_STOPPING);
        set_cause(keeper, cause, by);
        commands_hurry(keeper);
    }
    if (grace_ms == 0 ||
        (first && rights_send(keeper->isolation.control.fd, ORDER_TERMINATE, NULL, 0) < 0)) {
        on_grace_over(&keeper->grace);
        return;
    }
    if (first || deadline_after(grace_ms) < keeper->grace.deadline)
        loop_set_timer(&keeper->loop, &keeper->grace, deadline_after(grace_ms));
    if (first)
        status_publish(keeper);
}

static bool has_waiter(const struct keeper *keeper)
{
    const struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link)
        if (client->role == CLIENT_WAITING)
            return true;
    return false;
}

/* Init is the last to go: when it has, no process is left in the sandbox. */
static void on_init_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, init_watch);
    if (keeper->state != STATE_STOPPING)
        lifecycle_stop(keeper, CAUSE_INIT_DIED, NULL, 0);
    loop_watch(&keeper->loop, watch, keeper->isolation.init_fd, 0);
    loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, 0);
    loop_set_timer(&keeper->loop, &keeper->grace, NO_DEADLINE);
    commands_finish(keeper);

    set_state(keeper, causes[keeper->cause].crash ? STATE_CRASHED : STATE_STOPPED);
    set_member(keeper->status, "stopped_at", time_to_json(clock_wall_ms()));
    set_integer(keeper->status, "exit_code", keeper->killed ? 128 + SIGKILL : 0);
    set_member(keeper->status, "signal", keeper->killed ? json_integer(SIGKILL) : json_null());
    /* A sandbox that is removed leaves a last word only where nobody could work it out. */
    if (!keeper->remove_at_end || !(has_waiter(keeper) || keeper->cause == CAUSE_CREATOR_EXITED ||
                                    keeper->cause == CAUSE_FINISHED))
        status_publish(keeper);
    else
        unlinkat(keeper->sandboxes_fd, keeper->status_name, 0);
    clients_stop_listening(keeper);
    commands_release_result(keeper);
    struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link)
        if (client->role == CLIENT_WAITING)
            client_reply(client, keeper->status);
}

static void on_creator_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, creator_watch);
    loop_watch(&keeper->loop, watch, KEEPER_FD_CREATOR, 0);
    lifecycle_stop(keeper, CAUSE_CREATOR_EXITED, NULL, 0);
}

static void on_signal(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, signal_watch);
    struct signalfd_siginfo info;
    if (read_some(keeper->signal_fd, &info, sizeof(info)) > 0)
        lifecycle_stop(keeper, CAUSE_SIGNALED, NULL, DEFAULT_GRACE_MS);
}

int lifecycle_begin(struct keeper *keeper, bool attached, struct cloche_error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    keeper->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (keeper->signal_fd < 0)
        return error_errno(err, "watch the keeper's signals");
    keeper->status = json_pack("{s:o}", "started_at", time_to_json(clock_wall_ms()));
    if (!keeper->status)
        return error_oom(err);
    snprintf(keeper->status_name, sizeof(keeper->status_name), "%s" STATUS_SUFFIX, keeper->id);
    set_state(keeper, STATE_RUNNING);
    keeper->grace.fire = on_grace_over;
    keeper->init_watch.ready = on_init_exit;
    keeper->creator_watch.ready = on_creator_exit;
    keeper->signal_watch.ready = on_signal;
    loop_watch(&keeper->loop, &keeper->init_watch, keeper->isolation.init_fd, EPOLLIN);
    loop_watch(&keeper->loop, &keeper->signal_watch, keeper->signal_fd, EPOLLIN);
    loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, attached ? EPOLLIN : 0);
    return 0;
}
