/* One request to the model, and its stream of server-sent events. No redirect is followed, so the
 * key goes only where the operator said. */
#include <curl/curl.h>

#include "agent/internal.h"
#include "model/address.h"

#define MAX_STREAM_BYTES (64 * MIB)
#define MAX_EVENT_BYTES (4 * MIB)
/* A model on a CPU can read a long prompt for minutes before it says anything. */
enum { CONNECT_SECONDS = 30, STALL_SECONDS = 600, MAX_RETRY_AFTER_MS = 120000 };

struct transfer {
    const struct model *model;
    struct reply *reply;
    struct cloche_error *err;
    CURLM *multi;
    CURL *curl;
    struct curl_slist *headers;
    struct buffer body;   /* of the request */
    struct buffer unread; /* of a stream, the start of a line; else all */
    struct buffer data;   /* of the event so far */
    size_t received;
    long status;
    bool streams;
    int failure;
};

static void transfer_clear(struct transfer *self)
{
    if (self->multi && self->curl)
        curl_multi_remove_handle(self->multi, self->curl);
    curl_easy_cleanup(self->curl);
    curl_multi_cleanup(self->multi);
    curl_slist_free_all(self->headers);
    buffer_clear(&self->body);
    buffer_clear(&self->unread);
    buffer_clear(&self->data);
}

static int hear_document(struct transfer *self, const struct buffer *text)
{
    auto_json json_t *event = NULL;
    struct reply *reply = self->reply;
    if (text->size == 0 || (text->size >= 6 && memcmp(text->data, "[DONE]", 6) == 0))
        return 0;
    if (json_read_bounded(text->data, text->size, &event, self->err) < 0) {
        reply->fault = FAULT_PASSING;
        return error_wrap(self->err, -EBADMSG, "the model's reply");
    }
    if (!reply->error)
        reply->error = json_incref(get_member(event, "error"));
    return self->model->dialect->hear(reply, event, self->err);
}

/* An event's name says nothing that its data does not. */
static int hear_line(struct transfer *self, const uint8_t *line, size_t size)
{
    size -= size > 0 && line[size - 1] == '\r';
    if (size >= 5 && memcmp(line, "data:", 5) == 0) {
        size_t start = size > 5 && line[5] == ' ' ? 6 : 5;
        buffer_add(&self->data, line + start, size - start);
        buffer_add_text(&self->data, size > start ? "\n" : "");
    }
    if (size > 0)
        return 0;
    int r = self->data.failed ? error_oom(self->err) : hear_document(self, &self->data);
    self->data.size = 0;
    return r;
}

static int hear_lines(struct transfer *self)
{
    struct buffer *text = &self->unread;
    size_t at = 0;
    int r = 0;
    for (const uint8_t *end = NULL;
         r == 0 && (end = memchr(text->data + at, '\n', text->size - at));
         at = (size_t)(end - text->data) + 1)
        r = hear_line(self, text->data + at, (size_t)(end - text->data) - at);
    buffer_drop_front(text, at);
    return r;
}

static size_t on_body(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *self = context;
    const char *type = NULL;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &self->status);
    curl_easy_getinfo(self->curl, CURLINFO_CONTENT_TYPE, &type);
    self->streams = self->status == 200 && type && strcasestr(type, "text/event-stream");
    self->received += size;
    buffer_add(&self->unread, data, size);
    if (self->unread.failed || self->received > MAX_STREAM_BYTES ||
        self->unread.size + self->data.size + self->reply->text.size > MAX_EVENT_BYTES)
        self->failure = error_say(self->err, -E2BIG, "the model's reply is too long");
    else if (self->streams && size > 0)
        self->failure = hear_lines(self);
    return self->failure ? 0 : size;
}

static bool add_header(struct transfer *self, const char *start, const char *rest)
{
    auto_buffer struct buffer line = { 0 };
    buffer_add_format(&line, "%s%s", start, rest);
    struct curl_slist *longer =
        buffer_text(&line) ? curl_slist_append(self->headers, (char *)line.data) : NULL;
    self->headers = longer ? longer : self->headers;
    return longer;
}

static bool is_local(const char *url)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    bool local = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parsed, CURLUPART_HOST, &host, 0) && host_is_loopback(host);
    curl_free(host);
    curl_url_cleanup(parsed);
    return local;
}

static int prepare(struct transfer *self, const struct prompt *prompt)
{
    const struct model *model = self->model;
    const struct dialect *dialect = model->dialect;
    const char *authorities = getenv("SSL_CERT_FILE");
    auto_json json_t *request = dialect->request(model, prompt);
    if (request)
        json_write(request, &self->body);
    CURL *curl = self->curl = curl_easy_init();
    if (!request || self->body.failed || !curl || !(self->multi = curl_multi_init()) ||
        !add_header(self, "Content-Type: ", "application/json") ||
        !add_header(self, "Expect:", "") ||
        (dialect->version_header && !add_header(self, dialect->version_header, "")) ||
        (model->key && !add_header(self, dialect->key_header, model->key)))
        return error_oom(self->err);
    curl_easy_setopt(curl, CURLOPT_URL, model->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cloche/" CLOCHE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)self->body.size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, self->body.data);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    if (is_local(model->url))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    return curl_multi_add_handle(self->multi, curl) ? error_oom(self->err) : 0;
}

static CURLcode perform(struct transfer *self, int cancel_fd)
{
    struct curl_waitfd cancel = { cancel_fd, CURL_WAIT_POLLIN, 0 };
    for (int running = 1; !cancel.revents;) {
        if (curl_multi_perform(self->multi, &running) ||
            (running && curl_multi_poll(self->multi, &cancel, 1, 1000, NULL)))
            return CURLE_OUT_OF_MEMORY;
        const CURLMsg *done = running ? NULL : curl_multi_info_read(self->multi, &(int){ 0 });
        if (!running)
            return done ? done->data.result : CURLE_RECV_ERROR;
    }
    return CURLE_ABORTED_BY_CALLBACK;
}

static int64_t read_retry_after(CURL *curl)
{
    struct curl_header *header = NULL;
    uint64_t ms = 0;
    curl_off_t seconds = 0;
    if (curl_easy_header(curl, "retry-after-ms", 0, CURLH_HEADER, -1, &header) == CURLHE_OK &&
        text_to_u64(header->value, MAX_RETRY_AFTER_MS, &ms) == 0)
        return (int64_t)ms;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    return LESSER(GREATER(seconds, 0), MAX_RETRY_AFTER_MS / 1000) * 1000;
}

static bool mentions(const char *text, const char *const *phrases)
{
    while (*phrases && !strcasestr(text, *phrases))
        phrases++;
    return *phrases;
}

/* Only words tell these apart: each server has its own codes, if any. */
static void classify(struct reply *reply, long status, const char *said)
{
    static const char *const too_long[] = { "context_length",
                                            "context length",
                                            "context size",
                                            "context window",
                                            "context limit",
                                            "prompt is too long",
                                            NULL };
    static const char *const images[] = { "image", "multimodal", "multi-modal", NULL };
    static const char *const lasting[] = { "insufficient_quota", "invalid_request_error", NULL };
    bool of_request = status == 200 || status == 400 || status == 422 || status == 500;
    bool passing =
        status == 200 || status == 408 || status == 409 || status == 429 || status >= 500;
    reply->fault = status == 413 || (of_request && mentions(said, too_long)) ? FAULT_TOO_LONG
                   : of_request && mentions(said, images)                    ? FAULT_IMAGES
                   : passing && !mentions(said, lasting)                     ? FAULT_PASSING
                                                                             : FAULT_FINAL;
}

static int describe_refusal(struct transfer *self)
{
    struct reply *reply = self->reply;
    if (reply->error) {
        self->unread.size = 0;
        json_write(reply->error, &self->unread);
    }
    const char *said = buffer_text(&self->unread);
    if (!said)
        return error_oom(self->err);
    classify(reply, self->status, said);
    reply->retry_after_ms = read_retry_after(self->curl);
    auto_json json_t *document = json_read(said, self->unread.size);
    const char *message =
        get_text(reply->error ? document : get_member(document, "error"), "message");
    /* Some quote the key that they refuse. */
    auto_json json_t *hidden = json_pack("{s:s}", self->model->key ? self->model->key : "", "key");
    auto_json json_t *words = conceal_text(hidden, message ? message : said);
    if (!hidden || !words)
        return error_oom(self->err);
    return self->status == 200
               ? error_say(self->err, -EIO, "the model broke off: %.500s", json_string_value(words))
               : error_say(self->err, -EIO, "the model's server answered %ld: %.500s", self->status,
                           json_string_value(words));
}

int model_ask(const struct model *model, const struct prompt *prompt, int cancel_fd,
              struct reply *reply, struct cloche_error *err)
{
    AUTO(transfer_clear) struct transfer self = { model, reply, err };
    if (prepare(&self, prompt) < 0)
        return negative(err->code);
    CURLcode code = perform(&self, cancel_fd);
    curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &self.status);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return error_say(err, -ECANCELED, "the turn is ending");
    if (!self.failure && !code && self.status == 200 && !self.streams)
        self.failure = hear_document(&self, &self.unread);
    if (self.failure)
        return self.failure;
    if (reply->error || (self.status && self.status != 200))
        return describe_refusal(&self);
    if (reply->stop && !code)
        return reply->text.failed ? error_oom(err) : 0;
    reply->fault = code == CURLE_PEER_FAILED_VERIFICATION ? FAULT_FINAL : FAULT_PASSING;
    return self.status ? error_say(err, -EPIPE, "the model's reply was cut short")
                       : error_say(err, -EIO, "the model's server cannot be reached: %s",
                                   curl_easy_strerror(code));
}
