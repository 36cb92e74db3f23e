/* Which of E2B's services a request is for, and what each takes for a credential:
 *
 *     the control API         X-API-KEY: a key
 *     a volume's content      Authorization: the volume's token
 *     envd, on port 49983     X-Access-Token: the sandbox's token; or a URL signed with that
 *     code, on port 49999     that, or the token of its ports
 */
#include "server/e2b/internal.h"

#define KEY_HEADER "X-API-KEY"
#define TOKEN_HEADER "X-Access-Token"

static const struct dialect_route *const control_tables[] = {
    sandbox_routes,  snapshot_routes,       volume_routes, secret_routes,
    template_routes, template_build_routes, NULL
};
static const struct dialect_route *const envd_tables[] = { process_routes, filesystem_routes,
                                                           content_routes, NULL };
static const struct dialect_route *const code_tables[] = { code_routes, NULL };

struct e2b_memory *e2b_memory_new(void)
{
    struct e2b_memory *memory = malloc(sizeof(*memory));
    if (memory)
        *memory = (struct e2b_memory){ .signers_mutex = PTHREAD_MUTEX_INITIALIZER,
                                       .watchers_mutex = PTHREAD_MUTEX_INITIALIZER };
    return memory;
}

/* The one that has the route, or else its path, or else the first. */
static const struct dialect_route *choose_table(const struct dialect_route *const *tables,
                                                const struct exchange *exchange)
{
    for (int pass = 0; pass < 2; pass++)
        for (const struct dialect_route *const *each = tables; *each; each++)
            if (dialect_find(*each, pass == 0 ? exchange->method : NULL, exchange->path))
                return *each;
    return *tables;
}

static int begin(struct visit *visit, const struct dialect_route *const *tables,
                 struct parley **out, struct cloche_error *err)
{
    return parley_begin(visit, choose_table(tables, visit->exchange), visit->exchange->path, out,
                        err);
}

static bool is_service(uint16_t port)
{
    return port == ENVD_PORT || port == CODE_PORT;
}

bool e2b_names_sandbox(const struct visit *visit, struct port_name *out)
{
    const char *id = http_header(visit->exchange, "E2b-Sandbox-Id");
    const char *port = http_header(visit->exchange, "E2b-Sandbox-Port");
    if (proxy_read_name(visit, out))
        return is_service(out->port) || !proxy_has_credential(visit);
    uint64_t number = ENVD_PORT;
    if (port && text_to_u64(port, UINT16_MAX, &number) < 0)
        number = 0;
    out->port = (uint16_t)number;
    snprintf(out->sandbox, sizeof(out->sandbox), "%s", id ? id : "");
    return id;
}

/* One that is not there says so to anybody, since the SDKs ask without a token. */
static int check_present(struct visit *visit, const char *id, bool or_paused,
                         struct cloche_error *err)
{
    auto_json json_t *sandbox = NULL;
    int r = manager_peek(visit->server->manager, id, &sandbox, err);
    enum standing standing = r < 0 ? STANDING_GONE : standing_of(sandbox);
    return r == 0 && (standing == STANDING_GONE || (standing == STANDING_PAUSED && !or_paused))
               ? refuse_absent(err)
               : r;
}

static int admit(struct parley *self, const struct port_name *name, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    const char *token = http_header(visit->exchange, TOKEN_HEADER);
    bool runs_code = name && name->port == CODE_PORT;
    if (!token && runs_code)
        token = http_header(visit->exchange, TRAFFIC_HEADER);
    if (!token && text_equal(visit->exchange->path, "/files"))
        return signature_admit(self, err);
    if (!token)
        return error_typed(err, -EACCES, "unauthenticated",
                           "this needs the sandbox's token, as " TOKEN_HEADER);
    int r = visit_authenticate(visit, token, err);
    if (r == 0 && runs_code && visit->principal.runs_code)
        visit->principal.port = 0;
    return r;
}

static int wake(struct parley *self, const char *id, struct cloche_error *err)
{
    const char *own = self->visit->principal.sandbox;
    if (*own && !text_equal(own, id))
        return error_typed(err, -EACCES, "unauthenticated", "the token is another sandbox's");
    self->sandbox =
        parley_ask(self, "sandbox.get", json_pack("{s:o}", "sandbox", text_to_json(id)), err);
    if (self->sandbox && standing_of(self->sandbox) == STANDING_PAUSED &&
        get_flag(spec_of(self->sandbox), "auto_resume"))
        self->sandbox =
            parley_ask(self, "sandbox.start", json_pack("{s:s}", "sandbox", sandbox_id(self)), err);
    return !self->sandbox                                   ? negative(err->code)
           : standing_of(self->sandbox) != STANDING_RUNNING ? refuse_absent(err)
                                                            : 0;
}

/* name is NULL for a signed URL that has none. */
static int enter_service(struct visit *visit, const struct port_name *name,
                         struct cloche_error *err)
{
    struct exchange *exchange = visit->exchange;
    struct parley *self = NULL;
    bool runs_code = name && name->port == CODE_PORT;
    visit->refuse = !runs_code && strchr(exchange->path, '.') ? refuse_for_rpc : refuse_for_sandbox;
    if (visit_answer_preflight(visit))
        return 0;
    if (begin(visit, runs_code ? code_tables : envd_tables, &self, err) < 0)
        return negative(err->code);
    if (name && text_equal(exchange->path, "/health"))
        return check_present(visit, name->sandbox, false, err) < 0 ? negative(err->code)
                                                                   : parley_proceed(self, err);
    int r = admit(self, name, err);
    struct cloche_error absence;
    if (r < 0 && name && check_present(visit, name->sandbox, true, &absence) < 0)
        *err = absence;
    if (r < 0 || wake(self, name ? name->sandbox : visit->principal.sandbox, err) < 0)
        return negative(err->code);
    return parley_proceed(self, err);
}

int e2b_enter_sandbox(struct visit *visit, const struct port_name *name, struct cloche_error *err)
{
    return is_service(name->port)
               ? enter_service(visit, name, err)
               : port_enter(visit, name, proxy_read_name(visit, &(struct port_name){ 0 }), err);
}

static bool has_path(const struct dialect_route *const *tables, const struct exchange *exchange)
{
    return dialect_find(choose_table(tables, exchange), NULL, exchange->path);
}

bool e2b_claims(const struct visit *visit)
{
    const struct exchange *exchange = visit->exchange;
    return http_header(exchange, KEY_HEADER) || has_path(control_tables, exchange) ||
           text_equal(exchange->path, "/files") ||
           text_after(exchange->path, VOLUME_CONTENT_PATH) ||
           (text_equal(exchange->method, "OPTIONS") &&
            (has_path(envd_tables, exchange) || has_path(code_tables, exchange)));
}

int e2b_handle(struct visit *visit, struct cloche_error *err)
{
    struct parley *self = NULL;
    const char *key = http_header(visit->exchange, KEY_HEADER);
    if (text_equal(visit->exchange->path, "/files"))
        return enter_service(visit, NULL, err);
    if (text_after(visit->exchange->path, VOLUME_CONTENT_PATH))
        return volume_content_enter(visit, err);
    visit->refuse = refuse_for_control;
    if (visit_answer_preflight(visit))
        return 0;
    auto_buffer struct buffer ticket = { 0 };
    if (upload_has_path(visit->exchange->path) &&
        http_find_parameter(visit->exchange->query, "ticket", &ticket))
        key = (char *)ticket.data;
    if (!key && !(key = visit_bearer(visit)))
        return error_typed(err, -EACCES, "unauthenticated",
                           "this needs a key; set E2B_API_KEY, which is sent as " KEY_HEADER);
    if (visit_authenticate(visit, key, err) < 0 || begin(visit, control_tables, &self, err) < 0)
        return negative(err->code);
    return parley_proceed(self, err);
}
