/* An operation in progress. */
#include "provider/stream.h"

#include "base/clock.h"
#include "base/fd.h"

int stream_read(struct stream *stream, struct event *event, struct cloche_error *err)
{
    return stream->methods->read(stream, event, err);
}

struct pollfd stream_readiness(struct stream *stream, bool writing)
{
    return stream->methods->readiness(stream, writing);
}

int stream_next(struct stream *stream, struct event *event, int cancel_fd, int64_t deadline,
                struct cloche_error *err)
{
    /* Looked at first, since a flood of events would never come to a wait. */
    if (cancel_fd >= 0 && fd_wait(-1, 0, cancel_fd, 0) == -ECANCELED)
        return error_set(err, -ECANCELED, "wait for the sandbox");
    int r = 0;
    while ((r = stream_read(stream, event, err)) == 0) {
        struct pollfd wanted = stream_readiness(stream, false);
        r = fd_wait(wanted.fd, wanted.events, cancel_fd, deadline);
        if (r < 0)
            return error_set(err, r, "wait for the sandbox");
    }
    return LESSER(r, 0);
}

static int refuse_input(struct cloche_error *err)
{
    return error_say(err, -EINVAL, "this operation takes no input");
}

ssize_t stream_write(struct stream *stream, const void *data, size_t size, struct cloche_error *err)
{
    return stream->methods->write ? stream->methods->write(stream, data, size, err)
                                  : refuse_input(err);
}

int stream_finish(struct stream *stream, int cancel_fd, json_t **out, struct cloche_error *err)
{
    struct event event;
    do {
        int r = stream_next(stream, &event, cancel_fd, NO_DEADLINE, err);
        if (r < 0)
            return r;
    } while (event.kind != EVENT_END);
    if (out)
        *out = json_incref(event.json);
    return 0;
}

int stream_write_all(struct stream *stream, const void *data, size_t size, int cancel_fd,
                     struct cloche_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t taken = stream_write(stream, (const uint8_t *)data + done, size - done, err);
        if (taken < 0)
            return (int)taken;
        done += (size_t)taken;
        struct pollfd wanted = stream_readiness(stream, true);
        int r = taken > 0 ? 0 : fd_wait(wanted.fd, wanted.events, cancel_fd, NO_DEADLINE);
        if (r < 0)
            return error_set(err, r, "wait for the sandbox");
    }
    return 0;
}

int stream_end_input(struct stream *stream, struct cloche_error *err)
{
    return stream->methods->end_input ? stream->methods->end_input(stream, err) : refuse_input(err);
}

int stream_conclude(struct stream *stream, int cancel_fd, json_t **out, struct cloche_error *err)
{
    int r = stream_end_input(stream, err);
    return r < 0 ? r : stream_finish(stream, cancel_fd, out, err);
}

int stream_control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err)
{
    return stream->methods->control ? stream->methods->control(stream, verb, args, err)
                                    : error_say(err, -EINVAL, "this operation is not a command");
}

void stream_close(struct stream *stream)
{
    if (stream)
        stream->methods->close(stream);
}

static struct stream *inner_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct filter, stream)->inner;
}

struct pollfd filter_readiness(struct stream *stream, bool writing)
{
    return stream_readiness(inner_of(stream), writing);
}

ssize_t filter_write(struct stream *stream, const void *data, size_t size, struct cloche_error *err)
{
    return stream_write(inner_of(stream), data, size, err);
}

int filter_end_input(struct stream *stream, struct cloche_error *err)
{
    return stream_end_input(inner_of(stream), err);
}

int filter_control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err)
{
    return stream_control(inner_of(stream), verb, args, err);
}
