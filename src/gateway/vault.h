/* Secrets: who may get them, and the TLS and HTTP in which they are handed over. */
#pragma once

#include <openssl/ssl.h>
#include <stdio.h>

#include "gateway/gateway.h"

struct hosts {
    struct destination *items;
    size_t count;
};

struct secret {
    const char *name;
    const char *placeholder;
    const char *value; /* NULL if it is a stored one that has been removed */
    unsigned places;
    json_t *headers;
    struct hosts hosts;
};

struct injection {
    const json_t *spec;
    json_t *uses; /* see injections_uses() */
    bool plain;   /* it is for HTTP without TLS */
    struct hosts hosts;
};

/* Never changes once it is open. New settings make a new one. */
struct vault {
    _Atomic size_t holders;
    json_t *settings; /* what the rest points into */
    struct secret secrets[MAX_SECRETS];
    size_t count;
    struct injection injections[MAX_INJECTIONS];
    size_t injection_count;
};

/* vault.c */

/* *out stays NULL if there are no secrets and no injections. For the main thread. */
MUST_CHECK int vault_open(struct gateway *gateway, json_t *settings, struct vault **out,
                          struct cloche_error *err);
/* The one that is in force, or NULL. */
struct vault *vault_hold(struct gateway *gateway);
void vault_release(struct vault *vault);
DEFINE_AUTO(struct vault, vault_release)
#define auto_vault AUTO(vault_release_at)

/* The host whose certificate is checked: the name that the sandbox has claimed, else its address.
 */
void vault_host(const struct route *route, char out[MAX_HOST_NAME + 1]);
/* plain is whether the connection is HTTP without TLS. */
bool secret_is_for(const struct secret *secret, const struct route *route, bool plain);
bool injection_is_for(const struct injection *injection, const struct route *route, bool plain);
bool vault_binds(struct gateway *gateway, const struct route *route, bool plain);
/* Gives a note, and returns true, if plain HTTP to a secret's host holds its placeholder. */
bool vault_warn_of_plain(struct connection *connection, const uint8_t *data, size_t size);

/* authority.c: the sandbox's own CA. */

/* Writes a new one's key, and then its certificate. */
bool authority_make(const char *sandbox, FILE *out);
struct authority *authority_read(const char *pem);
/* A server's side of TLS, with a certificate for host. Thread-safe. */
SSL *authority_impersonate(struct authority *self, const char *host);

/* intercept.c. early is what has been read from the sandbox already. */

MUST_CHECK int intercept(struct connection *connection, const struct buffer *early);
/* Plain HTTP: to its host, or with to_proxy to the proxy that outside_fd is connected to. */
MUST_CHECK int forward(struct connection *connection, const struct buffer *early, bool to_proxy);
