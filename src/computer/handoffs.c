/* The record of who has had control of a computer's sessions. Nothing that they typed is in it. */
#include "computer/internal.h"

enum { MAX_KEPT = 1000 };

static int64_t cursor_of(const json_t *handoff)
{
    uint64_t cursor = 0;
    return get_text(handoff, "cursor") &&
                   text_to_u64(get_text(handoff, "cursor"), INT64_MAX, &cursor) == 0
               ? (int64_t)cursor
               : 0;
}

static const json_t *last_of(const json_t *list)
{
    return json_array_get(list, json_array_size(list) - 1);
}

int handoff_record(const struct computer *self, const char *session, const char *event,
                   const char *by, const char *reason, struct cloche_error *err)
{
    struct manager *manager = self->call.manager;
    struct phrase kind = computer_label(self, HANDOFF_PREFIX);
    auto_json json_t *earlier = NULL;
    int r = notes_read(manager, kind.text, &earlier, err);
    for (size_t i = 0; r == 0 && i + MAX_KEPT <= json_array_size(earlier); i++)
        r = note_write(manager,
                       (struct note){ kind.text, get_text(json_array_get(earlier, i), "cursor") },
                       err);
    auto_json json_t *handoff =
        json_pack("{s:o,s:s,s:s,s:s,s:s?,s:s?,s:o}", "cursor",
                  json_sprintf("%lld", (long long)cursor_of(last_of(earlier)) + 1), "computer",
                  self->id, "session", session, "event", event, "by", by, "reason", reason, "time",
                  time_to_json(clock_wall_ms()));
    if (r == 0)
        r = handoff ? note_write(manager,
                                 (struct note){ kind.text, get_text(handoff, "cursor"), handoff,
                                                .durable = true },
                                 err)
                    : error_oom(err);
    bell_ring(manager);
    return r;
}

struct follower {
    struct bell_stream base;
    struct manager *manager;
    struct phrase kind;
    json_t *session; /* the only one that is wanted, or NULL */
    int64_t after;
    json_t *page;
    json_t *ready; /* the first event, which says where the stream starts */
    bool begun;
};

static int begin(struct follower *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    COMPUTER(computer);
    const char *cursor = get_text(args, "cursor");
    uint64_t after = 0;
    if (cursor && text_to_u64(cursor, INT64_MAX, &after) < 0)
        return error_invalid(err, "cursor", "cursor: '%s' is not one that a handoff had", cursor);
    if (computer_find(&computer, call, args, err) < 0)
        return negative(err->code);
    self->manager = call->manager;
    self->kind = computer_label(&computer, HANDOFF_PREFIX);
    self->after = (int64_t)after;
    self->session = json_incref(get_member(args, "session"));
    return notes_read(call->manager, self->kind.text, &self->page, err);
}

static json_t *take_next(struct follower *self)
{
    size_t i = 0;
    json_t *handoff = NULL;
    json_array_foreach(self->page, i, handoff) {
        if (cursor_of(handoff) <= self->after)
            continue;
        self->after = cursor_of(handoff);
        if (!self->session || json_equal(self->session, get_member(handoff, "session")))
            return handoff;
    }
    return NULL;
}

static void follower_clear(struct follower *self)
{
    bell_leave(&self->base.listener);
    json_decref(self->session);
    json_decref(self->page);
    json_decref(self->ready);
}

MANAGER_TASK(task_handoff_list)
{
    AUTO(follower_clear) struct follower self = { 0 };
    auto_json json_t *items = json_array();
    if (begin(&self, call, args, err) < 0)
        return negative(err->code);
    for (json_t *handoff = NULL; (handoff = take_next(&self));)
        if (json_array_append(items, handoff) < 0)
            return error_oom(err);
    *out = json_pack("{s:O,s:o}", "items", items, "next_cursor",
                     json_sprintf("%lld", (long long)self.after));
    return *out ? 0 : error_oom(err);
}

static struct follower *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct follower, base.stream);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct follower *self = self_of(stream);
    *event = (struct event){ EVENT_ITEM, .json = self->begun ? take_next(self) : self->ready };
    self->begun = true;
    if (event->json)
        return 1;
    bell_reset(&self->base.listener);
    json_decref(take_ptr(&self->page));
    int r = notes_read(self->manager, self->kind.text, &self->page, err);
    return r < 0 ? r : (event->json = take_next(self)) != NULL;
}

static void close_stream(struct stream *stream)
{
    follower_clear(self_of(stream));
    free(self_of(stream));
}

int handoffs_follow(const struct call *call, const json_t *args, struct stream **out,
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
    if (!get_member(args, "cursor"))
        self->after = cursor_of(last_of(self->page));
    self->ready = json_pack("{s:o,s:b}", "cursor", json_sprintf("%lld", (long long)self->after),
                            "ready", true);
    if (!self->ready)
        return error_oom(err);
    *out = take_ptr(&stream);
    return 0;
}
