/* The service process.Process: input. */
#include "server/e2b/internal.h"

struct feeder {
    const json_t *command;
    struct buffer pending;
};

static int send_input(struct parley *self, const json_t *command, const json_t *input,
                      struct cloche_error *err)
{
    bool terminal = get_flag(command, "tty");
    if (get_member(input, terminal ? "stdin" : "pty"))
        return error_say(err, -EIO,
                         terminal ? "the process has a terminal; send its input as pty"
                                  : "the process has no terminal");
    const char *data = get_text(input, terminal ? "pty" : "stdin");
    auto_json json_t *args = process_arguments(
        self, command, json_pack("{s:{s:s}}", "data", "base64", data ? data : ""));
    auto_json json_t *done = NULL;
    int r = args ? ops_call(&self->visit->call, "command.write_stdin", args, &done, err)
                 : error_oom(err);
    return r == -EINVAL && text_equal(err->field, "command")
               ? error_say(
                     err, -EIO,
                     "stdin is not enabled, or has been closed; start the command with stdin set")
               : r;
}

PARLEY_HANDLER(process_send_input)
{
    const json_t *command = process_find(self, self->body, false, err);
    return !command || send_input(self, command, get_member(self->body, "input"), err) < 0
               ? negative(err->code)
               : parley_answer(self, 200, json_object(), err);
}

PARLEY_HANDLER(process_close_stdin)
{
    const json_t *command = process_find(self, self->body, false, err);
    if (get_flag(command, "tty"))
        return error_say(err, -EIO, "a terminal's input cannot be closed; send Ctrl-D");
    /* One that never had any is as good as closed. */
    if (!command || (!parley_ask(self, "command.close_stdin",
                                 process_arguments(self, command, json_object()), err) &&
                     err->code != -EINVAL))
        return negative(err->code);
    return parley_answer(self, 200, json_object(), err);
}

static int obey(struct parley *self, const json_t *message, struct cloche_error *err)
{
    struct feeder *feeder = self->state;
    if (get_member(message, "start") && !feeder->command)
        return (feeder->command = process_find(self, get_member(message, "start"), false, err))
                   ? 0
                   : negative(err->code);
    if (get_member(message, "keepalive"))
        return 0;
    if (!feeder->command || !get_member(message, "data"))
        return error_say(err, -EINVAL, "send one start, and then data");
    return send_input(self, feeder->command, get_member(get_member(message, "data"), "input"), err);
}

static int take(struct parley *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct buffer *pending = &((struct feeder *)self->state)->pending;
    buffer_add(pending, data, size);
    struct span rest = { pending->data, pending->size };
    int r = pending->failed ? error_oom(err) : 1;
    while (r > 0) {
        auto_json json_t *message = NULL;
        r = rpc_take(self->visit, &rest, &message, err);
        if (r > 0 && obey(self, message, err) < 0)
            return negative(err->code);
    }
    buffer_drop_front(pending, pending->size - rest.size);
    return r;
}

static PARLEY_HANDLER(end)
{
    if (((struct feeder *)self->state)->pending.size > 0)
        return error_say(err, -EINVAL, "the body ends within a frame");
    auto_buffer struct buffer frames = { 0 };
    rpc_write(&frames, json_object());
    rpc_write_end(&frames, NULL);
    http_reply(self->visit->exchange, 200, RPC_STREAM_TYPE, &frames);
    visit_guard_reply(self->visit);
    return 0;
}

static void release(void *state)
{
    buffer_clear(&((struct feeder *)state)->pending);
}

PARLEY_HANDLER(process_stream_input)
{
    static const struct intake intake = { NULL, take, end };
    return parley_new_state(self, sizeof(struct feeder), release)
               ? parley_take_body(self, &intake, err)
               : error_oom(err);
}
