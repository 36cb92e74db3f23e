/* Changing a sandbox's state. The provider is told first and the record follows, so racing callers
 * are put in order by the sandbox itself, and a caller that dies leaves no promise unkept. */
#include "base/fd.h"
#include "manager/member.h"

enum { SETTLE_TIMEOUT_MS = 120000, READERS_TIMEOUT_MS = 2000 };

struct backoff patience(const struct call *call)
{
    return (struct backoff){ .deadline = call->deadline ? call->deadline
                                                        : deadline_after(SETTLE_TIMEOUT_MS) };
}

static const char *shown_name(const struct record *record)
{
    const char *name = get_text(record->fields, "name");
    return name ? name : record->id;
}

int call_check(const struct call *call, struct cloche_error *err)
{
    bool cancelled = call->cancel_fd >= 0 && fd_wait(-1, 0, call->cancel_fd, 0) == -ECANCELED;
    return cancelled ? error_say(err, -ECANCELED, "the call was cancelled") : 0;
}

int record_wait_a_little(const struct call *call, struct record *record, struct backoff *backoff,
                         struct cloche_error *err)
{
    if (call_check(call, err) < 0)
        return error_set(err, -ECANCELED, "wait for sandbox '%s'", shown_name(record));
    if (!backoff_pause(backoff))
        return error_say(err, -ETIMEDOUT, "sandbox '%s' is still %s, and busy; try again later",
                         shown_name(record), state_names[record->state]);
    return record_refresh(call->manager, record, err);
}

int record_refuse(const struct record *record, struct cloche_error *err)
{
    enum state state = record->state;
    const char *why = get_text(record->fields, "message");
    error_say(err, -ESRCH, "sandbox '%s' is %s%s%s", shown_name(record), state_names[state],
              why ? ": " : "", why ? why : "");
    if (state == STATE_PAUSED)
        error_advise(err, "'cloche resume' wakes it");
    else if (state_is_at_rest(state))
        error_advise(err, "'cloche start' starts it again");
    return -ESRCH;
}

static json_t *order_to_json(const struct call *call, const struct order *order)
{
    return json_pack("{s:s?,s:s?,s:I,s:b,s:b}", "reason", order->reason, "by", call->caller,
                     "grace_ms", (json_int_t)order->grace_ms, "no_wait", order->no_wait, "save",
                     order->save);
}

static int tell(const struct call *call, struct record *record, const char *verb,
                const struct order *order, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    auto_json json_t *args = order_to_json(call, order);
    auto_json json_t *status = NULL;
    if (!args)
        return error_oom(err);
    int r = provider_of(call->manager, record, &provider, err);
    if (r == 0)
        r = provider->call(&target, verb, args, &status, err);
    return r < 0 ? r : record_reconcile(call->manager, record, status, err);
}

/* Returns 1 once the provider has been told, or 0 if the sandbox is in none of the states. One that
 * is still starting, or whose keeper is just leaving, is waited for. */
static int tell_if_in(const struct call *call, struct record *record, unsigned states,
                      const char *verb, const struct order *order, struct cloche_error *err)
{
    struct backoff backoff = patience(call);
    states |= 1U << STATE_CREATING | 1U << STATE_RESUMING;
    while (states & 1U << record->state) {
        int r = tell(call, record, verb, order, err);
        if (r != -ESRCH)
            return r < 0 ? r : 1;
        r = record_wait_a_little(call, record, &backoff, err);
        if (r < 0)
            return r;
    }
    return 0;
}

#define IN(name) (1U << STATE_##name)
#define LIVE (IN(STOPPED) - 1)

static int tell_if_live(const struct call *call, struct record *record, const char *verb,
                        const struct order *order, struct cloche_error *err)
{
    int r = tell_if_in(call, record, LIVE, verb, order, err);
    return LESSER(r, 0);
}

static int tell_or_refuse(const struct call *call, struct record *record, unsigned states,
                          const char *verb, const struct order *order, struct cloche_error *err)
{
    int r = tell_if_in(call, record, states, verb, order, err);
    return r == 0 ? record_refuse(record, err) : LESSER(r, 0);
}

MANAGER_CHANGE(manager_stop)
{
    return tell_if_live(call, record, "stop", order, err);
}

MANAGER_CHANGE(manager_drain)
{
    return tell_if_live(call, record, "drain", order, err);
}

MANAGER_CHANGE(manager_wait)
{
    int r = tell_if_live(call, record, "wait", order, err);
    return r == -ETIMEDOUT
               ? error_say(err, r, "sandbox '%s' has not stopped yet", shown_name(record))
               : r;
}

MANAGER_CHANGE(manager_pause)
{
    const struct provider *provider = NULL;
    if (provider_of(call->manager, record, &provider, err) < 0 ||
        provider_require(provider, FEATURE_PAUSE, NULL, err) < 0 ||
        (order->save && provider_require(provider, FEATURE_SAVED_MEMORY, "save", err) < 0))
        return negative(err->code);
    return tell_or_refuse(call, record, IN(RUNNING) | IN(PAUSED), "pause", order, err);
}

MANAGER_CHANGE(manager_resume)
{
    return tell_or_refuse(call, record, IN(RUNNING) | IN(DRAINING) | IN(PAUSED), "resume", order,
                          err);
}

MANAGER_CHANGE(manager_detach)
{
    return tell_or_refuse(call, record, LIVE, "detach", order, err);
}

bool record_is_at_rest(const struct record *record)
{
    return state_is_at_rest(record->state);
}

int record_claim(const struct call *call, struct record *record, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    auto_close int lock_fd = lock_take(call->manager, record->id);
    if (lock_fd < 0)
        return error_set(err, lock_fd, "lock sandbox %s", record->id);
    if (record_reload(call->manager, record, err) < 0 ||
        provider_of(call->manager, record, &provider, err) < 0)
        return negative(err->code);
    if (!record_is_at_rest(record))
        return error_say(err, -EAGAIN, "sandbox %s has just changed", record->id);
    int r = provider->release(&target, RELEASE_RUNTIME, lock_fd, err);
    return r < 0 ? r : take_fd(&lock_fd);
}

int record_start(const struct call *call, struct record *record, const struct order *order,
                 int lock_fd, struct cloche_error *err)
{
    bool detached = order->detached || call->principal;
    auto_json json_t *afresh =
        json_pack("{s:n,s:n,s:n,s:n,s:n,s:n,s:b}", "reason", "message", "stopped_at", "stopped_by",
                  "exit_code", "signal", "detached", detached);
    if (get_member(record->fields, STRAY) && set_member(afresh, STRAY, json_null()) < 0)
        return error_oom(err);
    int r = grants_check_record(call, record, err);
    if (r == 0)
        r = admission_enter(call, record, err);
    if (r == 0 && (r = record_move(call->manager, record, STATE_RESUMING, afresh, err)) < 0)
        admission_leave(call->manager, record);
    if (r < 0)
        return r == -ESTALE ? 0 : r;
    struct launch plan = { .lock_fd = lock_fd, .detached = detached, .unattended = order->no_wait };
    r = record_launch(call, record, plan, order->warnings, err);
    return r < 0 ? r : 1;
}

static int try_start(const struct call *call, struct record *record, const struct order *order,
                     struct cloche_error *err)
{
    auto_close int lock_fd = record_claim(call, record, err);
    return lock_fd >= 0         ? record_start(call, record, order, lock_fd, err)
           : lock_fd == -EAGAIN ? 0
                                : lock_fd;
}

/* Cuts short whoever is reading the files of a sandbox that is at rest. */
static void dismiss_readers(const struct call *call, const struct record *record)
{
    struct cloche_error ignored;
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    if (record->held && provider_of(call->manager, record, &provider, &ignored) == 0)
        BEST_EFFORT(provider->call(&target, "dismiss", NULL, NULL, &ignored));
}

MANAGER_CHANGE(manager_start)
{
    int64_t readers_deadline = deadline_after(READERS_TIMEOUT_MS);
    for (struct backoff backoff = patience(call);;) {
        if (deadline_left_ms(readers_deadline) == 0)
            dismiss_readers(call, record);
        enum state state = record->state;
        bool starting = state == STATE_CREATING || state == STATE_RESUMING;
        if (state == STATE_RUNNING || (starting && order->no_wait))
            return 0;
        if (state == STATE_DRAINING || state >= STATE_REMOVING)
            return record_refuse(record, err);
        int r = record_is_at_rest(record) ? try_start(call, record, order, err)
                : state == STATE_PAUSED ? tell_if_in(call, record, IN(PAUSED), "resume", order, err)
                                        : 0;
        if (r == 0)
            r = record_wait_a_little(call, record, &backoff, err);
        if (r != 0)
            return LESSER(r, 0);
    }
}

int record_halt(const struct call *call, struct record *record, const char *reason,
                struct cloche_error *err)
{
    int64_t readers_deadline = deadline_after(READERS_TIMEOUT_MS);
    for (struct backoff backoff = patience(call);;) {
        int r = manager_stop(call, record, &(struct order){ reason }, err);
        if (r == 0 && record->state >= STATE_REMOVING)
            return record_refuse(record, err);
        if (r == 0)
            r = record_claim(call, record, err);
        if (r != -EAGAIN)
            return r;
        if (deadline_left_ms(readers_deadline) == 0)
            dismiss_readers(call, record);
        r = record_wait_a_little(call, record, &backoff, err);
        if (r < 0)
            return r;
    }
}

int record_open_dormant(const struct call *call, struct record *record, struct cloche_error *err)
{
    if (grants_check_record(call, record, err) < 0)
        return negative(err->code);
    auto_close int lock_fd = record_claim(call, record, err);
    if (lock_fd < 0)
        return lock_fd == -EAGAIN ? 0 : lock_fd;
    record->held = true;
    int r = WITH_STORE(call->manager, err, store_held, record);
    return r < 0 ? r
                 : record_launch(call, record,
                                 (struct launch){ .lock_fd = lock_fd, .dormant = true }, NULL, err);
}

/* Whoever holds the lock is left to finish, and the next look at the record sees that they have. */
static int remove_in_background(const struct call *call, const struct record *record,
                                struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    auto_close int lock_fd = lock_take(call->manager, record->id);
    int r = provider_of(call->manager, record, &provider, err);
    return r < 0 || lock_fd < 0
               ? r
               : provider->release(&target, RELEASE_ALL_IN_BACKGROUND, lock_fd, err);
}

int record_refuse_live(const struct record *record, struct cloche_error *err)
{
    const char *computer = get_text(record->fields, "computer");
    if (computer)
        return error_say(
            err, -EBUSY,
            "sandbox '%s' is the runtime of computer %s; stop that, which saves its sign-ins",
            shown_name(record), computer);
    return error_say(err, -EBUSY, "sandbox '%s' is %s; stop it first, or remove it by force (-f)",
                     shown_name(record), state_names[record->state]);
}

/* Returns 1 if the removal is under way. */
static int begin_removal(const struct call *call, struct record *record, const struct order *order,
                         struct cloche_error *err)
{
    if (state_is_live(record->state) && !order->force)
        return record_refuse_live(record, err);
    if (state_is_live(record->state))
        return tell_if_in(call, record, LIVE, "stop", order, err);
    int r = record_is_at_rest(record)
                ? record_move(call->manager, record, STATE_REMOVING, NULL, err)
                : 0;
    if (r < 0)
        return r == -ESTALE ? 0 : r;
    dismiss_readers(call, record);
    r = order->no_wait && record->held ? remove_in_background(call, record, err) : 0;
    return r < 0 ? r : 1;
}

MANAGER_CHANGE(manager_remove)
{
    struct backoff backoff = { .deadline = call_deadline(call) };
    while (record->state != STATE_REMOVED || record->held) {
        if (!fleet_is_here(call->manager, record->fields)) {
            int r = manager_remove_elsewhere(call, record, order, err);
            if (r < 0 || !fleet_is_here(call->manager, record->fields))
                return r;
        }
        int r = begin_removal(call, record, order, err);
        if (r < 0 || (r > 0 && order->no_wait))
            return LESSER(r, 0);
        r = record_wait_a_little(call, record, &backoff, err);
        if (r < 0)
            return error_is(err, "sandbox_not_found") ? 0 : r; /* gc was quicker */
    }
    return 0;
}

int manager_remove_each(const struct call *call, const json_t *sandboxes, bool force,
                        json_t *removed, struct cloche_error *err)
{
    int status = 0;
    /* All are asked first, so that they go side by side. */
    for (int waiting = 0; waiting <= 1; waiting++) {
        for (size_t i = 0; i < json_array_size(sandboxes); i++) {
            auto_record struct record record = { 0 };
            struct order order = { "removed", .no_wait = !waiting, .force = force };
            struct cloche_error error;
            int r = manager_find(call, get_text(json_array_get(sandboxes, i), "id"), false, &record,
                                 &error);
            if (r == 0)
                r = manager_remove(call, &record, &order, &error);
            if (r == 0 && waiting && removed && add_item(removed, record_to_json(&record)) < 0)
                r = error_oom(&error);
            if (r < 0 && waiting && !error_is(&error, "sandbox_not_found"))
                status = negative((*err = error).code);
        }
    }
    return status;
}

void manager_take_back(const struct call *call, const json_t *sandboxes)
{
    struct cloche_error ignored;
    BEST_EFFORT(manager_remove_each(&(struct call){ call->manager, call->caller, -1 }, sandboxes,
                                    true, NULL, &ignored));
}
