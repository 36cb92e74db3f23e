/* MCP over HTTP. A session is a lease, which each request renews, so its sandboxes go when its
 * client does and stay when the server does. Their spec is the URL's query, which no model writes.
 */
#include "server/mcp/endpoint.h"

#include "base/fd.h"
#include "base/text.h"
#include "mcp/mcp.h"
#include "model/spec.h"
#include "server/rest/rest.h"

#define SESSION_HEADER "Mcp-Session-Id"
enum { SESSION_MS = 30 * 60 * 1000 };

static const struct field query_fields[] = {
    { "sandbox", "Work in this one, and make none.", FIELD_TEXT, .min = 1, .max = 256 },
    { "computer", "Browse in this one, which stays; it is made if need be.", FIELD_TEXT, .min = 1,
      .max = 256 },
    { .fields = spec_fields },
    { 0 },
};

static int call_lease(const struct visit *visit, const char *operation, const char *id,
                      int64_t ttl_ms, json_t **out, struct cloche_error *err)
{
    struct call patient = visit->call;
    patient.cancel_fd = -1;
    auto_json json_t *ignored = NULL;
    auto_json json_t *args =
        json_pack("{s:s*,s:o*}", "lease", id, "ttl_ms", ttl_ms ? json_integer(ttl_ms) : NULL);
    return args ? ops_call(&patient, operation, args, out ? out : &ignored, err)
                : error_say(err, -ENOENT, "there is no such session");
}

static int renew(const struct visit *visit, json_t **out, struct cloche_error *err)
{
    const char *id = http_header(visit->exchange, SESSION_HEADER);
    return id ? call_lease(visit, "lease.renew", id, SESSION_MS, out, err)
              : error_invalid(err, SESSION_HEADER,
                              SESSION_HEADER ": send the one that initialize gave");
}

static int read_spec(const struct visit *visit, json_t *spec, struct cloche_error *err)
{
    if (arguments_from_query(query_fields, visit->exchange->query, spec, err) < 0 ||
        schema_check(query_fields, spec, err) < 0)
        return negative(err->code);
    if (get_member(spec, "sandbox") &&
        json_object_size(spec) > 1U + (get_member(spec, "computer") != NULL))
        return error_invalid(err, "sandbox", "sandbox: it has its spec already; give nothing else");
    return get_member(spec, "image") || get_member(spec, "via") ||
                   set_text(spec, "image", "host") == 0
               ? 0
               : error_oom(err);
}

static void answer_with(struct visit *visit, const struct mcp_session *session,
                        const json_t *message)
{
    auto_json json_t *answer = mcp_answer(session, &visit->call, message);
    if (answer)
        visit_answer(visit, 200, answer);
    else
        http_reply(visit->exchange, 202, NULL, NULL);
}

/* A session token names all that there is to use, and nothing is made for it. */
static int converse_in_session(struct visit *visit, const json_t *message, struct cloche_error *err)
{
    const struct pass *pass = &visit->call.principal->pass;
    auto_json json_t *query = json_object();
    if (arguments_from_query(query_fields, visit->exchange->query, query, err) < 0)
        return negative(err->code);
    if (json_object_size(query) > 0)
        return error_typed(err, -EACCES, "forbidden",
                           "a session token reaches its own session only; leave the query out");
    int r = visit_watch_client(visit, false, err);
    if (r == 0)
        answer_with(visit,
                    &(struct mcp_session){ pass->id, .calls = visit->server->mcp_calls,
                                           .computer = pass->computer,
                                           .computer_session = pass->session },
                    message);
    return r;
}

/* With a sandbox of the URL's, there is nothing to clear up, and so no session. */
static int converse(struct visit *visit, const json_t *message, struct cloche_error *err)
{
    if (visit->call.principal->pass.kind == PASS_SESSION)
        return converse_in_session(visit, message, err);
    auto_json json_t *spec = json_object();
    auto_json json_t *lease = NULL;
    const char *method = get_text(message, "method");
    bool first = text_equal(method, "initialize");
    int r = read_spec(visit, spec, err);
    const char *sandbox = get_text(spec, "sandbox");
    if (r == 0 && !sandbox && !text_equal(method, "server/discover"))
        r = first ? call_lease(visit, "lease.create", NULL, SESSION_MS, &lease, err)
                  : renew(visit, &lease, err);
    if (r < 0 || visit_watch_client(visit, false, err) < 0)
        return negative(err->code);
    const char *id = get_text(lease, "id");
    if (set_text(spec, "lease", id) < 0)
        return error_oom(err);
    auto_json json_t *computer = json_incref(get_member(spec, "computer"));
    json_object_del(spec, "computer");
    struct mcp_session session = { id ? id : visit->exchange->id, spec, sandbox,
                                   visit->server->mcp_calls, json_string_value(computer) };
    session.tag = sandbox ? sandbox : session.tag;
    answer_with(visit, &session, message);
    if (first && id)
        http_add_header(visit->exchange, SESSION_HEADER, "%s", id);
    return 0;
}

static void on_body(struct visit *visit)
{
    auto_json json_t *message = NULL;
    struct cloche_error error;
    const char *version = http_header(visit->exchange, "MCP-Protocol-Version");
    int r = json_read_bounded(visit->body.data, visit->body.size, &message, &error);
    buffer_clear(&visit->body);
    if (r == 0 && version && !mcp_knows_version(version) &&
        !text_equal(get_text(message, "method"), "initialize"))
        r = error_say(&error, -EINVAL,
                      "that version of the protocol is not known here; start with initialize");
    if (r < 0 || converse(visit, message, &error) < 0)
        visit_refuse(visit, &error);
}

/* Nothing is ever sent on it, but its end shows that the client has left. The client then has a
 * moment to come back in. */
static int hold(struct exchange *exchange, struct buffer *out)
{
    struct visit *visit = visit_of(exchange);
    bool *begun = visit->work;
    struct cloche_error error;
    int r =
        *begun ? fd_wait(visit->call.cancel_fd, POLLIN, -1, visit_next_beat(visit)) : -ETIMEDOUT;
    *begun = true;
    buffer_add_text(out, ":\n\n");
    if (r == 0 && !visit->server->service.stopping)
        BEST_EFFORT(call_lease(visit, "lease.renew", http_header(exchange, SESSION_HEADER),
                               exchange->settings->patience_ms, NULL, &error));
    return r == -ETIMEDOUT && visit_recheck(visit, &error) == 0 && renew(visit, NULL, &error) == 0;
}

static int listen_or_end(struct visit *visit, struct cloche_error *err)
{
    struct exchange *exchange = visit->exchange;
    const char *id = http_header(exchange, SESSION_HEADER);
    if (!id || !text_has_word("GET DELETE", " ", exchange->method))
        return visit_refuse_method(visit, id ? "GET, POST, DELETE" : "POST", err);
    if (text_equal(exchange->method, "DELETE")) {
        int r = call_lease(visit, "lease.remove", id, 0, NULL, err);
        /* Otherwise it goes when the server next tends its computers. */
        if (r == 0)
            BEST_EFFORT(mcp_release_computer(&(struct mcp_session){ id }, &visit->call, err));
        if (r == 0)
            http_reply(exchange, 204, NULL, NULL);
        return r;
    }
    if (renew(visit, NULL, err) < 0 || visit_watch_client(visit, true, err) < 0)
        return negative(err->code);
    if (!visit_new_work(visit, sizeof(bool), NULL))
        return error_oom(err);
    http_reply_stream(exchange, 200, EVENTS_TYPE, -1, hold);
    visit_guard_reply(visit);
    return 0;
}

static void refuse_as_rpc(struct visit *visit, const struct cloche_error *error)
{
    unsigned status = error_status(error);
    auto_json json_t *answer =
        mcp_error(NULL, status < 500 ? RPC_NOT_A_REQUEST : RPC_INTERNAL, error->message);
    visit_answer(visit, status, answer);
}

int mcp_endpoint(struct visit *visit, struct cloche_error *err)
{
    visit->label = "mcp";
    visit->refuse = refuse_as_rpc;
    if (visit_is_foreign(visit))
        return error_typed(err, -EACCES, "forbidden", "a page of another origin has sent this");
    if (!text_equal(visit->exchange->method, "POST"))
        return listen_or_end(visit, err);
    visit_collect(visit, on_body);
    return 0;
}
