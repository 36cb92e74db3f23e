/* Reading a sandbox's log. An entry is a line, or as much of one as
 * was written at once. A cursor names the place after an entry. */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "model/units.h"
#include "provider/log_stream.h"

#define DEFAULT_SOURCES (1U << SOURCE_STDOUT | 1U << SOURCE_STDERR | 1U << SOURCE_TERMINAL)

/* A place in the log: a journal entry, and how many of its bytes come before. */
struct cursor {
    uint64_t position;
    uint64_t skip;
};

struct log_stream {
    struct stream stream;
    struct log_source *source;
    struct journal_entry entry; /* what is left of it, after skip */
    struct cursor cursor;
    uint64_t skip_next;

    unsigned sources;
    bool only_main;
    uint64_t only_command;
    int64_t since_ms;
    int64_t until_ms;
    int64_t left;
    bool raw;
    bool follow;
    json_t *json;
};

static struct log_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct log_stream, stream);
}

static int explain(int code, struct cloche_error *err)
{
    if (code == -ERANGE)
        return error_say(
            err, code,
            "that part of the log has been rotated away; read it again without a cursor");
    return code == -EINVAL
               ? error_invalid(err, "cursor", "the cursor is not one from this sandbox's log")
               : error_set(err, code, "read the log");
}

static int seek(struct log_stream *self, struct cursor cursor, struct cloche_error *err)
{
    self->entry.chunk.size = 0;
    self->skip_next = cursor.skip;
    int r = self->source->seek(self->source, cursor.position);
    return r < 0 ? explain(r, err) : 0;
}

static bool is_wanted(struct log_stream *self)
{
    const struct journal_entry *entry = &self->entry;
    int64_t ms = entry->chunk.time_us / 1000;
    self->follow &= ms <= self->until_ms;
    return self->sources & 1U << entry->chunk.source && ms >= self->since_ms &&
           ms <= self->until_ms && (!self->only_main || entry->main) &&
           (!self->only_command || entry->command == self->only_command);
}

static void consume(struct log_stream *self, size_t size)
{
    self->entry.chunk.data += size;
    self->entry.chunk.size -= size;
    self->entry.chunk.offset += size;
    self->cursor.skip += size;
}

/* Returns 1 with the next line, or with whole set the rest of the journal entry; or 0 at the end.
 */
static int next_piece(struct log_stream *self, bool whole, struct chunk *out,
                      struct cloche_error *err)
{
    struct chunk *rest = &self->entry.chunk;
    while (rest->size == 0) {
        int r = self->source->read(self->source, &self->entry);
        if (r <= 0) {
            rest->size = 0;
            return r < 0 ? explain(r, err) : 0;
        }
        self->cursor = (struct cursor){ self->entry.position, 0 };
        consume(self, is_wanted(self) ? LESSER(self->skip_next, rest->size) : rest->size);
        self->skip_next = 0;
    }
    const uint8_t *newline = whole ? NULL : memchr(rest->data, '\n', rest->size);
    *out = *rest;
    out->size = newline ? (size_t)(newline - rest->data) + 1 : rest->size;
    consume(self, out->size);
    return 1;
}

static json_t *cursor_to_json(const struct log_stream *self)
{
    struct cursor cursor = self->entry.chunk.size
                               ? self->cursor
                               : (struct cursor){ self->source->position, self->skip_next };
    return json_sprintf("%" PRIx64 "-%" PRIx64, cursor.position, cursor.skip);
}

static json_t *describe(const struct log_stream *self, const struct chunk *piece)
{
    uint64_t command = self->entry.command;
    auto_json json_t *entry =
        json_pack("{s:o,s:s,s:o,s:o}", "time", time_to_json(piece->time_us / 1000), "source",
                  source_names[piece->source], "command",
                  command ? json_sprintf("%012" PRIx64, command) : json_null(), "cursor",
                  cursor_to_json(self));
    return set_bytes(entry, "data", piece->data, piece->size) < 0 ? NULL : take_ptr(&entry);
}

/* Returns whether to look at the log again now. */
static bool await_more(struct log_stream *self)
{
    enum log_news news = self->source->await(self->source);
    self->follow = news != LOG_OVER;
    return news != LOG_NOT_YET;
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct log_stream *self = self_of(stream);
    int r = 0;
    while (self->left > 0 &&
           (r = next_piece(self, self->raw && self->left == INT64_MAX, &event->chunk, err)) == 0 &&
           self->follow)
        if (!await_more(self))
            return 0;
    if (r < 0)
        return r;
    self->left -= r > 0 && self->left != INT64_MAX;
    event->kind = r == 0 ? EVENT_END : self->raw ? EVENT_DATA : EVENT_ITEM;
    if (event->kind == EVENT_DATA)
        return 1;
    json_decref(self->json);
    event->json = self->json = r > 0 ? describe(self, &event->chunk)
                                     : json_pack("{s:o}", "next_cursor", cursor_to_json(self));
    return self->json ? 1 : error_oom(err);
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)writing;
    return (struct pollfd){ self_of(stream)->source->wait_fd, POLLIN, 0 };
}

static void close_stream(struct stream *stream)
{
    struct log_stream *self = self_of(stream);
    self->source->close(self->source);
    json_decref(self->json);
    free(self);
}

static int seek_tail(struct log_stream *self, size_t wanted, struct cloche_error *err)
{
    auto_free struct cursor *last = calloc(wanted + 1, sizeof(*last));
    if (!last)
        return error_oom(err);
    size_t count = 0;
    struct chunk piece;
    int r = 0;
    while ((r = next_piece(self, wanted == 0, &piece, err)) > 0)
        if (wanted > 0)
            last[count++ % wanted] =
                (struct cursor){ self->cursor.position, self->cursor.skip - piece.size };
    return r < 0 || count == 0 ? r : seek(self, last[count < wanted ? 0 : count % wanted], err);
}

static int read_time(const json_t *args, const char *key, int64_t *ms, struct cloche_error *err)
{
    const char *text = get_text(args, key);
    if (text && time_parse(text, ms) < 0)
        return error_invalid(
            err, key, "%s: '%s' is not a time; give one such as 2030-01-31T12:00:00Z", key, text);
    return 0;
}

static int read_filters(struct log_stream *self, const json_t *args, struct cloche_error *err)
{
    const json_t *sources = get_member(args, "sources");
    for (size_t i = 0; i < json_array_size(sources); i++) {
        int source = text_index(source_names, json_string_value(json_array_get(sources, i)));
        self->sources |= source < 0 || source == SOURCE_COUNT ? ~0U : 1U << source;
    }
    self->sources = self->sources ? self->sources : DEFAULT_SOURCES;
    const char *command = get_text(args, "command");
    self->only_main = text_equal(command, "main");
    if (command && !self->only_main &&
        (!(self->only_command = strtoull(command, NULL, 16)) ||
         command[strspn(command, "0123456789abcdef")]))
        return error_invalid(err, "command", "command: '%s' is not an id; 'cloche ps' lists them",
                             command);
    int r = read_time(args, "since", &self->since_ms, err);
    return r < 0 ? r : read_time(args, "until", &self->until_ms, err);
}

static int read_cursor(const char *text, struct cursor *out, struct cloche_error *err)
{
    char *end = NULL;
    out->position = text ? strtoull(text, &end, 16) : JOURNAL_OLDEST;
    if (text && (end == text || *end != '-'))
        return explain(-EINVAL, err);
    out->skip = text ? strtoull(end + 1, &end, 16) : 0;
    return text && (*end || out->position == JOURNAL_OLDEST) ? explain(-EINVAL, err) : 0;
}

int log_stream_take(struct log_source *source, const json_t *args, struct stream **out,
                    struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness, .close = close_stream };
    struct log_stream *self = calloc(1, sizeof(*self));
    if (!self) {
        source->close(source);
        return error_oom(err);
    }
    *self = (struct log_stream){ .stream.methods = &methods,
                                 .source = source,
                                 .until_ms = INT64_MAX,
                                 .left = get_integer(args, "limit", INT64_MAX),
                                 .raw = get_flag(args, "raw"),
                                 .follow = get_flag(args, "follow") };
    auto_stream struct stream *stream = &self->stream;
    struct cursor cursor = { 0 };
    if (read_filters(self, args, err) < 0 ||
        read_cursor(get_text(args, "cursor"), &cursor, err) < 0 || seek(self, cursor, err) < 0 ||
        (get_member(args, "tail") &&
         seek_tail(self, (size_t)get_integer(args, "tail", 0), err) < 0))
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}
