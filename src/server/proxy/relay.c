/* Passing one request on over a connection, and its reply back. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "server/proxy/internal.h"

/* The reply cannot start before the request has ended, so this much of an early one is held. */
enum { READ_BYTES = 64 << 10, MAX_HELD_BYTES = 1 << 20 };

struct forwarding {
    struct visit *visit;
    struct upstream *upstream;
    struct response response;
    int failure; /* of reading the response */
    bool deaf;   /* the program takes no more of the request */
    bool whole;  /* all of the request has been sent */
    int64_t sent_bytes;
};

static struct forwarding *self_of(const struct exchange *exchange)
{
    return visit_of(exchange)->work;
}

static void release(void *work)
{
    struct forwarding *self = work;
    self->upstream->release(self->upstream, self->whole && self->response.keeps_alive);
    response_clear(&self->response);
}

static int recheck(const struct forwarding *self, struct cloche_error *err)
{
    return self->upstream->checks_caller ? 0 : visit_recheck(self->visit, err);
}

static int64_t next_beat(const struct forwarding *self)
{
    return self->upstream->checks_caller ? NO_DEADLINE : visit_next_beat(self->visit);
}

/* Returns what is ready of events. It looks up now and then to see that the key is still good. */
static int await(struct forwarding *self, short events, int64_t deadline, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    struct pollfd fds[] = { { self->upstream->fd, events }, { visit->call.cancel_fd, POLLIN } };
    while (!fds[0].revents) {
        if (recheck(self, err) < 0)
            return negative(err->code);
        if (deadline_left_ms(deadline) == 0)
            return negative(self->upstream->explain(self->upstream, -ETIMEDOUT, err));
        if (poll(fds, 2, deadline_left_ms(LESSER(deadline, next_beat(self)))) > 0 && fds[1].revents)
            return error_say(err, -ECANCELED, "the call was cancelled");
    }
    return fds[0].revents;
}

static void receive(struct forwarding *self)
{
    uint8_t data[READ_BYTES];
    ssize_t got = tls_receive(self->upstream->ssl, self->upstream->fd, data, sizeof(data));
    if (got >= 0 || errno != EAGAIN)
        self->failure = got < 0 ? -EPIPE : response_feed(&self->response, data, (size_t)got);
}

static int transmit(struct forwarding *self, const void *data, size_t size,
                    struct cloche_error *err)
{
    for (size_t done = 0; done < size && !self->deaf;) {
        ssize_t sent = tls_send(self->upstream->ssl, self->upstream->fd, (const char *)data + done,
                                size - done);
        done += (size_t)GREATER(sent, 0);
        self->deaf = sent < 0 && errno != EAGAIN;
        if (sent >= 0 || self->deaf)
            continue;
        int ready =
            await(self, self->response.body.size < MAX_HELD_BYTES ? POLLOUT | POLLIN : POLLOUT,
                  deadline_after(self->visit->exchange->settings->patience_ms), err);
        if (ready < 0)
            return ready;
        if (ready & POLLIN)
            receive(self);
        self->deaf = self->failure || self->response.ended;
    }
    return 0;
}

static int fill(struct exchange *exchange, struct buffer *out)
{
    struct forwarding *self = self_of(exchange);
    struct response *response = &self->response;
    struct cloche_error error;
    while (response->body.size == 0 && !response->ended && !self->failure) {
        if (await(self, POLLIN, NO_DEADLINE, &error) < 0)
            return negative(error.code);
        receive(self);
    }
    buffer_add(out, response->body.data, response->body.size);
    response->body.size = 0;
    return response->ended ? 0 : self->failure ? self->failure : 1;
}

/* Moves what it can one way. Returns false once that way has ended. */
static bool pump(struct pollfd *from, struct ssl_st *from_ssl, struct pollfd *to,
                 struct ssl_st *to_ssl, struct buffer *held)
{
    if (held->size == 0 && from->revents) {
        uint8_t *room = buffer_reserve(held, READ_BYTES);
        ssize_t got = room ? tls_receive(from_ssl, from->fd, room, READ_BYTES) : 0;
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return false;
        held->size = (size_t)GREATER(got, 0);
    }
    ssize_t sent = held->size ? tls_send(to_ssl, to->fd, held->data, held->size) : 0;
    buffer_drop_front(held, (size_t)GREATER(sent, 0));
    return sent >= 0 || errno == EAGAIN;
}

static void relay(struct exchange *exchange, int fd, struct buffer *inward)
{
    struct forwarding *self = self_of(exchange);
    struct buffer *outward = &self->response.body;
    struct cloche_error error;
    for (bool open = true; open && recheck(self, &error) == 0;) {
        short client = (short)((inward->size ? 0 : POLLIN) | (outward->size ? POLLOUT : 0));
        short program = (short)((outward->size ? 0 : POLLIN) | (inward->size ? POLLOUT : 0));
        struct pollfd fds[] = { { client ? fd : -1, client },
                                { program ? self->upstream->fd : -1, program },
                                { self->visit->call.cancel_fd, POLLIN } };
        poll(fds, ARRAY_SIZE(fds), deadline_left_ms(next_beat(self)));
        fds[0].fd = fd;
        fds[1].fd = self->upstream->fd;
        open = pump(&fds[0], NULL, &fds[1], self->upstream->ssl, inward) &&
               pump(&fds[1], self->upstream->ssl, &fds[0], NULL, outward) && !fds[2].revents;
    }
}

static int answer(struct forwarding *self, struct cloche_error *err)
{
    struct exchange *exchange = self->visit->exchange;
    const struct response *response = &self->response;
    self->whole = !self->deaf;
    while (!response->status && !self->failure) {
        if (await(self, POLLIN, NO_DEADLINE, err) < 0)
            return negative(err->code);
        receive(self);
    }
    if (!response->status || self->failure == -EMSGSIZE ||
        (response->status == 101 && !http_wants_websocket(exchange)))
        return self->upstream->explain(self->upstream, self->failure, err);
    if (response->status == 101)
        http_reply_upgrade(exchange, "websocket", relay);
    else
        http_reply_stream(exchange, response->status, NULL,
                          response->ended && !response->bodiless ? (int64_t)response->body.size
                                                                 : response->length,
                          fill);
    self->upstream->pass_fields(self->upstream, &response->fields);
    return 0;
}

static void end(struct exchange *exchange)
{
    struct cloche_error error;
    if ((exchange->length < 0 &&
         transmit(self_of(exchange), "0\r\n\r\n", strlen("0\r\n\r\n"), &error) < 0) ||
        answer(self_of(exchange), &error) < 0)
        visit_refuse(visit_of(exchange), &error);
}

static void take(struct exchange *exchange, const uint8_t *data, size_t size)
{
    struct forwarding *self = self_of(exchange);
    struct cloche_error error;
    char head[24];
    bool chunked = exchange->length < 0;
    int length = snprintf(head, sizeof(head), "%zx\r\n", size);
    self->sent_bytes += (int64_t)size;
    if (visit_check_upload(self->visit, self->sent_bytes, &error) < 0 ||
        transmit(self, head, chunked ? (size_t)length : 0, &error) < 0 ||
        transmit(self, data, size, &error) < 0 ||
        transmit(self, "\r\n", chunked ? 2 : 0, &error) < 0)
        visit_refuse(self->visit, &error);
}

int relay_prepare(struct visit *visit, struct upstream *upstream, struct cloche_error *err)
{
    struct exchange *exchange = visit->exchange;
    struct forwarding *self = visit_new_work(visit, sizeof(*self), release);
    if (!self) {
        upstream->release(upstream, false);
        return error_oom(err);
    }
    *self = (struct forwarding){ visit, upstream };
    response_init(&self->response, text_equal(exchange->method, "HEAD"));
    int r = visit_check_upload(visit, exchange->length, err);
    return r < 0 ? r : visit_watch_client(visit, http_wants_websocket(exchange), err);
}

int relay_begin(struct visit *visit, const struct buffer *start, bool whole,
                struct cloche_error *err)
{
    struct forwarding *self = visit->work;
    if (start->failed || transmit(self, start->data, start->size, err) < 0)
        return start->failed ? error_oom(err) : negative(err->code);
    if (whole)
        return answer(self, err);
    http_take_body(visit->exchange, (struct http_body){ take, end, .streams = true });
    return 0;
}
