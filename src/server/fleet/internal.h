/* Shared by the parts that speak to other nodes. */
#pragma once

#include <sys/queue.h>

#include "server/fleet/fleet.h"
#include "server/proxy/internal.h"

/* A connection to another node. */
struct line {
    struct node_address to;
    int fd;             /* does not block */
    struct ssl_st *ssl; /* or NULL */
    int64_t idle_since_ms;
    TAILQ_ENTRY(line) link;
};

struct node {
    struct peers peers;
    struct server *server;
    int64_t lost_after_ms;
    int64_t idle_ms; /* how long a line is kept */
    pthread_mutex_t mutex;
    TAILQ_HEAD(line_list, line) idle; /* the last used first */
    size_t idle_count;
};

/* lines.c */

/* Waits a little for a node that is restarting, unless deadline is sooner. */
MUST_CHECK int line_take(struct node *node, const struct node_address *to, int cancel_fd,
                         int64_t deadline, struct line **out, struct cloche_error *err);
/* line may be NULL. It is closed unless it is reusable. */
void line_return(struct node *node, struct line *line, bool reusable);
void lines_expire(struct node *node);
MUST_CHECK int line_refuse(const char *name, const char *why, struct cloche_error *err);
MUST_CHECK int certificate_fingerprint(const char *pem, char out[FINGERPRINT_LENGTH + 1]);

/* proof.c */

struct claim {
    const char *method;
    const char *path;
    const char *query;
    const char *seat;
    unsigned hops;
    const char *client;    /* its address, or "" */
    const char *body_hash; /* of a call; "" for a request that has its caller's own credential */
};

/* Adds the header, with its line's end. */
void proof_write(const struct manager *manager, const char *to, const struct claim *claim,
                 struct buffer *out);
/* The hash that an admitted request's proof has, or NULL if it has none. */
const char *proof_body_hash(const struct visit *visit);

/* calls.c */
int node_call(struct peers *peers, const struct node_address *to, const json_t *message,
              const struct call *call, json_t **out, struct cloche_error *err);
