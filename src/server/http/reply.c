/* Replies: whole, from a file, streamed, or an upgrade. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/thread.h"
#include "server/http/internal.h"

enum { BLOCK_BYTES = 64 << 10, SLOWEST_BYTES_PER_MS = 16 };

static void set_reply(struct exchange *exchange, unsigned status, const char *type,
                      struct MHD_Response *response, uint64_t bytes)
{
    struct transaction *self = transaction_of(exchange);
    if (self->response)
        MHD_destroy_response(self->response);
    exchange->status = status;
    self->response = response;
    self->response_bytes = bytes;
    self->takeover = NULL;
    if (type)
        http_add_header(exchange, "Content-Type", "%s", type);
}

void http_withdraw_reply(struct exchange *exchange)
{
    set_reply(exchange, 0, NULL, NULL, 0);
}

void http_add_header(struct exchange *exchange, const char *name, const char *format, ...)
{
    struct transaction *self = transaction_of(exchange);
    auto_free char *value = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&value, format, args);
    va_end(args);
    if (length < 0)
        value = NULL;
    else if (self->response)
        MHD_add_response_header(self->response, name, value);
}

void http_reply(struct exchange *exchange, unsigned status, const char *type, struct buffer *body)
{
    auto_buffer struct buffer taken = body ? *body : (struct buffer){ 0 };
    if (body)
        *body = (struct buffer){ 0 };
    struct MHD_Response *response =
        taken.failed
            ? NULL
            : MHD_create_response_from_buffer(taken.size, taken.data, MHD_RESPMEM_MUST_FREE);
    set_reply(exchange, status, type, response, taken.size);
    if (response)
        taken.data = NULL;
}

void http_reply_file(struct exchange *exchange, unsigned status, const char *type, int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    struct MHD_Response *response =
        size < 0 ? NULL : MHD_create_response_from_fd64((uint64_t)size, fd);
    if (!response)
        close_fd(&fd);
    set_reply(exchange, status, type, response, (uint64_t)size);
}

static ssize_t read_body(void *context, uint64_t position, char *out, size_t size)
{
    (void)position;
    struct transaction *self = context;
    self->connection->deadline = NO_DEADLINE;
    while (self->sent == self->pending.size && self->filled > 0) {
        self->sent = self->pending.size = 0;
        self->filled = self->fill(&self->exchange, &self->pending);
        self->filled = self->pending.failed ? -ENOMEM : self->filled;
    }
    self->connection->deadline = deadline_after(2 * self->exchange.settings->patience_ms);
    size = self->pending.failed ? 0 : LESSER(size, self->pending.size - self->sent);
    if (size == 0)
        return self->filled < 0 ? MHD_CONTENT_READER_END_WITH_ERROR
                                : MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(out, self->pending.data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

void http_reply_stream(struct exchange *exchange, unsigned status, const char *type, int64_t size,
                       http_fill *fill)
{
    struct transaction *self = transaction_of(exchange);
    self->fill = fill;
    self->filled = 1;
    set_reply(exchange, status, type,
              MHD_create_response_from_callback(size < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)size,
                                                BLOCK_BYTES, read_body, self, NULL),
              0);
}

static void *run_takeover(void *argument)
{
    struct transaction *self = argument;
    struct MHD_UpgradeResponseHandle *upgrade = self->upgrade;
    if (fd_set_nonblocking(self->upgraded_fd) >= 0)
        self->takeover(&self->exchange, self->upgraded_fd, &self->pending);
    transaction_release(self);
    MHD_upgrade_action(upgrade, MHD_UPGRADE_ACTION_CLOSE);
    return NULL;
}

/* With TLS, the connection's own thread is needed to carry the bytes, so this must return. */
static void on_upgrade(void *context, struct MHD_Connection *theirs, void *state, const char *early,
                       size_t early_size, MHD_socket fd, struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)theirs, (void)state;
    struct transaction *self = context;
    buffer_add(&self->pending, early, early_size);
    self->upgrade = upgrade;
    self->upgraded_fd = fd;
    self->references++;
    if (thread_start(NULL, run_takeover, self) < 0) {
        self->references--;
        MHD_upgrade_action(upgrade, MHD_UPGRADE_ACTION_CLOSE);
    }
}

void http_reply_upgrade(struct exchange *exchange, const char *protocol, http_takeover *run)
{
    struct transaction *self = transaction_of(exchange);
    set_reply(exchange, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
              MHD_create_response_for_upgrade(on_upgrade, self), 0);
    self->takeover = run;
    http_add_header(exchange, "Upgrade", "%s", protocol);
}

enum MHD_Result transaction_queue(struct transaction *self)
{
    struct exchange *exchange = &self->exchange;
    if (self->queued || !self->response)
        return self->queued ? MHD_YES : MHD_NO;
    self->queued = true;
    http_add_header(exchange, "X-Request-Id", "%s", exchange->id);
    if (self->server->draining && !self->takeover)
        http_add_header(exchange, "Connection", "close");
    self->connection->deadline = deadline_after(
        exchange->settings->patience_ms + (int64_t)(self->response_bytes / SLOWEST_BYTES_PER_MS));
    return MHD_queue_response(self->theirs, exchange->status, self->response);
}
