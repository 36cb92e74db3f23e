/* Starting a sandbox that has no keeper, seeing how it is, and clearing up after it. */
#include "base/clock.h"
#include "base/text.h"
#include "provider/direct/direct.h"

static int write_spec(const struct target *target, const json_t *spec, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_open(target, true, &ledger, err) < 0)
        return negative(err->code);
    ledger.changed = true;
    return set_member(ledger.json, "spec", json_deep_copy(spec)) < 0 ? error_oom(err)
                                                                     : ledger_commit(&ledger, err);
}

static int write_status(const struct target *target, const struct launch *launch,
                        const json_t *started, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_open(target, false, &ledger, err) < 0)
        return negative(err->code);
    int64_t now = clock_wall_ms();
    json_t *ports = json_is_array(get_member(started, "ports"))
                        ? json_deep_copy(get_member(started, "ports"))
                        : json_array();
    if (set_member(ledger.json, "status",
                   json_pack("{s:o,s:b,s:o}", "started_at", time_to_json(now), "detached",
                             launch->detached, "ports", ports)) < 0 ||
        set_integer(ledger.json, "creator", getpid()) < 0 ||
        set_integer(ledger.json, "started_ms", now) < 0 ||
        set_member(ledger.json, "stop_owed", json_true()) < 0)
        return error_oom(err);
    ledger_set_state(&ledger, STATE_RUNNING, NULL);
    ledger_set_deadlines(&ledger, launch->spec);
    return ledger_commit(&ledger, err);
}

static int run_first_command(const struct target *target, const struct launch *launch,
                             struct cloche_error *err)
{
    const json_t *main = get_member(launch->spec, "main");
    auto_json json_t *command = json_copy((json_t *)(launch->command ? launch->command : main));
    if (!launch->command && !main)
        return 0;
    if (set_member(command, "main", json_boolean(main)) < 0)
        return error_oom(err);
    return launch->command ? direct_open(target, "exec", command, launch->stream, err)
                           : direct_call(target, "exec", command, NULL, err);
}

int direct_start(const struct target *target, const struct launch *launch, json_t **out,
                 struct cloche_error *err)
{
    if (launch->dormant)
        return 0;
    if (launch->record && launch->record(launch->context, err) < 0)
        return negative(err->code);
    auto_json json_t *args = json_pack("{s:O,s:b}", "spec", launch->spec, "first", launch->first);
    auto_json json_t *whole = json_copy(args);
    auto_json json_t *started = NULL;
    if (launch->secrets)
        json_object_set(whole, "secrets", get_member(launch->secrets, "values"));
    struct cloche_error ignored; /* whoever looks next tries again */
    if (!whole || write_spec(target, launch->spec, err) < 0 ||
        driver_intercept(target, "sandbox.start", args, err) < 0 ||
        driver_perform(target, "sandbox.start", whole, &started, err) < 0 ||
        write_status(target, launch, started, err) < 0 ||
        run_first_command(target, launch, err) < 0) {
        BEST_EFFORT(
            direct_release(target, launch->first ? RELEASE_ALL : RELEASE_RUNTIME, -1, &ignored));
        /* That would be taken for a clash of names. */
        return !whole                 ? error_oom(err)
               : err->code == -EEXIST ? err->code = -EIO
                                      : negative(err->code);
    }
    *out = json_pack("{s:o}", "status", direct_observe(target, true));
    return 0;
}

json_t *direct_observe(const struct target *target, bool unlocked)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    struct cloche_error error;
    int r = ledger_open(target, false, &ledger, &error);
    const json_t *status = get_member(ledger.json, "status");
    if (status || !unlocked || (r < 0 && r != -ESRCH))
        return json_deep_copy(status);
    return json_pack("{s:s,s:s,s:s,s:o}", "state", "crashed", "reason", "missing", "message",
                     "nothing is known of it any more", "stopped_at",
                     time_to_json(clock_wall_ms()));
}

void direct_probe(const struct target *target, const json_t *spec)
{
    (void)spec;
    auto_json json_t *answer = NULL;
    auto_ledger struct ledger ledger = NO_LEDGER;
    struct cloche_error ignored;
    if (driver_of(target)->pretends ||
        driver_perform(target, "sandbox.status", NULL, &answer, &ignored) < 0)
        return;
    bool missing = text_equal(get_text(answer, "state"), "missing");
    if ((missing || text_equal(get_text(answer, "state"), "stopped")) &&
        ledger_open(target, false, &ledger, &ignored) == 0 &&
        state_is_live(ledger_state(&ledger))) {
        json_object_del(ledger.json, "stop_owed");
        ledger_stop(&ledger, missing ? "missing" : "stopped_outside", NULL, true);
    }
}

/* A sandbox that time or a death has stopped is still running for its driver. */
int direct_release(const struct target *target, enum release what, int lock_fd,
                   struct cloche_error *err)
{
    (void)lock_fd;
    auto_ledger struct ledger ledger = NO_LEDGER;
    int r = ledger_open(target, false, &ledger, err);
    if (r < 0)
        return r == -ESRCH ? ledger_remove(target, err) : r;
    bool owed = get_flag(ledger.json, "stop_owed");
    auto_json json_t *args = json_pack("{s:i}", "grace_ms", 0);
    ledger_close(&ledger);
    if (owed && driver_perform(target, "sandbox.stop", args, NULL, err) < 0)
        return negative(err->code);
    if (what != RELEASE_RUNTIME)
        return driver_perform(target, "sandbox.remove", NULL, NULL, err) < 0
                   ? negative(err->code)
                   : ledger_remove(target, err);
    if (ledger_open(target, false, &ledger, err) < 0)
        return negative(err->code);
    json_object_del(ledger.json, "stop_owed");
    json_object_del(ledger.json, "status");
    ledger.changed = true;
    return ledger_commit(&ledger, err);
}
