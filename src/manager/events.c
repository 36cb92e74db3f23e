/* Following the changes of state, and waiting for one. */
#include "base/text.h"
#include "manager/internal.h"

enum { PAGE = 256 };

struct follower {
    struct bell_stream base;
    struct event_query query;
    char owner[MAX_OWNER_BYTES + 1];
    char sandbox[SANDBOX_ID_LENGTH + 1];
    json_t *page;
    size_t next;
    json_t *ready; /* the first event, which says where the stream starts */
    bool begun;
};

static struct follower *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct follower, base.stream);
}

static int read_page(struct follower *self, struct cloche_error *err)
{
    json_decref(take_ptr(&self->page));
    self->next = 0;
    bell_reset(&self->base.listener);
    return WITH_STORE(self->base.listener.manager, err, get_events, &self->query, &self->page);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct follower *self = self_of(stream);
    int r = self->begun && self->next == json_array_size(self->page) ? read_page(self, err) : 0;
    r = r == -ENOTCONN ? 0 : r; /* it goes on when the store is back */
    *event =
        (struct event){ EVENT_ITEM, .json = self->begun ? json_array_get(self->page, self->next)
                                                        : self->ready };
    self->next += self->begun && event->json;
    self->begun = true;
    return r < 0 ? r : event->json != NULL;
}

static void close_stream(struct stream *stream)
{
    struct follower *self = self_of(stream);
    bell_leave(&self->base.listener);
    json_decref(self->page);
    json_decref(self->ready);
    free(self);
}

static int read_query(const struct call *call, const json_t *args, struct follower *self,
                      struct cloche_error *err)
{
    uint64_t after = 0;
    const char *cursor = get_text(args, "cursor");
    if (cursor && text_to_u64(cursor, INT64_MAX, &after) < 0)
        return error_invalid(err, "cursor", "cursor: '%s' is not one that an event had", cursor);
    auto_record struct record record = { 0 };
    if (get_text(args, "sandbox") &&
        manager_find(call, get_text(args, "sandbox"), true, &record, err) < 0)
        return negative(err->code);
    memcpy(self->sandbox, record.id, sizeof(self->sandbox));
    snprintf(self->owner, sizeof(self->owner), "%s", call->realm ? call->realm : "");
    self->query = (struct event_query){ cursor ? (int64_t)after : -1, !call->principal,
                                        call->realm ? self->owner : NULL,
                                        *self->sandbox ? self->sandbox : NULL, PAGE };
    return 0;
}

int manager_follow_events(const struct call *call, const json_t *args, struct stream **out,
                          struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, bell_readiness,
                                                   .close = close_stream };
    struct follower *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->base.stream.methods = &methods;
    auto_stream struct stream *stream = &self->base.stream;
    if (read_query(call, args, self, err) < 0 || store_require_notes(call->manager, err) < 0 ||
        WITH_STORE(call->manager, err, keep_events) < 0 ||
        bell_listen(call->manager, &self->base.listener, err) < 0 || read_page(self, err) < 0)
        return negative(err->code);
    const char *cursor = get_text(args, "cursor");
    self->ready =
        json_pack("{s:o,s:b}", "cursor",
                  cursor ? json_string(cursor) : json_sprintf("%lld", (long long)self->query.after),
                  "ready", true);
    if (!self->ready)
        return error_oom(err);
    *out = take_ptr(&stream);
    return 0;
}

int manager_await(const struct call *call, struct record *record, unsigned states,
                  int64_t after_version, struct cloche_error *err)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    if (bell_listen(call->manager, &listener, err) < 0)
        return negative(err->code);
    for (;;) {
        int r = record_refresh(call->manager, record, err);
        if (r < 0 || (record->version > after_version && (!states || states & 1U << record->state)))
            return r;
        if (record->state == STATE_REMOVED)
            return record_refuse(record, err);
        r = bell_await(&listener, call->cancel_fd, call_deadline(call));
        if (r == -ETIMEDOUT)
            return error_say(err, r, "sandbox %s is still %s, at version %lld", record->id,
                             state_names[record->state], (long long)record->version);
        if (r < 0)
            return error_set(err, r, "wait for sandbox %s", record->id);
    }
}
