/* Running commands, and coming back to them. */
#include <signal.h>

#include "base/clock.h"
#include "model/spec.h"
#include "server/opensandbox/internal.h"

enum { INTERRUPT_GRACE_MS = 3000 };
/* A running command's log is read until it has been quiet for so long, or until the time is up. */
enum { LOG_QUIET_MS = 30, LOG_READING_MS = 500 };

static const struct field run_fields[] = {
    { "command", .type = FIELD_TEXT, .min = 1, .max = INT32_MAX },
    { "argv", .type = FIELD_ANY, .max = INT32_MAX },
    { "cwd", .type = FIELD_TEXT, .max = MAX_PATH_BYTES },
    { "background", .type = FIELD_FLAG },
    { "timeout", .type = FIELD_DURATION, .max = MAX_DURATION_MS },
    { "uid", .type = FIELD_INTEGER, .max = UINT32_MAX },
    { "gid", .type = FIELD_INTEGER, .max = UINT32_MAX },
    { "envs", .type = FIELD_TEXT, SHAPE_MAP, .max = INT32_MAX, .max_items = INT32_MAX },
    { 0 },
};

static json_t *user_of(const json_t *body)
{
    long long uid = get_integer(body, "uid", -1);
    long long gid = get_integer(body, "gid", -1);
    return uid < 0   ? json_null()
           : gid < 0 ? json_sprintf("%lld", uid)
                     : json_sprintf("%lld:%lld", uid, gid);
}

PARLEY_HANDLER(osb_run)
{
    const json_t *body = self->body;
    if (schema_check(run_fields, body, err) < 0)
        return negative(err->code);
    if (!get_member(body, "command") == !get_member(body, "argv"))
        return error_invalid(err, "command", "give either command or argv");
    if (get_member(body, "gid") && !get_member(body, "uid"))
        return error_invalid(err, "gid", "gid: it needs a uid");
    auto_json json_t *command = json_pack(
        "{s:s,s:O*,s:O*,s:O*,s:O*,s:o}", "sandbox", id_of(self), "script",
        get_member(body, "command"), "argv", get_member(body, "argv"), "timeout_ms",
        get_member(body, "timeout"), "env", get_member(body, "envs"), "user", user_of(body));
    if (!command)
        return error_oom(err);
    if (command_set_cwd(self, command, err) < 0 || command_add_env_file(self, command, err) < 0 ||
        (get_member(body, "command") && command_choose_shell(self, command, err) < 0))
        return negative(err->code);
    if (!get_flag(body, "background"))
        return parley_open(self, "command.exec", take_ptr(&command), err) < 0
                   ? negative(err->code)
                   : events_relay(self, NULL, err);
    const json_t *started = parley_ask(self, "command.start", take_ptr(&command), err);
    if (started && !get_member(started, "pid") && get_text(started, "message"))
        return error_invalid(err, "command", "%s", get_text(started, "message"));
    return started ? events_acknowledge(self, get_text(started, "id")) : negative(err->code);
}

static int read_event(struct parley *self, struct event *event, int64_t deadline,
                      struct cloche_error *err)
{
    return stream_next(self->stream, event, self->visit->call.cancel_fd, deadline, err);
}

/* Makes a command's output the parley's stream, from offset unless that is negative. Returns the
 * command as it stands, which is kept; NULL is a failure. */
static json_t *attach(struct parley *self, const char *id, int64_t offset, struct cloche_error *err)
{
    struct event event;
    json_t *args =
        json_pack("{s:s,s:s%,s:o*}", "sandbox", id_of(self), "command", id,
                  /* A longer id is unknown, rather than invalid. */
                  strlen(id) > 32 ? 32 - utf8_unfinished((const uint8_t *)id, 32) : strlen(id),
                  "offset", offset < 0 ? NULL : json_integer(offset));
    if (parley_open(self, "command.attach", args, err) < 0 ||
        read_event(self, &event, NO_DEADLINE, err) < 0)
        return NULL;
    error_oom(err);
    return parley_keep(self, json_copy(event.json));
}

static bool is_running(const json_t *command)
{
    return text_equal(get_text(command, "state"), "running");
}

int command_await(struct parley *self, const char *id, int64_t patience_ms,
                  struct cloche_error *err)
{
    int64_t deadline = deadline_after(patience_ms);
    struct event event = { .kind = EVENT_DATA };
    /* To fall behind its output is no reason to stop waiting. */
    for (int r = -ERANGE; event.kind != EVENT_END; r = read_event(self, &event, deadline, err)) {
        const json_t *command = r == -ERANGE ? attach(self, id, -1, err) : NULL;
        if (r < 0 && !is_running(command))
            return command ? 0 : negative(err->code);
        if (deadline_left_ms(deadline) == 0)
            return error_say(err, -ETIMEDOUT, "command %s has not ended", id);
    }
    return 0;
}

static int send_signal(struct parley *self, const char *id, int signal, struct cloche_error *err)
{
    return ask_sandbox(self, "command.signal",
                       json_pack("{s:s,s:i}", "command", id, "signal", signal), err)
               ? 0
               : negative(err->code);
}

PARLEY_HANDLER(osb_interrupt)
{
    const char *id = parley_query(self, "id");
    if (!id || !*id)
        return error_typed(err, -EINVAL, "MISSING_QUERY", "give the id of a command");
    if (text_after(id, SESSION_PREFIX))
        return session_destroy(self, id, err) < 0 ? negative(err->code)
                                                  : parley_acknowledge(self, 200);
    const json_t *command = attach(self, id, -1, err);
    if (!command && err->code != -ENOENT)
        return negative(err->code);
    if (!is_running(command))
        return error_typed(err, -EIO, "RUNTIME_ERROR", "no command '%.64s' is running", id);
    int r = send_signal(self, id, SIGTERM, err);
    if (r == 0)
        r = command_await(self, id, INTERRUPT_GRACE_MS, err);
    if (r == -ETIMEDOUT)
        r = send_signal(self, id, SIGKILL, err);
    /* It may have ended by itself meanwhile. */
    return r < 0 && r != -ENOENT ? r : parley_acknowledge(self, 200);
}

static json_t *content_of(const json_t *command)
{
    const json_t *argv = get_member(command, "argv");
    auto_buffer struct buffer text = { 0 };
    if (argv)
        json_write(argv, &text);
    return json_string(get_text(command, "script") ? get_text(command, "script")
                                                   : buffer_text(&text));
}

PARLEY_HANDLER(osb_status)
{
    const json_t *command = attach(self, get_text(self->parts, "command"), -1, err);
    if (!command)
        return negative(err->code);
    bool running = is_running(command);
    int code = running ? 0 : exit_code_of(command);
    const char *message = get_text(command, "message");
    json_t *error = !code     ? NULL
                    : message ? json_string(message)
                              : json_sprintf("exit status %d", code);
    return parley_answer(self, 200,
                         json_pack("{s:O,s:o,s:b,s:o*,s:o*,s:O,s:O*}", "id",
                                   get_member(command, "id"), "content", content_of(command),
                                   "running", running, "exit_code",
                                   running ? NULL : json_integer(code), "error", error,
                                   "started_at", get_member(command, "started_at"), "finished_at",
                                   get_member(command, "finished_at")),
                         err);
}

/* Moves *cursor past what it adds to text. */
static int read_log(struct parley *self, bool running, struct buffer *text, int64_t *cursor,
                    struct cloche_error *err)
{
    int64_t end = running ? deadline_after(LOG_READING_MS) : NO_DEADLINE;
    for (struct event event; deadline_left_ms(end) != 0 && text->size < 32 * MIB;) {
        int r = read_event(self, &event, running ? deadline_after(LOG_QUIET_MS) : NO_DEADLINE, err);
        if (r == -ETIMEDOUT)
            break;
        if (r < 0 || event.kind == EVENT_END)
            return r;
        buffer_add(text, event.chunk.data, event.chunk.size);
        *cursor = (int64_t)(event.chunk.offset + event.chunk.size);
    }
    /* The SDKs decode each reply alone. */
    size_t unfinished = text->size ? utf8_unfinished(text->data, text->size) : 0;
    text->size -= unfinished;
    *cursor -= (int64_t)unfinished;
    return 0;
}

PARLEY_HANDLER(osb_logs)
{
    const char *id = get_text(self->parts, "command");
    int64_t cursor = 0;
    if (parley_number(self, "cursor", 0, INT64_MAX, &cursor, err) < 0)
        return negative(err->code);
    const json_t *command = attach(self, id, -1, err);
    if (!command && err->code != -ENOENT)
        return negative(err->code);
    if (!get_flag(command, "detached"))
        return error_invalid(err, "id", "there is no background command '%.64s'", id);
    auto_buffer struct buffer text = { 0 };
    cursor = LESSER(cursor, get_integer(command, "output_bytes", INT64_MAX));
    if ((cursor > 0 && !attach(self, id, cursor, err)) ||
        read_log(self, is_running(command), &text, &cursor, err) < 0)
        return negative(err->code);
    if (text.failed)
        return error_oom(err);
    http_reply(self->visit->exchange, 200, "text/plain; charset=utf-8", &text);
    visit_guard_reply(self->visit);
    http_add_header(self->visit->exchange, "EXECD-COMMANDS-TAIL-CURSOR", "%lld", (long long)cursor);
    return 0;
}
