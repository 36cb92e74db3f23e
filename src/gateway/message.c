/* Parsing and framing HTTP/1.1 messages. */
#include "gateway/message.h"

#include <ctype.h>

#include "base/text.h"
#include "gateway/inspector.h"

/* A body up to this size keeps a Content-Length, which many programs want. */
#define MAX_HELD_BYTES MIB
#define MAX_INFLATED_BYTES (4 * MIB)
enum { GZIP_OR_ZLIB = MAX_WBITS + 32 };

bool message_next_field(const struct message *self, struct field_cursor *cursor)
{
    const char *all = (const char *)self->fields.data;
    size_t at = cursor->value ? (size_t)(cursor->value - all) + strlen(cursor->value) + 1 : 0;
    if (at >= self->fields.size)
        return false;
    cursor->name = all + at;
    cursor->value = cursor->name + strlen(cursor->name) + 1;
    return true;
}

const char *message_field(const struct message *self, const char *name, size_t *count)
{
    const char *value = NULL;
    for (struct field_cursor field = { 0 }; message_next_field(self, &field);) {
        if (strcasecmp(field.name, name) != 0)
            continue;
        value = field.value;
        if (count)
            ++*count;
    }
    return value;
}

bool field_is_among(const char *name, const char *list)
{
    char lower[40] = "";
    for (size_t i = 0; name[i] && i < sizeof(lower) - 1; i++)
        lower[i] = (char)tolower((uint8_t)name[i]);
    return text_has_word(list, " ", lower);
}

static int fail(struct message *self, int code)
{
    self->failure = code;
    return -1;
}

static int keep(struct buffer *buffer, const char *data, size_t size)
{
    if (memchr(data, '\0', size) || memchr(data, '\r', size) || memchr(data, '\n', size))
        return -1;
    buffer_add(buffer, data, size);
    return buffer->failed || buffer->size > MAX_HEAD_BYTES ? -1 : 0;
}

static int on_begin(llhttp_t *parser)
{
    struct message *self = parser->data;
    self->start.size = self->fields.size = self->head.size = self->field_ends = 0;
    self->patterns = NULL;
    self->inflates = self->in_body = false;
    return self->closes ? -1 : 0;
}

static int on_start(llhttp_t *parser, const char *data, size_t size)
{
    struct message *self = parser->data;
    return keep(&self->start, data, size);
}

/* Trailers come here too, and go no further. */
static int on_field(llhttp_t *parser, const char *data, size_t size)
{
    struct message *self = parser->data;
    bool is_name = self->field_ends % 2 == 0;
    return is_name && memchr(data, ' ', size) ? -1 : keep(&self->fields, data, size);
}

static int on_field_end(llhttp_t *parser)
{
    struct message *self = parser->data;
    while (self->fields.size > 0 && isblank(self->fields.data[self->fields.size - 1]))
        self->fields.size--;
    buffer_add(&self->fields, "", 1);
    self->field_ends++;
    return self->fields.failed ? -1 : 0;
}

static void write_head(struct message *self, enum framing framing, uint64_t length)
{
    self->framing = framing;
    self->closes = framing == FRAMING_CLOSE;
    buffer_add(&self->out, self->head.data, self->head.size);
    if (framing == FRAMING_LENGTH && self->parser.flags & F_CONTENT_LENGTH)
        buffer_add_format(&self->out, "Content-Length: %llu\r\n", (unsigned long long)length);
    buffer_add_text(&self->out, framing == FRAMING_CHUNKED ? "Transfer-Encoding: chunked\r\n\r\n"
                                : self->closes             ? "Connection: close\r\n\r\n"
                                                           : "\r\n");
    self->out.failed |= self->head.failed;
}

/* A request without a length or chunks has no body, so one cannot be framed by the end. */
static int write_open_ended_head(struct message *self)
{
    if (!self->may_chunk && self->parser.type == HTTP_REQUEST)
        return -EMSGSIZE;
    write_head(self, self->may_chunk ? FRAMING_CHUNKED : FRAMING_CLOSE, 0);
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct message *self = parser->data;
    size_t codings = 0;
    const char *coding =
        self->field_ends % 2 ? "" : message_field(self, "transfer-encoding", &codings);
    if (!buffer_text(&self->start) || codings > 1 || (coding && strcasecmp(coding, "chunked") != 0))
        return -1;
    int r = self->write_start(self);
    if (r < 0)
        return fail(self, r);
    bool sized = parser->flags & F_CONTENT_LENGTH;
    bool bodiless =
        r == HEAD_HAS_NO_BODY ||
        (!coding && (sized ? parser->content_length == 0 : parser->type == HTTP_REQUEST));
    self->inflates &= !bodiless;
    self->in_body = !bodiless;
    if (self->inflates &&
        (self->inflater.state ? inflateReset(&self->inflater)
                              : inflateInit2(&self->inflater, GZIP_OR_ZLIB)) != Z_OK)
        return fail(self, -ENOMEM);
    if (bodiless || (sized && !self->patterns))
        write_head(self, FRAMING_LENGTH, parser->content_length);
    else if (sized && parser->content_length <= MAX_HELD_BYTES)
        self->framing = FRAMING_HELD;
    else if (write_open_ended_head(self) < 0)
        return fail(self, -EMSGSIZE);
    return r;
}

static int write_body(struct message *self, const void *data, size_t size)
{
    if (self->framing == FRAMING_HELD) {
        buffer_add(&self->body, data, size);
        if (self->body.failed || self->body.size <= 2 * MAX_HELD_BYTES ||
            write_open_ended_head(self) < 0)
            return self->body.failed || self->body.size > 2 * MAX_HELD_BYTES ? -EMSGSIZE : 0;
        data = self->body.data;
        size = self->body.size;
        self->body.size = 0;
    }
    bool chunk = self->framing == FRAMING_CHUNKED && size > 0;
    if (chunk)
        buffer_add_format(&self->out, "%zx\r\n", size);
    buffer_add(&self->out, data, size);
    buffer_add_text(&self->out, chunk ? "\r\n" : "");
    return 0;
}

static int pass_body(struct message *self, const void *data, size_t size, bool last)
{
    if (!self->patterns)
        return write_body(self, data, size);
    auto_buffer struct buffer replaced = { 0 };
    replace_piece(self->patterns, &self->undecided, data, size, last, &replaced);
    return replaced.failed ? -EMSGSIZE : write_body(self, replaced.data, replaced.size);
}

static int inflate_body(struct message *self, const char *data, size_t size)
{
    z_stream *stream = &self->inflater;
    stream->next_in = (uint8_t *)data;
    stream->avail_in = (unsigned)size;
    int r = 0;
    do {
        uint8_t plain[16 << 10];
        stream->next_out = plain;
        stream->avail_out = sizeof(plain);
        int code = inflate(stream, Z_NO_FLUSH);
        if (code == Z_STREAM_END)
            code = inflateReset(stream);
        r = (code != Z_OK && code != Z_BUF_ERROR) || self->out.size > MAX_INFLATED_BYTES
                ? -EBADMSG
                : pass_body(self, plain, sizeof(plain) - stream->avail_out, false);
    } while (r == 0 && (stream->avail_in > 0 || stream->avail_out == 0));
    return r;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct message *self = parser->data;
    int r = !self->in_body   ? -EBADMSG
            : self->inflates ? inflate_body(self, data, size)
                             : pass_body(self, data, size, false);
    return r < 0 ? fail(self, r) : 0;
}

static int on_end(llhttp_t *parser)
{
    struct message *self = parser->data;
    int r = self->in_body ? pass_body(self, NULL, 0, true) : 0;
    if (self->framing == FRAMING_HELD) {
        write_head(self, FRAMING_LENGTH, self->body.size);
        buffer_add(&self->out, self->body.data, self->body.size);
    }
    buffer_add_text(&self->out, self->framing == FRAMING_CHUNKED ? "0\r\n\r\n" : "");
    buffer_clear(&self->body);
    self->in_body = false;
    self->ended = self->closes;
    return r < 0 ? fail(self, r) : 0;
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_start,
    .on_status = on_start,
    .on_header_field = on_field,
    .on_header_value = on_field,
    .on_header_field_complete = on_field_end,
    .on_header_value_complete = on_field_end,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

void message_init(struct message *self, llhttp_type_t type,
                  int (*write_start)(struct message *message))
{
    *self = (struct message){ write_start };
    llhttp_init(&self->parser, type, &callbacks);
    self->parser.data = self;
}

static int outcome(const struct message *self, llhttp_errno_t code)
{
    return self->failure      ? self->failure
           : code != HPE_OK   ? -EBADMSG
           : self->out.failed ? -ENOMEM
                              : 0;
}

ssize_t message_feed(struct message *self, const uint8_t *data, size_t size, bool *upgraded)
{
    llhttp_errno_t code = llhttp_execute(&self->parser, (const char *)data, size);
    *upgraded = code == HPE_PAUSED_UPGRADE;
    int r = outcome(self, *upgraded ? HPE_OK : code);
    if (r < 0 || !*upgraded)
        return r < 0 ? r : (ssize_t)size;
    ssize_t taken = (const uint8_t *)llhttp_get_error_pos(&self->parser) - data;
    llhttp_resume_after_upgrade(&self->parser);
    return taken;
}

int message_finish(struct message *self)
{
    return outcome(self, llhttp_finish(&self->parser));
}

void message_clear(struct message *self)
{
    buffer_clear(&self->start);
    buffer_clear(&self->fields);
    buffer_clear(&self->head);
    buffer_clear(&self->out);
    buffer_clear(&self->body);
    buffer_clear(&self->undecided);
    if (self->inflater.state)
        inflateEnd(&self->inflater);
}
