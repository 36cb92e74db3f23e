/* One request's way into a sandbox, on a connection of its own. */
#include "base/text.h"
#include "server/proxy/internal.h"

struct way_in {
    struct upstream upstream;
    struct visit *visit;
    struct passage passage;
    struct tunnel tunnel;
};

static struct way_in *self_of(const struct upstream *upstream)
{
    return CONTAINER_OF(upstream, struct way_in, upstream);
}

static void pass_fields(struct upstream *upstream, const struct buffer *fields)
{
    struct way_in *self = self_of(upstream);
    head_pass_fields(self->visit, &self->passage, fields);
    if (self->passage.on_reply)
        self->passage.on_reply(self->visit);
}

static int explain(struct upstream *upstream, int code, struct cloche_error *err)
{
    return error_typed(err, code == -ETIMEDOUT ? code : -EBADMSG, "unreachable",
                       "the program on port %u %s", self_of(upstream)->passage.port,
                       code == -ETIMEDOUT  ? "has stopped reading"
                       : code == -EPIPE    ? "closed the connection without an answer"
                       : code == -EMSGSIZE ? "answered with more than 32 KiB of headers"
                                           : "did not answer in HTTP");
}

static void release(struct upstream *upstream, bool reusable)
{
    (void)reusable;
    auto_free struct way_in *self = self_of(upstream);
    tls_free(upstream->ssl);
    tunnel_close(&self->tunnel);
}

static int secure(struct way_in *self, struct cloche_error *err)
{
    int r = self->tunnel.https
                ? tls_begin(self->tunnel.fd, self->visit->call.cancel_fd, &self->upstream.ssl)
                : 0;
    return r < 0 ? error_typed(
                       err, r, "unreachable",
                       "the program on port %u does not speak TLS, as https_ports says it does",
                       self->passage.port)
                 : 0;
}

int proxy_forward(struct visit *visit, const struct passage *passage, struct cloche_error *err)
{
    struct exchange *exchange = visit->exchange;
    if (exchange->method[strspn(exchange->method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")] ||
        text_equal(exchange->method, "CONNECT") || text_has_credential(passage->path))
        return error_say(err, -EINVAL, "that method, or a path with a key in it, is not passed on");
    struct way_in *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self =
        (struct way_in){ { -1, .pass_fields = pass_fields, .explain = explain, .release = release },
                         visit,
                         *passage,
                         NO_TUNNEL };
    if (relay_prepare(visit, &self->upstream, err) < 0 ||
        ops_dial(&visit->call, passage->sandbox, passage->port, &self->tunnel, err) < 0 ||
        secure(self, err) < 0)
        return negative(err->code);
    self->upstream.fd = self->tunnel.fd;
    if (*self->tunnel.host)
        self->passage.host = self->tunnel.host;
    auto_buffer struct buffer head = { 0 };
    head_write_request(visit, &self->passage, &head);
    return relay_begin(visit, &head, false, err);
}
