/* Secrets: who may get them, and the TLS and HTTP in which they are handed over. */
#pragma once

#include <openssl/ssl.h>
#include <stdio.h>

#include "gateway/gateway.h"

struct secret {
    const char *name;
    const char *placeholder;
    const char *value;
    unsigned places;
    json_t *headers;
    struct destination *hosts;
    size_t host_count;
};

/* Never changes once it is open. */
struct vault {
    json_t *kept; /* what the secrets point into */
    struct secret secrets[MAX_SECRETS];
    size_t count;
    SSL_CTX *upstream;
    struct authority *authority;
};

/* vault.c */

/* *out stays NULL if there are no secrets. */
MUST_CHECK int vault_open(const json_t *settings, json_t *values, struct vault **out,
                          struct cloche_error *err);
/* The host whose certificate is checked: the name that the sandbox has claimed, else its address.
 */
void vault_host(const struct route *route, char out[MAX_HOST_NAME + 1]);
bool secret_is_for(const struct secret *secret, const struct route *route);
/* Accepts NULL. */
bool vault_binds(const struct vault *vault, const struct route *route);
/* Gives a note, and returns true, if plain HTTP to a secret's host holds its placeholder. */
bool vault_warn_of_plain(struct connection *connection, const uint8_t *data, size_t size);

/* authority.c: the sandbox's own CA. */

struct authority;
/* Writes a new one's key, and then its certificate. */
bool authority_make(const char *sandbox, FILE *out);
struct authority *authority_read(int fd);
/* A server's side of TLS, with a certificate for host. Thread-safe. */
SSL *authority_impersonate(struct authority *self, const char *host);

/* intercept.c. early is what has been read from the sandbox already. */

MUST_CHECK int intercept(struct connection *connection, const struct buffer *early);
/* Plain HTTP, to the proxy that outside_fd is connected to. */
MUST_CHECK int forward(struct connection *connection, const struct buffer *early);
