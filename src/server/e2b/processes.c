/* The service process.Process: starting, following and signalling. Output is hostile. */
#include <ctype.h>
#include <signal.h>

#include "base/base64.h"
#include "base/clock.h"
#include "model/spec.h"
#include "server/e2b/internal.h"

enum { DEATH_MS = 2000 };

static void write_event(struct buffer *out, const char *kind, json_t *value)
{
    rpc_write(out, json_pack("{s:{s:o}}", "event", kind, value));
}

static void write_data(struct buffer *out, enum source source, const void *data, size_t size)
{
    auto_buffer struct buffer text = { 0 };
    base64_encode(data, size, &text);
    const char *name = source == SOURCE_TERMINAL ? "pty"
                       : source == SOURCE_STDERR ? "stderr"
                                                 : "stdout";
    write_event(out, "data",
                json_pack("{s:o}", name,
                          text.failed ? NULL : json_stringn_nocheck((char *)text.data, text.size)));
}

/* In Go's words, and then why, where Cloche knows. */
static json_t *describe_end(const json_t *result)
{
    int signal = (int)get_integer(result, "signal", 0);
    int code = signal ? -1 : (int)get_integer(result, "exit_code", 0);
    const char *words = signal ? sigdescr_np(signal) : NULL;
    char status[64];
    if (words)
        snprintf(status, sizeof(status), "signal: %c%s", tolower(*words), words + 1);
    else
        snprintf(status, sizeof(status), signal ? "signal: %d" : "exit status %d",
                 signal ? signal : code);
    auto_buffer struct buffer error = { 0 };
    buffer_add_text(&error, status);
    size_t i = 0;
    json_t *note = NULL;
    json_array_foreach(get_member(result, "notes"), i, note)
        buffer_add_format(&error, "; %s", get_text(note, "message"));
    if (i == 0 && text_equal(get_text(result, "reason"), "out_of_memory"))
        buffer_add_format(&error, "; %s", get_text(result, "message"));
    return json_pack("{s:i,s:b,s:s,s:s*}", "exitCode", code, "exited", !signal, "status", status,
                     "error", code ? buffer_text(&error) : NULL);
}

static int write_end(struct parley *self, const json_t *result, struct buffer *out)
{
    const char *reason = get_text(result, "reason");
    const char *message = get_text(result, "message");
    struct cloche_error error = { 0 };
    if (text_equal(reason, "sandbox_stopped"))
        return rpc_cut(self);
    if (text_equal(reason, "bad_cwd"))
        error_say(&error, -EINVAL, "%s", message);
    else if (text_equal(reason, "timeout") && !get_member(get_member(self->body, "process"), "pid"))
        error_say(&error, -ETIMEDOUT, "%s", message);
    else if (!get_member(result, "pid") && message)
        write_data(out, SOURCE_STDERR, message, strlen(message));
    if (!error.code)
        write_event(out, "end", describe_end(result));
    rpc_write_end(out, error.code ? &error : NULL);
    return 0;
}

static int on_event(struct parley *self, const struct event *event, struct buffer *out)
{
    if (event->kind == EVENT_END)
        return write_end(self, event->json, out);
    if (event->kind == EVENT_ITEM && !text_equal(get_text(event->json, "reason"), "bad_cwd"))
        write_event(out, "start",
                    json_pack("{s:I}", "pid", (json_int_t)get_integer(event->json, "pid", 0)));
    if (event->kind == EVENT_DATA && event->chunk.size > 0 && event->chunk.source != SOURCE_SYSTEM)
        write_data(out, event->chunk.source, event->chunk.data, event->chunk.size);
    return 1;
}

static void beat(struct parley *self, struct buffer *out)
{
    (void)self;
    write_event(out, "keepalive", json_object());
}

static const struct wording process_wording = { RPC_STREAM_TYPE, NULL, on_event, rpc_end_in_failure,
                                                beat };

static json_t *remember(const json_t *request)
{
    json_t *config = get_member(request, "process");
    bool fits = json_dumpb(request, NULL, 0, JSON_COMPACT) < MAX_COMMAND_METADATA_BYTES / 2;
    return json_pack("{s:{s:o,s:O*}}", "e2b", "config",
                     fits ? json_incref(config)
                          : json_pack("{s:O}", "cmd", get_member(config, "cmd")),
                     "tag", get_member(request, "tag"));
}

static int add_terminal(const json_t *pty, json_t *args)
{
    const json_t *size = get_member(pty, "size");
    return json_object_update_new(args, json_pack("{s:b,s:b,s:O*,s:O*}", "tty", true, "open_stdin",
                                                  true, "rows", get_member(size, "rows"), "columns",
                                                  get_member(size, "cols")));
}

static PARLEY_HANDLER(start)
{
    struct actor actor;
    if (rpc_begin_stream(self, err) < 0 || actor_read(self, &actor, err) < 0)
        return negative(err->code);
    const json_t *config = get_member(self->body, "process");
    json_t *rest = get_member(config, "args");
    json_t *envs = get_member(config, "envs");
    if (!get_text(config, "cmd") || (rest && !json_is_array(rest)) ||
        (envs && !json_is_object(envs)))
        return error_invalid(err, "process",
                             "process: give a cmd, a list of args and a map of envs");
    const char *cwd = actor_resolve(self, &actor, get_text(config, "cwd"), err);
    if (!cwd)
        return negative(err->code);
    /* The deadline is the process's, whoever is listening then. */
    int64_t timeout_ms = self->deadline ? GREATER(self->deadline - clock_now_ms(), 1) : 0;
    self->deadline = 0;
    auto_json json_t *args =
        json_pack("{s:s,s:[O],s:o,s:s,s:s*,s:I,s:b,s:b,s:o}", "sandbox", sandbox_id(self), "argv",
                  get_member(config, "cmd"), "env", view_environment(self->sandbox), "cwd", cwd,
                  "user", actor.name, "timeout_ms", (json_int_t)timeout_ms, "open_stdin",
                  !json_is_false(get_member(self->body, "stdin")), "await_output", true, "metadata",
                  remember(self->body));
    if (!args || (rest && json_array_extend(get_member(args, "argv"), rest) < 0) ||
        (envs && json_object_update(get_member(args, "env"), envs) < 0) ||
        (get_member(self->body, "pty") && add_terminal(get_member(self->body, "pty"), args) < 0))
        return error_oom(err);
    int r = parley_open(self, "command.exec", take_ptr(&args), err);
    return r < 0 ? r : parley_relay(self, &process_wording);
}

static int follow_from_now(struct parley *self, const json_t *command, struct cloche_error *err)
{
    return parley_open(
        self, "command.attach",
        process_arguments(self, command,
                          json_pack("{s:O*}", "offset", get_member(command, "output_bytes"))),
        err);
}

static PARLEY_HANDLER(connect_to)
{
    const json_t *command =
        rpc_begin_stream(self, err) < 0 ? NULL : process_find(self, self->body, true, err);
    return !command || follow_from_now(self, command, err) < 0
               ? negative(err->code)
               : parley_relay(self, &process_wording);
}

static PARLEY_HANDLER(update)
{
    const json_t *size = get_member(get_member(self->body, "pty"), "size");
    const json_t *command = process_find(self, self->body, false, err);
    if (!command ||
        (size &&
         !parley_ask(self, "command.resize",
                     process_arguments(self, command,
                                       json_pack("{s:O*,s:O*}", "rows", get_member(size, "rows"),
                                                 "columns", get_member(size, "cols"))),
                     err)))
        return negative(err->code);
    return parley_answer(self, 200, json_object(), err);
}

/* So that the caller's next command does not find it. */
static void await_death(struct parley *self, const json_t *command)
{
    struct cloche_error ignored;
    int64_t deadline = deadline_after(DEATH_MS);
    struct event event = { .kind = EVENT_ITEM };
    for (int r = follow_from_now(self, command, &ignored); r == 0 && event.kind != EVENT_END;)
        r = stream_next(self->stream, &event, self->visit->call.cancel_fd, deadline, &ignored);
}

static PARLEY_HANDLER(send_signal)
{
    const char *name = get_text(self->body, "signal");
    int64_t signal = text_equal(name, "SIGNAL_SIGKILL")   ? SIGKILL
                     : text_equal(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                          : get_integer(self->body, "signal", 0);
    if (signal != SIGKILL && signal != SIGTERM)
        return error_invalid(err, "signal", "signal: give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    const json_t *command = process_find(self, self->body, false, err);
    if (!command || !parley_ask(self, "command.signal",
                                process_arguments(self, command,
                                                  json_pack("{s:i,s:b}", "signal", (int)signal,
                                                            "process_only", true)),
                                err))
        return negative(err->code);
    if (signal == SIGKILL)
        await_death(self, command);
    return parley_answer(self, 200, json_object(), err);
}

#define METHOD(name) "POST /process.Process/" name, "e2b.process." name

const struct dialect_route process_routes[] = {
    { METHOD("Start"), start, BODY_BYTES },
    { METHOD("Connect"), connect_to, BODY_BYTES, .resumable = true },
    { METHOD("List"), process_list },
    { METHOD("SendInput"), process_send_input },
    { METHOD("StreamInput"), process_stream_input, BODY_STREAM },
    { METHOD("CloseStdin"), process_close_stdin },
    { METHOD("Update"), update },
    { METHOD("SendSignal"), send_signal },
    { 0 },
};
