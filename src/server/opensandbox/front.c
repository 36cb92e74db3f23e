/* The ways in, and how refusals are worded. The lifecycle API is at / and /v1; execd, the egress
 * API and a sandbox's own ports are under /sandboxes/ID/proxy/PORT there. */
#include <ctype.h>

#include "server/opensandbox/egress.h"
#include "server/opensandbox/opensandbox.h"
#include "server/proxy/proxy.h"

static PARLEY_HANDLER(take_event)
{
    (void)err;
    return parley_acknowledge(self, 204);
}

static PARLEY_HANDLER(deny_isolation)
{
    return parley_answer(self, 200,
                         json_pack("{s:b,s:b,s:b}", "available", false, "commit_supported", false,
                                   "diff_supported", false),
                         err);
}

#define ONE "/sandboxes/{sandbox}"
#define LABEL(name) "opensandbox." name

/* These are served by the lifecycle API too, under the sandbox's own path. */
// clang-format off
#define EGRESS_ROUTES(policy, vault)                                                    \
    { "GET " policy, LABEL("policy_get"), osb_policy_get },                             \
    { "PUT " policy, LABEL("policy_replace"), osb_policy_replace },                     \
    { "POST " policy, LABEL("policy_replace"), osb_policy_replace },                    \
    { "PATCH " policy, LABEL("policy_patch"), osb_policy_patch },                       \
    { "DELETE " policy, LABEL("policy_delete"), osb_policy_delete },                    \
    { "POST " vault, LABEL("vault_create"), osb_vault_create },                         \
    { "GET " vault, LABEL("vault_get"), osb_vault_get },                                \
    { "PATCH " vault, LABEL("vault_patch"), osb_vault_patch },                          \
    { "DELETE " vault, LABEL("vault_delete"), osb_vault_delete },                       \
    { "GET " vault "/credentials", LABEL("vault_get"), osb_vault_credentials },         \
    { "GET " vault "/credentials/{name}", LABEL("vault_get"), osb_vault_credentials },  \
    { "GET " vault "/bindings", LABEL("vault_get"), osb_vault_bindings },               \
    { "GET " vault "/bindings/{name}", LABEL("vault_get"), osb_vault_bindings }
// clang-format on

static const struct dialect_route lifecycle_routes[] = {
    { "POST /sandboxes", LABEL("create"), osb_create },
    { "GET /sandboxes", LABEL("list"), osb_list },
    { "GET " ONE, LABEL("get"), osb_get },
    { "DELETE " ONE, LABEL("delete"), osb_delete },
    { "PATCH " ONE "/metadata", LABEL("metadata"), osb_patch_metadata },
    { "POST " ONE "/pause", LABEL("pause"), osb_pause },
    { "POST " ONE "/resume", LABEL("resume"), osb_resume },
    { "POST " ONE "/renew-expiration", LABEL("renew"), osb_renew },
    { "GET " ONE "/endpoints/{port}", LABEL("endpoint"), osb_endpoint },
    { "GET " ONE "/diagnostics/context", LABEL("diagnostics"), osb_diagnose_context },
    { "GET " ONE "/diagnostics/logs", LABEL("diagnostics"), osb_diagnose_logs },
    { "GET " ONE "/diagnostics/events", LABEL("diagnostics"), osb_diagnose_events },
    { "POST " ONE "/snapshots", LABEL("snapshot_create"), osb_snapshot_create },
    { "GET /snapshots", LABEL("snapshot_list"), osb_snapshot_list },
    { "GET /snapshots/{snapshot}", LABEL("snapshot_get"), osb_snapshot_get },
    { "DELETE /snapshots/{snapshot}", LABEL("snapshot_delete"), osb_snapshot_delete },
    EGRESS_ROUTES(ONE "/networkpolicy", ONE "/credential-vault"),
    { "POST /metrics/events", LABEL("telemetry"), take_event },
    { 0 },
};

/* Each is also served as a given user. */
#define FILE_ROUTE(method, path, label, ...)                                 \
    { method " " path, LABEL(label), __VA_ARGS__ },                          \
    {                                                                        \
        method " /v1/filesystem/{uid}/{gid}" path, LABEL(label), __VA_ARGS__ \
    }

static const struct dialect_route execd_routes[] = {
    { "GET /ping", LABEL("ping"), osb_ping },
    { "GET /metrics", LABEL("metrics"), osb_metrics },
    { "POST /command", LABEL("run"), osb_run },
    { "DELETE /command", LABEL("interrupt"), osb_interrupt },
    { "GET /command/status/{command}", LABEL("status"), osb_status },
    { "GET /command/{command}/logs", LABEL("logs"), osb_logs },
    { "POST /session", LABEL("session_create"), osb_session_create },
    { "POST /session/{session}/run", LABEL("session_run"), osb_session_run },
    { "DELETE /session/{session}", LABEL("session_delete"), osb_session_delete },
    FILE_ROUTE("POST", "/files/upload", "upload", osb_upload, BODY_STREAM),
    FILE_ROUTE("GET", "/files/download", "download", osb_download),
    FILE_ROUTE("GET", "/files/info", "file_info", osb_file_info),
    FILE_ROUTE("GET", "/files/search", "search", osb_search),
    FILE_ROUTE("DELETE", "/files", "remove_files", osb_remove_files),
    FILE_ROUTE("POST", "/files/mv", "move", osb_move),
    FILE_ROUTE("POST", "/files/permissions", "permissions", osb_set_permissions),
    FILE_ROUTE("POST", "/files/replace", "replace", osb_replace),
    FILE_ROUTE("GET", "/directories/list", "list_directory", osb_list_directory),
    FILE_ROUTE("POST", "/directories", "make_directories", osb_make_directories),
    FILE_ROUTE("DELETE", "/directories", "remove_directories", osb_remove_directories),
    { "GET /v1/isolated/capabilities", LABEL("isolation"), deny_isolation },
    { 0 },
};

static const struct dialect_route egress_routes[] = {
    EGRESS_ROUTES("/policy", "/credential-vault"),
    { 0 },
};

/* By how their paths start. */
static const struct {
    const char *path;
    const char *what;
} unsupported[] = {
    { "/templates", "templates; start from an image or a snapshot" },
    { "/pools", "pools of its own" },
    { "/v1/isolated/", "isolated sessions; use another sandbox" },
    { "/code", "execd's code interpreter" },
    { "/pty", "execd's terminals" },
    { "/metrics/watch", "a watch on metrics; ask /metrics again" },
};

/* The first row that has the error's type. A status of 0 is the usual one. */
static const struct {
    const char *type;
    const char *code;
    const char *execd_code; /* if that differs */
    unsigned status;
} wordings[] = {
    { "unauthenticated", "INVALID_API_KEY" },
    { "MISSING_API_KEY", "MISSING_API_KEY", .status = 401 },
    { "sandbox_not_found", "DOCKER::SANDBOX_NOT_FOUND" },
    { "snapshot_not_found", "SNAPSHOT::NOT_FOUND" },
    { "invalid_argument", "SANDBOX::INVALID_PARAMETER", "INVALID_REQUEST_BODY" },
    { "invalid_path", "INVALID_FILE" },
    { "not_found", "NOT_FOUND", "FILE_NOT_FOUND" },
    { "not_running", "DOCKER::SANDBOX_NOT_RUNNING" },
    { "unsupported", "SANDBOX::API_NOT_SUPPORTED", .status = 501 },
    { "already_exists", "RUNTIME_ERROR", .status = 500 },
    { "is_a_directory", "RUNTIME_ERROR", .status = 500 },
    { "not_a_directory", "RUNTIME_ERROR", .status = 500 },
    { "denied", "RUNTIME_ERROR", .status = 500 },
    { "internal", "GENERAL::UNKNOWN_ERROR", "RUNTIME_ERROR" },
};

static void answer_refusal(struct visit *visit, const struct cloche_error *error, bool execd)
{
    char capitals[sizeof(error->type)];
    for (size_t i = 0; i < sizeof(capitals); i++)
        capitals[i] = (char)toupper((unsigned char)error->type[i]);
    const char *code = capitals;
    unsigned status = error_status(error);
    for (size_t i = 0; code == capitals && i < ARRAY_SIZE(wordings); i++) {
        if (!error_is(error, wordings[i].type))
            continue;
        code = execd && wordings[i].execd_code ? wordings[i].execd_code : wordings[i].code;
        status = wordings[i].status ? wordings[i].status : status;
    }
    /* Always with a body: the JavaScript SDK takes a failure without one for a success. */
    auto_json json_t *body = json_pack("{s:s,s:s}", "code", code, "message", error->message);
    visit_answer(visit, status, body);
}

static void refuse(struct visit *visit, const struct cloche_error *error)
{
    answer_refusal(visit, error, false);
}

static void refuse_as_execd(struct visit *visit, const struct cloche_error *error)
{
    answer_refusal(visit, error, true);
}

json_t *ask_sandbox(struct parley *self, const char *operation, json_t *args,
                    struct cloche_error *err)
{
    auto_json json_t *taken = args;
    return parley_ask(self, operation,
                      set_text(taken, "sandbox", id_of(self)) < 0 ? NULL : take_ptr(&taken), err);
}

/* What a request's path says. */
struct way {
    char token[256];   /* or "" */
    char sandbox[160]; /* these two are set if it leads through the proxy */
    uint16_t port;
    const char *rest;
};

/* Copies one part of a path, and returns what follows it; or NULL. */
static const char *take_part(const char *path, char *out, size_t size)
{
    size_t length = path ? strcspn(path, "/") : 0;
    return length && text_format(out, size, "%.*s", (int)length, path) == 0 ? path + length : NULL;
}

static struct way way_of(const char *path)
{
    struct way way = { .rest = path };
    const char *rest = take_part(text_after(path, SIGNED_PREFIX), way.token, sizeof(way.token));
    way.rest = rest ? rest : text_after(path, "/v1/") ? path + strlen("/v1") : path;
    char digits[8];
    uint64_t port = 0;
    rest = take_part(text_after(way.rest, "/sandboxes/"), way.sandbox, sizeof(way.sandbox));
    rest = take_part(rest ? text_after(rest, "/proxy/") : NULL, digits, sizeof(digits));
    if (rest && text_to_u64(digits, UINT16_MAX, &port) == 0 && port > 1) {
        way.port = (uint16_t)port;
        way.rest = rest;
    }
    return way;
}

bool opensandbox_claims(const struct visit *visit)
{
    const struct exchange *exchange = visit->exchange;
    return text_after(exchange->path, "/v1/") || http_header(exchange, KEY_HEADER) ||
           way_of(exchange->path).port || text_equal(exchange->path, "/health");
}

static int authenticate(struct visit *visit, const struct way *way, struct cloche_error *err)
{
    const char *access = http_header(visit->exchange, SECURE_ACCESS_HEADER);
    const char *credential = *way->token ? way->token
                             : access    ? access
                                         : http_header(visit->exchange, KEY_HEADER);
    if (!credential)
        return error_typed(err, -EACCES, "MISSING_API_KEY",
                           "this needs a key; send it as '" KEY_HEADER ": KEY'");
    int r = visit_authenticate(visit, credential, err);
    /* What a page can read out of its own address must reach nothing but that page. */
    return r == 0 && *way->token && visit->principal.port <= EVERY_PORT
               ? error_typed(err, -EACCES, "unauthenticated",
                             "a URL takes only the token of a port")
               : r;
}

/* A removed sandbox keeps its record for a while, but is unknown here. */
static int find_sandbox(struct parley *self, const char *key, struct cloche_error *err)
{
    self->sandbox =
        parley_ask(self, "sandbox.get", json_pack("{s:o}", "sandbox", text_to_json(key)), err);
    if (!self->sandbox)
        return negative(err->code);
    return sandbox_state_word(self->sandbox)
               ? 0
               : error_typed(err, -ENOENT, "sandbox_not_found", "sandbox %s has been removed",
                             id_of(self));
}

static int serve(struct visit *visit, const struct dialect_route *routes, const struct way *way,
                 struct cloche_error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
        if (text_after(way->rest, unsupported[i].path) && !dialect_find(routes, NULL, way->rest))
            return error_say(err, -EOPNOTSUPP, "this server does not have %s", unsupported[i].what);
    struct parley *self = NULL;
    if (parley_begin(visit, routes, way->rest, &self, err) < 0)
        return negative(err->code);
    const char *part = NULL;
    json_t *value = NULL;
    json_object_foreach(self->parts, part, value)
        if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
            return error_invalid(err, part, "the %s in the path is not text", part);
    const char *key = way->port ? way->sandbox : get_text(self->parts, "sandbox");
    if (key && find_sandbox(self, key, err) < 0)
        return negative(err->code);
    if (way->port)
        sandbox_note_access(visit, id_of(self), self->sandbox);
    return parley_proceed(self, err);
}

static int forward(struct visit *visit, const struct way *way, struct cloche_error *err)
{
    visit->label = "proxy";
    int r = proxy_forward(visit, &(struct passage){ way->sandbox, way->port, way->rest }, err);
    if (r == 0)
        sandbox_note_access(visit, way->sandbox, NULL);
    return r;
}

int opensandbox_handle(struct visit *visit, struct cloche_error *err)
{
    struct way way = way_of(visit->exchange->path);
    const struct dialect_route *routes = way.port == EXECD_PORT    ? execd_routes
                                         : way.port == EGRESS_PORT ? egress_routes
                                         : way.port                ? NULL
                                                                   : lifecycle_routes;
    visit->refuse = routes == execd_routes ? refuse_as_execd : refuse;
    if (routes && visit_answer_preflight(visit))
        return 0;
    if (!way.port && text_equal(way.rest, "/health")) {
        auto_json json_t *well = json_pack("{s:s}", "status", "healthy");
        visit->label = "health";
        visit_answer(visit, 200, well);
        return 0;
    }
    if (authenticate(visit, &way, err) < 0)
        return negative(err->code);
    return routes ? serve(visit, routes, &way, err) : forward(visit, &way, err);
}
