/* Shared by the parts of the HTTP server. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <sys/queue.h>

#include "server/http/http.h"

/* libmicrohttpd's own timeout would count the time that a handler waits, and starts afresh with
 * each byte, so one thread of ours ends the connections whose time is up. */
struct connection {
    int fd;
    _Atomic int64_t deadline;
    LIST_ENTRY(connection) link;
};

struct listening {
    struct http_server *server;
    struct MHD_Daemon *daemon;
    bool secure;
};

struct http_server {
    const struct http_settings *settings;
    struct listening listeners[MAX_ADDRESSES];
    size_t count;
    int draining_fd;
    int stopping_fd;
    pthread_mutex_t mutex;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
    _Atomic size_t exchange_count;
    _Atomic bool draining;
};

struct transaction {
    struct exchange exchange;
    struct http_server *server;
    struct MHD_Connection *theirs;
    struct connection *connection;
    _Atomic int references;
    char method[24];
    bool handled;
    int cancel_fd;

    struct http_body body;
    int64_t credit_ms; /* how long the rest of the body may take */
    bool body_unread;

    struct MHD_Response *response;
    uint64_t response_bytes;
    bool queued;
    http_fill *fill;
    struct buffer pending;
    size_t sent; /* of pending */
    int filled;  /* what fill last returned */
    http_takeover *takeover;
    struct MHD_UpgradeResponseHandle *upgrade;
    int upgraded_fd;
};

static inline struct transaction *transaction_of(const struct exchange *exchange)
{
    return CONTAINER_OF(exchange, struct transaction, exchange);
}

/* request.c */
struct transaction *transaction_new(struct listening *listening, struct MHD_Connection *theirs,
                                    const char *target);
enum MHD_Result transaction_step(struct transaction *self, const char *method, const char *data,
                                 size_t *size);
/* When libmicrohttpd has done with it. */
void transaction_complete(struct transaction *self);
void transaction_release(struct transaction *self);

/* reply.c */
enum MHD_Result transaction_queue(struct transaction *self);
