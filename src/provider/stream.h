/* An operation in progress: events come out, and input may go in. No method blocks for long. */
#pragma once

#include <poll.h>

#include "rpc/rpc.h"

enum event_kind {
    EVENT_DATA, /* chunk */
    EVENT_ITEM, /* json */
    EVENT_END,  /* json: the operation's result */
};

/* Borrowed from the stream until its next read. */
struct event {
    enum event_kind kind;
    struct chunk chunk;
    json_t *json;
};

struct stream {
    const struct stream_methods *methods;
};

/* Only read, readiness and close are required. */
struct stream_methods {
    /* Returns 1 with an event, or 0 if there is none yet. Nothing follows END or a failure. */
    int (*read)(struct stream *stream, struct event *event, struct cloche_error *err);
    /* What to wait for before reading again, or with writing set, before writing again. */
    struct pollfd (*readiness)(struct stream *stream, bool writing);
    /* Returns how much it took, which may be 0; -EPIPE if the other side takes no more. */
    ssize_t (*write)(struct stream *stream, const void *data, size_t size,
                     struct cloche_error *err);
    int (*end_input)(struct stream *stream, struct cloche_error *err);
    /* "signal" or "resize", with the arguments of those operations; or for a tree, "entry". */
    int (*control)(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err);
    /* Abandons the operation if it is not over. */
    void (*close)(struct stream *stream);
};

/* Waits for the next event; -ETIMEDOUT and -ECANCELED leave the stream usable. */
MUST_CHECK int stream_next(struct stream *stream, struct event *event, int cancel_fd,
                           int64_t deadline, struct cloche_error *err);
MUST_CHECK int stream_read(struct stream *stream, struct event *event, struct cloche_error *err);
struct pollfd stream_readiness(struct stream *stream, bool writing);
MUST_CHECK ssize_t stream_write(struct stream *stream, const void *data, size_t size,
                                struct cloche_error *err);
/* Waits until all is taken. */
MUST_CHECK int stream_write_all(struct stream *stream, const void *data, size_t size, int cancel_fd,
                                struct cloche_error *err);
/* Reads to the end, and returns the result. */
MUST_CHECK int stream_finish(struct stream *stream, int cancel_fd, json_t **out,
                             struct cloche_error *err);
MUST_CHECK int stream_end_input(struct stream *stream, struct cloche_error *err);
/* Ends the input, and finishes. */
MUST_CHECK int stream_conclude(struct stream *stream, int cancel_fd, json_t **out,
                               struct cloche_error *err);
MUST_CHECK int stream_control(struct stream *stream, const char *verb, const json_t *args,
                              struct cloche_error *err);
void stream_close(struct stream *stream);
DEFINE_AUTO(struct stream, stream_close)
#define auto_stream AUTO(stream_close_at)

/* A stream that changes the events of another, and passes everything else on. */
struct filter {
    struct stream stream;
    struct stream *inner;
};

struct pollfd filter_readiness(struct stream *stream, bool writing);
ssize_t filter_write(struct stream *stream, const void *data, size_t size,
                     struct cloche_error *err);
int filter_end_input(struct stream *stream, struct cloche_error *err);
int filter_control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err);
#define FILTER_METHODS(read, close)                                                   \
    {                                                                                 \
        read, filter_readiness, filter_write, filter_end_input, filter_control, close \
    }
