/* Shared by the parts of the port proxy. */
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

/* heads.c */
void head_write_request(const struct visit *visit, const struct passage *passage,
                        struct buffer *out);
/* Adds the fields that may pass to the visit's reply. */
void head_pass_fields(struct visit *visit, const struct passage *passage,
                      const struct buffer *fields);
/* Finds the next cookie in a Cookie header, and moves *list on. Returns its length, or 0 at the
 * end. */
size_t cookie_next(const char **list, const char **cookie);
