/* Reading a thread's journal: a page of it, or as a stream. */
#include "computer/thread.h"

enum { DEFAULT_PAGE = 200 };

struct follower {
    struct bell_stream base;
    struct manager *manager;
    json_t *place; /* {computer, session} */
    char thread[TURN_ID_LENGTH + 1];
    json_t *turn; /* the only one that is wanted, as it was last seen; or NULL */
    int64_t after;
    int64_t last;
    json_t *event;
};

static void follower_clear(struct follower *self)
{
    bell_leave(&self->base.listener);
    json_decref(self->place);
    json_decref(self->turn);
    json_decref(self->event);
}

static int refuse_expired(struct cloche_error *err)
{
    return error_say(err, -ERANGE,
                     "the events after that cursor are no longer kept; read without one");
}

static int take_bounds(struct follower *self, const struct thread *thread, const char *turn_id,
                       struct cloche_error *err)
{
    json_t *turn = NULL;
    if (turn_id && turn_find(thread, turn_id, &turn, err) < 0)
        return negative(err->code);
    json_decref(self->turn);
    self->turn = turn;
    self->after = GREATER(self->after, get_integer(turn, "first_event", 1) - 1);
    self->last = get_integer(turn, "last_event", get_integer(thread->head, "last", 0));
    return 0;
}

static int begin(struct follower *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    THREAD(thread);
    const char *cursor = get_text(args, "cursor");
    if (thread_enter(&thread, call, args, err) < 0)
        return negative(err->code);
    int64_t dropped = get_integer(thread.head, "first", 1) - 1;
    uint64_t after = (uint64_t)dropped;
    if (cursor && text_to_u64(cursor, (uint64_t)get_integer(thread.head, "last", 0), &after) < 0)
        return error_invalid(err, "cursor", "cursor: no event of this session has had '%s'",
                             cursor);
    self->manager = call->manager;
    self->after = (int64_t)after;
    memcpy(self->thread, thread.id, sizeof(self->thread));
    self->place = json_pack("{s:s,s:s}", "computer", thread.session.computer.id, "session",
                            thread.session.name);
    int r = self->place ? take_bounds(self, &thread, get_text(args, "turn"), err) : error_oom(err);
    return r == 0 && self->after < dropped ? refuse_expired(err) : r;
}

/* Returns 1 with the next in self->event, or 0 at the bound. */
static int advance(struct follower *self, struct cloche_error *err)
{
    json_decref(take_ptr(&self->event));
    if (self->after >= self->last)
        return 0;
    int r = note_read(self->manager, thread_label(self->thread, EVENTS_PREFIX).text,
                      integer_format(++self->after).text, &self->event, err);
    return r == -ENOENT ? refuse_expired(err) : r < 0 ? r : 1;
}

MANAGER_TASK(task_agent_events)
{
    AUTO(follower_clear) struct follower self = { 0 };
    auto_json json_t *items = json_array();
    int r = begin(&self, call, args, err);
    for (int64_t left = get_integer(args, "limit", DEFAULT_PAGE);
         r >= 0 && left > 0 && (r = advance(&self, err)) > 0; left--)
        if (json_array_append(items, self.event) < 0)
            return error_oom(err);
    if (r < 0)
        return r;
    *out = json_pack("{s:O,s:s}", "items", items, "next_cursor", integer_format(self.after).text);
    return *out ? 0 : error_oom(err);
}

static struct follower *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct follower, base.stream);
}

static int catch_up(struct follower *self, struct cloche_error *err)
{
    THREAD(thread);
    bell_reset(&self->base.listener);
    if (thread_find(&thread, &(struct call){ self->manager, "agent", -1 }, self->place, err) < 0)
        return negative(err->code);
    if (!text_equal(thread.id, self->thread))
        return error_typed(err, -ENOENT, "session_not_found", "the session has been removed");
    return take_bounds(self, &thread, get_text(self->turn, "id"), err);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct follower *self = self_of(stream);
    int r = self->after >= self->last ? catch_up(self, err) : 0;
    if (r == 0)
        r = advance(self, err);
    *event = (struct event){ EVENT_ITEM, .json = self->event };
    if (r != 0 || !self->turn || turn_is_live(self->turn))
        return r;
    *event = (struct event){ EVENT_END, .json = self->event = turn_describe(self->turn) };
    return self->event ? 1 : error_oom(err);
}

static void close_stream(struct stream *stream)
{
    follower_clear(self_of(stream));
    free(self_of(stream));
}

int agent_events_follow(const struct call *call, const json_t *args, struct stream **out,
                        struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, bell_readiness,
                                                   .close = close_stream };
    struct follower *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->base.stream.methods = &methods;
    auto_stream struct stream *stream = &self->base.stream;
    if (bell_listen(call->manager, &self->base.listener, err) < 0 ||
        begin(self, call, args, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}
