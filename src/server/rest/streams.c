/* Replying with an operation's stream. One that the server's stop cuts short has no last event. */
#include "base/clock.h"
#include "base/text.h"
#include "server/rest/internal.h"
#include "wire/guest.h"

enum { BATCH_BYTES = 32 << 10 };

static void write_frame(uint32_t type, struct buffer *head, const void *data, size_t size,
                        struct buffer *out)
{
    frame_encode(type, (struct iovec[]){ { head->data, head->size }, { (void *)data, size } }, 2,
                 out);
    out->failed |= head->failed || head->size > REMOTE_MAX_BYTES;
    buffer_clear(head);
}

static void frame_event(struct errand *self, const struct event *event, struct buffer *out)
{
    (void)self;
    struct buffer head = { 0 };
    if (event->kind != EVENT_DATA) {
        json_write(event->json, &head);
        write_frame(event->kind == EVENT_ITEM ? RPC_ITEM : RPC_REPLY, &head, NULL, 0, out);
    } else if (event->chunk.size > 0) {
        rpc_chunk_head(&event->chunk, &head);
        write_frame(RPC_OUTPUT, &head, event->chunk.data, event->chunk.size, out);
    }
}

static void frame_failure(struct errand *self, const struct cloche_error *error, struct buffer *out)
{
    (void)self;
    struct buffer head = { 0 };
    guest_error_encode(error, &head);
    write_frame(RPC_ERROR, &head, NULL, 0, out);
}

static void frame_beat(struct buffer *out)
{
    frame_encode(REMOTE_ALIVE, NULL, 0, out);
}

const struct codec frames_codec = { FRAMES_TYPE, frame_event, frame_failure, frame_beat };

static int next_event(struct errand *self, struct event *event, int64_t deadline,
                      struct cloche_error *err)
{
    *event = self->first;
    if (self->has_first) {
        self->has_first = false;
        return 0;
    }
    int r = visit_recheck(self->visit, err);
    return r < 0 ? r : stream_next(self->stream, event, self->visit->call.cancel_fd, deadline, err);
}

/* Waits only while there is nothing to send. The first beat has the head sent at once. */
static int fill(struct exchange *exchange, struct buffer *out)
{
    struct errand *self = errand_of(exchange);
    const struct codec *codec = self->codec;
    if (!self->begun) {
        codec->beat(out);
        berth_catch_up(self, out);
    }
    self->begun = true;
    struct cloche_error error;
    int r = 0;
    for (struct event event; r == 0 && out->size < BATCH_BYTES && !out->failed;) {
        r = next_event(self, &event, out->size ? 0 : visit_next_beat(self->visit), &error);
        if (r == 0)
            codec->event(self, &event, out);
        if (r == 0 && event.kind == EVENT_END) {
            stream_close(take_ptr(&self->stream));
            return 0;
        }
    }
    if (r == -ETIMEDOUT && out->size == 0)
        codec->beat(out);
    if (r == 0 || r == -ETIMEDOUT)
        return 1;
    if (r == -ECANCELED)
        return codec == &sse_codec ? 0 : r;
    self->visit->error = error;
    codec->failure(self, &error, out);
    stream_close(take_ptr(&self->stream));
    return 0;
}

/* That a file cannot be read comes as the first event, and should be the status. */
static int open_stream(struct errand *self, bool collect, struct cloche_error *err)
{
    const struct call *call = &self->visit->call;
    int r = ops_open(call, self->operation->name, self->args, collect, &self->stream, err);
    if (r < 0 || !self->operation->need)
        return r;
    r = stream_next(self->stream, &self->first, call->cancel_fd, visit_next_beat(self->visit), err);
    self->has_first = r == 0;
    return r == -ETIMEDOUT ? 0 : r;
}

int stream_reply(struct errand *self, const struct codec *codec, struct cloche_error *err)
{
    struct exchange *exchange = self->visit->exchange;
    const char *accepted = http_header(exchange, "Accept");
    bool collect = codec == &frames_codec && accepted && strstr(accepted, FRAMES_COLLECT);
    if ((codec == &sse_codec && sse_resume(self, err) < 0) ||
        (!self->stream && open_stream(self, collect, err) < 0))
        return negative(err->code);
    self->codec = codec;
    http_reply_stream(exchange, 200, codec->type, -1, fill);
    visit_guard_reply(self->visit);
    /* nginx would otherwise hold events back. */
    http_add_header(exchange, "X-Accel-Buffering", "no");
    return 0;
}
