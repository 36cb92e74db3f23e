/* Describing sandboxes, and changing their states and deadlines. */
#include "base/clock.h"
#include "model/units.h"
#include "server/opensandbox/internal.h"

/* So that a run of calls costs one write of the record. */
enum { LEAST_RENEWAL_GAIN_MS = 10000 };

/* NULL for one that is removed. */
const char *sandbox_state_word(const json_t *sandbox)
{
    static const char *const words[][2] = {
        { "creating", "Pending" },  { "running", "Running" },    { "draining", "Stopping" },
        { "pausing", "Pausing" },   { "paused", "Paused" },      { "resuming", "Resuming" },
        { "stopping", "Stopping" }, { "stopped", "Terminated" }, { "crashed", "Failed" },
        { "failed", "Failed" },
    };
    const char *state = get_text(sandbox, "state");
    if (text_equal(state, "stopped") && text_equal(get_text(sandbox, "reason"), "finished") &&
        get_integer(sandbox, "exit_code", 0) != 0)
        return "Failed";
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (text_equal(words[i][0], state))
            return words[i][1];
    return NULL;
}

/* The SDKs fail on a whole list if one item has a field of the wrong type. */
static json_t *if_all_text(json_t *values)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(values, key, value)
        if (!json_is_string(value))
            return NULL;
    return json_is_object(values) ? values : NULL;
}

static json_t *entrypoint_of(const json_t *spec)
{
    const json_t *main = get_member(spec, "main");
    const json_t *argv = get_member(main, "argv");
    if (get_text(main, "script"))
        return json_pack("[s,s,s]", "sh", "-c", get_text(main, "script"));
    json_t *words = json_array();
    for (size_t i = 0; i < json_array_size(argv); i++)
        add_item(words, json_is_string(json_array_get(argv, i))
                            ? json_incref(json_array_get(argv, i))
                            : json_string("\uFFFD"));
    return words;
}

json_t *sandbox_describe(const json_t *sandbox)
{
    const char *state = sandbox_state_word(sandbox);
    const char *image = get_text(spec_of(sandbox), "image");
    const char *snapshot = image ? text_after(image, SNAPSHOT_PREFIX) : NULL;
    json_t *platform = if_all_text(get_member(facts_of(sandbox), "platform"));
    return json_pack(
        "{s:O,s:{s:s,s:O*,s:O*,s:O},s:O,s:O*,s:o,s:O,s:o*,s:s*,s:O*,s:O*}", "id",
        get_member(sandbox, "id"), "status", "state", state ? state : "Terminated", "reason",
        get_member(sandbox, "reason"), "message", get_member(sandbox, "message"),
        "lastTransitionAt", get_member(sandbox, "updated_at"), "createdAt",
        get_member(sandbox, "created_at"), "expiresAt", get_member(sandbox, "expires_at"),
        "entrypoint", entrypoint_of(spec_of(sandbox)), "metadata", get_member(sandbox, "labels"),
        "image", image && !snapshot ? json_pack("{s:s}", "uri", image) : NULL, "snapshotId",
        snapshot, "platform",
        get_member(platform, "os") && get_member(platform, "arch") ? platform : NULL, "extensions",
        if_all_text(get_member(facts_of(sandbox), "extensions")));
}

PARLEY_HANDLER(osb_get)
{
    return parley_answer(self, 200, sandbox_describe(self->sandbox), err);
}

/* The filter is a query of its own, inside one parameter. */
static int read_filter(const struct parley *self, json_t *labels, struct cloche_error *err)
{
    AUTO(http_parameter_clear) struct http_parameter pair = { 0 };
    const char *filter = get_member(self->query, "metadata") ? parley_query(self, "metadata") : "";
    int r = filter ? 1 : -EINVAL;
    while (r > 0 && (r = http_next_parameter(&filter, &pair)) > 0)
        if (set_text(labels, (char *)pair.name.data, (char *)pair.value.data) < 0)
            r = -EINVAL;
    return r < 0 ? error_invalid(err, "metadata", "metadata: give KEY=VALUE&KEY=VALUE") : 0;
}

static int add_described(json_t *sandbox, void *all)
{
    return sandbox_state_word(sandbox) ? add_item(all, sandbox_describe(sandbox)) : 0;
}

PARLEY_HANDLER(osb_list)
{
    auto_json json_t *all = json_array();
    auto_json json_t *filter = json_pack("{s:{}}", "labels");
    int r = filter ? read_filter(self, get_member(filter, "labels"), err) : error_oom(err);
    if (r == 0)
        r = ops_each_sandbox(&self->visit->call, filter, add_described, all, err);
    return r < 0 ? r : page_answer(self, all, err);
}

PARLEY_HANDLER(osb_delete)
{
    return ask_sandbox(self, "sandbox.remove", json_pack("{s:b}", "force", true), err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}

/* Unlike the operations, these are errors to repeat. */
static int change(struct parley *self, const char *from, const char *code, const char *operation,
                  struct cloche_error *err)
{
    const char *state = sandbox_state_word(self->sandbox);
    if (!text_equal(state, from))
        return error_typed(err, -EBUSY, code, "the sandbox is %s, not %s", state, from);
    return ask_sandbox(self, operation, json_object(), err) ? parley_acknowledge(self, 202)
                                                            : negative(err->code);
}

PARLEY_HANDLER(osb_pause)
{
    return change(self, "Running", "DOCKER::SANDBOX_NOT_RUNNING", "sandbox.pause", err);
}

PARLEY_HANDLER(osb_resume)
{
    return change(self, "Paused", "DOCKER::SANDBOX_NOT_PAUSED", "sandbox.resume", err);
}

static bool read_time_left(const char *time, int64_t *left_ms)
{
    bool valid = time && time_parse(time, left_ms) == 0;
    *left_ms -= clock_wall_ms();
    return valid;
}

PARLEY_HANDLER(osb_renew)
{
    int64_t left_ms = 0;
    if (!read_time_left(get_text(self->body, "expiresAt"), &left_ms) || left_ms <= 0)
        return error_typed(err, -EINVAL, "DOCKER::INVALID_EXPIRATION",
                           "expiresAt: give a time to come, as in RFC 3339");
    if (!get_member(self->sandbox, "expires_at"))
        return error_typed(err, -EBUSY, "DOCKER::INVALID_EXPIRATION",
                           "the sandbox has no expiry to renew");
    const json_t *sandbox = ask_sandbox(
        self, "sandbox.update", json_pack("{s:I}", "expires_in_ms", (json_int_t)left_ms), err);
    return sandbox
               ? parley_answer(self, 200,
                               json_pack("{s:O}", "expiresAt", get_member(sandbox, "expires_at")),
                               err)
               : negative(err->code);
}

/* The owner has asked that any access count, so this much is done for a mere token too. */
void sandbox_note_access(struct visit *visit, const char *sandbox, const json_t *known)
{
    struct principal manager = visit->principal;
    struct call call = visit->call;
    manager.port = 0;
    manager.manages = true;
    call.principal = &manager;
    struct cloche_error ignored;
    auto_json json_t *args = json_pack("{s:s}", "sandbox", sandbox);
    auto_json json_t *record = json_incref((json_t *)known);
    if (!record && ops_call(&call, "sandbox.get", args, &record, &ignored) < 0)
        return;
    int64_t wanted_ms = get_integer(facts_of(record), "renewal_ms", 0);
    int64_t left_ms = 0;
    auto_json json_t *renewed = NULL;
    if (wanted_ms > 0 && read_time_left(get_text(record, "expires_at"), &left_ms) &&
        left_ms + LEAST_RENEWAL_GAIN_MS < wanted_ms &&
        set_integer(args, "expires_in_ms", wanted_ms) == 0)
        BEST_EFFORT(ops_call(&call, "sandbox.update", args, &renewed, &ignored));
}
