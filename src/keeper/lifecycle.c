/* A running sandbox's states, up to its end. Nothing here relies on init to cooperate. */
#include <signal.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "keeper/command.h"
#include "wire/rights.h"

enum { DEATH_TIMEOUT_MS = 60000, REMOTE_DEATH_TIMEOUT_MS = 120000 };

static void set_state(struct keeper *keeper, enum state state)
{
    keeper->state = state;
    set_text(keeper->status, "state", state_names[state]);
    deadlines_touch(keeper);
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

int lifecycle_settle_freezer(struct keeper *keeper, bool paused, struct cloche_error *err)
{
    bool wanted = paused || keeper->freezers > 0;
    if (wanted == keeper->frozen)
        return 0;
    bool machine = keeper->kind == KIND_VM;
    if (machine && wanted)
        machine_lull(keeper);
    int r = keeper->rented ? rental_order(keeper, wanted ? "pause" : "resume", err)
                           : cgroup_freeze(&keeper->isolation.cgroup, wanted, err);
    /* After a thaw, or a freeze that failed. */
    if (machine && wanted == (r < 0))
        machine_wake(keeper);
    if (r < 0)
        return r;
    keeper->frozen = wanted;
    if (wanted) {
        keeper->paused_ms = clock_now_ms();
        commands_pause(keeper);
    } else {
        commands_resume(keeper, clock_now_ms() - keeper->paused_ms);
    }
    return 0;
}

int lifecycle_pause(struct keeper *keeper, const char *reason, struct cloche_error *err)
{
    if (keeper->state == STATE_PAUSED)
        return 0;
    int r = lifecycle_settle_freezer(keeper, true, err);
    if (r < 0)
        return r;
    set_state(keeper, STATE_PAUSED);
    set_text(keeper->status, "reason", reason);
    log_say(keeper, LEVEL_INFO, "paused (%s)", reason);
    status_publish(keeper);
    return 0;
}

int lifecycle_resume(struct keeper *keeper, struct cloche_error *err)
{
    if (keeper->state != STATE_PAUSED)
        return 0;
    int r = lifecycle_settle_freezer(keeper, false, err);
    if (r < 0)
        return r;
    set_state(keeper, STATE_RUNNING);
    set_text(keeper->status, "reason", NULL);
    deadlines_resume(keeper);
    log_say(keeper, LEVEL_INFO, "resumed");
    status_publish(keeper);
    return 0;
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
    /* Only its stand-in can end what runs on another machine, which must be awake for that. */
    if (keeper->rented)
        BEST_EFFORT(lifecycle_settle_freezer(keeper, false, &(struct cloche_error){ 0 }));
    if (keeper->kind != KIND_SHELL ||
        rights_send(keeper->isolation.control.fd, ORDER_KILL, NULL, 0) < 0)
        isolation_kill(&keeper->isolation);
    loop_set_timer(
        &keeper->loop, timer,
        deadline_after(keeper->kind == KIND_SHELL ? REMOTE_DEATH_TIMEOUT_MS : DEATH_TIMEOUT_MS));
}

/* Returns whether the processes could be told. */
static bool terminate(struct keeper *keeper)
{
    struct cloche_error ignored;
    return lifecycle_settle_freezer(keeper, false, &ignored) == 0 &&
           rights_send(keeper->isolation.control.fd, ORDER_TERMINATE, NULL, 0) == 0;
}

void lifecycle_stop(struct keeper *keeper, enum cause cause, const char *by, int64_t grace_ms)
{
    if (!state_is_live(keeper->state) || keeper->killed)
        return;
    bool first = keeper->state != STATE_STOPPING;
    if (first) {
        set_state(keeper, STATE_STOPPING);
        set_cause(keeper, cause, by);
        deadlines_clear(keeper);
        loans_recall(keeper);
        commands_hurry(keeper);
    }
    if (!first && (cause == CAUSE_KILLED || cause == CAUSE_REMOVED))
        set_cause(keeper, cause, by);
    if (grace_ms == 0 || (first && !terminate(keeper))) {
        on_grace_over(&keeper->grace);
        return;
    }
    if (first || deadline_after(grace_ms) < keeper->grace.deadline)
        loop_set_timer(&keeper->loop, &keeper->grace, deadline_after(grace_ms));
    if (first)
        status_publish(keeper);
}

void lifecycle_check_drained(struct keeper *keeper)
{
    if (keeper->state != STATE_DRAINING || commands_are_running(keeper))
        return;
    auto_json json_t *by = json_incref(get_member(keeper->status, "stopped_by"));
    lifecycle_stop(keeper, CAUSE_DRAINED, json_string_value(by), keeper->drain_grace_ms);
}

void lifecycle_drain(struct keeper *keeper, const char *by, int64_t grace_ms)
{
    struct cloche_error ignored;
    if (lifecycle_resume(keeper, &ignored) < 0 || keeper->state != STATE_RUNNING)
        return;
    keeper->drain_grace_ms = grace_ms;
    set_state(keeper, STATE_DRAINING);
    set_text(keeper->status, "stopped_by", by);
    log_say(keeper, LEVEL_INFO, "draining");
    status_publish(keeper);
    lifecycle_check_drained(keeper);
}

static void describe_end(struct keeper *keeper)
{
    json_t *status = keeper->status;
    status_describe_end(status, keeper->killed);
    if (keeper->kind == KIND_VM)
        set_member(status, "vm", json_null());
    bool crash = causes[keeper->cause].crash;
    keeper->remove_at_end |=
        keeper->provisional && keeper->cause != CAUSE_ROLLED_BACK && workspace_is_untouched(keeper);
    set_state(keeper, keeper->remove_at_end ? STATE_REMOVING
                      : crash               ? STATE_CRASHED
                                            : STATE_STOPPED);
    log_say(keeper, crash ? LEVEL_ERROR : LEVEL_INFO, "%s: %s", crash ? "crashed" : "stopped",
            get_text(status, "message"));
}

/* An ephemeral sandbox leaves a last word only where nobody hears it or could work it out. */
static bool needs_last_word(const struct keeper *keeper)
{
    const struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link)
        if (client->role == CLIENT_WAITING)
            break;
    if (keeper->provisional && keeper->remove_at_end && keeper->cause == CAUSE_FINISHED)
        return false;
    bool heard = client || (keeper->only_command && keeper->only_command->foreground);
    return !keeper->spec.ephemeral || keeper->cause == CAUSE_ROLLED_BACK ||
           !(heard || keeper->cause == CAUSE_CREATOR_EXITED || keeper->cause == CAUSE_FINISHED);
}

static void hear_last_words(struct keeper *keeper)
{
    struct cloche_error why;
    bool said = stand_in_last_words(keeper, &why);
    bool remote = said && keeper->kind == KIND_SHELL;
    enum cause cause = remote && error_is(&why, "stopped_outside") ? CAUSE_STOPPED_OUTSIDE
                       : remote && error_is(&why, "missing")       ? CAUSE_MISSING
                                                                   : CAUSE_INIT_DIED;
    bool asked = keeper->state == STATE_STOPPING;
    if (!asked)
        lifecycle_stop(keeper, cause, NULL, 0);
    if (said && cause == CAUSE_INIT_DIED)
        set_member(keeper->status, "message",
                   json_sprintf("%s%s%s", asked ? causes[keeper->cause].message : "",
                                asked ? ", but " : "", why.message));
}

/* Init is the last to go: when it has, no process is left in the sandbox. */
static void on_init_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, init_watch);
    hear_last_words(keeper);
    commands_finish(keeper);
    network_end(keeper);
    loop_watch(&keeper->loop, watch, keeper->isolation.init_fd, 0);
    loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, 0);
    loop_set_timer(&keeper->loop, &keeper->grace, NO_DEADLINE);

    describe_end(keeper);
    if (needs_last_word(keeper))
        status_publish(keeper);
    else
        unlinkat(keeper->sandboxes_fd, keeper->status_name, 0);
    clients_stop_listening(keeper);
    commands_release_result(keeper);
    clients_reply(keeper, CLIENT_WAITING, keeper->status);
    clients_reply(keeper, CLIENT_FOLLOWING, NULL);
    clients_reply(keeper, CLIENT_HOLDING, NULL);
}

static void on_creator_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, creator_watch);
    loop_watch(&keeper->loop, watch, KEEPER_FD_CREATOR, 0);
    lifecycle_stop(keeper, CAUSE_CREATOR_EXITED, NULL, 0);
}

void lifecycle_detach(struct keeper *keeper)
{
    loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, 0);
    set_member(keeper->status, "detached", json_true());
    status_publish(keeper);
}

static void on_signal(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, signal_watch);
    struct signalfd_siginfo info;
    if (read_some(keeper->signal_fd, &info, sizeof(info)) > 0)
        lifecycle_stop(keeper, CAUSE_SIGNALED, NULL, DEFAULT_GRACE_MS);
}

int lifecycle_begin(struct keeper *keeper, struct cloche_error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    keeper->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (keeper->signal_fd < 0)
        return error_errno(err, "watch the keeper's signals");
    keeper->started_ms = clock_now_ms();
    set_member(keeper->status, "started_at", time_to_json(clock_wall_ms()));
    set_member(keeper->status, "detached", json_false());
    set_state(keeper, STATE_RUNNING);
    samples_begin(keeper);
    keeper->grace.fire = on_grace_over;
    keeper->init_watch.ready = on_init_exit;
    keeper->creator_watch.ready = on_creator_exit;
    keeper->signal_watch.ready = on_signal;
    loop_watch(&keeper->loop, &keeper->init_watch, keeper->isolation.init_fd, EPOLLIN);
    loop_watch(&keeper->loop, &keeper->signal_watch, keeper->signal_fd, EPOLLIN);
    loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, EPOLLIN);
    return 0;
}
