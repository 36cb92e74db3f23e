/* The parts of a spec that say what the gateway puts into requests: secrets, and injections. */
#pragma once

#include "model/schema.h"

enum { MAX_SECRETS = 64, MAX_SECRET_BYTES = 16 << 10, MAX_SECRET_NAME = 128, MAX_INJECTIONS = 256 };

/* In a secret's headers. */
#define SECRET_SLOT "{value}"
#define PLACEHOLDER_PREFIX "cloche_secret_"

extern const struct field secret_fields[], injection_fields[];

int check_secret(const char *name, const json_t *secret, struct cloche_error *err);
int check_secret_value(const char *key, const json_t *value, struct cloche_error *err);
int check_stored_name(const char *key, const json_t *value, struct cloche_error *err);
int check_placeholder(const char *key, const json_t *value, struct cloche_error *err);
int check_injection(const char *key, const json_t *injection, struct cloche_error *err);
/* That a spec's injections and secrets fit together. */
MUST_CHECK int secrets_check(const json_t *spec, struct cloche_error *err);
/* That the value of spec's secret name can go where spec sends it. */
MUST_CHECK int secret_check_fit(const json_t *spec, const char *name, const char *value,
                                struct cloche_error *err);

/* Whether the sandbox needs a CA. */
bool spec_intercepts(const json_t *spec);
bool fits_in_header(const char *text);

/* Where in a request a placeholder is swapped for a value. */
enum { IN_HEADER = 1, IN_PATH = 2, IN_QUERY = 4, IN_BODY = 8 };
unsigned secret_places(const json_t *secret);
unsigned swap_places(const json_t *swap);

struct value_key {
    char text[MAX_SECRET_NAME + 40];
};

/* What a secret's value is kept under. One that an update gave has a key that no other has had, so
 * that a value is never used with the hosts of another. */
struct value_key secret_key(const char *name, const json_t *secret);

/* A part of an injected header, in which ${NAME} is a secret and $$ a dollar sign. */
struct piece {
    const char *text; /* NULL for a secret */
    size_t length;
    char secret[MAX_SECRET_NAME + 1];
};

/* Moves *rest on. Returns 1 with a piece, 0 at the end, or -EINVAL. */
int piece_next(const char **rest, struct piece *out);
/* The places that an array of injections puts each secret in, by its name. */
json_t *injections_uses(const json_t *injections);
/* Whether its methods and paths cover a request. */
bool injection_covers(const json_t *injection, const char *method, const char *target);
