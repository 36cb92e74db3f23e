/* cloche-opensandbox: the client of somebody else's OpenSandbox server, for one sandbox. Trusts
 * that sandbox's folder, which is its working directory. All that the server sends is hostile. */
#pragma once

#include <curl/curl.h>

#include "model/json.h"

enum { EXECD_PORT = 44772, EGRESS_PORT = 18080 };

struct client {
    const char *url; /* of the server, up to and with /v1 */
    const char *key; /* or NULL */
    json_t *request; /* that makes the sandbox */
    json_t *rental;  /* its "id" there, and by port the "headers" to send; NULL before it is made */
    CURLM *multi;    /* keeps connections; made at first use, so not before a fork */
};

/* http.c */
struct exchange {
    const char *method;
    const char *path;
    enum { TO_SERVER, TO_SANDBOX } scope; /* the second is below /sandboxes/ID */
    int port;                             /* unless 0, below the server's proxy for that port */
    const json_t *body;
    const struct buffer *file; /* to upload, with body as its metadata */
    int64_t timeout_ms;        /* 0 is the usual one */
    const int *cancel_fd;
    /* If set, takes a good answer as it comes. Returns 1 when it has heard enough. */
    int (*take)(struct exchange *exchange, const char *data, size_t size, struct cloche_error *err);

    bool sent;
    long status;
};
#define NO_TIMEOUT (-1)
/* A status other than 2xx fails. out, unless NULL, gets an object. */
MUST_CHECK int http_ask(struct client *client, struct exchange *exchange, json_t **out,
                        struct cloche_error *err);
/* Adds the server's own words to err, without the key. */
int http_quote(const struct client *client, const char *words, struct cloche_error *err);

/* execd.c */
struct execution {
    const char *script;
    const json_t *env;
    const int *cancel_fd;
    /* If set, returns 1 for a line of output that it takes. The rest are complaints. */
    int (*hear)(struct execution *execution, bool is_stderr, const char *line,
                struct cloche_error *err);
};
/* Fails unless the script exits with 0. One that is given up is interrupted. */
MUST_CHECK int execd_run(struct client *client, struct execution *execution,
                         struct cloche_error *err);

/* The verbs. Each returns an exit status, or a negative errno. */
#define VERB(name) MUST_CHECK int name(struct client *client, struct cloche_error *err)
/* lifecycle.c */
VERB(rental_start);
VERB(rental_stop);
VERB(rental_pause);
VERB(rental_resume);
VERB(rental_status);
VERB(rental_remove);
bool rental_is_paused(void);
/* link.c */
VERB(link_shell);

/* Whether text can stand in a URL as it is. It may be NULL. */
bool is_plain_id(const char *text);
/* Generated from link.sh. */
extern const char link_script[];
