/* Asking the pilot. It shares a user with the browser, so every byte from it is hostile. */
#include "rpc/pilot.h"

#include "computer/internal.h"

#define MAX_REPLY_BYTES (96 * MIB)
/* Beyond any time limit that a request has of its own. */
enum { PATIENCE_MS = 120000 };

static const struct {
    const char *type;
    int code;
} failures[] = {
    { "invalid_argument", EINVAL },    { "tab_not_found", ENOENT },
    { "reference_not_found", ENOENT }, { "orphan_not_found", ENOENT },
    { "download_not_found", ENOENT },  { "navigation_failed", EBADMSG },
    { "navigation_blocked", EACCES },  { "dialog_open", EBUSY },
    { "tab_crashed", EBUSY },          { "browser_crashed", EBUSY },
    { "person_in_control", EBUSY },    { "ceremony_not_found", ENOENT },
    { "ceremony_ended", EBUSY },       { "ceremony_failed", EBUSY },
    { "timeout", ETIMEDOUT },          { "conflict", EBUSY },
};

static int restate(const json_t *error, struct cloche_error *err)
{
    const char *message = get_text(error, "message");
    char words[sizeof(err->message)];
    text_printable(words, sizeof(words), message ? message : "", message ? strlen(message) : 0);
    for (size_t i = 0; i < ARRAY_SIZE(failures); i++)
        if (text_equal(get_text(error, "type"), failures[i].type))
            return error_typed(err, -failures[i].code, failures[i].type, "%s", words);
    return error_say(err, -EIO, "the browser: %s", words);
}

static int send_request(struct computer *self, const json_t *request, struct stream **out,
                        struct cloche_error *err)
{
    auto_buffer struct buffer line = { 0 };
    json_write(request, &line);
    buffer_add_text(&line, "\n");
    if (!request || line.failed)
        return error_oom(err);
    if (inside_open(self, "file.connect",
                    json_pack("{s:s,s:s,s:b}", "path", PILOT_SOCKET, "user", PILOT_USER, "passive",
                              self->passive),
                    out, err) < 0)
        return negative(err->code);
    return stream_write_all(*out, line.data, line.size, self->call.cancel_fd, err);
}

/* Returns the length of the first line, which is at the start of text. */
static ssize_t read_line(const struct computer *self, struct stream *stream, int64_t deadline,
                         struct buffer *text, struct cloche_error *err)
{
    for (;;) {
        struct event event;
        int r = stream_next(stream, &event, self->call.cancel_fd, deadline, err);
        if (r < 0)
            return r == -ETIMEDOUT ? error_say(err, r, "the browser does not answer") : r;
        if (event.kind != EVENT_DATA)
            return error_typed(err, -EBUSY, "browser_crashed",
                               "the browser's pilot has ended without an answer");
        const uint8_t *end = memchr(event.chunk.data, '\n', event.chunk.size);
        size_t before = text->size;
        buffer_add(text, event.chunk.data, event.chunk.size);
        if (text->failed || text->size > MAX_REPLY_BYTES)
            return error_say(err, -E2BIG, "the browser's answer is longer than 96 MiB");
        if (end)
            return (ssize_t)before + (end - event.chunk.data);
    }
}

static int converse(struct computer *self, json_t *request, struct stream **stream,
                    struct buffer *rest, json_t **out, struct cloche_error *err)
{
    auto_json json_t *taken = request;
    auto_json json_t *reply = NULL;
    int64_t own_ms = get_integer(taken, "timeout_ms", 0) + get_integer(taken, "duration_ms", 0);
    int64_t deadline =
        self->call.deadline ? self->call.deadline : deadline_after(PATIENCE_MS + own_ms);
    int r = send_request(self, taken, stream, err);
    ssize_t length = r < 0 ? r : read_line(self, *stream, deadline, rest, err);
    if (length == -ENOENT || length == -ECONNREFUSED)
        return error_typed(err, -ECONNREFUSED, "browser_crashed",
                           "the browser's pilot is not running");
    if (length < 0 || json_read_bounded(rest->data, (size_t)length, &reply, err) < 0)
        return length < 0 ? (int)length : error_wrap(err, -EIO, "the browser's answer");
    buffer_drop_front(rest, (size_t)length + 1);
    self->browser_epoch = get_integer(reply, "epoch", 0);
    if (!json_is_object(get_member(reply, "result")))
        return restate(get_member(reply, "error"), err);
    if (out)
        *out = json_incref(get_member(reply, "result"));
    return 0;
}

int pilot_ask(struct computer *self, json_t *request, json_t **out, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_buffer struct buffer rest = { 0 };
    return converse(self, request, &stream, &rest, out, err);
}

int pilot_open(struct computer *self, json_t *request, struct stream **out, struct buffer *rest,
               struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int r = converse(self, request, &stream, rest, NULL, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
