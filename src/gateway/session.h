/* The HTTP of one connection, with secrets put into its requests and taken out of its responses.
 * This does no I/O: bytes are fed in, and wait in each message's out. */
#pragma once

#include "gateway/message.h"
#include "gateway/vault.h"

enum { MAX_PIPELINED = 256 };
enum encoding { AS_IS, FOR_URL, FOR_JSON, ENCODING_COUNT };

struct session {
    /* Set by the caller. */
    const char *host;                          /* every request must be for it */
    const struct secret *secrets[MAX_SECRETS]; /* those that may go there, by any injection too */
    size_t secret_count;
    const struct injection *injections[MAX_INJECTIONS];
    size_t injection_count;
    /* Called before each request, unless it is NULL. Returns true if it has changed those. */
    bool (*refresh)(struct session *self);
    const char *proxy_authorization; /* if set, it goes to a proxy; may be "" */
    const char *authority;           /* which is asked for this */

    struct message request;
    struct message response;
    const struct injection *injection; /* that applies to the request whose head is being written */
    struct patterns in_header, in_path, in_query, in_body[ENCODING_COUNT];
    struct patterns echoes;
    size_t credential_count; /* among those */

    uint8_t asked[MAX_PIPELINED]; /* what each request that waits needs of its response */
    size_t asked_count;
    bool has_asked;
    bool awaits_upgrade;
    bool upgraded;
    struct buffer unread; /* what followed such a request */
    struct websocket websocket;
    const char *refusal; /* why it failed, if that is about a secret */
};

void session_begin(struct session *self);
MUST_CHECK int session_from_client(struct session *self, const uint8_t *data, size_t size);
MUST_CHECK int session_from_server(struct session *self, const uint8_t *data, size_t size);
/* Whether nothing more is to be read from the client for now. */
bool session_is_waiting(const struct session *self);
void session_clear(struct session *self);

/* swaps.c */

/* Adds the session's secrets to its echoes. */
void swaps_learn_echoes(struct session *self);
/* Chooses the injection for the request, and fills the patterns that it goes through. */
void swaps_prepare(struct session *self);
void swaps_clear(struct session *self);
/* Appends a header's value with the placeholders swapped, also inside Basic credentials. */
void swaps_write_value(struct session *self, const struct field_cursor *field, struct buffer *out);
/* Whether a secret or the injection sets that header. */
bool swaps_set_header(const struct session *self, const char *name);
void swaps_write_headers(const struct session *self, struct buffer *out);
