/* A ledger's moves between states, those that time brings about included. */
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "model/cause.h"
#include "model/spec.h"
#include "provider/direct/direct.h"

void ledger_set_state(struct ledger *ledger, enum state state, const char *reason)
{
    json_t *status = get_member(ledger->json, "status");
    char line[128];
    set_text(status, "state", state_names[state]);
    set_text(status, "reason", reason);
    set_integer(ledger->json, "used_ms", clock_wall_ms());
    snprintf(line, sizeof(line), "info: %s%s%s\n", state_names[state], reason ? ": " : "",
             reason ? reason : "");
    ledger_say(ledger, line);
}

static void set_expiry(struct ledger *ledger, int64_t wall_ms)
{
    set_integer(ledger->json, "expires_ms", wall_ms);
    set_member(get_member(ledger->json, "status"), "expires_at", time_to_json(wall_ms));
    ledger->changed = true;
}

void ledger_stop(struct ledger *ledger, const char *reason, const char *by, bool killed)
{
    json_t *status = get_member(ledger->json, "status");
    const json_t *spec = get_member(ledger->json, "spec");
    enum cause cause = cause_find(reason);
    size_t i = 0;
    json_t *command = NULL;
    json_array_foreach(get_member(ledger->json, "commands"), i, command)
        if (command_is_running(command))
            ledger_finish_command(ledger, command,
                                  (struct outcome){ .signal = killed ? SIGKILL : SIGTERM,
                                                    .sandbox_stopping = causes[cause].message });
    set_text(status, "message", causes[cause].message);
    set_text(status, "stopped_by", by ? by : reason);
    set_expiry(ledger, 0);
    status_describe_end(status, killed);
    bool removed = get_flag(spec, "ephemeral") || cause == CAUSE_REMOVED ||
                   cause == CAUSE_REPLACED ||
                   ((cause == CAUSE_TTL || cause == CAUSE_IDLE) &&
                    text_equal(get_text(spec, "on_expiry"), "remove"));
    ledger_set_state(ledger,
                     removed               ? STATE_REMOVING
                     : causes[cause].crash ? STATE_CRASHED
                                           : STATE_STOPPED,
                     causes[cause].reason);
}

void ledger_set_deadlines(struct ledger *ledger, const json_t *settings)
{
    json_t *spec = get_member(ledger->json, "spec");
    auto_json json_t *changes = schema_select(setting_fields, settings);
    json_object_update(spec, changes);
    int64_t now = clock_wall_ms();
    int64_t ttl_ms = get_integer(spec, "ttl_ms", 0);
    int64_t expires_ms = get_integer(ledger->json, "expires_ms", 0);
    if (get_member(settings, "ttl_ms") || (!expires_ms && ledger_state(ledger) != STATE_PAUSED))
        expires_ms = ttl_ms ? now + ttl_ms : 0;
    int64_t left_ms = get_integer(settings, "expires_in_ms", -1);
    if (left_ms >= 0)
        expires_ms = left_ms ? now + left_ms : 0;
    if (get_member(settings, "extend_ms") && ttl_ms)
        expires_ms = GREATER(expires_ms, now) + get_integer(settings, "extend_ms", 0);
    set_expiry(ledger, expires_ms);
}

/* Returns whether any but the main process is left. */
static bool finish_due(struct ledger *ledger, int64_t now)
{
    bool busy = false;
    size_t i = 0;
    json_t *command = NULL;
    json_array_foreach(get_member(ledger->json, "commands"), i, command) {
        const json_t *due = get_member(command, "due");
        int64_t timeout_ms = get_integer(due, "timeout_ms", 0);
        if (due && get_integer(due, "at_ms", 0) <= now)
            ledger_finish_command(
                ledger, command,
                (struct outcome){ .exit_code = (int)get_integer(due, "exit_code", 0),
                                  .signal = timeout_ms ? SIGKILL : 0,
                                  .fired_timeout_ms = timeout_ms });
        busy |= command_is_running(command) && !get_flag(command, "main");
    }
    return busy;
}

static void expire(struct ledger *ledger, int64_t now)
{
    const json_t *spec = get_member(ledger->json, "spec");
    int64_t expires_ms = get_integer(ledger->json, "expires_ms", 0);
    int64_t idle_ms = ledger_state(ledger) == STATE_RUNNING ? get_integer(spec, "idle_ms", 0) : 0;
    bool ttl = expires_ms && expires_ms <= now;
    if (!ttl && !(idle_ms && get_integer(ledger->json, "used_ms", 0) + idle_ms <= now))
        return;
    if (ttl)
        set_expiry(ledger, 0);
    if (text_equal(get_text(spec, "on_expiry"), "pause") && ledger_state(ledger) != STATE_DRAINING)
        ledger_set_state(ledger, STATE_PAUSED, ttl ? "ttl" : "idle");
    else
        ledger_stop(ledger, ttl ? "ttl" : "idle", NULL, false);
}

void ledger_catch_up(struct ledger *ledger)
{
    enum state state = ledger_state(ledger);
    if (!state_is_live(state))
        return;
    const json_t *status = get_member(ledger->json, "status");
    auto_json json_t *by = json_incref(get_member(status, "stopped_by"));
    int64_t now = clock_wall_ms();
    bool busy = state != STATE_PAUSED && finish_due(ledger, now);
    pid_t creator = (pid_t)get_integer(ledger->json, "creator", 0);
    if (!get_flag(status, "detached") && kill(creator, 0) < 0 && errno == ESRCH)
        ledger_stop(ledger, "creator_exited", NULL, true);
    else if (state == STATE_DRAINING && !busy)
        ledger_stop(ledger, "drained", json_string_value(by), false);
    else if (get_flag(get_member(ledger->json, "spec"), "stop_with_main") &&
             text_equal(get_text(get_member(status, "main"), "state"), "finished"))
        ledger_stop(ledger, "finished", NULL, false);
    else if (driver_of(ledger->target)->pretends)
        expire(ledger, now);
}

int ledger_use(const struct target *target, unsigned states, struct ledger *out,
               struct cloche_error *err)
{
    if (ledger_open(target, false, out, err) < 0)
        return negative(err->code);
    enum state state = ledger_state(out);
    if (!(states & 1U << state))
        return error_say(err, -ESRCH, "the sandbox is %s", state_names[state]);
    if (get_integer(get_member(out->json, "spec"), "idle_ms", 0))
        out->changed |= set_integer(out->json, "used_ms", clock_wall_ms()) == 0;
    return 0;
}
