/* What one node asks of another by itself: a message of JSON, answered by {result} or {error}. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "server/fleet/internal.h"

enum { READ_BYTES = 64 << 10 };

static int exchange(const struct line *line, const struct buffer *request, const struct call *call,
                    struct response *response)
{
    int64_t deadline = call_deadline(call);
    int r = 0;
    for (size_t done = 0; r == 0 && done < request->size;) {
        ssize_t sent = tls_send(line->ssl, line->fd, request->data + done, request->size - done);
        done += (size_t)GREATER(sent, 0);
        r = sent >= 0 ? 0 : errno == EAGAIN ? fd_wait(line->fd, POLLOUT, -1, deadline) : -EPIPE;
    }
    /* A caller who leaves does not end it: what it makes must be known, to be taken back. */
    while (r == 0 && !response->ended && (r = fd_wait(line->fd, POLLIN, -1, deadline)) == 0) {
        uint8_t data[READ_BYTES];
        ssize_t got = tls_receive(line->ssl, line->fd, data, sizeof(data));
        r = got >= 0 ? response_feed(response, data, (size_t)got) : errno == EAGAIN ? 0 : -EPIPE;
    }
    return r;
}

static int read_answer(const char *node, const struct response *response, json_t **out,
                       struct cloche_error *err)
{
    auto_json json_t *answer = json_read(response->body.data, response->body.size);
    const json_t *error = get_member(answer, "error");
    if (get_member(answer, "result")) {
        *out = json_incref(get_member(answer, "result"));
        return 0;
    }
    if (!get_text(error, "type") || !get_text(error, "message"))
        return error_typed(err, -EHOSTUNREACH, "unavailable", "the node '%s' refuses this one: %s",
                           node, get_text(answer, "detail") ? get_text(answer, "detail") : "");
    int code = negative(-(int)get_integer(answer, "errno", EIO));
    const char *type = get_text(error, "type");
    error_typed(err, code, type, "%s", get_text(error, "message"));
    return negative(error_blame(err, get_text(error, "field") ? get_text(error, "field") : ""));
}

int node_call(struct peers *peers, const struct node_address *to, const json_t *message,
              const struct call *call, json_t **out, struct cloche_error *err)
{
    struct node *node = CONTAINER_OF(peers, struct node, peers);
    auto_buffer struct buffer body = { 0 };
    auto_buffer struct buffer request = { 0 };
    json_write(message, &body);
    struct hash_hex hash = sha256_hex(body.data, body.size);
    buffer_add_format(&request,
                      "POST " NODE_CALL_PATH " HTTP/1.1\r\nHost: node\r\nContent-Length: %zu\r\n",
                      body.size);
    proof_write(call->manager, to->name.text,
                &(struct claim){ "POST", NODE_CALL_PATH, "", "", 1, "", hash.text }, &request);
    buffer_add_text(&request, "\r\n");
    buffer_add(&request, body.data, body.size);
    struct line *line = NULL;
    if (body.failed || request.failed)
        return error_oom(err);
    if (line_take(node, to, call->cancel_fd, call_deadline(call), &line, err) < 0)
        return negative(err->code);
    AUTO(response_clear) struct response response = { 0 };
    response_init(&response, false);
    int r = exchange(line, &request, call, &response);
    line_return(node, line, r == 0 && response.keeps_alive);
    return r < 0 ? line_refuse(to->name.text, "went away without an answer, and may have done it",
                               err)
                 : read_answer(to->name.text, &response, out, err);
}

static int refuse_stranger(struct cloche_error *err)
{
    return error_typed(err, -EACCES, "forbidden", "this is for the nodes of a fleet to call");
}

static void on_body(struct visit *visit)
{
    struct server *server = visit->server;
    struct cloche_error error;
    if (!secrets_equal(sha256_hex(visit->body.data, visit->body.size).text,
                       proof_body_hash(visit)) &&
        refuse_stranger(&error)) {
        visit_refuse(visit, &error);
        return;
    }
    auto_json json_t *message = json_read(visit->body.data, visit->body.size);
    auto_json json_t *result = NULL;
    int r = visit_watch_client(visit, false, &error);
    if (r == 0)
        r = ops_answer_node(server->manager, &server->service, message, visit->call.cancel_fd,
                            &result, &error);
    auto_json json_t *answer =
        r < 0 ? json_pack("{s:o,s:i}", "error", ops_error_to_json(&error), "errno", -r)
              : json_pack("{s:O}", "result", result);
    visit_answer(visit, 200, answer);
}

int node_take_call(struct visit *visit, struct cloche_error *err)
{
    visit->label = "node";
    if (!proof_body_hash(visit))
        return refuse_stranger(err);
    visit_collect(visit, on_body);
    return 0;
}
