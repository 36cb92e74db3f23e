/* Sending a caller's request to another node as it came, and the reply back as it comes. */
#include "base/clock.h"
#include "base/text.h"
#include "server/fleet/internal.h"

struct hop {
    struct upstream upstream;
    struct visit *visit;
    struct line *line;
};

static struct hop *self_of(const struct upstream *upstream)
{
    return CONTAINER_OF(upstream, struct hop, upstream);
}

static void write_field(void *out, const char *name, const char *value)
{
    if (!http_list_has(OF_ONE_HOP ", expect, x-request-id, " NODE_HEADER, name))
        buffer_add_format(out, "%s: %s\r\n", name, value);
}

static void write_head(const struct visit *visit, const struct buffer *body, struct buffer *out)
{
    const struct exchange *exchange = visit->exchange;
    const struct detour *detour = &visit->detour;
    buffer_add_format(out, "%s %s%s%s HTTP/1.1\r\nX-Request-Id: %s\r\n", exchange->method,
                      exchange->path, *exchange->query ? "?" : "", exchange->query, exchange->id);
    http_each_header(exchange, write_field, out);
    proof_write(visit->server->manager, detour->to.name.text,
                &(struct claim){ exchange->method, exchange->path, exchange->query, detour->seat,
                                 detour->hops + 1, exchange->peer, "" },
                out);
    if (!body && exchange->length < 0)
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (exchange->has_body || http_header(exchange, "Content-Length"))
        buffer_add_format(out, "Content-Length: %lld\r\n",
                          body ? (long long)body->size : (long long)exchange->length);
    buffer_add_text(out, http_wants_websocket(exchange)
                             ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                             : "\r\n");
    if (body)
        buffer_add(out, body->data, body->size);
}

static void pass_fields(struct upstream *upstream, const struct buffer *fields)
{
    const char *name = NULL;
    const char *value = NULL;
    for (size_t at = 0; field_next(fields, &at, &name, &value);)
        if (!http_list_has(OF_ONE_HOP ", x-request-id", name))
            http_add_header(self_of(upstream)->visit->exchange, name, "%s", value);
}

static int explain(struct upstream *upstream, int code, struct cloche_error *err)
{
    return line_refuse(self_of(upstream)->visit->detour.to.name.text,
                       code == -ETIMEDOUT ? "has stopped reading"
                                          : "went away without an answer, and may have done it",
                       err);
}

/* The other node lets go of the seat itself, if the request gets as far as using it. */
static void release(struct upstream *upstream, bool reusable)
{
    auto_free struct hop *self = self_of(upstream);
    struct visit *visit = self->visit;
    line_return(visit->server->node, self->line, reusable);
    if (*visit->detour.seat && visit->exchange->status >= 400)
        seat_release(visit->server->manager, visit->detour.seat);
}

static int forward(struct visit *visit, const struct buffer *body, struct cloche_error *err)
{
    struct hop *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct hop){ { -1, .pass_fields = pass_fields, .explain = explain, .release = release,
                            .checks_caller = true },
                          visit };
    if (relay_prepare(visit, &self->upstream, err) < 0 ||
        line_take(visit->server->node, &visit->detour.to, visit->call.cancel_fd, NO_DEADLINE,
                  &self->line, err) < 0)
        return negative(err->code);
    self->upstream.fd = self->line->fd;
    self->upstream.ssl = self->line->ssl;
    auto_buffer struct buffer head = { 0 };
    write_head(visit, body, &head);
    return relay_begin(visit, &head, body != NULL, err);
}

void node_forward(struct visit *visit, const struct buffer *body)
{
    struct cloche_error error;
    visit_start_over(visit);
    if (forward(visit, body, &error) < 0)
        visit_refuse(visit, &error);
}
