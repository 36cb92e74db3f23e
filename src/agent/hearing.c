/* Reading the body of a model's answer: server-sent events, or one document. No I/O. */
#include "agent/model.h"

#define MAX_STREAM_BYTES (64 * MIB)

void hearing_clear(struct hearing *self)
{
    buffer_clear(&self->unread);
    buffer_clear(&self->data);
}

static int refuse_long(struct cloche_error *err)
{
    return error_say(err, -E2BIG, "the model's reply is too long");
}

static int hear_document(struct hearing *self, const struct buffer *text, struct cloche_error *err)
{
    auto_json json_t *event = NULL;
    struct reply *reply = self->reply;
    if (text->size == 0 || (text->size >= 6 && memcmp(text->data, "[DONE]", 6) == 0))
        return 0;
    if (json_read_bounded(text->data, text->size, &event, err) < 0) {
        reply->fault = FAULT_PASSING;
        return error_wrap(err, -EBADMSG, "the model's reply");
    }
    if (!reply->error)
        reply->error = json_incref(get_member(event, "error"));
    int r = self->dialect->hear(reply, event, err);
    return r == 0 && reply_size(reply) > MAX_REPLY_BYTES ? refuse_long(err) : r;
}

/* An event's name says nothing that its data does not. */
static int hear_line(struct hearing *self, const uint8_t *line, size_t size,
                     struct cloche_error *err)
{
    size -= size > 0 && line[size - 1] == '\r';
    if (size >= 5 && memcmp(line, "data:", 5) == 0) {
        size_t start = size > 5 && line[5] == ' ' ? 6 : 5;
        buffer_add(&self->data, line + start, size - start);
        buffer_add_text(&self->data, size > start ? "\n" : "");
    }
    if (size > 0)
        return 0;
    int r = self->data.failed ? error_oom(err) : hear_document(self, &self->data, err);
    self->data.size = 0;
    return r;
}

int hearing_feed(struct hearing *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    self->received += size;
    int r = 0;
    while (r == 0 && size > 0) {
        const uint8_t *end = self->streams ? memchr(data, '\n', size) : NULL;
        size_t length = end ? (size_t)(end - data) : size;
        if (self->received > MAX_STREAM_BYTES ||
            self->unread.size + self->data.size + length > MAX_REPLY_BYTES)
            return refuse_long(err);
        buffer_add(&self->unread, data, length);
        if (self->unread.failed)
            return error_oom(err);
        if (!end)
            break;
        r = hear_line(self, self->unread.data, self->unread.size, err);
        self->unread.size = 0;
        data += length + 1;
        size -= length + 1;
    }
    return r;
}

int hearing_finish(struct hearing *self, struct cloche_error *err)
{
    int r = self->streams ? 0 : hear_document(self, &self->unread, err);
    return r == 0 && reply_close_thought(self->reply) < 0 ? error_oom(err) : r;
}
