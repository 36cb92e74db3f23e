/* The parts of a spec that are about the network: its policy, its ports and its secrets. */
#pragma once

#include "model/policy.h"
#include "model/schema.h"

enum { MAX_RULES = 4096, MAX_PORTS = 64, MAX_SECRETS = 64, MAX_SECRET_BYTES = 16 << 10 };

/* In a secret's headers. */
#define SECRET_SLOT "{value}"
#define PLACEHOLDER_PREFIX "cloche_secret_"

#define PORT_SLOT "{port}"

extern const struct field ingress_fields[];
extern const struct field network_fields[], port_fields[], secret_fields[];

int check_destination(const char *key, const json_t *value, struct cloche_error *err);
int check_secret(const char *name, const json_t *secret, struct cloche_error *err);

/* Where in a request a secret's placeholder is swapped for its value. */
enum { IN_HEADER = 1, IN_PATH = 2, IN_QUERY = 4, IN_BODY = 8 };
unsigned secret_places(const json_t *secret);

/* http://[USER:PASSWORD@]HOST[:PORT] */
struct proxy_url {
    char credentials[512]; /* as they are written, or "" */
    char host[MAX_HOST_NAME + 1];
    uint16_t port;
    char shown[MAX_HOST_NAME + 20]; /* the URL without credentials */
};

MUST_CHECK int proxy_url_parse(const char *text, struct proxy_url *out, struct cloche_error *err);
