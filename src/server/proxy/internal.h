/* Shared by the parts of the port proxy, and with the fleet, which forwards requests as it does. */
#pragma once

#include <llhttp.h>

#include "server/proxy/proxy.h"

/* The sandbox's reply, as far as it has come. */
struct response {
    llhttp_t parser;
    struct buffer fields; /* names and values by turns, each ended by a NUL */
    size_t field_ends;
    size_t head_bytes;
    struct buffer body; /* that has yet to be passed on */
    unsigned status;    /* 0 until the head is whole */
    int64_t length;     /* or -1 */
    bool bodiless;      /* whatever its head says */
    bool ended;
    bool keeps_alive; /* it has ended, and the connection can take another request */
};

/* response.c */
void response_init(struct response *self, bool bodiless);
/* A size of 0 is the end of the connection. After a 101, the rest goes to body. */
MUST_CHECK int response_feed(struct response *self, const uint8_t *data, size_t size);
void response_clear(struct response *self);

/* tls.c */

struct ssl_st;
/* Free *out even after a failure. */
MUST_CHECK int tls_begin(int fd, int cancel_fd, struct ssl_st **out);
/* recv() and send(), through ssl unless that is NULL. To receive, give room for a whole record. */
ssize_t tls_receive(struct ssl_st *ssl, int fd, void *data, size_t size);
ssize_t tls_send(struct ssl_st *ssl, int fd, const void *data, size_t size);
void tls_free(struct ssl_st *ssl);

/* relay.c */

/* What a request is passed on to. */
struct upstream {
    int fd;             /* does not block */
    struct ssl_st *ssl; /* or NULL */
    /* Adds those of a response's fields that may pass to the visit's reply. */
    void (*pass_fields)(struct upstream *upstream, const struct buffer *fields);
    /* Words -ETIMEDOUT, -EPIPE, -EMSGSIZE or any other failure to get a response. */
    int (*explain)(struct upstream *upstream, int code, struct cloche_error *err);
    void (*release)(struct upstream *upstream, bool reusable);
    bool checks_caller; /* it ends a long reply itself once the caller's key is revoked */
};

/* Makes upstream the visit's work, to be released even after a failure. It needs no fd yet. */
MUST_CHECK int relay_prepare(struct visit *visit, struct upstream *upstream,
                             struct cloche_error *err);
/* start is the request's head, or with whole all of it. */
MUST_CHECK int relay_begin(struct visit *visit, const struct buffer *start, bool whole,
                           struct cloche_error *err);

/* heads.c */

#define OF_ONE_HOP                                                                            \
    "connection, keep-alive, proxy-authenticate, proxy-authorization, proxy-connection, te, " \
    "trailer, transfer-encoding, upgrade, content-length"
/* Has one node's proof to another, which no sandbox is to see. */
#define NODE_HEADER "Cloche-Node"

/* Reads the field of a response at *at, and moves that on. Returns false at the end. */
bool field_next(const struct buffer *fields, size_t *at, const char **name, const char **value);
void head_write_request(const struct visit *visit, const struct passage *passage,
                        struct buffer *out);
/* Adds the fields that may pass to the visit's reply. */
void head_pass_fields(struct visit *visit, const struct passage *passage,
                      const struct buffer *fields);
/* Finds the next cookie in a Cookie header, and moves *list on. Returns its length, or 0 at the
 * end. */
size_t cookie_next(const char **list, const char **cookie);
