/* From E2B's request for a sandbox to a spec. */
#include "model/spec.h"
#include "server/e2b/internal.h"

enum { SAMPLE_MS = 5000 };

int read_timeout(const struct parley *self, int64_t *ms, struct cloche_error *err)
{
    const json_t *given = get_member(self->body, "timeout");
    double seconds = given ? json_number_value(given) : DEFAULT_TIMEOUT_S;
    if ((given && !json_is_number(given)) || seconds < 0 ||
        seconds > (double)MAX_DURATION_MS / 1000)
        return error_invalid(err, "timeout", "timeout: give seconds, from 0 to ten years' worth");
    *ms = GREATER((int64_t)(seconds * 1000), 1);
    return 0;
}

int refuse_retention(const struct parley *self, struct cloche_error *err)
{
    return get_member(self->body, "pausedRetentionSeconds")
               ? error_say(err, -EOPNOTSUPP,
                           "pausedRetentionSeconds is not supported: a paused sandbox stays until "
                           "it is killed")
               : 0;
}

static int check_types(const json_t *body, struct cloche_error *err)
{
    static const struct {
        const char *name;
        json_type type;
        const char *what;
    } members[] = {
        { "templateID", JSON_STRING, "a string" },
        { "autoPause", JSON_TRUE, "true or false" },
        { "autoPauseMemory", JSON_TRUE, "true or false" },
        { "autoResume", JSON_OBJECT, "an object" },
        { "metadata", JSON_OBJECT, "an object" },
        { "envVars", JSON_OBJECT, "an object" },
        { "network", JSON_OBJECT, "an object" },
        { "volumeMounts", JSON_ARRAY, "a list" },
        { "cpuCount", JSON_INTEGER, "a number" },
        { "memoryMB", JSON_INTEGER, "a number" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        const json_t *value = get_member(body, members[i].name);
        if (value && (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != members[i].type)
            return error_invalid(err, members[i].name, "%s: give %s", members[i].name,
                                 members[i].what);
    }
    if (!get_text(body, "templateID"))
        return error_invalid(err, "templateID", "templateID: is required");
    return json_object_size(get_member(get_member(body, "iam"), "tokens"))
               ? error_say(err, -EOPNOTSUPP,
                           "iam is not supported: this server issues no identity tokens")
               : 0;
}

static int read_lifecycle(const json_t *body, int64_t timeout_ms, json_t *spec,
                          struct cloche_error *err)
{
    bool pauses = get_flag(body, "autoPause");
    bool resumes = get_flag(get_member(body, "autoResume"), "enabled");
    bool forgets = json_is_false(get_member(body, "autoPauseMemory"));
    if (forgets && (!pauses || resumes))
        return error_invalid(err, "autoPauseMemory",
                             "autoPauseMemory: false needs autoPause, and excludes autoResume");
    json_t *settings = json_pack("{s:I,s:s,s:b,s:i}", "ttl_ms",
                                 (json_int_t)lifetime_for(resumes, timeout_ms), "on_expiry",
                                 !pauses   ? "remove"
                                 : forgets ? "stop"
                                           : "pause",
                                 "auto_resume", resumes, "sample_ms", SAMPLE_MS);
    return json_object_update_new(spec, settings) < 0 ? error_oom(err) : 0;
}

/* The core would make a volume that is not there. */
static int read_volumes(struct parley *self, json_t *spec, struct cloche_error *err)
{
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(self->body, "volumeMounts"), i, each) {
        if (i == MAX_MOUNTS || !get_text(each, "name") || !get_text(each, "path"))
            return error_invalid(err, "volumeMounts",
                                 "volumeMounts: give up to %d, each with a name and a path",
                                 MAX_MOUNTS);
        if (!parley_ask(self, "volume.get", json_pack("{s:s}", "name", get_text(each, "name")),
                        err))
            return negative(err->code);
        if (add_item(member_or_new(spec, "mounts", json_array),
                     json_pack("{s:s,s:O,s:O}", "type", "volume", "source",
                               get_member(each, "name"), "target", get_member(each, "path"))) < 0)
            return error_oom(err);
    }
    return 0;
}

static int read_plain_parts(const json_t *body, json_t *spec, json_t *facts)
{
    int64_t memory_mib = LESSER(GREATER(get_integer(body, "memoryMB", 0), 0), INT32_MAX);
    json_t *parts = json_pack(
        "{s:{s:O},s:O*,s:O*,s:o*}", "metadata", "e2b", facts, "labels",
        get_member(body, "metadata"), "cpus", get_member(body, "cpuCount"), "memory_bytes",
        get_member(body, "memoryMB") ? json_integer(memory_mib * (int64_t)MIB) : NULL);
    json_t *env = get_member(body, "envVars");
    return json_object_update_new(spec, parts) |
           (json_object_size(env) ? json_object_update(member_or_new(spec, "env", json_object), env)
                                  : 0);
}

/* E2B's images have these folders open, and a 'python'. Where /usr cannot be written, they do
 * without. */
static void furnish(struct parley *self, const json_t *sandbox)
{
    static const char *const folders[] = { "/usr/local", "/usr/local/bin", "/usr/local/lib" };
    json_t *steps = json_pack("[{s:s,s:s,s:i}]", "op", "mkdir", "path", "/code", "mode", 0777);
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        add_item(steps,
                 json_pack("{s:s,s:s,s:i}", "op", "chmod", "path", folders[i], "mode", 0777));
    if (text_equal(get_text(spec_of(sandbox), "image"), "host") &&
        access("/usr/bin/python", F_OK) < 0 && access("/usr/local/bin/python", F_OK) < 0 &&
        access("/usr/bin/python3", F_OK) == 0)
        add_item(steps,
                 json_pack("{s:s,s:s,s:i,s:s}", "op", "write", "path", "/usr/local/bin/python",
                           "mode", 0755, "content", "#!/bin/sh\nexec python3 \"$@\"\n"));
    struct cloche_error ignored;
    parley_ask(self, "file.batch",
               json_pack("{s:O,s:s,s:o}", "sandbox", get_member(sandbox, "id"), "user", "root",
                         "operations", steps),
               &ignored);
}

static json_t *launch(struct parley *self, json_t *spec, struct cloche_error *err)
{
    struct call *call = &self->visit->call;
    call->idempotency_key = http_header(self->visit->exchange, "Idempotency-Key");
    json_t *sandbox = idempotency_key_check(call->idempotency_key, err) < 0
                          ? NULL
                          : parley_ask(self, "sandbox.create", json_incref(spec), err);
    call->idempotency_key = NULL;
    return sandbox;
}

PARLEY_HANDLER(sandbox_create)
{
    int64_t timeout_ms = 0;
    if (check_types(self->body, err) < 0 || refuse_retention(self, err) < 0 ||
        read_timeout(self, &timeout_ms, err) < 0)
        return negative(err->code);
    json_t *source = source_find(self, get_text(self->body, "templateID"), err);
    if (!source)
        return negative(err->code);
    json_t *spec = spec_of(source);
    json_t *facts = parley_keep(self, json_pack("{s:O,s:O*}", "template", get_member(source, "id"),
                                                "alias", get_member(source, "alias")));
    if (!facts || read_plain_parts(self->body, spec, facts) < 0)
        return error_oom(err);
    if (read_lifecycle(self->body, timeout_ms, spec, err) < 0 ||
        read_volumes(self, spec, err) < 0 || ingress_read(self, spec, err) < 0 ||
        network_read(self, spec, facts, err) < 0)
        return negative(err->code);
    json_t *sandbox = launch(self, spec, err);
    json_t *handle = sandbox ? view_handle(self, sandbox, err) : NULL;
    if (!handle)
        return negative(err->code);
    if (get_flag(source, "fresh"))
        furnish(self, sandbox);
    if (get_integer(spec, "ttl_ms", 0) != timeout_ms &&
        !deadline_set(self, sandbox, timeout_ms, err))
        return negative(err->code);
    return parley_answer(self, 201, json_incref(handle), err);
}
