/* One HTTP exchange with the server. No redirect is followed, since the key would go with it. */
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "model/address.h"
#include "outgoing/outgoing.h"
#include "remote/remote.h"

enum {
    CONNECT_SECONDS = 10,
    CONTINUE_MS = 600000,
    BUFFER_BYTES = 256 << 10,
    MAX_PROBLEM_BYTES = 64 << 10
};

struct transfer {
    struct trip *trip;
    struct handle handle;
    struct request_parts parts;
    size_t given_bytes;
    long status;
    struct cloche_error *err;
    bool failed; /* in a callback, which has described it */
    char detail[CURL_ERROR_SIZE];
};

static struct handle take_handle(struct line *line)
{
    pthread_mutex_lock(&line->mutex);
    struct handle handle = line->idle_count ? line->idle[--line->idle_count] : (struct handle){ 0 };
    pthread_mutex_unlock(&line->mutex);
    return handle.easy ? handle : (struct handle){ curl_multi_init(), curl_easy_init() };
}

static void end_transfer(struct transfer *self)
{
    struct line *line = self->trip->line;
    struct handle handle = self->handle;
    curl_multi_remove_handle(handle.multi, handle.easy);
    curl_easy_reset(handle.easy);
    request_clear(&self->parts);
    pthread_mutex_lock(&line->mutex);
    bool kept = handle.multi && handle.easy && line->idle_count < MAX_IDLE_HANDLES;
    if (kept)
        line->idle[line->idle_count++] = handle;
    pthread_mutex_unlock(&line->mutex);
    if (kept)
        return;
    curl_easy_cleanup(handle.easy);
    curl_multi_cleanup(handle.multi);
}

static size_t on_upload(char *out, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *self = context;
    struct trip *trip = self->trip;
    ssize_t given = (ssize_t)LESSER(size, self->parts.body.size - self->given_bytes);
    if (trip->give)
        given = trip->give(trip, (uint8_t *)out, size, self->err);
    else if (!trip->body_type)
        memcpy(out, self->parts.body.data + self->given_bytes, (size_t)given);
    else if ((given = pread(trip->body_fd, out, size, (off_t)self->given_bytes)) < 0)
        error_errno(self->err, "read what is to be sent");
    self->failed = given < 0;
    self->given_bytes += (size_t)GREATER(given, 0);
    return given < 0 ? CURL_READFUNC_ABORT : (size_t)given;
}

static size_t on_answer(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *self = context;
    struct trip *trip = self->trip;
    curl_easy_getinfo(self->handle.easy, CURLINFO_RESPONSE_CODE, &self->status);
    bool good = self->status / 100 == 2;
    if (good && trip->take)
        self->failed = trip->take(trip, (const uint8_t *)data, size, self->err) < 0;
    else if (trip->answer.size < (good ? REMOTE_MAX_BYTES : MAX_PROBLEM_BYTES))
        buffer_add(&trip->answer, data, size);
    return self->failed ? 0 : size;
}

static void set_route(const struct transfer *self)
{
    CURL *easy = self->handle.easy;
    const char *url = self->trip->line->url;
    const char *socket_path = text_after(url, "unix:");
    curl_easy_setopt(easy, CURLOPT_URL, self->parts.url.data);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, socket_path);
    outgoing_set_route(easy, socket_path || host_is_loopback(strstr(url, "://") + strlen("://")));
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 15L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 5L);
}

/* When a kept connection turns out dead, libcurl sends the request again by itself, unless it would
 * have to rewind a body. It has no way to rewind ours, and a request without one gets a new
 * connection. */
static void set_request(struct transfer *self)
{
    CURL *easy = self->handle.easy;
    const struct trip *trip = self->trip;
    struct stat file = { .st_size = trip->give ? -1 : (off_t)self->parts.body.size };
    bool has_body = trip->body_type || self->parts.body.size;
    if (trip->body_type && !trip->give)
        fstat(trip->body_fd, &file);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT,
                     (long)(!has_body && !trip->operation->replayable));
    curl_easy_setopt(easy, CURLOPT_UPLOAD, (long)has_body);
    curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)file.st_size);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, self->parts.method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, self->parts.headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "cloche/" CLOCHE_VERSION);
    curl_easy_setopt(easy, CURLOPT_EXPECT_100_TIMEOUT_MS, (long)CONTINUE_MS);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(easy, CURLOPT_READDATA, self);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_answer);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, self->detail);
}

static CURLcode drive(struct transfer *self)
{
    CURLM *multi = self->handle.multi;
    int64_t cancelled_ms = 0;
    int running = 1;
    for (CURLMcode r = curl_multi_add_handle(multi, self->handle.easy);
         r == CURLM_OK && (r = curl_multi_perform(multi, &running)) == CURLM_OK && running;) {
        struct curl_waitfd cancel = { self->trip->cancel_fd, CURL_WAIT_POLLIN, 0 };
        if (cancelled_ms && clock_now_ms() >= cancelled_ms + self->trip->linger_ms) {
            self->failed = error_say(self->err, -ECANCELED, "the call was cancelled");
            break;
        }
        r = curl_multi_poll(multi, &cancel, !cancelled_ms && cancel.fd >= 0,
                            cancelled_ms ? 100 : INT_MAX, NULL);
        cancelled_ms = cancel.revents ? clock_now_ms() : cancelled_ms;
    }
    const CURLMsg *outcome = curl_multi_info_read(multi, &(int){ 0 });
    return outcome ? outcome->data.result : CURLE_ABORTED_BY_CALLBACK;
}

static bool is_gateways(long status)
{
    return status >= 502 && status <= 504;
}

int line_refuse_stranger(const struct line *line, struct cloche_error *err)
{
    return error_say(err, -EBADMSG, "%s did not answer as Cloche does; check CLOCHE_URL",
                     line->url);
}

static int read_problem(struct trip *trip, long status, struct cloche_error *err)
{
    auto_json json_t *problem = json_read(trip->answer.data, trip->answer.size);
    const char *type = get_text(problem, "code");
    const char *detail = get_text(problem, "detail");
    int64_t number = get_integer(problem, "errno", 0);
    trip->lost = type ? text_equal(type, "unavailable") : is_gateways(status);
    if (!type || !detail || number <= 0 || number > 4095)
        return error_typed(err, -EIO, trip->lost ? "unreachable" : "protocol",
                           "%s answered with status %ld, and not as Cloche does; check CLOCHE_URL",
                           trip->line->url, status);
    error_typed(err, (int)-number, type, "%s", detail);
    if (text_equal(type, "unauthenticated"))
        error_advise(err, "check CLOCHE_API_KEY");
    if (text_equal(type, "route_not_found"))
        error_typed(err, -EOPNOTSUPP, "unsupported",
                    "%s has no %s; check CLOCHE_URL, or upgrade the server", trip->line->url,
                    trip->operation->name);
    return negative(get_text(problem, "field") ? error_blame(err, get_text(problem, "field"))
                                               : err->code);
}

static int describe_loss(const struct transfer *self, CURLcode code)
{
    struct trip *trip = self->trip;
    const char *url = trip->line->url;
    long number = 0;
    if (code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_WEIRD_SERVER_REPLY)
        return line_refuse_stranger(trip->line, self->err);
    curl_easy_getinfo(self->handle.easy, CURLINFO_OS_ERRNO, &number);
    /* libcurl's own words would name a host and a port for a socket too. */
    const char *why = code == CURLE_COULDNT_CONNECT && number ? strerrordesc_np((int)number)
                      : *self->detail                         ? self->detail
                                                              : curl_easy_strerror(code);
    trip->lost = code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE &&
                 code != CURLE_URL_MALFORMAT;
    error_typed(self->err, -EHOSTUNREACH, "unreachable",
                trip->sent ? "lost the server at %s: %s" : "cannot reach %s: %s", url, why);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        error_advise(self->err, "SSL_CERT_FILE can name its CA");
    else if (code == CURLE_SSL_CONNECT_ERROR && !trip->line->reached)
        error_advise(self->err, "if it has no certificate, use http://");
    else if (trip->sent && !trip->line->reached && text_after(url, "http://"))
        error_advise(self->err, "if it has a certificate, use https://");
    return -EHOSTUNREACH;
}

int trip_send(struct trip *trip, struct cloche_error *err)
{
    AUTO(end_transfer) struct transfer self = { trip, take_handle(trip->line), .err = err };
    trip_clear(trip);
    trip->lost = trip->sent = false;
    if (trip->restart)
        trip->restart(trip);
    if (!self.handle.easy || !self.handle.multi || request_build(trip, &self.parts) < 0)
        return error_oom(err);
    set_route(&self);
    set_request(&self);
    CURLcode code = drive(&self);
    long request_bytes = 0;
    struct curl_header *header = NULL;
    curl_easy_getinfo(self.handle.easy, CURLINFO_REQUEST_SIZE, &request_bytes);
    curl_easy_getinfo(self.handle.easy, CURLINFO_RESPONSE_CODE, &self.status);
    trip->sent = request_bytes > 0;
    trip->line->reached |= self.status != 0 && !is_gateways(self.status);
    if (self.failed)
        return negative(err->code);
    if (self.status >= 300)
        return read_problem(trip, self.status, err);
    if (code != CURLE_OK)
        return describe_loss(&self, code);
    if (curl_easy_header(self.handle.easy, RESULT_HEADER, 0, CURLH_HEADER, -1, &header) ==
        CURLHE_OK)
        trip->said = json_read(header->value, strlen(header->value));
    return trip->answer.failed ? error_oom(err) : 0;
}

void trip_clear(struct trip *trip)
{
    buffer_clear(&trip->answer);
    json_decref(take_ptr(&trip->said));
}
