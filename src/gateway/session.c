/* Rewriting the heads of requests and responses. */
#include "gateway/session.h"

#include "base/text.h"
#include "gateway/inspector.h"

enum { ASKED_HEAD = 1, ASKED_UPGRADE = 2, ASKED_IN_1_0 = 4 };
#define KEEPING_FIELDS "connection proxy-connection keep-alive"

/* A server that hosts many names goes by this header, whatever the certificate was for. */
static int check_host(struct session *self)
{
    const struct message *request = &self->request;
    size_t count = 0;
    const char *value = message_field(request, "host", &count);
    const char *target = (const char *)request->start.data;
    char host[MAX_HOST_NAME + 1];
    if (count != 1 || authority_host(value, strlen(value), host) < 0 ||
        request->parser.http_major != 1 || (*target != '/' && !text_equal(target, "*")) ||
        request->parser.method == HTTP_CONNECT)
        return -EBADMSG;
    if (text_equal(host, self->host))
        return 0;
    self->refusal = "a request's Host header names another host";
    return -EACCES;
}

static void write_target(struct session *self, struct buffer *out)
{
    const char *target = (const char *)self->request.start.data;
    size_t path = strcspn(target, "?");
    if (self->proxy_authorization)
        buffer_add_format(out, "http://%s", self->authority);
    replace_all(&self->in_path, target, path, out);
    replace_all(&self->in_query, target + path, strlen(target + path), out);
}

static const struct patterns *choose_body_patterns(const struct session *self)
{
    const char *type = message_field(&self->request, "content-type", NULL);
    enum encoding encoding = !type                            ? AS_IS
                             : strcasestr(type, "json")       ? FOR_JSON
                             : strcasestr(type, "urlencoded") ? FOR_URL
                                                              : AS_IS;
    return self->in_body[AS_IS].count && !message_field(&self->request, "content-encoding", NULL)
               ? &self->in_body[encoding]
               : NULL;
}

/* What is compressed could not be searched for an echo, and no other protocol is understood. */
static bool is_dropped(const struct session *self, const char *name, bool upgrades)
{
    return field_is_among(name, FRAMING_FIELDS) ||
           (!upgrades && field_is_among(name, "upgrade http2-settings")) ||
           (self->echoes.count &&
            field_is_among(name, "accept-encoding sec-websocket-extensions te")) ||
           (self->proxy_authorization && field_is_among(name, "proxy-authorization")) ||
           (self->proxy_authorization && !upgrades && field_is_among(name, KEEPING_FIELDS)) ||
           (self->request.patterns && field_is_among(name, "expect")) ||
           swaps_set_header(self, name);
}

static int write_request(struct message *request)
{
    struct session *self = CONTAINER_OF(request, struct session, request);
    const llhttp_t *parser = &request->parser;
    /* Some proxies read only a connection's first request, and would pass on the password in the
     * next. TRACE would bring it back. */
    if (self->proxy_authorization && (self->has_asked || parser->method == HTTP_TRACE))
        return self->has_asked ? -EALREADY : -EBADMSG;
    self->has_asked = true;
    int r = self->asked_count < MAX_PIPELINED ? check_host(self) : -EMSGSIZE;
    if (r < 0)
        return r;
    if (self->refresh && self->refresh(self))
        swaps_learn_echoes(self);
    if (self->echoes.failed)
        return -ENOMEM;
    swaps_prepare(self);
    const char *protocol = message_field(request, "upgrade", NULL);
    self->awaits_upgrade = parser->upgrade && protocol && strcasecmp(protocol, "websocket") == 0;
    request->may_chunk = parser->http_minor > 0;
    request->patterns = choose_body_patterns(self);
    /* The body may have to be here before the server hears of the request. */
    if (request->patterns && message_field(request, "expect", NULL) && self->asked_count == 0 &&
        !self->response.in_body)
        buffer_add_text(&self->response.out, "HTTP/1.1 100 Continue\r\n\r\n");
    self->asked[self->asked_count++] = (uint8_t)((parser->method == HTTP_HEAD ? ASKED_HEAD : 0) |
                                                 (self->awaits_upgrade ? ASKED_UPGRADE : 0) |
                                                 (request->may_chunk ? 0 : ASKED_IN_1_0));
    struct buffer *head = &request->head;
    buffer_add_format(head, "%s ", llhttp_method_name(parser->method));
    write_target(self, head);
    buffer_add_format(head, " HTTP/1.%d\r\n", parser->http_minor);
    for (struct field_cursor field = { 0 }; message_next_field(request, &field);) {
        if (is_dropped(self, field.name, self->awaits_upgrade))
            continue;
        buffer_add_format(head, "%s: ", field.name);
        if (field_is_among(field.name, "host"))
            buffer_add_text(head, field.value);
        else
            swaps_write_value(self, &field, head);
        buffer_add_text(head, "\r\n");
        head->failed |= head->size > 2 * MAX_HEAD_BYTES;
    }
    swaps_write_headers(self, head);
    buffer_add_text(head, self->echoes.count ? "Accept-Encoding: identity\r\n" : "");
    buffer_add_text(head, self->proxy_authorization ? self->proxy_authorization : "");
    if (self->proxy_authorization && !self->awaits_upgrade)
        buffer_add_text(head, "Connection: close\r\n");
    return head->failed ? -EMSGSIZE : 0;
}

static int choose_decoding(struct session *self)
{
    size_t count = 0;
    const char *coding = message_field(&self->response, "content-encoding", &count);
    if (self->echoes.count == 0 || !coding ||
        (count == 1 && (!*coding || field_is_among(coding, "identity"))))
        return 0;
    self->response.inflates = count == 1 && field_is_among(coding, "gzip x-gzip deflate");
    if (self->response.inflates)
        return 0;
    self->refusal = "its answer is compressed in a way that cannot be searched for the secret";
    return -EPROTO;
}

static int write_response(struct message *response)
{
    struct session *self = CONTAINER_OF(response, struct session, response);
    const llhttp_t *parser = &response->parser;
    int status = parser->status_code;
    /* One that comes unasked, as a 408 does, is passed on as it is. */
    uint8_t asked = self->asked_count ? self->asked[0] : 0;
    if (status == HTTP_STATUS_SWITCHING_PROTOCOLS && !(asked & ASKED_UPGRADE && parser->upgrade))
        return -EPROTO;
    if (self->asked_count && (status >= 200 || status == HTTP_STATUS_SWITCHING_PROTOCOLS)) {
        memmove(self->asked, self->asked + 1, --self->asked_count);
        self->awaits_upgrade &= !(asked & ASKED_UPGRADE) || status < 200;
    }
    bool bodiless = asked & ASKED_HEAD || status < 200 || status == HTTP_STATUS_NO_CONTENT ||
                    status == HTTP_STATUS_NOT_MODIFIED;
    int r = bodiless ? 0 : choose_decoding(self);
    response->may_chunk = !(asked & ASKED_IN_1_0) && parser->http_minor > 0;
    response->patterns = self->echoes.count ? &self->echoes : NULL;
    struct buffer *head = &response->head;
    buffer_add_format(head, "HTTP/1.%d %03d ", parser->http_minor, status);
    replace_all(&self->echoes, response->start.data, response->start.size, head);
    bool last = self->proxy_authorization && status >= 200;
    buffer_add_text(head, last ? "\r\nConnection: close" : "");
    for (struct field_cursor field = { 0 }; message_next_field(response, &field);) {
        if (field_is_among(field.name, FRAMING_FIELDS) ||
            (last && field_is_among(field.name, KEEPING_FIELDS)) ||
            (response->inflates && field_is_among(field.name, "content-encoding")))
            continue;
        buffer_add_text(head, "\r\n");
        replace_all(&self->echoes, field.name, strlen(field.name), head);
        buffer_add_text(head, ": ");
        replace_all(&self->echoes, field.value, strlen(field.value), head);
    }
    buffer_add_text(head, "\r\n");
    return r < 0 ? r : bodiless ? HEAD_HAS_NO_BODY : 0;
}

void session_begin(struct session *self)
{
    message_init(&self->request, HTTP_REQUEST, write_request);
    message_init(&self->response, HTTP_RESPONSE, write_response);
    swaps_learn_echoes(self);
}

int session_from_client(struct session *self, const uint8_t *data, size_t size)
{
    size_t at = 0;
    while (at < size && !self->upgraded && !session_is_waiting(self)) {
        bool paused = false;
        ssize_t taken = message_feed(&self->request, data + at, size - at, &paused);
        if (taken < 0)
            return taken == -EALREADY ? 0 : (int)taken; /* it will ask again */
        at += (size_t)taken;
    }
    struct buffer *rest = self->upgraded ? &self->request.out : &self->unread;
    if (at < size)
        buffer_add(rest, data + at, size - at);
    return rest->failed ? -ENOMEM : 0;
}

int session_from_server(struct session *self, const uint8_t *data, size_t size)
{
    size_t at = 0;
    while (at < size && !self->upgraded) {
        bool paused = false;
        ssize_t taken = message_feed(&self->response, data + at, size - at, &paused);
        if (taken < 0)
            return (int)taken;
        at += (size_t)taken;
        self->upgraded =
            paused && self->response.parser.status_code == HTTP_STATUS_SWITCHING_PROTOCOLS;
    }
    int r = at < size ? websocket_replace(&self->websocket, &self->echoes, data + at, size - at,
                                          &self->response.out)
                      : 0;
    if (r < 0 || self->unread.size == 0 || session_is_waiting(self))
        return r;
    auto_buffer struct buffer unread = self->unread;
    self->unread = (struct buffer){ 0 };
    return session_from_client(self, unread.data, unread.size);
}

bool session_is_waiting(const struct session *self)
{
    return self->awaits_upgrade && !self->upgraded && !self->request.in_body;
}

void session_clear(struct session *self)
{
    message_clear(&self->request);
    message_clear(&self->response);
    swaps_clear(self);
    patterns_clear(&self->echoes);
    buffer_clear(&self->unread);
    websocket_clear(&self->websocket);
}
