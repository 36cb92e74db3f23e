/* Commands and files in a computer's runtime, on Cloche's own behalf. */
#include "computer/internal.h"

enum { RUN_TIMEOUT_MS = 60000, MAX_COMPLAINT_BYTES = 600 };

int inside_open(struct computer *self, const char *verb, json_t *args, struct stream **out,
                struct cloche_error *err)
{
    auto_json json_t *taken = args;
    if (!taken || (text_after(verb, "file.") && set_text(taken, "cwd", "/") < 0))
        return error_oom(err);
    return manager_open_stream(&self->call, &self->sandbox, NEED_AWAKE, verb, taken, out, err);
}

static int finish(const struct computer *self, struct stream *stream, json_t **out,
                  struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    int r = stream_finish(stream, self->call.cancel_fd, &result, err);
    if (r == 0 && out)
        *out = take_ptr(&result);
    return r;
}

int inside_file(struct computer *self, const char *verb, json_t *args, json_t **out,
                struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int r = inside_open(self, verb, args, &stream, err);
    return r < 0 ? r : finish(self, stream, out, err);
}

int inside_write(struct computer *self, json_t *args, const void *data, size_t size,
                 struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    if (inside_open(self, "file.write", args, &stream, err) < 0 ||
        stream_write_all(stream, data, size, self->call.cancel_fd, err) < 0 ||
        stream_end_input(stream, err) < 0)
        return negative(err->code);
    return finish(self, stream, NULL, err);
}

/* Each side is done by its own user, so neither can lead the other through a symlink. */
int inside_copy(struct computer *self, json_t *from, json_t *to, struct cloche_error *err)
{
    auto_json json_t *destination = to;
    auto_stream struct stream *reading = NULL;
    auto_stream struct stream *writing = NULL;
    int cancel_fd = self->call.cancel_fd;
    struct event event = { 0 };
    if (inside_open(self, "file.read", from, &reading, err) < 0 ||
        stream_next(reading, &event, cancel_fd, NO_DEADLINE, err) < 0 ||
        inside_open(self, "file.write", take_ptr(&destination), &writing, err) < 0)
        return negative(err->code);
    while (event.kind != EVENT_END)
        if (stream_write_all(writing, event.chunk.data, event.chunk.size, cancel_fd, err) < 0 ||
            stream_next(reading, &event, cancel_fd, NO_DEADLINE, err) < 0)
            return negative(err->code);
    return stream_end_input(writing, err) < 0 ? negative(err->code)
                                              : finish(self, writing, NULL, err);
}

int inside_run(struct computer *self, json_t *command, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_buffer struct buffer said = { 0 };
    struct event event = { .kind = EVENT_ITEM };
    set_member(command, "foreground", json_true());
    set_integer(command, "timeout_ms", RUN_TIMEOUT_MS);
    int r = inside_open(self, "exec", command, &stream, err);
    while (r == 0 && event.kind != EVENT_END)
        if ((r = stream_next(stream, &event, self->call.cancel_fd, NO_DEADLINE, err)) == 0 &&
            event.kind == EVENT_DATA)
            buffer_add(&said, event.chunk.data,
                       LESSER(event.chunk.size, MAX_COMPLAINT_BYTES - said.size));
    if (r < 0 || get_integer(event.json, "exit_code", 1) == 0)
        return r;
    char words[MAX_COMPLAINT_BYTES];
    const char *message = get_text(event.json, "message");
    text_one_line(words, sizeof(words), said.data, said.size);
    return error_typed(err, -EIO, "guest_command_failed", "%s",
                       *words    ? words
                       : message ? message
                                 : "a command failed inside");
}
