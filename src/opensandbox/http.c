/* One HTTP exchange. It goes to the server's own address whatever the server says: no redirect is
 * followed, and a sandbox's ports are reached by the server's proxy. */
#include <limits.h>

#include "base/text.h"
#include "model/address.h"
#include "opensandbox/client.h"
#include "outgoing/outgoing.h"

#define KEY_HEADER "OPEN-SANDBOX-API-KEY"
#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
enum { CONNECT_TIMEOUT_MS = 5000, USUAL_TIMEOUT_MS = 20000 };
enum { MAX_ANSWER_BYTES = 1 << 20, MAX_ID_BYTES = 128, MAX_HEADERS = 16, QUOTED_BYTES = 300 };

struct transfer {
    struct client *client;
    struct exchange *exchange;
    struct cloche_error *err;
    CURL *easy;
    curl_mime *form;
    struct curl_slist *headers;
    struct buffer body;
    struct buffer answer;
    int verdict; /* unless 0, it was broken off: for a failure, or since enough was heard */
};

bool is_plain_id(const char *text)
{
    return text && *text && !text[strspn(text, WORD)] && strlen(text) <= MAX_ID_BYTES;
}

int http_quote(const struct client *client, const char *words, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    while (words && *words && text.size < QUOTED_BYTES && !text.failed) {
        const char *rest = client->key ? text_after(words, client->key) : NULL;
        buffer_add(&text, rest ? "***" : words, rest ? 3 : 1);
        words = rest ? rest : words + 1;
    }
    char line[QUOTED_BYTES];
    text_one_line(line, sizeof(line), text.size ? text.data : (const void *)"", text.size);
    return *line ? error_advise(err, "it says: %s", line) : negative(err->code);
}

static void end_transfer(struct transfer *self)
{
    curl_multi_remove_handle(self->client->multi, self->easy);
    curl_easy_cleanup(self->easy);
    curl_mime_free(self->form);
    curl_slist_free_all(self->headers);
    buffer_clear(&self->body);
    buffer_clear(&self->answer);
}

static size_t on_answer(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *self = context;
    struct exchange *exchange = self->exchange;
    curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->status / 100 == 2 && exchange->take)
        self->verdict = exchange->take(exchange, data, size, self->err);
    else if (size > MAX_ANSWER_BYTES - self->answer.size)
        self->verdict = error_say(self->err, -EBADMSG, "the server's answer is too long");
    else
        buffer_add(&self->answer, data, size);
    return self->verdict ? 0 : size;
}

static bool add_header(struct transfer *self, const char *name, const char *value)
{
    return is_plain_id(name) && value && !strpbrk(value, "\r\n") &&
           outgoing_add_header(&self->headers, "%s: %s", name, value);
}

/* An endpoint may bring a token in place of the key. It has no say in where a request goes. */
static bool set_headers(struct transfer *self)
{
    auto_json json_t *port = json_sprintf("%d", self->exchange->port);
    json_t *given =
        port ? get_member(get_member(self->client->rental, "headers"), json_string_value(port))
             : NULL;
    bool good = port && json_object_size(given) <= MAX_HEADERS && add_header(self, "Expect", "");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(given, name, value)
        good = good &&
               (strcasecmp(name, "Host") == 0 || add_header(self, name, json_string_value(value)));
    if (self->client->key && !get_member(given, KEY_HEADER))
        good = good && add_header(self, KEY_HEADER, self->client->key);
    if (self->exchange->body && !self->exchange->file)
        good = good && add_header(self, "Content-Type", "application/json");
    return good && curl_easy_setopt(self->easy, CURLOPT_HTTPHEADER, self->headers) == CURLE_OK;
}

static bool add_part(curl_mime *form, const char *name, const char *type, const struct buffer *data)
{
    curl_mimepart *part = curl_mime_addpart(form);
    return !(curl_mime_name(part, name) || curl_mime_filename(part, name) ||
             curl_mime_type(part, type) ||
             curl_mime_data(part, (const char *)data->data, data->size));
}

static bool set_body(struct transfer *self)
{
    const struct exchange *exchange = self->exchange;
    if (exchange->body)
        json_write(exchange->body, &self->body);
    if (!buffer_text(&self->body))
        return false;
    if (!exchange->file)
        return !text_equal(exchange->method, "POST") ||
               curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, self->body.data) == CURLE_OK;
    self->form = curl_mime_init(self->easy);
    return add_part(self->form, "metadata", "application/json", &self->body) &&
           add_part(self->form, "file", "application/octet-stream", exchange->file) &&
           curl_easy_setopt(self->easy, CURLOPT_MIMEPOST, self->form) == CURLE_OK;
}

static bool set_route(struct transfer *self)
{
    CURL *easy = self->easy;
    const struct exchange *exchange = self->exchange;
    auto_buffer struct buffer url = { 0 };
    buffer_add_text(&url, self->client->url);
    if (exchange->scope == TO_SANDBOX)
        buffer_add_format(&url, "/sandboxes/%s", get_text(self->client->rental, "id"));
    if (exchange->port)
        buffer_add_format(&url, "/proxy/%d", exchange->port);
    buffer_add_text(&url, exchange->path);
    int64_t timeout_ms = exchange->timeout_ms ? exchange->timeout_ms : USUAL_TIMEOUT_MS;
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    outgoing_set_route(easy, host_is_loopback(strstr(self->client->url, "://") + strlen("://")));
    /* On a kept connection that turns out dead, libcurl would send it a second time. */
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)(exchange->body && !exchange->file));
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)GREATER(timeout_ms, 0));
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_answer);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, self);
    return buffer_text(&url) && curl_easy_setopt(easy, CURLOPT_URL, url.data) == CURLE_OK;
}

static CURLcode drive(struct transfer *self)
{
    CURLM *multi = self->client->multi;
    const int *cancel_fd = self->exchange->cancel_fd;
    int running = 1;
    for (CURLMcode r = curl_multi_add_handle(multi, self->easy);
         r == CURLM_OK && !self->verdict && (r = curl_multi_perform(multi, &running)) == CURLM_OK &&
         running;) {
        struct curl_waitfd cancel = { cancel_fd ? *cancel_fd : -1, CURL_WAIT_POLLIN, 0 };
        r = curl_multi_poll(multi, &cancel, cancel_fd != NULL, INT_MAX, NULL);
        if (cancel.revents)
            self->verdict = error_say(self->err, -ECANCELED, "the call was given up");
    }
    const CURLMsg *outcome = curl_multi_info_read(multi, &(int){ 0 });
    return outcome ? outcome->data.result : CURLE_ABORTED_BY_CALLBACK;
}

/* Its errors are {code, message}, {detail}, or plain text. */
static int describe_refusal(struct transfer *self, const json_t *answer)
{
    long status = self->exchange->status;
    const char *message = get_text(answer, "message");
    auto_buffer struct buffer text = { 0 };
    if (answer)
        json_write(answer, &text);
    error_say(self->err, -EIO, "%s answered with status %ld%s", self->client->url, status,
              status == 401 ? "; check OPEN_SANDBOX_API_KEY" : "");
    return http_quote(self->client, message ? message : buffer_text(answer ? &text : &self->answer),
                      self->err);
}

int http_ask(struct client *client, struct exchange *exchange, json_t **out,
             struct cloche_error *err)
{
    client->multi = client->multi ? client->multi : curl_multi_init();
    AUTO(end_transfer) struct transfer self = { client, exchange, err, curl_easy_init() };
    if (!client->multi || !self.easy || !set_route(&self) || !set_body(&self))
        return error_oom(err);
    if (!set_headers(&self))
        return error_say(err, -EBADMSG, "the server asks for headers that cannot be sent");
    CURLcode code = drive(&self);
    long request_bytes = 0;
    curl_easy_getinfo(self.easy, CURLINFO_REQUEST_SIZE, &request_bytes);
    curl_easy_getinfo(self.easy, CURLINFO_RESPONSE_CODE, &exchange->status);
    exchange->sent = request_bytes > 0;
    if (self.verdict)
        return LESSER(self.verdict, 0);
    if (code != CURLE_OK)
        return error_say(err, -EHOSTUNREACH, "%s %s: %s", exchange->sent ? "lost" : "cannot reach",
                         client->url, curl_easy_strerror(code));
    auto_json json_t *answer = NULL;
    if (self.answer.size)
        BEST_EFFORT(json_read_bounded(self.answer.data, self.answer.size, &answer, err));
    if (exchange->status / 100 != 2)
        return describe_refusal(&self, answer);
    if (out && !json_is_object(answer))
        return error_say(err, -EBADMSG, "%s did not answer as OpenSandbox does", client->url);
    if (out)
        *out = take_ptr(&answer);
    return 0;
}
