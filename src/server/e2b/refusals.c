/* Errors, in the three forms that E2B has. */
#include "server/e2b/internal.h"

/* The SDKs choose an exception by these words. */
#define ABSENT "The sandbox was not found"
#define PORT_CLOSED "The sandbox is running, but the port is not open"

int refuse_absent(struct cloche_error *err)
{
    return error_typed(err, -ENOENT, "sandbox_not_found", ABSENT);
}

static bool is_absence(const struct cloche_error *error)
{
    return error_is(error, "sandbox_not_found") || error->code == -ESRCH;
}

static void answer(struct visit *visit, unsigned status, const char *message, json_t *more)
{
    auto_json json_t *body = json_pack("{s:i,s:s}", "code", (int)status, "message", message);
    json_object_update_new(body, more);
    visit_answer(visit, status, body);
}

void refuse_for_control(struct visit *visit, const struct cloche_error *error)
{
    unsigned status = error_status(error);
    /* The SDKs would send the request again after a 502. */
    answer(visit, status == 422 ? 400 : status == 502 ? 500 : status, error->message, NULL);
}

void refuse_for_sandbox(struct visit *visit, const struct cloche_error *error)
{
    struct port_name name = { 0 };
    bool named =
        e2b_names_sandbox(visit, &name) && utf8_is_valid(name.sandbox, strlen(name.sandbox));
    unsigned status = error_status(error);
    if (is_absence(error))
        answer(visit, 502, ABSENT, json_pack("{s:s*}", "sandboxId", named ? name.sandbox : NULL));
    else if (error->code == -ECONNREFUSED)
        answer(
            visit, 502, PORT_CLOSED,
            json_pack("{s:s*,s:i}", "sandboxId", named ? name.sandbox : NULL, "port", name.port));
    else
        answer(visit, status == 409 || status == 422 ? 400 : status, error->message, NULL);
}

/* The first row that has its type, or else its code. */
static const struct rpc_code {
    const char *type;
    int code;
    const char *name;
    unsigned status;
} rpc_codes[] = {
    { "unauthenticated", 0, "unauthenticated", 401 },
    { "route_not_found", 0, "unimplemented", 501 },
    { "unavailable", 0, "unavailable", 503 },
    { "stdin_closed", 0, "internal", 500 },
    { NULL, EINVAL, "invalid_argument", 400 },
    { NULL, ENOTDIR, "invalid_argument", 400 },
    { NULL, EISDIR, "invalid_argument", 400 },
    { NULL, ENAMETOOLONG, "invalid_argument", 400 },
    { NULL, ELOOP, "invalid_argument", 400 },
    { NULL, E2BIG, "invalid_argument", 400 },
    { NULL, ENOENT, "not_found", 404 },
    { NULL, EEXIST, "already_exists", 409 },
    { NULL, EACCES, "permission_denied", 403 },
    { NULL, EPERM, "permission_denied", 403 },
    { NULL, EROFS, "permission_denied", 403 },
    { NULL, EAGAIN, "resource_exhausted", 429 },
    { NULL, EOPNOTSUPP, "unimplemented", 501 },
    { NULL, ETIMEDOUT, "deadline_exceeded", 504 },
    { NULL, ECANCELED, "canceled", 499 },
    { NULL, 0, "internal", 500 },
};

static const struct rpc_code *code_of(const struct cloche_error *error)
{
    const struct rpc_code *row = rpc_codes;
    while (row->type ? !error_is(error, row->type) : row->code && row->code != -error->code)
        row++;
    return row;
}

json_t *rpc_describe_error(const struct cloche_error *error)
{
    return json_pack("{s:s,s:s}", "code", code_of(error)->name, "message", error->message);
}

void refuse_for_rpc(struct visit *visit, const struct cloche_error *error)
{
    auto_json json_t *described = rpc_describe_error(error);
    auto_buffer struct buffer frame = { 0 };
    if (is_absence(error)) {
        refuse_for_sandbox(visit, error);
    } else if (http_header_lists(visit->exchange, "Content-Type", RPC_STREAM_TYPE)) {
        rpc_write_end(&frame, error);
        http_reply(visit->exchange, 200, RPC_STREAM_TYPE, &frame);
        visit_guard_reply(visit);
    } else {
        visit_answer(visit, code_of(error)->status, described);
    }
}
