/* Streams for the caller. One thread may write while another reads. */
#include "base/clock.h"
#include "base/fd.h"
#include "library/library.h"

_Static_assert(sizeof(struct cloche_event) == 40, "a public layout");
_Static_assert((int)CLOCHE_EVENT_END == (int)EVENT_END && (int)CLOCHE_SYSTEM == (int)SOURCE_SYSTEM,
               "public numbers");

int stream_handle_open(struct cloche_client *client, const char *operation, const json_t *args,
                       const struct cloche_cancel *cancel, struct cloche_stream **out,
                       struct cloche_error *err)
{
    struct call call = client_call(client, cancel);
    auto_free struct cloche_stream *self = calloc(1, sizeof(*self));
    if (!self || !args)
        return error_oom(err);
    if (ops_open(&call, operation, args, false, &self->stream, &self->failure) < 0)
        return negative((*err = self->failure).code);
    self->failure.code = 0;
    self->client = client_hold(client);
    self->cancel_fd = call.cancel_fd;
    pthread_mutex_init(&self->mutex, NULL);
    *out = take_ptr(&self);
    return 0;
}

int cloche_stream_open(struct cloche_client *client, const char *operation, const char *args,
                       struct cloche_cancel *cancel, struct cloche_stream **out,
                       struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args parsed = { 0 };
    args_begin(&parsed, args);
    int r = args_check(&parsed, err);
    return r < 0 ? r : stream_handle_open(client, operation, parsed.json, cancel, out, err);
}

/* Returns 1 with self->event set, or 0 with what to wait for. */
static int step(struct cloche_stream *self, struct pollfd *wanted)
{
    if (self->failure.code || self->event.kind == CLOCHE_EVENT_END)
        return self->failure.code ? self->failure.code : 1;
    struct event event;
    struct cloche_error error;
    int r = 0;
    do
        r = stream_read(self->stream, &event, &error);
    while (r > 0 && event.kind == EVENT_DATA && event.chunk.size == 0);
    *wanted = stream_readiness(self->stream, false);
    if (r > 0 && event.kind == EVENT_DATA) {
        const struct chunk *chunk = &event.chunk;
        self->event = (struct cloche_event){ EVENT_DATA,  chunk->source, chunk->data,
                                             chunk->size, chunk->offset, chunk->time_us };
    } else if (r > 0) {
        json_decref(self->item);
        self->item = json_incref(event.json);
        self->json.size = 0;
        json_write(event.json, &self->json);
        self->event = (struct cloche_event){ event.kind, .data = buffer_text(&self->json),
                                             .size = self->json.size };
        r = self->event.data ? r : error_oom(&error);
    }
    if (r < 0)
        self->failure = error;
    return r;
}

static int await(const struct cloche_stream *self, struct pollfd wanted, int64_t deadline,
                 struct cloche_error *err)
{
    int r = fd_wait(wanted.fd, wanted.events, self->cancel_fd, deadline);
    return r < 0 ? error_set(err, r, "wait for the sandbox") : 0;
}

int cloche_stream_read(struct cloche_stream *stream, uint64_t timeout_ms,
                       const struct cloche_event **out, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    int64_t deadline = deadline_after((int64_t)LESSER(timeout_ms, INT64_MAX));
    /* Looked at first, since a flood of events would never come to a wait. */
    if (stream->cancel_fd >= 0 && fd_wait(-1, 0, stream->cancel_fd, 0) == -ECANCELED)
        return error_set(err, -ECANCELED, "wait for the sandbox");
    int r = 0;
    while (r == 0) {
        struct pollfd wanted = { .fd = -1 };
        pthread_mutex_lock(&stream->mutex);
        r = step(stream, &wanted);
        if (r < 0)
            *err = stream->failure;
        pthread_mutex_unlock(&stream->mutex);
        if (r == 0)
            r = await(stream, wanted, deadline, err);
    }
    if (r > 0)
        *out = &stream->event;
    return LESSER(r, 0);
}

int cloche_stream_write(struct cloche_stream *stream, const void *data, size_t size,
                        struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    for (size_t done = 0; done < size;) {
        pthread_mutex_lock(&stream->mutex);
        ssize_t taken =
            stream_write(stream->stream, (const uint8_t *)data + done, size - done, err);
        struct pollfd wanted = stream_readiness(stream->stream, true);
        pthread_mutex_unlock(&stream->mutex);
        if (taken < 0 || (taken == 0 && await(stream, wanted, NO_DEADLINE, err) < 0))
            return negative(err->code);
        done += (size_t)taken;
    }
    return 0;
}

int stream_handle_end_input(struct cloche_stream *stream, struct cloche_error *err)
{
    struct cloche_error error;
    pthread_mutex_lock(&stream->mutex);
    int r = stream_end_input(stream->stream, &error);
    pthread_mutex_unlock(&stream->mutex);
    if (r < 0)
        *err = error;
    return r;
}

int cloche_stream_finish(struct cloche_stream *stream, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    const struct cloche_event *event = NULL;
    int r = stream_handle_end_input(stream, err);
    while (r == 0 && (!event || event->kind != CLOCHE_EVENT_END))
        r = cloche_stream_read(stream, 0, &event, err);
    return r;
}

void cloche_stream_free(struct cloche_stream *stream)
{
    if (!stream)
        return;
    stream_close(stream->stream);
    buffer_clear(&stream->json);
    json_decref(stream->item);
    pthread_mutex_destroy(&stream->mutex);
    cloche_client_free(stream->client);
    free(stream);
}
