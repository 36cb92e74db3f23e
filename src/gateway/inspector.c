/* Telling TLS and HTTP from other streams, and finding the hosts that they name. */
#include "gateway/inspector.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"

enum { TLS_MAJOR = 3, MAX_METHOD_BYTES = 64 };

int authority_host(const char *text, size_t length, char out[MAX_HOST_NAME + 1])
{
    char copy[MAX_HOST_NAME + 16];
    if (length == 0 || length >= sizeof(copy) || memchr(text, '\0', length))
        return -EBADMSG;
    memcpy(copy, text, length);
    copy[length] = '\0';
    char *host = copy + (*copy == '[');
    char *end = *copy == '[' ? strchr(copy, ']') : strchrnul(copy, ':');
    const char *port = end ? end + (*copy == '[') : NULL;
    if (!port || (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return -EBADMSG;
    *end = '\0';
    struct address address;
    if (address_parse(host, &address) < 0)
        return host_name_normalize(host, strlen(host), out) < 0 ? -EBADMSG : 0;
    snprintf(out, MAX_HOST_NAME + 1, "%s", address_format(&address).text);
    return 0;
}

static int approve(struct inspector *self, const char *text, size_t length)
{
    char host[MAX_HOST_NAME + 1];
    while (length > 0 && isblank((uint8_t)text[length - 1]))
        length--;
    if (authority_host(text, length, host) < 0)
        return -1;
    self->named = true;
    self->refused = !self->approve(self, host);
    return self->refused ? -1 : 0;
}

static int keep(llhttp_t *parser, struct buffer *buffer, const char *data, size_t size)
{
    struct inspector *self = parser->data;
    self->head_bytes += size;
    if (buffer)
        buffer_add(buffer, data, size);
    return self->head_bytes > MAX_HEAD_BYTES || (buffer && buffer->failed) ? -1 : 0;
}

static int on_begin(llhttp_t *parser)
{
    struct inspector *self = parser->data;
    self->in_head = true;
    self->target.size = self->field.size = self->host.size = self->head_bytes = self->host_count =
        0;
    return 0;
}

static int on_target(llhttp_t *parser, const char *data, size_t size)
{
    return keep(parser, &((struct inspector *)parser->data)->target, data, size);
}

static int on_field(llhttp_t *parser, const char *data, size_t size)
{
    return keep(parser, &((struct inspector *)parser->data)->field, data, size);
}

static int on_field_end(llhttp_t *parser)
{
    struct inspector *self = parser->data;
    const char *field = buffer_text(&self->field);
    self->in_host = field && strcasecmp(field, "host") == 0;
    self->host_count += self->in_host;
    self->field.size = 0;
    return !field || strpbrk(field, " \t") ? -1 : 0;
}

static int on_value(llhttp_t *parser, const char *data, size_t size)
{
    struct inspector *self = parser->data;
    return keep(parser, self->in_host ? &self->host : NULL, data, size);
}

/* A target that is a whole URL outranks the Host header, so both count. */
static int on_head(llhttp_t *parser)
{
    struct inspector *self = parser->data;
    const char *target = buffer_text(&self->target);
    self->in_head = false;
    if (!target || self->host_count > 1 ||
        (self->host.size && approve(self, (char *)self->host.data, self->host.size) < 0))
        return -1;
    if (*target == '/' || text_equal(target, "*"))
        return 0;
    const char *authority = parser->method == HTTP_CONNECT ? target
                            : strstr(target, "://")        ? strstr(target, "://") + strlen("://")
                                                           : "";
    return approve(self, authority, strcspn(authority, "/?#"));
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_target,
    .on_header_field = on_field,
    .on_header_field_complete = on_field_end,
    .on_header_value = on_value,
    .on_headers_complete = on_head,
};

static bool starts_like_request(const uint8_t *line, size_t size)
{
    size_t method = 0;
    while (method < size && method <= MAX_METHOD_BYTES && isgraph(line[method]))
        method++;
    return method <= MAX_METHOD_BYTES && (method == size || (method > 0 && isspace(line[method])));
}

/* Whatever a lenient server could take for HTTP counts as that, and must then be strictly so. */
static enum stream_kind classify(struct inspector *self)
{
    const uint8_t *start = self->start.data;
    size_t size = self->start.size;
    if (*start == TLS_HANDSHAKE)
        return size < 2 ? STREAM_UNKNOWN : start[1] == TLS_MAJOR ? STREAM_TLS : STREAM_OTHER;
    if (!starts_like_request(start, size))
        return STREAM_OTHER;
    const uint8_t *end = memchr(start + self->searched, '\n', size - self->searched);
    self->searched = size;
    if (!end)
        return STREAM_UNKNOWN;
    /* HTTP/2 compresses its names. */
    if (end - start > 4 && memcmp(start, "PRI *", 5) == 0)
        return STREAM_OTHER;
    for (const uint8_t *at = start; end - at > 5; at++)
        if (strncasecmp((const char *)at, "HTTP/", 5) == 0)
            return STREAM_HTTP;
    return STREAM_OTHER;
}

/* Returns how much it took: after a request to change protocols, the rest starts afresh. */
static ssize_t feed_http(struct inspector *self, const uint8_t *data, size_t size)
{
    llhttp_errno_t code = llhttp_execute(&self->parser, (const char *)data, size);
    if (code == HPE_PAUSED_UPGRADE) {
        self->kind = STREAM_UNKNOWN;
        return (const uint8_t *)llhttp_get_error_pos(&self->parser) - data;
    }
    return code == HPE_OK ? (ssize_t)size : self->refused ? -EACCES : -EBADMSG;
}

static int feed_hello(struct inspector *self)
{
    char name[MAX_HOST_NAME + 1];
    int r = hello_read(self->start.data, self->start.size, name);
    self->done = r == 0;
    self->named = self->done && *name;
    return r == -EAGAIN ? 0 : r == 0 && *name && !self->approve(self, name) ? -EACCES : r;
}

/* Takes up to the end of a first line, or all of a TLS stream. Returns how much. */
static ssize_t feed_start(struct inspector *self, const uint8_t *data, size_t size)
{
    if (self->start.size == 0 && isspace(*data))
        return 1;
    const uint8_t *end = self->kind == STREAM_TLS ? NULL : memchr(data, '\n', size);
    size_t taken = end ? (size_t)(end - data) + 1 : size;
    buffer_add(&self->start, data, taken);
    if (self->start.failed)
        return -ENOMEM;
    if (self->kind == STREAM_UNKNOWN)
        self->kind = classify(self);
    self->done = self->kind == STREAM_OTHER;
    ssize_t r = self->kind == STREAM_TLS ? feed_hello(self)
                : self->kind == STREAM_UNKNOWN && self->start.size > MAX_HEAD_BYTES ? -EBADMSG
                                                                                    : 0;
    if (self->kind == STREAM_HTTP) {
        llhttp_init(&self->parser, HTTP_REQUEST, &callbacks);
        self->parser.data = self;
        r = feed_http(self, self->start.data, self->start.size);
        self->start.size = self->searched = 0;
    }
    return r < 0 ? r : (ssize_t)taken;
}

/* Some servers take the end of the stream for that of a line, or of a head. */
static int finish(struct inspector *self)
{
    if (self->kind == STREAM_UNKNOWN && self->start.size > 0 && !self->done &&
        feed_start(self, (const uint8_t *)"\n", 1) < 0)
        return -EBADMSG;
    return self->in_head && !self->done ? -EBADMSG : 0;
}

int inspector_feed(struct inspector *self, const uint8_t *data, size_t size)
{
    if (size == 0)
        return finish(self);
    for (size_t at = 0; at < size && !self->done;) {
        ssize_t taken = self->kind == STREAM_HTTP ? feed_http(self, data + at, size - at)
                                                  : feed_start(self, data + at, size - at);
        if (taken < 0)
            return (int)taken;
        at += (size_t)taken;
    }
    return 0;
}

void inspector_clear(struct inspector *self)
{
    buffer_clear(&self->start);
    buffer_clear(&self->target);
    buffer_clear(&self->field);
    buffer_clear(&self->host);
}
