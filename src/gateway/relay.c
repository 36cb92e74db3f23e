/* Passing a connection's bytes both ways. A stream that turns out to be long moves through a pipe,
 * which spares it two copies; a short one is not worth the pipe. */
#include <poll.h>
#include <string.h>

#include "base/fd.h"
#include "gateway/inspector.h"
#include "gateway/vault.h"

enum { BUFFER_BYTES = 32 << 10, LONG_STREAM_BYTES = 256 << 10, PIPE_BYTES = 1 << 20 };
/* Pipes count against the user's quota, beyond which all of that user's new ones are tiny. */
enum { MAX_PIPES = 8, PIPE_IDLE_MS = 1000 };

struct direction {
    int from_fd;
    int to_fd;
    bool outward;
    struct inspector *inspector;
    const uint8_t *next; /* of the bytes that wait, unless they are in the pipe */
    size_t waiting;
    int pipe_fds[2];
    uint64_t total;
    bool ended;
    bool warned;
    uint8_t buffer[BUFFER_BYTES];
};

static void open_pipe(struct gateway *gateway, struct direction *self)
{
    if (++gateway->pipe_count <= MAX_PIPES && pipe2(self->pipe_fds, O_CLOEXEC | O_NONBLOCK) == 0 &&
        fcntl(self->pipe_fds[0], F_SETPIPE_SZ, PIPE_BYTES) >= 0)
        return;
    gateway->pipe_count--;
    close_fd(&self->pipe_fds[0]);
    close_fd(&self->pipe_fds[1]);
    self->total = 0;
}

static void close_pipe(struct gateway *gateway, struct direction *self)
{
    gateway->pipe_count -= self->pipe_fds[0] >= 0;
    close_fd(&self->pipe_fds[0]);
    close_fd(&self->pipe_fds[1]);
    self->total = 0;
}

static int push(struct connection *connection, struct direction *self)
{
    ssize_t done = self->next ? send(self->to_fd, self->next, self->waiting, MSG_NOSIGNAL)
                              : splice(self->pipe_fds[0], NULL, self->to_fd, NULL, self->waiting,
                                       SPLICE_F_NONBLOCK);
    if (done < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    self->next = self->next ? self->next + done : NULL;
    self->waiting -= (size_t)done;
    connection_count(connection, self->outward, (size_t)done);
    return 0;
}

static void notice_placeholder(struct connection *connection, struct direction *self)
{
    if (self->inspector && self->inspector->kind == STREAM_HTTP && !self->warned)
        self->warned = vault_warn_of_plain(connection, self->next, self->waiting);
}

static int pull(struct connection *connection, struct direction *self)
{
    bool inspected = self->inspector && !self->inspector->done;
    if (!inspected && self->total > LONG_STREAM_BYTES && self->pipe_fds[0] < 0)
        open_pipe(connection->gateway, self);
    bool piped = self->pipe_fds[0] >= 0;
    ssize_t got =
        piped ? splice(self->from_fd, NULL, self->pipe_fds[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)
              : recv(self->from_fd, self->buffer, sizeof(self->buffer), 0);
    if (got < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    int r =
        inspected ? connection_inspect(connection, self->inspector, self->buffer, (size_t)got) : 0;
    if (r < 0)
        return r;
    self->ended = got == 0;
    if (self->ended)
        return connection->cut                                           ? -ECONNABORTED
               : shutdown(self->to_fd, SHUT_WR) < 0 && errno != ENOTCONN ? -errno
                                                                         : 0;
    self->next = piped ? NULL : self->buffer;
    self->waiting = (size_t)got;
    self->total += (size_t)got;
    if (!piped)
        notice_placeholder(connection, self);
    return push(connection, self);
}

static short wanted(const struct direction *reading, const struct direction *writing)
{
    return (short)((reading->ended || reading->waiting ? 0 : POLLIN) |
                   (writing->waiting ? POLLOUT : 0));
}

static int step(struct connection *connection, struct direction *self, short from_events,
                short to_events)
{
    if (self->waiting)
        return to_events & ~POLLIN ? push(connection, self) : 0;
    return !self->ended && from_events & ~POLLOUT ? pull(connection, self) : 0;
}

/* Without its buffer, which need not be cleared. */
static void begin(struct direction *self, int from_fd, int to_fd)
{
    memset(self, 0, offsetof(struct direction, buffer));
    self->from_fd = from_fd;
    self->to_fd = to_fd;
    self->pipe_fds[0] = self->pipe_fds[1] = -1;
}

int relay(struct connection *connection, const struct buffer *early, struct inspector *inspector)
{
    struct direction out;
    struct direction in;
    begin(&out, connection->inside_fd, connection->outside_fd);
    begin(&in, connection->outside_fd, connection->inside_fd);
    out.outward = true;
    out.inspector = inspector;
    if (early && early->size) {
        out.next = early->data;
        out.waiting = early->size;
        notice_placeholder(connection, &out);
    }
    int r = 0;
    while (r == 0 && !(out.ended && in.ended)) {
        struct pollfd fds[] = { { out.from_fd, wanted(&out, &in) },
                                { in.from_fd, wanted(&in, &out) } };
        for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
            fds[i].fd = fds[i].events ? fds[i].fd : -1;
        bool piped = out.pipe_fds[0] >= 0 || in.pipe_fds[0] >= 0;
        int ready = poll(fds, ARRAY_SIZE(fds), piped ? PIPE_IDLE_MS : -1);
        if (ready == 0 && !out.waiting)
            close_pipe(connection->gateway, &out);
        if (ready == 0 && !in.waiting)
            close_pipe(connection->gateway, &in);
        if (ready <= 0)
            continue;
        r = connection->cut ? -ECONNABORTED : step(connection, &in, fds[1].revents, fds[0].revents);
        if (r == 0)
            r = step(connection, &out, fds[0].revents, fds[1].revents);
        /* A server that answers and hangs up, without reading it all, must still be heard. */
        if (r == -EPIPE && out.waiting && !in.ended) {
            out.waiting = 0;
            out.ended = true;
            r = 0;
        }
    }
    close_pipe(connection->gateway, &out);
    close_pipe(connection->gateway, &in);
    return r;
}
