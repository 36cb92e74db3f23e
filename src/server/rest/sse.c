/* Streams as server-sent events, and going on from the last that a client had. An id is:
 *
 *     of a command's output   SANDBOX:COMMAND:OFFSET
 *     of a log or the events  a cursor
 *     of a watch              WATCH:COUNT
 *     of metrics              a count
 */
#include "base/text.h"
#include "server/rest/internal.h"

void sse_write(struct buffer *out, const char *name, const char *id, const json_t *data)
{
    buffer_add_format(out, "event: %s\n", name);
    if (id)
        buffer_add_format(out, "id: %s\n", id);
    buffer_add_text(out, "data: ");
    json_write(data, out);
    buffer_add_text(out, "\n\n");
}

static void write_numbered(struct errand *self, const char *name, const json_t *data,
                           struct buffer *out)
{
    char id[64];
    snprintf(id, sizeof(id), "%s%s%llu", self->command, *self->command ? ":" : "",
             (unsigned long long)self->position);
    sse_write(out, name, id, data);
}

static void write_output(struct errand *self, const struct chunk *chunk, struct buffer *out)
{
    if (chunk->size == 0)
        return;
    auto_json json_t *data = json_pack("{s:s,s:I}", "source", source_names[chunk->source], "offset",
                                       (json_int_t)chunk->offset);
    out->failed |= set_bytes(data, "data", chunk->data, chunk->size) < 0;
    if (chunk->source != SOURCE_SYSTEM)
        self->position = chunk->offset + chunk->size;
    if (self->operation->commands)
        write_numbered(self, "output", data, out);
    else
        sse_write(out, "output", NULL, data);
}

static void flush_partial(struct errand *self, size_t kept, struct buffer *out)
{
    self->held.data = self->partial.data;
    self->held.size = self->partial.size - kept;
    write_output(self, &self->held, out);
    self->held.offset += self->held.size;
    buffer_drop_front(&self->partial, self->held.size);
}

/* A character that comes in two pieces is sent as one. */
static void add_output(struct errand *self, const struct chunk *chunk, struct buffer *out)
{
    if (chunk->source != self->held.source ||
        chunk->offset != self->held.offset + self->partial.size) {
        flush_partial(self, 0, out);
        self->held = *chunk;
    }
    buffer_add(&self->partial, chunk->data, chunk->size);
    out->failed |= self->partial.failed;
    flush_partial(self, utf8_unfinished(self->partial.data, self->partial.size), out);
}

static void write_item(struct errand *self, const json_t *item, struct buffer *out)
{
    if (self->operation->commands) {
        snprintf(self->command, sizeof(self->command), "%s:%s", get_text(item, "sandbox"),
                 get_text(item, "id"));
        write_numbered(self, "command", item, out);
    } else if (self->berth) {
        berth_write(self, item, out);
    } else if (text_equal(self->operation->result, "Metrics")) {
        self->position++;
        write_numbered(self, "item", item, out);
    } else {
        sse_write(out, get_flag(item, "ready") ? "ready" : "item", get_text(item, "cursor"), item);
    }
}

static void write_event(struct errand *self, const struct event *event, struct buffer *out)
{
    if (event->kind == EVENT_ITEM) {
        write_item(self, event->json, out);
    } else if (event->kind == EVENT_END) {
        flush_partial(self, 0, out);
        sse_write(out, "end", NULL, event->json);
    } else if (event->chunk.size > 0) {
        add_output(self, &event->chunk, out);
    }
}

static void write_failure(struct errand *self, const struct cloche_error *error, struct buffer *out)
{
    auto_json json_t *problem = problem_describe(self->visit, error);
    sse_write(out, "error", NULL, problem);
}

static void write_beat(struct buffer *out)
{
    buffer_add_text(out, ":\n\n");
}

const struct codec sse_codec = { EVENTS_TYPE, write_event, write_failure, write_beat };

static int refuse_id(struct cloche_error *err)
{
    return error_invalid(err, "Last-Event-ID", "Last-Event-ID: no event of this stream has had it");
}

/* So a client that sends an exec again, as it would any request for events, runs nothing twice. */
static int resume_command(struct errand *self, const char *id, struct cloche_error *err)
{
    const char *last = strrchr(id, ':');
    bool whole = last == id + sizeof(self->command) - 1 && id[SANDBOX_ID_LENGTH] == ':';
    if (text_to_u64(whole ? last + 1 : id, INT64_MAX, &self->position) < 0 ||
        (!whole && self->operation->once))
        return refuse_id(err);
    auto_json json_t *args =
        whole ? json_pack("{s:s%,s:s%}", "sandbox", id, (size_t)SANDBOX_ID_LENGTH, "command",
                          id + SANDBOX_ID_LENGTH + 1, (size_t)COMMAND_ID_LENGTH)
              : json_copy(self->args);
    if (copy_members(args, self->args,
                     (const char *const[]){ "sandbox", "max_output_bytes", NULL }) < 0 ||
        set_integer(args, "offset", (int64_t)self->position) < 0)
        return refuse_id(err);
    self->operation = ops_find("command.attach");
    json_decref(self->args);
    self->args = take_ptr(&args);
    return 0;
}

int sse_resume(struct errand *self, struct cloche_error *err)
{
    const char *id = http_header(self->visit->exchange, "Last-Event-ID");
    const struct operation *operation = self->operation;
    id = id && *id ? id : NULL;
    if (schema_find(operation->fields, "raw")) /* which would have no cursors */
        json_object_del(self->args, "raw");
    self->position = (uint64_t)get_integer(self->args, "offset", 0);
    if (operation->endless)
        return berth_enter(self, id, err);
    if (id && operation->commands)
        return resume_command(self, id, err);
    if (id && schema_find(operation->fields, "cursor")) {
        json_object_del(self->args, "tail");
        return set_text(self->args, "cursor", id) < 0 ? refuse_id(err) : 0;
    }
    return id && text_to_u64(id, INT64_MAX, &self->position) < 0 ? refuse_id(err) : 0;
}
