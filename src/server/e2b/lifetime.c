/* Deadlines, pauses and resumes. To E2B, a paused sandbox has no deadline. */
#include "base/clock.h"
#include "server/e2b/internal.h"

int64_t lifetime_for(bool auto_resume, int64_t ms)
{
    return auto_resume ? GREATER(ms, DEFAULT_TIMEOUT_S * INT64_C(1000)) : ms;
}

json_t *deadline_set(struct parley *self, const json_t *sandbox, int64_t ms,
                     struct cloche_error *err)
{
    /* One that wakes by itself keeps its ttl_ms for then. */
    bool keeps_ttl = ms == 0 || (get_flag(spec_of(sandbox), "auto_resume") &&
                                 standing_of(sandbox) == STANDING_RUNNING);
    return parley_ask(self, "sandbox.update",
                      json_pack("{s:O,s:I}", "sandbox", get_member(sandbox, "id"),
                                keeps_ttl ? "expires_in_ms" : "ttl_ms", (json_int_t)ms),
                      err);
}

static json_t *change(struct parley *self, const char *operation, struct cloche_error *err)
{
    return parley_ask(self, operation, json_pack("{s:s}", "sandbox", sandbox_id(self)), err);
}

static int drop_memory(struct parley *self, struct cloche_error *err)
{
    if (get_flag(spec_of(self->sandbox), "ephemeral"))
        return error_invalid(err, "memory",
                             "memory: the sandbox is ephemeral, so its disk cannot be kept alone");
    return change(self, "sandbox.kill", err) ? 0 : negative(err->code);
}

static int refuse_resize(const struct parley *self, struct cloche_error *err)
{
    auto_json json_t *now = view_summary(self->sandbox);
    for (const char *const *key = (const char *const[]){ "cpuCount", "memoryMB", NULL }; *key;
         key++)
        if (get_member(self->body, *key) &&
            !json_equal(get_member(self->body, *key), get_member(now, *key)))
            return error_say(err, -EOPNOTSUPP,
                             "%s: a sandbox cannot be resized; make one from a snapshot of it",
                             *key);
    return 0;
}

static int resume(struct parley *self, int64_t timeout_ms, struct cloche_error *err)
{
    if (json_is_false(get_member(self->body, "memory")) && drop_memory(self, err) < 0)
        return negative(err->code);
    json_t *started = change(self, "sandbox.start", err);
    return started && deadline_set(self, started, timeout_ms, err) ? 0 : negative(err->code);
}

PARLEY_HANDLER(sandbox_connect)
{
    int64_t timeout_ms = 0;
    if (read_timeout(self, &timeout_ms, err) < 0 || sandbox_find(self, err) < 0 ||
        refuse_resize(self, err) < 0)
        return negative(err->code);
    bool paused = standing_of(self->sandbox) == STANDING_PAUSED;
    int64_t end_ms = time_in(self->sandbox, "expires_at");
    bool extends = !paused && end_ms && end_ms < clock_wall_ms() + timeout_ms;
    json_t *handle = view_handle(self, self->sandbox, err);
    if (!handle || (paused && resume(self, timeout_ms, err) < 0) ||
        (extends && !deadline_set(self, self->sandbox, timeout_ms, err)))
        return negative(err->code);
    return parley_answer(self, paused ? 201 : 200, json_incref(handle), err);
}

PARLEY_HANDLER(sandbox_set_timeout)
{
    int64_t timeout_ms = 0;
    if (read_timeout(self, &timeout_ms, err) < 0 || sandbox_find(self, err) < 0)
        return negative(err->code);
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -ENOENT, "sandbox_not_found",
                           "the sandbox is paused; connect to it first");
    return deadline_set(self, self->sandbox, timeout_ms, err) ? parley_acknowledge(self, 204)
                                                              : negative(err->code);
}

static int freeze(struct parley *self, struct cloche_error *err)
{
    struct cloche_error ignored;
    int64_t end_ms = time_in(self->sandbox, "expires_at");
    if (end_ms && !deadline_set(self, self->sandbox, 0, err))
        return negative(err->code);
    if (change(self, "sandbox.pause", err))
        return 0;
    if (end_ms)
        deadline_set(self, self->sandbox, GREATER(end_ms - clock_wall_ms(), 1), &ignored);
    /* The SDKs would take a 409 to mean that it is paused already. */
    return err->code == -EBUSY ? error_wrap(err, -EIO, "pause") : negative(err->code);
}

PARLEY_HANDLER(sandbox_pause)
{
    if (sandbox_find(self, err) < 0)
        return negative(err->code);
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -EBUSY, "conflict", "the sandbox is already paused");
    int r = json_is_false(get_member(self->body, "memory")) ? drop_memory(self, err)
                                                            : freeze(self, err);
    return r < 0 ? r : parley_acknowledge(self, 204);
}
