/* Logs, metrics and events. */
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "manager/serving.h"
#include "model/units.h"
#include "ops/handlers.h"

/* The share of CPU time is a difference, so even a single reading takes two samples. */
enum { FIRST_INTERVAL_MS = 100, DEFAULT_INTERVAL_MS = 1000 };

const struct field log_fields[] = {
    { .fields = sandbox_fields },
    { "sources", "Default: stdout, stderr and output.", FIELD_TEXT, SHAPE_LIST, .max_items = 16,
      .choices = source_names },
    { "command", "Only this command's; main for every main process.", FIELD_TEXT, .min = 1,
      .max = 32 },
    { "since", "An RFC 3339 time.", FIELD_TEXT, .max = 64 },
    { "until", "An RFC 3339 time.", FIELD_TEXT, .max = 64 },
    { "cursor", "Start after the entry that had this.", FIELD_TEXT, .min = 1, .max = 64 },
    { "tail", "Start this many entries before the end.", FIELD_INTEGER, .max = 1000000 },
    { "limit", "End after this many entries.", FIELD_INTEGER, .min = 1, .max = INT32_MAX },
    { "follow", "Wait for more, until the sandbox stops.", .type = FIELD_FLAG },
    { "raw", "Give the bytes alone, not entries.", .type = FIELD_FLAG },
    { 0 },
};

const struct field metrics_fields[] = {
    { .fields = sandbox_fields },
    { "interval_ms", "Between the samples of a stream. Default: 1 s.", FIELD_DURATION, .min = 10,
      .max = 86400000 },
    { 0 },
};

STREAM_HANDLER(op_logs)
{
    return manager_open_stream(request->call, request->record, NEED_NOTHING, "logs", request->args,
                               out, err);
}

struct sampler {
    struct stream stream;
    struct call call;
    struct record record;
    int timer_fd;
    json_t *last;
};

static struct sampler *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct sampler, stream);
}

static int sample(struct sampler *self, struct cloche_error *err)
{
    json_t *now = NULL;
    int r = manager_call(&self->call, &self->record, NEED_LIVE, "metrics", NULL, &now, err);
    if (r < 0)
        return r;
    int64_t used = get_integer(now, "cpu_time_ms", 0) - get_integer(self->last, "cpu_time_ms", 0);
    int64_t passed = get_integer(now, "uptime_ms", 0) - get_integer(self->last, "uptime_ms", 0);
    int64_t tenths = passed > 0 && used > 0 ? 1000 * used / passed : 0;
    json_decref(self->last);
    self->last = now;
    return set_member(now, "cpu_percent", json_real((double)tenths / 10)) < 0 ? error_oom(err) : 0;
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct sampler *self = self_of(stream);
    uint64_t ticks = 0;
    if (read_some(self->timer_fd, &ticks, sizeof(ticks)) < 0)
        return 0;
    int r = sample(self, err);
    *event = (struct event){ .kind = r == -ESRCH ? EVENT_END : EVENT_ITEM, .json = self->last };
    return r < 0 && r != -ESRCH ? r : 1;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)writing;
    return (struct pollfd){ self_of(stream)->timer_fd, POLLIN, 0 };
}

static void close_stream(struct stream *stream)
{
    struct sampler *self = self_of(stream);
    close_fd(&self->timer_fd);
    record_clear(&self->record);
    json_decref(self->last);
    free(self);
}

static struct timespec span_of(int64_t ms)
{
    return (struct timespec){ ms / 1000, ms % 1000 * 1000000 };
}

STREAM_HANDLER(op_follow_metrics)
{
    static const struct stream_methods methods = { read_event, readiness, .close = close_stream };
    struct sampler *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct sampler){ { &methods },
                              *request->call,
                              *request->record,
                              timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK) };
    json_incref(self->record.fields);
    auto_stream struct stream *stream = &self->stream;
    /* Asking counts as activity. Each later sample does not, or watching would keep it alive. */
    if (manager_call(&self->call, &self->record, NEED_LIVE, "touch", NULL, NULL, err) < 0 ||
        sample(self, err) < 0)
        return negative(err->code);
    int64_t interval_ms = get_integer(request->args, "interval_ms", DEFAULT_INTERVAL_MS);
    struct itimerspec times = { span_of(interval_ms),
                                span_of(LESSER(interval_ms, FIRST_INTERVAL_MS)) };
    if (timerfd_settime(self->timer_fd, 0, &times, NULL) < 0)
        return error_errno(err, "make a timer");
    *out = take_ptr(&stream);
    return 0;
}

CALL_HANDLER(op_metrics)
{
    auto_stream struct stream *stream = NULL;
    struct event event;
    if (op_follow_metrics(request, &stream, err) < 0 ||
        stream_next(stream, &event, request->call->cancel_fd, INT64_MAX, err) < 0)
        return negative(err->code);
    *out = json_incref(event.json);
    return 0;
}

const struct field sample_fields[] = {
    { .fields = sandbox_fields },
    { "since", "An RFC 3339 time.", FIELD_TEXT, .max = 64 },
    { "until", "An RFC 3339 time.", FIELD_TEXT, .max = 64 },
    { 0 },
};

static int read_time(const json_t *object, const char *key, int64_t *ms, struct cloche_error *err)
{
    const char *text = get_text(object, key);
    return text && time_parse(text, ms) < 0
               ? error_invalid(err, key, "%s: '%s' is not an RFC 3339 time", key, text)
               : 0;
}

CALL_HANDLER(op_samples)
{
    int64_t since = 0;
    int64_t until = INT64_MAX;
    auto_json json_t *items = NULL;
    if (read_time(request->args, "since", &since, err) < 0 ||
        read_time(request->args, "until", &until, err) < 0 ||
        manager_call(request->call, request->record, NEED_LIVE, "samples", NULL, &items, err) < 0)
        return negative(err->code);
    for (size_t i = json_array_size(items); i-- > 0;) {
        int64_t ms = 0;
        if (read_time(json_array_get(items, i), "time", &ms, err) < 0 || ms < since || ms > until)
            json_array_remove(items, i);
    }
    return (*out = json_pack("{s:O}", "items", items)) ? 0 : error_oom(err);
}

const struct field event_fields[] = {
    { "sandbox", "Only this one's.", FIELD_TEXT, .min = 1, .max = MAX_KEY_BYTES },
    { "cursor", "Start after the event that had this; 0 is the oldest kept. Default: now.",
      FIELD_TEXT, .min = 1, .max = 32 },
    { "limit", "The size of a page. Default: 100.", FIELD_INTEGER, .min = 1, .max = 1000 },
    { "timeout_ms", "How long to wait for the first. Default: 0.", FIELD_DURATION, .max = 3600000 },
    { 0 },
};

STREAM_HANDLER(op_follow_events)
{
    return manager_follow_events(request->call, request->args, out, err);
}

/* The stream's first item only says where it starts. */
CALL_HANDLER(op_events)
{
    auto_stream struct stream *stream = NULL;
    auto_json json_t *page = json_pack("{s:[]}", "items");
    json_t *items = get_member(page, "items");
    int64_t deadline = clock_now_ms() + get_integer(request->args, "timeout_ms", 0);
    int r = op_follow_events(request, &stream, err);
    while (r == 0 && (int64_t)json_array_size(items) < get_integer(request->args, "limit", 100)) {
        struct event event;
        r = stream_next(stream, &event, request->call->cancel_fd,
                        json_array_size(items) ? 0 : deadline, err);
        if (r == 0 &&
            (json_object_set(page, "next_cursor", get_member(event.json, "cursor")) < 0 ||
             (!get_flag(event.json, "ready") && json_array_append(items, event.json) < 0)))
            return error_oom(err);
    }
    if (r < 0 && r != -ETIMEDOUT)
        return r;
    /* What has happened since a key was revoked is not for its holder. */
    const struct principal *principal = request->call->principal;
    if (principal && manager_reauthenticate(request->call->manager, principal, err) < 0)
        return negative(err->code);
    *out = take_ptr(&page);
    return 0;
}
