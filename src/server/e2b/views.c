/* A sandbox, as E2B has it. One that is stopped counts as paused, with only its disk kept. */
#include <sys/sysinfo.h>

#include "model/spec.h"
#include "model/units.h"
#include "server/e2b/internal.h"

#define CLIENT_ID "cloche"

static bool is_among(const char *word, const char *words)
{
    return word && text_has_word(words, " ", word);
}

enum standing standing_of(const json_t *sandbox)
{
    const char *state = get_text(sandbox, "state");
    const char *reason = get_text(sandbox, "reason");
    if (is_among(state, "creating resuming running draining"))
        return STANDING_RUNNING;
    bool doomed = get_flag(spec_of(sandbox), "ephemeral") || is_among(reason, "removed replaced") ||
                  (is_among(reason, "ttl idle") &&
                   text_equal(get_text(spec_of(sandbox), "on_expiry"), "remove"));
    return is_among(state, "removing removed") || (doomed && text_equal(state, "stopping"))
               ? STANDING_GONE
               : STANDING_PAUSED;
}

int64_t time_in(const json_t *object, const char *key)
{
    int64_t ms = 0;
    return get_text(object, key) && time_parse(get_text(object, key), &ms) == 0 ? ms : 0;
}

const char *template_of(const json_t *sandbox)
{
    const char *id = get_text(facts_of(sandbox), "template");
    const char *image = get_text(spec_of(sandbox), "image");
    return id ? id : image ? image : get_text(sandbox, "provider");
}

int sandbox_find(struct parley *self, struct cloche_error *err)
{
    json_t *id = get_member(self->parts, "id");
    self->sandbox = parley_ask(self, "sandbox.get", json_pack("{s:O}", "sandbox", id), err);
    if (!self->sandbox && err->code != -EINVAL)
        return negative(err->code);
    /* The start of an id would do for the other doors. */
    bool named = json_equal(id, get_member(self->sandbox, "id")) ||
                 json_equal(id, get_member(self->sandbox, "name"));
    return named && standing_of(self->sandbox) != STANDING_GONE ? 0 : refuse_absent(err);
}

/* Without one of the server's, the SDK keeps the one that it was given. */
static json_t *domain_of(const struct visit *visit)
{
    const char *domain = visit->server->service.domain;
    const char *port = strrchr(visit->origin, ':');
    return domain ? json_sprintf("%s%s", domain, strpbrk(port, "/]") ? "" : port) : json_null();
}

static json_t *view_basics(const json_t *sandbox)
{
    const json_t *spec = spec_of(sandbox);
    double cpus = json_number_value(get_member(spec, "cpus"));
    return json_pack(
        "{s:O,s:s,s:s*,s:s,s:s,s:i,s:I}", "sandboxID", get_member(sandbox, "id"), "templateID",
        template_of(sandbox), "alias", get_text(facts_of(sandbox), "alias"), "clientID", CLIENT_ID,
        "envdVersion", ENVD_VERSION, "cpuCount", cpus > 0 ? (int)(cpus + 0.999) : get_nprocs(),
        "memoryMB",
        (json_int_t)(get_integer(spec, "memory_bytes", DEFAULT_MEMORY_BYTES) / (int64_t)MIB));
}

static json_t *mint(struct parley *self, const json_t *sandbox, bool only_ports,
                    struct cloche_error *err)
{
    return get_member(
        parley_ask(self, "token.create",
                   json_pack("{s:O,s:b,s:b,s:b}", "sandbox", get_member(sandbox, "id"), "lasting",
                             true, "only_ports", only_ports, "interpreter", only_ports),
                   err),
        "token");
}

json_t *view_handle(struct parley *self, const json_t *sandbox, struct cloche_error *err)
{
    json_t *token = mint(self, sandbox, false, err);
    json_t *traffic = token ? mint(self, sandbox, true, err) : NULL;
    if (!traffic)
        return NULL;
    signers_forget(self->visit->server->e2b);
    json_t *handle = parley_keep(self, view_basics(sandbox));
    if (json_object_update_new(handle, json_pack("{s:O,s:O,s:o}", "envdAccessToken", token,
                                                 "trafficAccessToken", traffic, "domain",
                                                 domain_of(self->visit))) == 0)
        return handle;
    error_oom(err);
    return NULL;
}

static json_t *volumes_of(const json_t *sandbox)
{
    json_t *volumes = json_array();
    size_t i = 0;
    json_t *mount = NULL;
    json_array_foreach(get_member(spec_of(sandbox), "mounts"), i, mount)
        if (mount_volume_name(mount))
            add_item(volumes, json_pack("{s:s,s:s}", "name", mount_volume_name(mount), "path",
                                        get_text(mount, "target")));
    return volumes;
}

json_t *view_summary(const json_t *sandbox)
{
    bool running = standing_of(sandbox) == STANDING_RUNNING;
    int64_t started_ms = time_in(sandbox, "started_at");
    int64_t end_ms = time_in(sandbox, running ? "expires_at" : "updated_at");
    auto_json json_t *summary = view_basics(sandbox);
    json_t *more =
        json_pack("{s:s,s:O,s:o,s:o,s:I,s:o,s:n,s:n}", "state", running ? "running" : "paused",
                  "metadata", get_member(sandbox, "labels"), "startedAt",
                  time_to_json(started_ms ? started_ms : time_in(sandbox, "created_at")), "endAt",
                  time_to_json(end_ms ? end_ms : LASTING_MS), "diskSizeMB",
                  (json_int_t)(get_integer(spec_of(sandbox), "disk_bytes", 0) / (int64_t)MIB),
                  "volumeMounts", volumes_of(sandbox), "pausedRetentionSeconds", "expiresAt");
    return json_object_update_new(summary, more) < 0 ? NULL : take_ptr(&summary);
}

json_t *view_details(const struct parley *self, const json_t *sandbox)
{
    const json_t *spec = spec_of(sandbox);
    const char *mode = standing_of(sandbox) != STANDING_PAUSED                  ? NULL
                       : is_among(get_text(sandbox, "state"), "paused pausing") ? "full"
                                                                                : "filesystem";
    auto_json json_t *details = view_summary(sandbox);
    json_t *more = json_pack("{s:o,s:s*,s:{s:s,s:b}}", "domain", domain_of(self->visit),
                             "pauseMode", mode, "lifecycle", "onTimeout",
                             text_equal(get_text(spec, "on_expiry"), "remove") ? "kill" : "pause",
                             "autoResume", get_flag(spec, "auto_resume"));
    return json_object_update_new(details, more) < 0 || network_describe(sandbox, details) < 0
               ? NULL
               : take_ptr(&details);
}

/* A fork has its parent's spec, so these are not in that. */
json_t *view_environment(const json_t *sandbox)
{
    json_t *env = json_pack("{s:s,s:O,s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                            get_member(sandbox, "id"), "E2B_TEMPLATE_ID", template_of(sandbox));
    json_object_update_existing(env, get_member(spec_of(sandbox), "env"));
    return env;
}
