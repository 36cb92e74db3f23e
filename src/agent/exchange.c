/* One request to the model. No redirect is followed, so the key goes only where the operator
 * said. */
#include <curl/curl.h>

#include "agent/internal.h"
#include "model/address.h"
#include "outgoing/outgoing.h"

/* A model on a CPU can read a long prompt for minutes before it says anything. */
enum { CONNECT_SECONDS = 30, STALL_SECONDS = 600, MAX_RETRY_AFTER_MS = 120000 };

struct transfer {
    const struct model *model;
    struct reply *reply;
    struct cloche_error *err;
    CURLM *multi;
    CURL *curl;
    struct curl_slist *headers;
    struct buffer body; /* of the request */
    struct hearing hearing;
    long status;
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
    hearing_clear(&self->hearing);
}

static size_t on_body(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *self = context;
    const char *type = NULL;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &self->status);
    curl_easy_getinfo(self->curl, CURLINFO_CONTENT_TYPE, &type);
    self->hearing.streams = self->status == 200 && type && strcasestr(type, "text/event-stream");
    self->failure = hearing_feed(&self->hearing, (uint8_t *)data, size, self->err);
    return self->failure ? 0 : size;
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
    auto_json json_t *request = dialect->request(model, prompt);
    if (request)
        json_write(request, &self->body);
    CURL *curl = self->curl = curl_easy_init();
    if (!request || self->body.failed || !curl || !(self->multi = curl_multi_init()) ||
        !outgoing_add_header(&self->headers, "Content-Type: application/json") ||
        !outgoing_add_header(&self->headers, "Expect:") ||
        (dialect->version_header &&
         !outgoing_add_header(&self->headers, "%s", dialect->version_header)) ||
        (model->key &&
         !outgoing_add_header(&self->headers, "%s%s", dialect->key_header, model->key)))
        return error_oom(self->err);
    curl_easy_setopt(curl, CURLOPT_URL, model->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cloche/" CLOCHE_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)self->body.size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, self->body.data);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    outgoing_set_route(curl, is_local(model->url));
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
    /* OpenAI's word for one that is more than a whole minute's allowance, and so would never pass.
     */
    bool too_large = status == 413 || (status == 429 && strcasestr(said, "request too large"));
    reply->fault = too_large || (of_request && mentions(said, too_long)) ? FAULT_TOO_LONG
                   : of_request && mentions(said, images)                ? FAULT_IMAGES
                   : passing && !mentions(said, lasting)                 ? FAULT_PASSING
                                                                         : FAULT_FINAL;
}

static int describe_refusal(struct transfer *self)
{
    struct reply *reply = self->reply;
    struct buffer *body = &self->hearing.unread;
    if (reply->error) {
        body->size = 0;
        json_write(reply->error, body);
    }
    const char *said = buffer_text(body);
    if (!said)
        return error_oom(self->err);
    classify(reply, self->status, said);
    reply->retry_after_ms = read_retry_after(self->curl);
    auto_json json_t *document = json_read(said, body->size);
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
    AUTO(transfer_clear)
    struct transfer self = { model, reply, err, .hearing = { model->dialect, reply } };
    if (prepare(&self, prompt) < 0)
        return negative(err->code);
    CURLcode code = perform(&self, cancel_fd);
    curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &self.status);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return error_say(err, -ECANCELED, "the turn is ending");
    if (!self.failure && !code && self.status == 200)
        self.failure = hearing_finish(&self.hearing, err);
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
