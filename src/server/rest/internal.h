/* Shared by the parts of the REST door. */
#pragma once

#include "server/rest/rest.h"

struct errand;

/* How a stream is written. */
struct codec {
    const char *type;
    void (*event)(struct errand *self, const struct event *event, struct buffer *out);
    void (*failure)(struct errand *self, const struct cloche_error *error, struct buffer *out);
    void (*beat)(struct buffer *out);
};

/* One request for an operation. */
struct errand {
    struct visit *visit;
    const struct operation *operation;
    json_t *args;
    struct stream *stream;

    /* Going out. */
    const struct codec *codec;
    struct event first; /* read before the status was chosen */
    bool has_first;
    bool begun;

    /* Of server-sent events. */
    char command[SANDBOX_ID_LENGTH + COMMAND_ID_LENGTH + 2]; /* SANDBOX:COMMAND */
    uint64_t position;                                       /* an offset, or a count */
    struct chunk held; /* the start of a character, in partial */
    struct buffer partial;
    struct berth *berth;

    /* Coming in. */
    struct channel frames;
    bool framed;
    bool input_ended;
    int64_t received_bytes;
    size_t unchecked_bytes;
    int archive_fd;
};

static inline struct errand *errand_of(const struct exchange *exchange)
{
    return visit_of(exchange)->work;
}

/* router.c: sets the operation, and the arguments that are in the path. A refusal for the method
 * has been answered already. */
MUST_CHECK int route_find(struct errand *self, const char *path, struct cloche_error *err);

/* arguments.c */
MUST_CHECK int arguments_from_body(const struct buffer *body, json_t *args,
                                   struct cloche_error *err);

/* rest.c */
void errand_answer(struct errand *self, const json_t *result);

/* streams.c */
extern const struct codec frames_codec;
/* Opens the stream, unless it is open, and replies with it. */
MUST_CHECK int stream_reply(struct errand *self, const struct codec *codec,
                            struct cloche_error *err);

/* sse.c */
extern const struct codec sse_codec;
/* Has the request go on from its Last-Event-ID. */
MUST_CHECK int sse_resume(struct errand *self, struct cloche_error *err);
void sse_write(struct buffer *out, const char *name, const char *id, const json_t *data);

/* parking.c: a watch outlives its connection for a while, and remembers what it has sent. */
/* Takes up the watch that id, which may be NULL, is from, or else makes room for a new one. */
MUST_CHECK int berth_enter(struct errand *self, const char *id, struct cloche_error *err);
/* Writes what the client has missed, or that it is lost. */
void berth_catch_up(struct errand *self, struct buffer *out);
void berth_write(struct errand *self, const json_t *item, struct buffer *out);
void berth_leave(struct errand *self);

/* uploads.c */
MUST_CHECK int upload_begin(struct errand *self, struct cloche_error *err);
/* Runs an operation whose answer is an archive. */
MUST_CHECK int archive_reply(struct errand *self, struct cloche_error *err);

/* terminal.c */
MUST_CHECK int terminal_reply(struct errand *self, struct cloche_error *err);
