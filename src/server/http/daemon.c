/* Starting and stopping libmicrohttpd, and the time that each connection has. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/http/internal.h"

/* The pool holds a request's head, and so bounds it. */
enum { POOL_BYTES = 64 << 10, STACK_BYTES = 1 << 20, LAST_CHANCE_MS = 2000 };

static void add_connection(struct http_server *server, struct MHD_Connection *theirs, void **out)
{
    struct connection *self = malloc(sizeof(*self));
    if (!self)
        return;
    self->fd = MHD_get_connection_info(theirs, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    self->deadline = deadline_after(server->settings->patience_ms / 3);
    /* A client whose machine has gone is found out, even while nothing is sent to it. */
    int seconds = (int)GREATER(server->settings->patience_ms / 1000, 1);
    BEST_EFFORT(setsockopt(self->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)));
    BEST_EFFORT(setsockopt(self->fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(int)));
    BEST_EFFORT(
        setsockopt(self->fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ seconds / 3 + 1 }, sizeof(int)));
    BEST_EFFORT(
        setsockopt(self->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ 2000 * seconds }, sizeof(int)));
    pthread_mutex_lock(&server->mutex);
    LIST_INSERT_HEAD(&server->connections, self, link);
    server->connection_count++;
    pthread_mutex_unlock(&server->mutex);
    *out = self;
}

static void on_connection(void *context, struct MHD_Connection *theirs, void **state,
                          enum MHD_ConnectionNotificationCode what)
{
    struct http_server *server = ((struct listening *)context)->server;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        add_connection(server, theirs, state);
        return;
    }
    auto_free struct connection *self = take_ptr(state);
    if (!self)
        return;
    pthread_mutex_lock(&server->mutex);
    LIST_REMOVE(self, link);
    server->connection_count--;
    pthread_mutex_unlock(&server->mutex);
}

static void *watch_deadlines(void *argument)
{
    struct http_server *server = argument;
    for (;;) {
        usleep((useconds_t)LESSER(server->settings->patience_ms / 10, 1000) * 1000);
        int64_t now = clock_now_ms();
        struct connection *each = NULL;
        pthread_mutex_lock(&server->mutex);
        LIST_FOREACH(each, &server->connections, link)
            if (each->deadline < now)
                shutdown(each->fd, SHUT_RDWR);
        pthread_mutex_unlock(&server->mutex);
    }
    return NULL;
}

/* This alone sees the target before its escapes are undone. */
static void *on_target(void *context, const char *target, struct MHD_Connection *theirs)
{
    return transaction_new(context, theirs, target);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *theirs, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **state)
{
    (void)context, (void)theirs, (void)url, (void)version;
    return *state ? transaction_step(*state, method, data, size) : MHD_NO;
}

static void on_completion(void *context, struct MHD_Connection *theirs, void **state,
                          enum MHD_RequestTerminationCode why)
{
    (void)context, (void)theirs, (void)why;
    if (*state)
        transaction_complete(take_ptr(state));
}

static int start_one(struct listening *listening, int fd, struct cloche_error *err)
{
    const struct http_settings *settings = listening->server->settings;
    struct MHD_OptionItem tls[] = {
        { MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)settings->certificate },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)settings->private_key },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2" },
        { MHD_OPTION_END },
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_ALLOW_UPGRADE | (listening->secure ? MHD_USE_TLS : 0);
    listening->daemon = MHD_start_daemon(
        flags, 0, NULL, NULL, on_request, NULL, MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, listening, MHD_OPTION_NOTIFY_COMPLETED,
        on_completion, NULL, MHD_OPTION_NOTIFY_CONNECTION, on_connection, listening,
        MHD_OPTION_CONNECTION_LIMIT, settings->max_connections, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        (size_t)POOL_BYTES, MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES, MHD_OPTION_ARRAY,
        listening->secure ? tls : tls + ARRAY_SIZE(tls) - 1, MHD_OPTION_END);
    return listening->daemon ? 0 : error_errno(err, "start serving");
}

int http_check(const struct http_settings *settings, struct cloche_error *err)
{
    if (!settings->certificate)
        return 0;
    struct MHD_Daemon *trial =
        MHD_start_daemon(MHD_USE_TLS | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request, NULL,
                         MHD_OPTION_HTTPS_MEM_CERT, settings->certificate, MHD_OPTION_HTTPS_MEM_KEY,
                         settings->private_key, MHD_OPTION_END);
    if (!trial)
        return error_say(err, -EINVAL,
                         "cannot serve with that certificate and key; give both as PEM, the key "
                         "matching and without a passphrase");
    MHD_stop_daemon(trial);
    return 0;
}

int http_start(const struct http_settings *settings, const struct http_address *addresses,
               size_t count, struct http_server **out, struct cloche_error *err)
{
    struct http_server *server = count > MAX_ADDRESSES ? NULL : malloc(sizeof(*server));
    if (!server)
        return error_oom(err);
    *out = server;
    *server =
        (struct http_server){ settings, .count = count, .draining_fd = eventfd(0, EFD_CLOEXEC),
                              .stopping_fd = eventfd(0, EFD_CLOEXEC),
                              .mutex = PTHREAD_MUTEX_INITIALIZER };
    int r =
        server->stopping_fd < 0 ? negative(-errno) : thread_start(NULL, watch_deadlines, server);
    if (r < 0)
        return error_set(err, r, "start serving");
    for (size_t i = 0; r == 0 && i < count; i++) {
        server->listeners[i] =
            (struct listening){ server, .secure = settings->certificate && !addresses[i].is_unix };
        r = start_one(&server->listeners[i], addresses[i].fd, err);
    }
    return r;
}

static void await_exchanges(const struct http_server *server, int64_t timeout_ms)
{
    struct backoff backoff = { .deadline = clock_now_ms() + timeout_ms };
    while (server->exchange_count > 0 && backoff_pause(&backoff))
        continue;
}

size_t http_stop(struct http_server *server, int64_t grace_ms)
{
    server->draining = true;
    /* Shut and not closed, since its thread may still be polling it. That frees the port. */
    for (size_t i = 0; i < server->count; i++)
        shutdown(MHD_quiesce_daemon(server->listeners[i].daemon), SHUT_RDWR);
    eventfd_write(server->draining_fd, 1);
    await_exchanges(server, grace_ms);
    eventfd_write(server->stopping_fd, 1);
    await_exchanges(server, LAST_CHANCE_MS);
    return server->exchange_count;
}

struct http_counts http_count(struct http_server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct http_counts counts = { server->connection_count, server->exchange_count };
    pthread_mutex_unlock(&server->mutex);
    return counts;
}
