/* Which door a request is for. A port's host name comes first, so that no page of a sandbox shares
 * an origin with another door. */
#include "base/text.h"
#include "server/e2b/e2b.h"
#include "server/fleet/fleet.h"
#include "server/mcp/endpoint.h"
#include "server/opensandbox/opensandbox.h"
#include "server/proxy/proxy.h"
#include "server/rest/rest.h"
#include "server/server.h"
#include "server/web/web.h"

static int only_get(struct visit *visit, const char *label, struct cloche_error *err)
{
    visit->label = label;
    return text_has_word("GET HEAD", " ", visit->exchange->method)
               ? 0
               : visit_refuse_method(visit, "GET", err);
}

static int answer_openly(struct visit *visit, bool health, struct cloche_error *err)
{
    auto_json json_t *well = json_pack("{s:s,s:s}", "status", "ok", "version", CLOCHE_VERSION);
    int r = only_get(visit, health ? "health" : "openapi", err);
    if (r == 0)
        visit_answer(visit, 200, health ? well : visit->server->openapi);
    return r;
}

/* This is the only door at which a computer's token is known. */
static int identify(struct visit *visit, const char *credential, struct cloche_error *err)
{
    const char *secret = credential ? text_after(credential, PASS_PREFIX) : NULL;
    if (!secret)
        return visit_authenticate(visit, credential, err);
    int r = pass_authenticate(visit->server->manager, secret, &visit->principal, err);
    if (r == 0)
        visit_admit(visit);
    return r;
}

/* A URL ends up in histories and logs, so it may only have what expires. */
static int authenticate(struct visit *visit, struct cloche_error *err)
{
    auto_buffer struct buffer token = { 0 };
    if (visit_bearer(visit) ||
        !http_find_parameter(visit->exchange->query, TOKEN_PARAMETER, &token))
        return identify(visit, visit_bearer(visit), err);
    int r = identify(visit, (char *)token.data, err);
    return r < 0 || visit->principal.expires_ms
               ? r
               : error_typed(err, -EACCES, "unauthenticated",
                             TOKEN_PARAMETER " takes a token; send a key as a header");
}

static int enter_api(struct visit *visit, const char *path, struct cloche_error *err)
{
    if (proxy_has_path(visit->exchange->path))
        return proxy_by_path(visit, err);
    if (visit_answer_preflight(visit))
        return 0;
    if (text_equal(path, "/health") || text_equal(path, "/openapi.json"))
        return answer_openly(visit, text_equal(path, "/health"), err);
    if (authenticate(visit, err) < 0)
        return negative(err->code);
    if (text_equal(path, "/metrics"))
        return only_get(visit, "metrics", err) < 0 ? negative(err->code)
                                                   : metrics_answer(visit, err);
    return text_equal(path, "/mcp") ? mcp_endpoint(visit, err) : rest_handle(visit, path, err);
}

static int route(struct visit *visit, struct cloche_error *err)
{
    const struct exchange *exchange = visit->exchange;
    const char *path = text_after(exchange->path, API_PREFIX);
    struct port_name name;
    if (exchange->fault)
        return error_say(err, -EINVAL, "%s", exchange->fault);
    if (node_admit(visit, err) < 0)
        return negative(err->code);
    if (e2b_names_sandbox(visit, &name))
        return e2b_enter_sandbox(visit, &name, err);
    if (proxy_read_name(visit, &name))
        return proxy_by_name(visit, &name, err);
    if (path && *path == '/')
        return enter_api(visit, path, err);
    if (visit->server->node && text_equal(exchange->path, NODE_CALL_PATH))
        return node_take_call(visit, err);
    if (web_claims(visit))
        return only_get(visit, "dashboard", err) < 0 ? negative(err->code) : web_handle(visit, err);
    if (opensandbox_claims(visit))
        return opensandbox_handle(visit, err);
    if (e2b_claims(visit))
        return e2b_handle(visit, err);
    return error_typed(err, -ENOENT, "route_not_found",
                       "there is no such route; " API_PREFIX "/openapi.json lists them");
}

void front_handle(struct exchange *exchange)
{
    struct visit *visit = visit_begin(exchange);
    struct cloche_error error;
    if (!visit)
        http_reply(exchange, 503, NULL, NULL);
    else if (route(visit, &error) < 0)
        visit_refuse(visit, &error);
    if (visit && *visit->detour.to.name.text)
        node_forward(visit, NULL);
}
