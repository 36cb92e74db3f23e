/* The manager's verbs, for a provider that has no keeper. */
#include "provider/direct/direct.h"

#include <signal.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "model/cause.h"

const struct driver *driver_of(const struct target *target)
{
    return CONTAINER_OF(target->provider, const struct driver, provider);
}

static int disarm(int code, struct cloche_error *err)
{
    return code == -ESRCH || code == -ESTALE ? err->code = -EIO : code;
}

int driver_intercept(const struct target *target, const char *operation, const json_t *args,
                     struct cloche_error *err)
{
    const struct driver *driver = driver_of(target);
    return driver->intercept ? driver->intercept(target, operation, args, err) : 0;
}

int driver_perform(const struct target *target, const char *operation, const json_t *args,
                   json_t **out, struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    int r = disarm(driver_of(target)->perform(target, operation, args, &result, err), err);
    if (r == 0 && out && !(*out = result ? take_ptr(&result) : json_object()))
        return error_oom(err);
    return r;
}

static int answer_with_status(struct ledger *ledger, json_t **out, struct cloche_error *err)
{
    auto_json json_t *status = json_deep_copy(get_member(ledger->json, "status"));
    int r = ledger_commit(ledger, err);
    if (r == 0 && out)
        *out = take_ptr(&status);
    return r;
}

#define VERB(name)                                                                 \
    static int name(const struct target *target, const json_t *args, json_t **out, \
                    struct cloche_error *err)

VERB(touch)
{
    (void)args;
    auto_ledger struct ledger ledger = NO_LEDGER;
    int r = ledger_use(target, WHILE_LIVE, &ledger, err);
    return r < 0 ? r : answer_with_status(&ledger, out, err);
}

/* The driver goes first, so that a state is recorded only once it holds. */
static int perform_and_open(const struct target *target, const char *operation, const json_t *args,
                            unsigned states, struct ledger *out, struct cloche_error *err)
{
    if (ledger_use(target, states, out, err) < 0 || ledger_commit(out, err) < 0 ||
        driver_perform(target, operation, args, NULL, err) < 0)
        return negative(err->code);
    return ledger_use(target, states, out, err);
}

VERB(stop)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (perform_and_open(target, "sandbox.stop", args, WHILE_LIVE, &ledger, err) < 0)
        return negative(err->code);
    json_object_del(ledger.json, "stop_owed");
    const char *reason = get_text(args, "reason");
    ledger_stop(&ledger, reason ? reason : "stopped", get_text(args, "by"),
                get_integer(args, "grace_ms", 0) == 0);
    bool removed = ledger_state(&ledger) == STATE_REMOVING;
    int r = answer_with_status(&ledger, out, err);
    /* Whoever looks next tries again. */
    if (r == 0 && removed)
        BEST_EFFORT(direct_release(target, RELEASE_ALL, -1, &(struct cloche_error){ 0 }));
    return r;
}

VERB(await_stop)
{
    for (struct backoff backoff = { .deadline = target->deadline };;) {
        auto_ledger struct ledger ledger = NO_LEDGER;
        direct_probe(target, NULL);
        if (ledger_open(target, false, &ledger, err) < 0)
            return negative(err->code);
        if (!state_is_live(ledger_state(&ledger)) || get_flag(args, "no_wait"))
            return answer_with_status(&ledger, out, err);
        ledger_close(&ledger);
        if (target->cancel_fd >= 0 && fd_wait(-1, 0, target->cancel_fd, 0) == -ECANCELED)
            return error_set(err, -ECANCELED, "wait for the sandbox");
        if (!backoff_pause(&backoff))
            return error_set(err, -ETIMEDOUT, "wait for the sandbox");
    }
}

VERB(drain)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (!driver_of(target)->pretends) /* none of its commands outlasts its call */
        return stop(target, args, out, err);
    if (ledger_use(target, WHILE_LIVE, &ledger, err) < 0)
        return negative(err->code);
    set_text(get_member(ledger.json, "status"), "stopped_by", get_text(args, "by"));
    ledger_set_state(&ledger, STATE_DRAINING, NULL);
    return ledger_commit(&ledger, err) < 0 ? negative(err->code)
                                           : await_stop(target, args, out, err);
}

VERB(pause_sandbox)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (perform_and_open(target, "sandbox.pause", args, IN_STATE(RUNNING) | IN_STATE(PAUSED),
                         &ledger, err) < 0)
        return negative(err->code);
    if (ledger_state(&ledger) != STATE_PAUSED)
        ledger_set_state(&ledger, STATE_PAUSED, "paused");
    return answer_with_status(&ledger, out, err);
}

VERB(resume)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (perform_and_open(target, "sandbox.resume", args, WHILE_LIVE, &ledger, err) < 0)
        return negative(err->code);
    if (ledger_state(&ledger) == STATE_PAUSED)
        ledger_set_state(&ledger, STATE_RUNNING, NULL);
    ledger_set_deadlines(&ledger, NULL);
    return answer_with_status(&ledger, out, err);
}

VERB(update)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (perform_and_open(target, "sandbox.update", args, WHILE_LIVE, &ledger, err) < 0)
        return negative(err->code);
    set_integer(ledger.json, "used_ms", clock_wall_ms());
    ledger_set_deadlines(&ledger, args);
    return answer_with_status(&ledger, out, err);
}

VERB(detach)
{
    (void)args;
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_use(target, WHILE_LIVE, &ledger, err) < 0)
        return negative(err->code);
    ledger.changed |= set_member(get_member(ledger.json, "status"), "detached", json_true()) == 0;
    return answer_with_status(&ledger, out, err);
}

VERB(exec)
{
    auto_json json_t *command = NULL;
    int r = direct_exec(target, args, &command, err);
    if (r == 0 && out)
        *out = take_ptr(&command);
    return r;
}

VERB(signal_command)
{
    (void)out;
    return direct_signal(target, args, err);
}

VERB(end_main)
{
    (void)args;
    (void)out;
    auto_json json_t *order = json_pack("{s:s,s:i}", "command", "main", "signal", SIGTERM);
    int r = direct_signal(target, order, err);
    return r == -ENOENT ? 0 : r;
}

VERB(check_running)
{
    (void)out;
    auto_ledger struct ledger ledger = NO_LEDGER;
    int r = ledger_use(target, WHILE_LIVE, &ledger, err);
    return r < 0 ? r
                 : ledger_find_command(&ledger, get_text(args, "command"), true,
                                       &(json_t *){ NULL }, err);
}

VERB(list_commands)
{
    (void)args;
    auto_ledger struct ledger ledger = NO_LEDGER;
    auto_json json_t *list = json_array();
    int r = ledger_open(target, false, &ledger, err);
    const json_t *commands = get_member(ledger.json, "commands");
    for (size_t i = 0; i < json_array_size(commands); i++)
        if (add_item(list, command_shown(json_array_get(commands, i))) < 0)
            return error_oom(err);
    if (r == 0 || r == -ESRCH)
        *out = take_ptr(&list);
    return r == -ESRCH ? 0 : r;
}

VERB(measure)
{
    static const char *const figures[] = { "cpu_count",
                                           "cpu_time_ms",
                                           "memory_used_bytes",
                                           "memory_resident_bytes",
                                           "disk_read_bytes",
                                           "disk_write_bytes",
                                           "network_received_bytes",
                                           "network_sent_bytes",
                                           "gateway_received_bytes",
                                           "gateway_sent_bytes",
                                           "processes" };
    auto_ledger struct ledger ledger = NO_LEDGER;
    auto_json json_t *measured = NULL;
    if (driver_perform(target, "sandbox.metrics", args, &measured, err) < 0 ||
        ledger_open(target, false, &ledger, err) < 0)
        return negative(err->code);
    if (!state_is_live(ledger_state(&ledger)))
        return error_say(err, -ESRCH, "the sandbox is not running");
    int64_t now = clock_wall_ms();
    auto_json json_t *all =
        json_pack("{s:o,s:I,s:n,s:n}", "time", time_to_json(now), "uptime_ms",
                  (json_int_t)(now - get_integer(ledger.json, "started_ms", now)),
                  "memory_available_bytes", "memory_limit_bytes");
    int r = 0;
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        r |= set_integer(all, figures[i], 0);
    if (r < 0 || json_object_update_existing(all, measured) < 0)
        return error_oom(err);
    *out = take_ptr(&all);
    return 0;
}

VERB(find_port)
{
    auto_json json_t *port = NULL;
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (touch(target, NULL, NULL, err) < 0 ||
        driver_perform(target, "sandbox.url", args, &port, err) < 0 ||
        ledger_use(target, WHILE_AWAKE, &ledger, err) < 0)
        return negative(err->code);
    if (!get_text(port, "host_address"))
        return error_say(err, -EBADMSG, "the provider gave no host_address");
    set_integer(port, "guest_port", get_integer(args, "port", 0));
    set_text(port, "protocol", "tcp");
    json_t *ports = member_or_new(get_member(ledger.json, "status"), "ports", json_array);
    size_t at = 0;
    while (at < json_array_size(ports) && !json_equal(json_array_get(ports, at), port))
        at++;
    ledger.changed |= at == json_array_size(ports) && add_item(ports, json_deep_copy(port)) == 0;
    *out = take_ptr(&port);
    return 0;
}

/* An operation is what a driver's intercept() is told. */
static const struct {
    const char *verb;
    const char *operation;
    int (*handle)(const struct target *target, const json_t *args, json_t **out,
                  struct cloche_error *err);
} verbs[] = {
    { "touch", NULL, touch },
    { "exec", NULL, exec },
    { "end_main", NULL, end_main },
    { "stop", "sandbox.stop", stop },
    { "drain", "sandbox.drain", drain },
    { "wait", "sandbox.wait", await_stop },
    { "pause", "sandbox.pause", pause_sandbox },
    { "resume", "sandbox.resume", resume },
    { "update", "sandbox.update", update },
    { "detach", "sandbox.detach", detach },
    { "metrics", "sandbox.metrics", measure },
    { "port", "sandbox.url", find_port },
    { "commands", "command.list", list_commands },
    { "signal", "command.signal", signal_command },
    { "resize", "command.resize", check_running },
    { "write_stdin", "command.write_stdin", check_running },
    { "close_stdin", "command.close_stdin", check_running },
};

int direct_call(const struct target *target, const char *verb, const json_t *args, json_t **out,
                struct cloche_error *err)
{
    if (text_after(verb, "mock."))
        return driver_perform(target, verb, args, out, err);
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
        if (!text_equal(verbs[i].verb, verb))
            continue;
        int r = verbs[i].operation ? driver_intercept(target, verbs[i].operation, args, err) : 0;
        return r < 0 ? r : verbs[i].handle(target, args, out, err);
    }
    return error_say(err, -EOPNOTSUPP, "the %s provider cannot do that", target->provider->name);
}

int direct_open(const struct target *target, const char *verb, const json_t *args,
                struct stream **out, struct cloche_error *err)
{
    if (text_after(verb, "file."))
        return direct_files(target, verb, args, out, err);
    bool logs = text_equal(verb, "logs");
    if (logs || text_equal(verb, "attach")) {
        int r = driver_intercept(target, logs ? "sandbox.logs" : "command.attach", args, err);
        return r < 0  ? r
               : logs ? direct_logs(target, args, out, err)
                      : direct_attach(target, args, false, out, err);
    }
    auto_json json_t *command = NULL;
    if (direct_exec(target, args, &command, err) < 0)
        return negative(err->code);
    auto_json json_t *which = json_pack("{s:O}", "command", get_member(command, "id"));
    return which ? direct_attach(target, which, !get_flag(args, "resumable"), out, err)
                 : error_oom(err);
}
