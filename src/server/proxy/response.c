/* Reading a sandbox's HTTP reply, strictly. Its framing is never passed on. */
#include <ctype.h>

#include "base/text.h"
#include "server/proxy/internal.h"

enum { MAX_HEAD_BYTES = 32 << 10, NO_BODY = 1, UPGRADE = 2 };

static int on_begin(llhttp_t *parser)
{
    struct response *self = parser->data;
    self->fields.size = self->field_ends = 0;
    return 0;
}

/* Trailers go no further. */
static int on_field(llhttp_t *parser, const char *data, size_t size)
{
    struct response *self = parser->data;
    if (memchr(data, '\0', size) || memchr(data, '\r', size) || memchr(data, '\n', size) ||
        (self->field_ends % 2 == 0 && memchr(data, ' ', size)))
        return -1;
    if (!self->status)
        buffer_add(&self->fields, data, size);
    return 0;
}

static int on_field_end(llhttp_t *parser)
{
    struct response *self = parser->data;
    self->field_ends++;
    if (self->status)
        return 0;
    while (self->fields.size > 0 && isblank(self->fields.data[self->fields.size - 1]))
        self->fields.size--;
    buffer_add(&self->fields, "", 1);
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct response *self = parser->data;
    unsigned status = parser->status_code;
    if (self->fields.failed || self->field_ends % 2 || status < 100 || status > 599 ||
        (parser->flags & F_TRANSFER_ENCODING && !(parser->flags & F_CHUNKED)))
        return -1;
    if (status < 200 && status != 101)
        return NO_BODY;
    self->status = status;
    self->length = parser->flags & F_CONTENT_LENGTH && parser->content_length <= INT64_MAX
                       ? (int64_t)parser->content_length
                       : -1;
    return status == 101 ? UPGRADE : self->bodiless || status == 204 || status == 304 ? NO_BODY : 0;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct response *self = parser->data;
    buffer_add(&self->body, data, size);
    return 0;
}

static int on_end(llhttp_t *parser)
{
    struct response *self = parser->data;
    self->ended = self->status != 0;
    self->keeps_alive = self->status >= 200 && llhttp_should_keep_alive(parser);
    return self->ended && self->status != 101 ? HPE_PAUSED : 0;
}

void response_init(struct response *self, bool bodiless)
{
    static const llhttp_settings_t callbacks = {
        .on_message_begin = on_begin,
        .on_header_field = on_field,
        .on_header_value = on_field,
        .on_header_field_complete = on_field_end,
        .on_header_value_complete = on_field_end,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    *self = (struct response){ .bodiless = bodiless };
    llhttp_init(&self->parser, HTTP_RESPONSE, &callbacks);
    self->parser.data = self;
}

int response_feed(struct response *self, const uint8_t *data, size_t size)
{
    if (self->ended)
        return 0;
    llhttp_errno_t code = size ? llhttp_execute(&self->parser, (const char *)data, size)
                               : llhttp_finish(&self->parser);
    if (code == HPE_PAUSED_UPGRADE) {
        const uint8_t *rest = (const uint8_t *)llhttp_get_error_pos(&self->parser);
        buffer_add(&self->body, rest, size - (size_t)(rest - data));
    }
    self->head_bytes += self->status ? 0 : size;
    if (self->body.failed)
        return -ENOMEM;
    if (self->head_bytes > MAX_HEAD_BYTES || self->fields.size > MAX_HEAD_BYTES)
        return -EMSGSIZE;
    return self->ended ? 0 : size == 0 ? -EPIPE : code == HPE_OK ? 0 : -EBADMSG;
}

void response_clear(struct response *self)
{
    buffer_clear(&self->fields);
    buffer_clear(&self->body);
}
