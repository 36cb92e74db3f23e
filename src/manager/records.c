/* Keeping records true. A sandbox's provider knows its state, and whoever looks next writes it
 * down, so a caller that is killed at any point leaves nothing that the next one cannot finish. */
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "manager/member.h"

bool record_is_ephemeral(const struct record *record)
{
    return get_flag(get_member(record->fields, "spec"), "ephemeral");
}

json_t *record_to_json(const struct record *record)
{
    auto_json json_t *sandbox =
        json_pack("{s:s,s:n,s:s,s:I}", "id", record->id, "name", "state",
                  state_names[record->state], "version", (json_int_t)record->version);
    if (json_object_update(sandbox, record->fields) < 0)
        return NULL;
    json_object_del(sandbox, STRAY);
    json_object_del(sandbox, PARCEL);
    /* The proxy of a computer's location is the operator's business. */
    if (get_member(sandbox, "computer")) {
        json_t *spec = json_deep_copy(get_member(sandbox, "spec"));
        json_object_del(get_member(spec, "network"), "proxy");
        if (set_member(sandbox, "spec", spec) < 0)
            return NULL;
    }
    return take_ptr(&sandbox);
}

int record_reload(struct manager *manager, struct record *record, struct cloche_error *err)
{
    struct record fresh;
    int r = WITH_STORE(manager, err, find, record->id, false, &fresh);
    if (r == 0) {
        fresh.fleeting = record->fleeting;
        record_clear(record);
        *record = fresh;
    }
    return r;
}

/* Variables often hold secrets, and a removed record has no use for them. */
static int forget_environment(json_t *fields)
{
    json_t *spec = json_deep_copy(get_member(fields, "spec"));
    json_object_del(spec, "env");
    json_object_del(spec, "scripts");
    json_object_del(spec, "injections");
    json_object_del(get_member(spec, "main"), "env");
    json_object_del(get_member(spec, "main"), "stdin");
    return set_member(fields, "spec", spec);
}

/* For a keeper that did not live to say so. */
static int end_what_was_running(json_t *fields)
{
    json_t *main = get_member(fields, "main");
    int r =
        set_member(fields, "expires_at", json_null()) | set_member(fields, "ports", json_array());
    if (get_member(fields, "vm"))
        r |= set_member(fields, "vm", json_null());
    if (r < 0 || !text_equal(get_text(main, "state"), "running"))
        return r;
    auto_json json_t *ended =
        json_pack("{s:s,s:s,s:i,s:i}", "state", "finished", "reason", "sandbox_stopped",
                  "exit_code", 128 + SIGKILL, "signal", SIGKILL);
    return json_object_update_missing(ended, main) < 0
               ? -ENOMEM
               : set_member(fields, "main", take_ptr(&ended));
}

int record_move(struct manager *manager, struct record *record, enum state state,
                const json_t *changes, struct cloche_error *err)
{
    if (!state_may_become(record->state, state))
        return error_say(err, -EBUSY, "sandbox %s is %s, and cannot become %s", record->id,
                         state_names[record->state], state_names[state]);
    auto_record struct record next = *record;
    next.state = state;
    next.held |= state == STATE_REMOVING || state == STATE_RESUMING;
    next.fields = json_copy(record->fields);
    if ((changes && json_object_update(next.fields, (json_t *)changes) < 0) ||
        set_member(next.fields, "updated_at", time_to_json(clock_wall_ms())) < 0 ||
        (!state_is_live(state) && end_what_was_running(next.fields) < 0) ||
        (state == STATE_REMOVED && forget_environment(next.fields) < 0))
        return error_oom(err);
    json_object_del(next.fields, "state");
    int r =
        WITH_STORE(manager, err, update, &next, !record_is_ephemeral(record) && !record->fleeting);
    if (r == 0) {
        bell_ring(manager);
        json_decref(record->fields);
        *record = next;
        next.fields = NULL;
    }
    return r;
}

static bool says_nothing_new(const struct record *record, const json_t *status)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)status, key, value)
        if (!text_equal(key, "state") && !json_equal(value, json_object_get(record->fields, key)))
            return false;
    return true;
}

static int apply_status(struct manager *manager, struct record *record, const json_t *status,
                        struct cloche_error *err)
{
    int seen = text_index(state_names, get_text(status, "state"));
    if (seen < 0 || !state_is_live(record->state))
        return 0;
    enum state state = (enum state)seen;
    bool interrupted =
        state == STATE_STOPPED && text_equal(get_text(status, "reason"), STOPPED_FOR_ROLLBACK);
    if ((!state_is_live(state) && record_is_ephemeral(record) && !interrupted) ||
        (state == STATE_REMOVING && record->fleeting))
        state = STATE_REMOVED;
    if (!state_may_become(record->state, state) ||
        (state == record->state && says_nothing_new(record, status)))
        return 0;
    return record_move(manager, record, state, status, err);
}

/* With the lock in hand, nothing runs the sandbox and nothing can start it. */
static int clear_up(struct manager *manager, const struct provider *provider,
                    const struct target *target, int lock_fd, struct record *record,
                    struct cloche_error *err)
{
    int r = record_reload(manager, record, err);
    if (r < 0 || !record->held || !fleet_is_here(manager, record->fields))
        return r;
    auto_json json_t *status =
        state_is_live(record->state) ? provider->observe(target, true) : NULL;
    r = apply_status(manager, record, status, err);
    if (r < 0 || state_is_live(record->state))
        return r;
    r = provider->release(target, record->state >= STATE_REMOVING ? RELEASE_ALL : RELEASE_RUNTIME,
                          lock_fd, err);
    if (r < 0)
        return error_wrap(err, r, "clear up after sandbox %s", record->id);
    record->held = false;
    if (record->state >= STATE_REMOVING)
        storage_release_record(manager, record);
    if (record->state < STATE_REMOVING && get_member(record->fields, STRAY)) {
        auto_json json_t *settled = json_pack("{s:n}", STRAY);
        return settled ? record_move(manager, record, record->state, settled, err) : error_oom(err);
    }
    return record->state == STATE_REMOVING ? record_move(manager, record, STATE_REMOVED, NULL, err)
                                           : WITH_STORE(manager, err, store_held, record);
}

static int reconcile_once(struct manager *manager, struct record *record, const json_t *heard,
                          struct cloche_error *err)
{
    const struct provider *provider = NULL;
    if (!record->held || provider_of(manager, record, &provider, err) < 0)
        return 0;
    struct target target = target_of(&(struct call){ manager, NULL, -1 }, record);
    if (get_member(heard, "stopped_at"))
        return apply_status(manager, record, heard, err);
    auto_close int lock_fd =
        lock_is_taken(manager, record->id) ? -EAGAIN : lock_take(manager, record->id);
    if (lock_fd >= 0)
        return clear_up(manager, provider, &target, lock_fd, record, err);
    if (lock_fd != -EAGAIN)
        return error_set(err, lock_fd, "lock sandbox %s", record->id);
    /* Read afresh, since one that is started again is a stray no more. */
    if (get_member(record->fields, STRAY) && record_reload(manager, record, err) < 0)
        return negative(err->code);
    if (get_member(record->fields, STRAY))
        record_fence(provider, &target);
    auto_json json_t *status =
        state_is_live(record->state) ? provider->observe(&target, false) : NULL;
    return apply_status(manager, record, status ? status : heard, err);
}

int record_reconcile(struct manager *manager, struct record *record, const json_t *heard,
                     struct cloche_error *err)
{
    int r = 0;
    while ((r = reconcile_once(manager, record, heard, err)) == -ESTALE) {
        r = record_reload(manager, record, err);
        if (r < 0)
            return r;
        /* One that can be started again may have been, since it was heard to stop. */
        if (get_member(heard, "stopped_at") && !record_is_ephemeral(record))
            heard = NULL;
    }
    return r;
}

int record_refresh(struct manager *manager, struct record *record, struct cloche_error *err)
{
    int r = record_reload(manager, record, err);
    return r < 0 ? r : record_reconcile(manager, record, NULL, err);
}

int record_probe(const struct call *call, struct record *record, struct cloche_error *err)
{
    struct target target = target_of(call, record);
    if (target.provider && target.provider->probe && state_is_live(record->state) &&
        fleet_is_here(call->manager, record->fields))
        target.provider->probe(&target, get_member(record->fields, "spec"));
    return record_reconcile(call->manager, record, NULL, err);
}
