/* A command's stream as execd writes it: bare JSON objects, and output by lines without their ends.
 * The output is hostile. */
#include <signal.h>

#include "base/clock.h"
#include "server/opensandbox/internal.h"

#define STREAM_TYPE "text/event-stream"
enum { PING_MS = 3000, MAX_LINE_BYTES = 1 << 20 };

struct line {
    struct buffer text;
    bool after_return;
};

struct run {
    struct parley *parley;
    const char *session;
    struct line lines[2]; /* of stdout and stderr */
    bool ended;
};

/* Takes over fields. */
static void say(struct buffer *out, const char *type, json_t *fields)
{
    auto_json json_t *taken = fields;
    auto_json json_t *event =
        json_pack("{s:s,s:I}", "type", type, "timestamp", (json_int_t)clock_wall_ms());
    out->failed |= json_object_update(event, taken) < 0;
    json_write(event, out);
    buffer_add_text(out, "\n\n");
}

static void say_text(struct buffer *out, const char *type, const void *data, size_t size)
{
    json_t *fields = json_object();
    out->failed |= set_bytes(fields, "text", data, size) < 0;
    json_object_del(fields, "text_base64");
    say(out, type, fields);
}

static void say_error(struct buffer *out, const char *name, json_t *value, json_t *why)
{
    say(out, "error",
        json_pack("{s:{s:s,s:o,s:[o]}}", "error", "ename", name, "evalue", value, "traceback",
                  why));
}

static void say_complete(struct buffer *out, int64_t duration_ms)
{
    say(out, "execution_complete", json_pack("{s:I}", "execution_time", (json_int_t)duration_ms));
}

/* Sends the first size bytes of what is held. */
static void say_held(struct run *run, bool is_stderr, size_t size, struct buffer *out)
{
    struct buffer *text = &run->lines[is_stderr].text;
    out->failed |= text->failed;
    if (size > 0)
        say_text(out, is_stderr && !run->session ? "stderr" : "stdout", text->data, size);
    buffer_drop_front(text, size);
}

static void add_output(struct run *run, const struct chunk *chunk, struct buffer *out)
{
    bool is_stderr = chunk->source == SOURCE_STDERR;
    struct line *line = &run->lines[is_stderr];
    for (size_t at = 0, end = 0; at < chunk->size; at = end + 1) {
        for (end = at; end < chunk->size && chunk->data[end] != '\n' && chunk->data[end] != '\r';)
            end++;
        buffer_add(&line->text, chunk->data + at, end - at);
        bool second_half = line->after_return && end == at && chunk->data[end] == '\n';
        line->after_return = end < chunk->size && chunk->data[end] == '\r';
        if (end == chunk->size || second_half)
            continue;
        if (line->text.size == 0 && !run->session)
            buffer_add_text(&line->text, "\n");
        say_held(run, is_stderr, line->text.size, out);
    }
    if (line->text.size >= MAX_LINE_BYTES)
        say_held(run, is_stderr,
                 line->text.size - utf8_unfinished(line->text.data, line->text.size), out);
}

static void flush_lines(struct run *run, struct buffer *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(run->lines); i++)
        say_held(run, i == 1, run->lines[i].text.size, out);
}

int exit_code_of(const json_t *result)
{
    return get_integer(result, "signal", 0) || text_equal(get_text(result, "reason"), "timeout")
               ? -1
               : (int)get_integer(result, "exit_code", -1);
}

static void say_end(struct run *run, const json_t *result, struct buffer *out)
{
    int code = exit_code_of(result);
    const char *message = get_text(result, "message");
    flush_lines(run, out);
    run->ended = true;
    if (code == 0)
        say_complete(out, get_integer(result, "duration_ms", 0));
    else if (!run->session || !text_equal(get_text(result, "reason"), "timeout"))
        say_error(out, "CommandExecError", json_sprintf("%d", code),
                  message ? json_string(message) : json_sprintf("exit status %d", code));
}

static void say_ping(struct parley *self, struct buffer *out)
{
    (void)self;
    say_text(out, "ping", "pong", strlen("pong"));
}

static int on_event(struct parley *self, const struct event *event, struct buffer *out)
{
    struct run *run = self->state;
    if (event->kind == EVENT_DATA) {
        add_output(run, &event->chunk, out);
    } else if (event->kind == EVENT_END) {
        say_end(run, event->json, out);
    } else {
        say(out, "init",
            json_pack("{s:s}", "text", run->session ? run->session : get_text(event->json, "id")));
        say_ping(self, out);
    }
    return out->failed ? -ENOMEM : !run->ended;
}

static int on_failure(struct parley *self, const struct cloche_error *error, struct buffer *out)
{
    flush_lines(self->state, out);
    say_error(out, "RuntimeError", json_string(error->message), json_string(error->message));
    return 0;
}

/* A command outlives its client, but a session's run does not. */
static void release(void *state)
{
    struct run *run = state;
    auto_json json_t *args = json_pack("{s:i}", "signal", SIGKILL);
    struct cloche_error ignored;
    if (run->session && !run->ended && !run->parley->visit->server->service.stopping)
        BEST_EFFORT(stream_control(run->parley->stream, "signal", args, &ignored));
    for (size_t i = 0; i < ARRAY_SIZE(run->lines); i++)
        buffer_clear(&run->lines[i].text);
}

int events_relay(struct parley *self, const char *session, struct cloche_error *err)
{
    static const struct wording wording = { STREAM_TYPE, NULL, on_event, on_failure, say_ping };
    struct run *run = parley_new_state(self, sizeof(*run), release);
    if (!run)
        return error_oom(err);
    *run = (struct run){ self, session };
    self->beat_ms = PING_MS;
    return parley_relay(self, &wording);
}

int events_acknowledge(struct parley *self, const char *id)
{
    auto_buffer struct buffer out = { 0 };
    say_text(&out, "init", id, strlen(id));
    say_complete(&out, 0);
    http_reply(self->visit->exchange, 200, STREAM_TYPE, &out);
    visit_guard_reply(self->visit);
    return 0;
}
