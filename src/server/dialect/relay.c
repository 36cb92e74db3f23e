/* Replying with an operation's stream, in a dialect's words. */
#include "base/clock.h"
#include "server/dialect/dialect.h"

enum { BATCH_BYTES = 32 << 10 };

static int64_t next_beat(const struct parley *self)
{
    return self->beat_ms ? self->spoke_ms + self->beat_ms : NO_DEADLINE;
}

/* Returns 1 with an event, or 0 once it is time to look up. */
static int next_event(struct parley *self, bool wait, struct event *event, struct cloche_error *err)
{
    int64_t end = self->deadline ? self->deadline : NO_DEADLINE;
    if (deadline_left_ms(end) == 0)
        return error_say(err, -ETIMEDOUT, "the call's deadline has passed");
    int64_t until = LESSER(LESSER(end, next_beat(self)), visit_next_beat(self->visit));
    int r = visit_recheck(self->visit, err);
    if (r == 0)
        r = stream_next(self->stream, event, self->visit->call.cancel_fd, wait ? until : 0, err);
    return r == 0 ? 1 : r == -ETIMEDOUT ? 0 : r;
}

/* It waits only while there is nothing to send. */
static int fill(struct exchange *exchange, struct buffer *out)
{
    struct parley *self = visit_of(exchange)->work;
    const struct wording *wording = self->wording;
    if (!self->begun && wording->begin)
        wording->begin(self, out);
    self->begun = true;
    int going = 1;
    for (int got = 1; going > 0 && got > 0 && out->size < BATCH_BYTES;) {
        struct event event;
        got = next_event(self, out->size == 0, &event, &self->visit->error);
        if (got < 0)
            return wording->failure(self, &self->visit->error, out);
        self->visit->error.code = 0;
        going = got ? wording->event(self, &event, out) : 1;
    }
    if (going > 0 && out->size == 0 && deadline_left_ms(next_beat(self)) == 0)
        wording->beat(self, out);
    if (out->size > 0)
        self->spoke_ms = clock_now_ms();
    return going;
}

int parley_relay(struct parley *self, const struct wording *wording)
{
    self->wording = wording;
    self->spoke_ms = clock_now_ms();
    http_reply_stream(self->visit->exchange, 200, wording->type, -1, fill);
    visit_guard_reply(self->visit);
    /* nginx would otherwise hold events back. */
    http_add_header(self->visit->exchange, "X-Accel-Buffering", "no");
    return 0;
}
