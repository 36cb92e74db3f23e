/* Talking to the model. Whatever it sends is hostile.
 *
 * Messages have one form for every API, which is a stored format:
 *   {role: "user", text, goal?}                    goal marks the start of a turn
 *   {role: "assistant", text, calls: [{id, name, arguments}], thinking?}
 *   {role: "tool", id, text, page?, image?, error?}     image is a JPEG in base64, and not stored
 */
#pragma once

#include "base/text.h"
#include "model/json.h"

enum { MAX_TOOL_CALLS = 32, MAX_REPLY_BYTES = 4 << 20 };

struct model {
    const struct dialect *dialect;
    const char *name;
    char *url;
    char *key; /* or NULL */
    int64_t context_tokens;
    int64_t output_tokens;
    bool vision;
};

struct prompt {
    const char *instructions;
    const json_t *tools; /* of {name, description, parameters} */
    const json_t *messages;
    int64_t output_tokens;
};

enum stop { STOP_NOT_YET, STOP_DONE, STOP_LENGTH, STOP_REFUSED };

struct tool_call {
    int64_t index; /* as the stream numbers it */
    char id[128];
    char name[128];
    struct buffer arguments;
};

struct reply {
    struct buffer text;
    struct tool_call calls[MAX_TOOL_CALLS];
    size_t call_count;
    json_t *thinking;                 /* blocks that the API wants back as they came */
    struct buffer thought, signature; /* what has come for the last of those since it began */
    size_t thinking_bytes;
    int64_t input_tokens, output_tokens;
    enum stop stop;
    json_t *error; /* as the API has put it */

    /* Of a failure. */
    enum { FAULT_FINAL, FAULT_PASSING, FAULT_TOO_LONG, FAULT_IMAGES } fault;
    int64_t retry_after_ms;
};

struct dialect {
    const char *path; /* under /v1 */
    const char *key_header;
    const char *version_header; /* or NULL */
    json_t *(*request)(const struct model *model, const struct prompt *prompt);
    /* Adds an event of a stream, or a whole reply from a server that does not stream. */
    int (*hear)(struct reply *reply, const json_t *event, struct cloche_error *err);
};

extern const struct dialect openai_dialect, anthropic_dialect;

static inline bool has_role(const json_t *message, const char *role)
{
    return text_equal(get_text(message, "role"), role);
}

/* reply.c */

void reply_clear(struct reply *self);
void reply_add_text(struct buffer *to, const json_t *object, const char *key);
/* The call with that index, or NULL. */
struct tool_call *reply_find_call(struct reply *self, int64_t index);
/* Adds one. id and name may be NULL. */
MUST_CHECK int reply_add_call(struct reply *self, int64_t index, const char *id, const char *name,
                              struct cloche_error *err);
/* Adds a block of thinking, having closed the one before. */
MUST_CHECK int reply_open_thought(struct reply *self, const json_t *block);
MUST_CHECK int reply_close_thought(struct reply *self);
/* The bytes of all its parts. */
size_t reply_size(const struct reply *self);
/* A count of tokens, or fallback if the member is none. */
int64_t get_tokens(const json_t *usage, const char *key, int64_t fallback);

/* hearing.c: from the bytes of an answer to its reply. */

struct hearing {
    const struct dialect *dialect;
    struct reply *reply;
    bool streams;
    struct buffer unread; /* of a stream, the start of a line; else all */
    struct buffer data;   /* of the event so far */
    size_t received;
};

MUST_CHECK int hearing_feed(struct hearing *self, const uint8_t *data, size_t size,
                            struct cloche_error *err);
MUST_CHECK int hearing_finish(struct hearing *self, struct cloche_error *err);
void hearing_clear(struct hearing *self);

/* exchange.c: one attempt. After a failure, reply says of what kind it is. */
MUST_CHECK int model_ask(const struct model *model, const struct prompt *prompt, int cancel_fd,
                         struct reply *reply, struct cloche_error *err);
