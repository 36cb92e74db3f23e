/* Answers in JSON, and refusals as problem details. The types and their statuses are kept for good.
 */
#include "base/text.h"
#include "server/door/door.h"

/* The first row that has its type, or else its code. */
static const struct {
    const char *type;
    int code;
    unsigned status;
} statuses[] = {
    { "unauthenticated", 0, 401 },
    { "method_not_allowed", 0, 405 },
    { "range_not_satisfiable", 0, 416 },
    { "precondition_required", 0, 428 },
    { "conflict", 0, 409 },
    { "unreachable", 0, 502 },
    { "transport_failed", 0, 502 },
    { "guest_command_failed", 0, 502 },
    { "not_set_up", 0, 409 },
    { "node_lost", 0, 409 },
    { "missing", 0, 409 },
    { "stopped_outside", 0, 409 },
    { "browser_crashed", 0, 409 },
    { "unavailable", 0, 503 },
    { NULL, EINVAL, 400 },
    { NULL, ENAMETOOLONG, 400 },
    { NULL, ELOOP, 400 },
    { NULL, EACCES, 403 },
    { NULL, EPERM, 403 },
    { NULL, EROFS, 403 },
    { NULL, ENOENT, 404 },
    { NULL, ETIMEDOUT, 408 },
    { NULL, EEXIST, 409 },
    { NULL, EBUSY, 409 },
    { NULL, ESRCH, 409 },
    { NULL, ENOTDIR, 409 },
    { NULL, EISDIR, 409 },
    { NULL, ENOTEMPTY, 409 },
    { NULL, ENXIO, 409 },
    { NULL, EXDEV, 409 },
    { NULL, EPIPE, 409 },
    { NULL, ERANGE, 410 },
    { NULL, ESTALE, 412 },
    { NULL, E2BIG, 413 },
    { NULL, EFBIG, 413 },
    { NULL, EOPNOTSUPP, 422 },
    { NULL, EBADMSG, 422 },
    { NULL, EAGAIN, 429 },
    { NULL, EMFILE, 503 },
    { NULL, ECANCELED, 503 },
    { NULL, ENOSPC, 507 },
    { NULL, EDQUOT, 507 },
};

unsigned error_status(const struct cloche_error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
        if (statuses[i].type ? error_is(error, statuses[i].type) : statuses[i].code == -error->code)
            return statuses[i].status;
    return 500;
}

json_t *problem_describe(const struct visit *visit, const struct cloche_error *error)
{
    char title[sizeof(error->type)];
    memcpy(title, error->type, sizeof(title));
    for (char *gap = title; (gap = strchr(gap, '_'));)
        *gap = ' ';
    return json_pack("{s:s+,s:s,s:i,s:s,s:s,s:s?,s:s,s:i}", "type",
                     "urn:cloche:problem:", error->type, "title", title, "status",
                     (int)error_status(error), "detail", error->message, "code", error->type,
                     "field", *error->field ? error->field : NULL, "request_id",
                     visit->exchange->id, "errno", -error->code);
}

void visit_guard_reply(struct visit *visit)
{
    http_add_header(visit->exchange, "Cache-Control", "no-store");
    http_add_header(visit->exchange, "X-Content-Type-Options", "nosniff");
    /* No door takes a cookie, so a page can do only what it has a key or a token for. */
    if (http_header(visit->exchange, "Origin")) {
        http_add_header(visit->exchange, "Access-Control-Allow-Origin", "*");
        http_add_header(visit->exchange, "Access-Control-Expose-Headers", "*");
    }
}

bool visit_answer_preflight(struct visit *visit)
{
    struct exchange *exchange = visit->exchange;
    const char *headers = http_header(exchange, "Access-Control-Request-Headers");
    if (!text_equal(exchange->method, "OPTIONS") ||
        !http_header(exchange, "Access-Control-Request-Method"))
        return false;
    http_reply(exchange, 204, NULL, NULL);
    visit_guard_reply(visit);
    http_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE");
    http_add_header(exchange, "Access-Control-Allow-Headers", "%s", headers ? headers : "*");
    http_add_header(exchange, "Access-Control-Max-Age", "7200");
    return true;
}

static void reply_json(struct visit *visit, unsigned status, const char *type, const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    json_write(value, &text);
    buffer_add_text(&text, "\n");
    http_reply(visit->exchange, status, type, &text);
    visit_guard_reply(visit);
}

void visit_answer(struct visit *visit, unsigned status, const json_t *value)
{
    reply_json(visit, status, "application/json", value);
}

void refuse_as_problem(struct visit *visit, const struct cloche_error *error)
{
    auto_json json_t *problem = problem_describe(visit, error);
    reply_json(visit, error_status(error), "application/problem+json", problem);
}

void visit_refuse(struct visit *visit, const struct cloche_error *error)
{
    if (visit->error.code)
        return;
    visit->error = *error;
    if (error->code == -ECANCELED && visit->server->service.stopping)
        error_typed(&visit->error, -ECANCELED, "unavailable",
                    "the server is stopping, which ends no sandbox and no command; ask again");
    /* Where the database is, and what is wrong with it, is for the log. */
    if (error->code == -ENOTCONN && error_is(error, "unavailable"))
        error_typed(
            &visit->error, -ENOTCONN, "unavailable",
            "the fleet's store cannot be reached, which ends no sandbox and no command; ask again");
    visit->refuse(visit, &visit->error);
    unsigned status = visit->exchange->status;
    if (status == 429 || status == 503)
        http_add_header(visit->exchange, "Retry-After", "%d", status == 429 ? 2 : 1);
    if (status == 401)
        http_add_header(visit->exchange, "WWW-Authenticate", "Bearer");
}

int visit_refuse_method(struct visit *visit, const char *allowed, struct cloche_error *err)
{
    error_typed(err, -EINVAL, "method_not_allowed", "this path takes %s", allowed);
    visit_refuse(visit, err);
    http_add_header(visit->exchange, "Allow", "%s", allowed);
    return -EINVAL;
}
