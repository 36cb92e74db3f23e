/* One request, from its first line to its end. */
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "model/address.h"
#include "server/http/internal.h"

#define ID_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
/* A refused body up to this size is read, so that the connection can be used again. */
enum { MAX_DRAINED_BYTES = 64 << 10, LINGER_MS = 5000 };

const char *http_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(transaction_of(exchange)->theirs, MHD_HEADER_KIND, name);
}

struct visitor {
    void (*visit)(void *context, const char *name, const char *value);
    void *context;
};

static enum MHD_Result pass_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    const struct visitor *visitor = context;
    visitor->visit(visitor->context, name, value ? value : "");
    return MHD_YES;
}

void http_each_header(const struct exchange *exchange,
                      void (*visit)(void *context, const char *name, const char *value),
                      void *context)
{
    MHD_get_connection_values(transaction_of(exchange)->theirs, MHD_HEADER_KIND, pass_header,
                              &(struct visitor){ visit, context });
}

bool http_list_has(const char *list, const char *word)
{
    for (; list; list = strchr(list, ',')) {
        list += strspn(list, ", \t");
        if (strcspn(list, ",; \t") == strlen(word) && strncasecmp(list, word, strlen(word)) == 0)
            return true;
    }
    return false;
}

bool http_header_lists(const struct exchange *exchange, const char *name, const char *word)
{
    return http_list_has(http_header(exchange, name), word);
}

int http_cancel_fd(struct exchange *exchange, bool resumable)
{
    struct transaction *self = transaction_of(exchange);
    if (self->cancel_fd >= 0)
        return self->cancel_fd;
    auto_close int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0 ||
        epoll_ctl(fd, EPOLL_CTL_ADD, self->connection->fd, &(struct epoll_event){ EPOLLRDHUP }) <
            0 ||
        epoll_ctl(fd, EPOLL_CTL_ADD,
                  resumable ? self->server->draining_fd : self->server->stopping_fd,
                  &(struct epoll_event){ EPOLLIN }) < 0)
        return negative(-errno);
    return self->cancel_fd = take_fd(&fd);
}

void http_take_body(struct exchange *exchange, struct http_body body)
{
    transaction_of(exchange)->body = body;
}

struct transaction *transaction_new(struct listening *listening, struct MHD_Connection *theirs,
                                    const char *target)
{
    const struct http_settings *settings = listening->server->settings;
    struct connection *connection =
        MHD_get_connection_info(theirs, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    auto_free struct transaction *self = malloc(sizeof(*self));
    char *path = self && connection && target ? strdup(target) : NULL;
    if (!path)
        return NULL;
    char *query = path;
    strsep(&query, "?");
    *self = (struct transaction){ { settings, self->method, path, query ? query : "",
                                    .secure = listening->secure, .started_us = clock_wall_us() },
                                  listening->server,
                                  theirs,
                                  connection,
                                  1,
                                  .cancel_fd = -1,
                                  .credit_ms = settings->patience_ms };
    connection->deadline = LESSER(connection->deadline, deadline_after(settings->patience_ms / 3));
    return take_ptr(&self);
}

struct head {
    unsigned framings;
    unsigned hosts;
    unsigned credentials;
    bool garbled;
};

static void survey(void *context, const char *name, const char *value)
{
    struct head *head = context;
    head->framings +=
        strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    head->hosts += strcasecmp(name, "Host") == 0;
    head->credentials += strcasecmp(name, "Authorization") == 0;
    head->garbled |=
        !*name || name[strspn(name, ID_LETTERS "!#$%&'*+^`|~")] || strpbrk(value, "\r\n");
}

/* libmicrohttpd would pick one reading, and a proxy in front of it might pick another. */
static const char *find_fault(struct exchange *exchange)
{
    struct head head = { 0 };
    http_each_header(exchange, survey, &head);
    const char *coding = http_header(exchange, "Transfer-Encoding");
    const char *length = http_header(exchange, "Content-Length");
    uint64_t bytes = 0;
    bool counted = !length || text_to_u64(length, INT64_MAX, &bytes) == 0;
    exchange->length = coding ? -1 : (int64_t)bytes;
    exchange->has_body = exchange->length != 0;
    if (head.framings > 1 || !counted || (coding && strcasecmp(coding, "chunked") != 0))
        return "give the body's length once: by Content-Length, or by Transfer-Encoding: chunked";
    if (head.hosts > 1 || head.credentials > 1 || head.garbled)
        return "a header is malformed, or is given twice";
    bool plain = *exchange->path == '/';
    for (int part = 0; part < 2; part++)
        for (const char *letter = part ? exchange->query : exchange->path; *letter; letter++)
            plain &= (uint8_t)*letter > ' ' && *letter != 0x7f;
    return plain ? NULL
                 : "the target must be a path, with its spaces and control characters escaped";
}

static void identify(struct transaction *self)
{
    struct exchange *exchange = &self->exchange;
    const char *given = http_header(exchange, "X-Request-Id");
    if (!given || !*given || given[strspn(given, ID_LETTERS)] ||
        text_format(exchange->id, sizeof(exchange->id), "%s", given) < 0)
        BEST_EFFORT(random_hex(exchange->id, 25));
    const struct sockaddr *peer =
        MHD_get_connection_info(self->theirs, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    bool by_network = peer && (peer->sa_family == AF_INET || peer->sa_family == AF_INET6);
    struct endpoint endpoint = by_network ? endpoint_from_socket(peer) : (struct endpoint){ 0 };
    snprintf(exchange->peer, sizeof(exchange->peer), "%s",
             by_network ? address_format(&endpoint.address).text : "unix");
}

static enum MHD_Result begin(struct transaction *self, const char *method)
{
    struct exchange *exchange = &self->exchange;
    snprintf(self->method, sizeof(self->method), "%s", method);
    self->handled = true;
    self->server->exchange_count++;
    identify(self);
    exchange->fault = find_fault(exchange);
    exchange->settings->handle(exchange);
    /* A reply at this point also ends the connection. */
    self->body_unread =
        exchange->fault || (exchange->status && exchange->has_body &&
                            (exchange->length < 0 || exchange->length > MAX_DRAINED_BYTES ||
                             http_header(exchange, "Expect")));
    return self->body_unread ? transaction_queue(self) : MHD_YES;
}

/* Unless it streams, a body must come at a kilobyte a second. libmicrohttpd cannot reply in the
 * midst of one, so a refused one has what time is left to end. */
static void take(struct transaction *self, const char *data, size_t size)
{
    struct exchange *exchange = &self->exchange;
    int64_t patience_ms = exchange->settings->patience_ms;
    if (exchange->status || !self->body.take)
        return;
    self->credit_ms =
        self->body.streams ? patience_ms : LESSER(self->credit_ms + (int64_t)size, patience_ms);
    self->body.take(exchange, (const uint8_t *)data, size);
}

enum MHD_Result transaction_step(struct transaction *self, const char *method, const char *data,
                                 size_t *size)
{
    if (self->handled)
        self->credit_ms = self->connection->deadline - clock_now_ms();
    self->connection->deadline = NO_DEADLINE;
    if (self->handled && *size == 0) {
        if (!self->exchange.status && self->body.end)
            self->body.end(&self->exchange);
        return transaction_queue(self);
    }
    enum MHD_Result result = MHD_YES;
    if (self->handled)
        take(self, data, *size);
    else
        result = begin(self, method);
    *size = 0;
    if (!self->queued)
        self->connection->deadline = clock_now_ms() + self->credit_ms;
    return result;
}

/* Closing with bytes unread would reset the connection, and the client would lose the reply. */
static void linger(const struct transaction *self)
{
    int fd = self->connection->fd;
    int64_t deadline = deadline_after(LESSER(LINGER_MS, self->exchange.settings->patience_ms));
    if (!self->exchange.secure)
        shutdown(fd, SHUT_WR);
    char ignored[64 << 10];
    while (deadline_left_ms(deadline) > 0 &&
           fd_wait(fd, POLLIN, self->server->draining_fd, deadline) == 0 &&
           recv(fd, ignored, sizeof(ignored), MSG_DONTWAIT) > 0)
        continue;
}

void transaction_complete(struct transaction *self)
{
    if (self->body_unread)
        linger(self);
    /* Longer than the usual balancer keeps an idle connection, so that it is the one to close. */
    self->connection->deadline =
        self->upgrade ? NO_DEADLINE : deadline_after(self->exchange.settings->patience_ms * 5 / 2);
    transaction_release(self);
}

void transaction_release(struct transaction *self)
{
    if (--self->references > 0)
        return;
    if (self->handled)
        self->exchange.settings->finish(&self->exchange);
    if (self->response)
        MHD_destroy_response(self->response);
    close_fd(&self->cancel_fd);
    buffer_clear(&self->pending);
    self->server->exchange_count -= self->handled;
    free(self->exchange.path);
    free(self);
}
