/* Requests to one repository: signing in, trying again, and saying why a registry refuses. */
#include <stdio.h>

#include "base/base64.h"
#include "base/random.h"
#include "base/text.h"
#include "model/units.h"
#include "registry/registry.h"

#define HUB_HOST "registry-1.docker.io"
enum { MAX_TRIES = 6, FIRST_PAUSE_MS = 200, MAX_PAUSE_MS = 60000, MAX_RESUMES = 1000 };

/* A server that speaks TLS answers plain HTTP at once, but not the other way round. */
static bool speaks_plain_http(struct registry *registry)
{
    char url[300];
    snprintf(url, sizeof(url), "http://%s/v2/", registry->http.host);
    struct exchange probe = { url, .quick = true };
    struct cloche_error ignored;
    bool plain = registry->http.local && http_exchange(&registry->http, &probe, &ignored) == 0 &&
                 probe.status != 400;
    buffer_clear(&probe.body);
    return plain;
}

int registry_open(struct registry *registry, const char *name, struct cloche_error *err)
{
    struct reference *reference = &registry->reference;
    if (reference_parse(name, reference, err) < 0 ||
        http_open(&registry->http,
                  text_equal(reference->registry, DOCKER_HUB) ? HUB_HOST : reference->registry,
                  err) < 0)
        return negative(err->code);
    snprintf(registry->base, sizeof(registry->base), "%s://%s/v2/%s",
             speaks_plain_http(registry) ? "http" : "https", registry->http.host,
             reference->repository);
    return 0;
}

static int refuse(const struct registry *registry, const struct exchange *exchange,
                  struct cloche_error *err)
{
    auto_json json_t *body = json_read(exchange->body.data, exchange->body.size);
    const char *said = get_text(json_array_get(get_member(body, "errors"), 0), "message");
    long status = exchange->status;
    bool denied = status == 401 || status == 403;
    error_say(err,
              denied          ? -EACCES
              : status == 404 ? -ENOENT
              : status == 429 ? -EAGAIN
                              : -EIO,
              "%s answers %ld%s%.200s",
              exchange->redirected ? "the host that the registry points to"
                                   : registry->reference.registry,
              status, said ? ": " : "", said ? said : "");
    const struct credentials *credentials = &registry->credentials;
    if (status == 404) {
        error_retype(err, "image_not_found");
        return error_advise(err, "check the name and the tag");
    }
    if (status == 429)
        return exchange->retry_after_ms
                   ? error_advise(err, "try again in %s",
                                  duration_format(exchange->retry_after_ms).text)
                   : error_advise(err, "try again later, or sign in");
    if (denied && credentials->helper_failure.code && !credentials->user)
        return error_advise(err, "%.300s", credentials->helper_failure.message);
    if (denied && credentials->user)
        return error_advise(err, "check the name, and your credentials in Docker's config.json");
    return denied ? error_advise(err, "check the name, or sign in as 'docker login' does")
                  : err->code;
}

/* Waits and returns true if another try may help. */
static bool pause_for_retry(const struct registry *registry, const struct exchange *exchange,
                            int *tries)
{
    long status = exchange->status;
    bool passing = exchange->transient
                       ? registry->reached || !exchange->unreached
                       : status == 408 || status == 429 || (status >= 500 && status != 501);
    if (!passing || ++*tries >= MAX_TRIES || exchange->retry_after_ms > MAX_PAUSE_MS)
        return false;
    /* Spread, so that many who were refused together do not come back together. */
    uint32_t pause_ms = (uint32_t)FIRST_PAUSE_MS << (*tries - 1);
    usleep(1000 *
           ((uint32_t)GREATER(exchange->retry_after_ms, pause_ms / 2) + random_below(pause_ms)));
    return true;
}

static void add_field(struct buffer *out, const char *name, const char *value)
{
    char *escaped = curl_easy_escape(NULL, value, 0);
    out->failed |= !escaped;
    if (escaped && *escaped)
        buffer_add_format(out, "%s%s=%s", out->size && out->data[out->size - 1] != '?' ? "&" : "",
                          name, escaped);
    curl_free(escaped);
}

static void write_basic(const struct credentials *credentials, struct buffer *out)
{
    auto_buffer struct buffer pair = { 0 };
    buffer_add_format(&pair, "%s:%s", credentials->user, credentials->secret);
    buffer_add_text(out, "Basic ");
    base64_encode(pair.data, pair.size, out);
}

static int write_bearer(const char *token, struct buffer *out, struct cloche_error *err)
{
    if (!token || !*token || strpbrk(token, "\r\n"))
        return error_say(err, -EBADMSG, "the registry's token service gave no usable token");
    buffer_add_format(out, "Bearer %s", token);
    return 0;
}

static int fetch_token(struct registry *registry, const char *challenge, struct cloche_error *err)
{
    const struct credentials *credentials = &registry->credentials;
    auto_buffer struct buffer url = { 0 };
    auto_buffer struct buffer form = { 0 };
    auto_buffer struct buffer basic = { 0 };
    struct buffer *fields = credentials->refresh_token ? &form : &url;
    char value[1024];
    if (!challenge_parameter(challenge, "realm", value, sizeof(value)))
        return error_say(err, -EBADMSG,
                         "the registry asks for a token, and does not say from where");
    buffer_add_format(&url, "%s%s", value, strchr(value, '?') || fields == &form ? "" : "?");
    challenge_parameter(challenge, "service", value, sizeof(value));
    add_field(fields, "service", value);
    snprintf(value, sizeof(value), "repository:%s:%s", registry->reference.repository,
             registry->actions ? registry->actions : "pull");
    add_field(fields, "scope", value);
    if (credentials->refresh_token) {
        buffer_add_text(&form, "&grant_type=refresh_token&client_id=cloche");
        add_field(&form, "refresh_token", credentials->secret);
    } else if (credentials->user) {
        write_basic(credentials, &basic);
    }
    if (!buffer_text(&url) || !buffer_text(&form) || !buffer_text(&basic))
        return error_oom(err);
    struct exchange exchange = { (char *)url.data, basic.size ? (char *)basic.data : NULL,
                                 .form = form.size ? (char *)form.data : NULL };
    int r = 0;
    for (int tries = 0;
         ((r = http_exchange(&registry->http, &exchange, err)) < 0 || exchange.status != 200) &&
         pause_for_retry(registry, &exchange, &tries);)
        continue;
    auto_json json_t *answer = json_read(exchange.body.data, exchange.body.size);
    const char *token = get_text(answer, "token");
    if (r == 0)
        r = exchange.status != 200
                ? refuse(registry, &exchange, err)
                : write_bearer(token && *token ? token : get_text(answer, "access_token"),
                               &registry->authorization, err);
    buffer_clear(&exchange.body);
    return r;
}

static int sign_in(struct registry *registry, const struct exchange *refused,
                   struct cloche_error *err)
{
    struct credentials *credentials = &registry->credentials;
    if (!registry->asked_for_credentials &&
        credentials_find(registry->reference.registry, credentials, err) < 0)
        return negative(err->code);
    registry->asked_for_credentials = true;
    registry->authorization.size = 0;
    if (credentials->access_token)
        return write_bearer(credentials->secret, &registry->authorization, err);
    if (strncasecmp(refused->challenge, "Bearer", strlen("Bearer")) == 0)
        return fetch_token(registry, refused->challenge, err);
    if (!credentials->user)
        return refuse(registry, refused, err);
    write_basic(credentials, &registry->authorization);
    return 0;
}

int registry_get(struct registry *registry, const char *kind, const char *what,
                 struct exchange *exchange, struct cloche_error *err)
{
    char url[sizeof(registry->base) + 200];
    snprintf(url, sizeof(url), "%s/%s/%s", registry->base, kind, what);
    return registry_request(registry, url, exchange, err);
}

int registry_request(struct registry *registry, const char *url, struct exchange *exchange,
                     struct cloche_error *err)
{
    size_t origin = (size_t)(strstr(registry->base, "/v2/") - registry->base) + 1;
    bool own = strncmp(url, registry->base, origin) == 0;
    bool signed_in = false;
    for (int tries = 0, resumes = 0;;) {
        int64_t offset = exchange->offset;
        exchange->url = url;
        exchange->authorization =
            own && registry->authorization.size ? buffer_text(&registry->authorization) : NULL;
        int r = http_exchange(&registry->http, exchange, err);
        exchange->url = NULL;
        registry->reached |= exchange->status > 0;
        if (r == 0 && (exchange->status == 200 || exchange->status == 206 ||
                       (exchange->method && exchange->status / 100 == 2)))
            return 0;
        if (r == 0 && exchange->status == 401 && !exchange->redirected && !signed_in) {
            signed_in = true;
            r = sign_in(registry, exchange, err);
            if (r < 0)
                return r;
            continue;
        }
        /* A download that got further has its tries afresh, and may have outlasted its token. */
        if (exchange->offset > offset && ++resumes < MAX_RESUMES)
            tries = 0;
        signed_in = false;
        if (!pause_for_retry(registry, exchange, &tries))
            return r < 0 ? r : refuse(registry, exchange, err);
    }
}
