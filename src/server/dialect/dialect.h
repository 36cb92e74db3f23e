/* What the doors that speak other products' protocols share. They only translate to operations. */
#pragma once

#include "base/text.h"
#include "server/door/door.h"

struct parley;
#define PARLEY_HANDLER(name) int name(struct parley *self, struct cloche_error *err)

enum body_use {
    BODY_JSON,   /* read whole into body, which is {} if there is none */
    BODY_BYTES,  /* read whole into the visit's body */
    BODY_STREAM, /* the handler is called once the head has come */
};

/* A table of these ends with an empty row. */
struct dialect_route {
    const char *route; /* "METHOD /path/{part}" */
    const char *label; /* for the log and the metrics */
    PARLEY_HANDLER((*handle));
    enum body_use body;
    bool resumable; /* a server that is stopping ends it at once */
};

/* One request in a dialect. */
struct parley {
    struct visit *visit;
    const struct dialect_route *route;
    json_t *parts; /* of the path, by name */
    json_t *query; /* for each name, an array of its values; each is a bytes argument */
    json_t *body;
    json_t *sandbox; /* borrowed; for a door that has looked it up */
    json_t *kept;
    struct stream *stream; /* closed at the end */
    void *state;           /* the handler's */
    void (*release)(void *state);

    /* relay.c */
    const struct wording *wording;
    int64_t beat_ms;  /* the longest silence, or 0 */
    int64_t deadline; /* for the whole reply, or 0 */
    int64_t spoke_ms;
    bool begun;

    /* intake.c */
    const struct intake *intake;
    struct inflow *inflow;
};

/* parley.c */

/* The first row that fits, or NULL. With method NULL, any method does. */
const struct dialect_route *dialect_find(const struct dialect_route *routes, const char *method,
                                         const char *path);
/* Makes the visit's work, and reads the path and the query. */
MUST_CHECK int parley_begin(struct visit *visit, const struct dialect_route *routes,
                            const char *path, struct parley **out, struct cloche_error *err);
/* Once the caller is admitted: reads the body, and calls the handler. */
MUST_CHECK int parley_proceed(struct parley *self, struct cloche_error *err);

/* Takes over value, which may be NULL, and returns it. It lasts as long as the request. */
json_t *parley_keep(struct parley *self, json_t *value);
/* Zeroed memory that release, unless it is NULL, is given at the end. */
void *parley_new_state(struct parley *self, size_t size, void (*release)(void *state));
/* The first value of that name in the query, if it is text; or NULL. */
const char *parley_query(const struct parley *self, const char *name);
/* The same as a whole number from least to most. *out is left as it is if there is none. */
MUST_CHECK int parley_number(const struct parley *self, const char *name, int64_t least,
                             int64_t most, int64_t *out, struct cloche_error *err);

/* Each of these takes over args or value, and reads NULL as a failure to make it. */

/* Runs an operation. The result is kept; NULL is a failure. */
json_t *parley_ask(struct parley *self, const char *operation, json_t *args,
                   struct cloche_error *err);
/* Starts one as the parley's stream, in place of any other. */
MUST_CHECK int parley_open(struct parley *self, const char *operation, json_t *args,
                           struct cloche_error *err);
MUST_CHECK int parley_answer(struct parley *self, unsigned status, json_t *value,
                             struct cloche_error *err);
/* With no body. Returns 0. */
int parley_acknowledge(struct parley *self, unsigned status);

/* update.c: has compose turn the parley's sandbox into the arguments of an update, and applies
 * those; afresh if the sandbox has changed meanwhile. The parley then has the new record. */
MUST_CHECK int parley_update(struct parley *self,
                             int (*compose)(struct parley *self, json_t *changes,
                                            struct cloche_error *err),
                             struct cloche_error *err);

/* secrets.c */

struct secret_name {
    char text[128];
};

/* What a spec calls the secret that a dialect calls name, which may be any text. */
struct secret_name secret_name_for(const char *prefix, const char *name);
/* Has an update's changes remove those of the sandbox's secrets that have the prefix. */
MUST_CHECK int secrets_drop(const json_t *sandbox, const char *prefix, json_t *changes);

/* relay.c */

/* How a stream is written. Each adds to out; event and failure then return as http_fill does. */
struct wording {
    const char *type;
    void (*begin)(struct parley *self, struct buffer *out); /* may be NULL */
    int (*event)(struct parley *self, const struct event *event, struct buffer *out);
    /* With -ETIMEDOUT at the deadline, and -ECANCELED if the client or the server is leaving. */
    int (*failure)(struct parley *self, const struct cloche_error *error, struct buffer *out);
    void (*beat)(struct parley *self, struct buffer *out);
};

/* Replies with the parley's stream. Returns 0. */
int parley_relay(struct parley *self, const struct wording *wording);

/* intake.c */

/* For a body that streams. It may be gzipped. */
struct intake {
    /* If this is set, the body is a form, and this is called as each part starts. */
    int (*part)(struct parley *self, const char *name, const char *file_name,
                struct cloche_error *err);
    int (*data)(struct parley *self, const uint8_t *data, size_t size, struct cloche_error *err);
    PARLEY_HANDLER((*end)); /* must reply, or fail */
};

MUST_CHECK int parley_take_body(struct parley *self, const struct intake *intake,
                                struct cloche_error *err);
/* An intake's data, for the parley's stream. */
MUST_CHECK int parley_pour(struct parley *self, const uint8_t *data, size_t size,
                           struct cloche_error *err);
/* Ends the stream's input, and closes it. Its result is kept; NULL is a failure. */
json_t *parley_finish(struct parley *self, struct cloche_error *err);
void inflow_free(struct inflow *inflow);
