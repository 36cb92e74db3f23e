/* Replying with a file's bytes, or with those of the range that is asked for. */
#include "base/text.h"
#include "server/door/door.h"

struct download {
    struct stream *stream;
    struct event next;
    bool has_next;
    int64_t left_bytes; /* of a range, or -1 */
};

void download_free(struct download *self)
{
    if (self)
        stream_close(self->stream);
    free(self);
}

static int read_next(struct visit *visit, struct cloche_error *err)
{
    struct download *self = visit->download;
    int r = visit_recheck(visit, err);
    if (r == 0)
        r = stream_next(self->stream, &self->next, visit->call.cancel_fd, visit_next_beat(visit),
                        err);
    self->has_next = r == 0;
    return r == -ETIMEDOUT ? 0 : r;
}

static int fill(struct exchange *exchange, struct buffer *out)
{
    struct download *self = visit_of(exchange)->download;
    struct cloche_error error;
    int r = self->has_next ? 0 : read_next(visit_of(exchange), &error);
    if (!self->has_next)
        return r < 0 ? r : 1;
    self->has_next = false;
    /* If the file has shrunk, the length that was promised cannot be kept. */
    if (self->next.kind == EVENT_END)
        return self->left_bytes > 0 ? -EPIPE : 0;
    buffer_add(out, self->next.chunk.data, self->next.chunk.size);
    if (self->left_bytes > 0)
        self->left_bytes -= (int64_t)self->next.chunk.size;
    return 1;
}

/* Beside each operation X.read there is an X.stat. */
static int measure(struct visit *visit, const char *operation, const json_t *read, int64_t *size,
                   struct cloche_error *err)
{
    char name[64];
    snprintf(name, sizeof(name), "%.*sstat", (int)(strlen(operation) - strlen("read")), operation);
    auto_json json_t *args = json_copy((json_t *)read);
    auto_json json_t *entry = NULL;
    int r = set_member(args, "follow", json_true()) < 0
                ? error_oom(err)
                : ops_call(&visit->call, name, args, &entry, err);
    *size = text_equal(get_text(entry, "type"), "file") ? get_integer(entry, "size_bytes", 0) : -1;
    return r;
}

static int refuse_range(struct visit *visit, int64_t size, struct cloche_error *err)
{
    error_typed(err, -EINVAL, "range_not_satisfiable", "the file has only %lld bytes",
                (long long)size);
    visit_refuse(visit, err);
    http_add_header(visit->exchange, "Content-Range", "bytes */%lld", (long long)size);
    return -EINVAL;
}

static bool takes_ranges(const char *operation)
{
    return schema_find(ops_find(operation)->fields, "offset");
}

static int reply(struct visit *visit, const char *operation, const json_t *args, unsigned status,
                 int64_t length, struct cloche_error *err)
{
    struct download *self = visit->download = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->left_bytes = length;
    /* That a file cannot be read comes as the first event, and should be the status. */
    if (ops_open(&visit->call, operation, args, false, &self->stream, err) < 0 ||
        read_next(visit, err) < 0)
        return negative(err->code);
    http_reply_stream(visit->exchange, status, "application/octet-stream", length, fill);
    visit_guard_reply(visit);
    http_add_header(visit->exchange, "Accept-Ranges", "%s",
                    takes_ranges(operation) ? "bytes" : "none");
    return 0;
}

int visit_download(struct visit *visit, const char *operation, json_t *args,
                   struct cloche_error *err)
{
    struct exchange *exchange = visit->exchange;
    const char *asked = http_header(exchange, "Range");
    struct http_range range = { 0 };
    int64_t size = -1;
    /* A file has no tag, so no If-Range can hold. */
    bool ranged = asked && !http_header(exchange, "If-Range") && !get_member(args, "offset") &&
                  !get_member(args, "length") && takes_ranges(operation);
    if (ranged && (ops_check(&visit->call, operation, args, err) < 0 ||
                   measure(visit, operation, args, &size, err) < 0))
        return negative(err->code);
    int partial = size < 0 ? 0 : http_read_range(asked, size, &range);
    if (partial < 0)
        return refuse_range(visit, size, err);
    int64_t length = partial ? range.last - range.first + 1 : -1;
    if (partial &&
        (set_integer(args, "offset", range.first) < 0 || set_integer(args, "length", length) < 0))
        return error_oom(err);
    if (reply(visit, operation, args, partial ? 206 : 200, length, err) < 0)
        return negative(err->code);
    if (partial)
        http_add_header(exchange, "Content-Range", "bytes %lld-%lld/%lld", (long long)range.first,
                        (long long)range.last, (long long)size);
    return 0;
}

int visit_download_whole(struct visit *visit, json_t *args, int64_t size, struct cloche_error *err)
{
    return set_integer(args, "length", size) < 0 ? error_oom(err)
                                                 : reply(visit, "file.read", args, 200, size, err);
}
