/* Who is calling, and the life of one exchange. */
#include "base/clock.h"
#include "base/text.h"
#include "server/door/door.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"

static void find_origin(struct visit *visit)
{
    const char *host = http_header(visit->exchange, "Host");
    bool usable = host && *host && strlen(host) < 300 && !host[strspn(host, HOST_LETTERS)];
    if (visit->server->public_url)
        snprintf(visit->origin, sizeof(visit->origin), "%s", visit->server->public_url);
    else
        snprintf(visit->origin, sizeof(visit->origin), "http%s://%s",
                 visit->exchange->secure ? "s" : "", usable ? host : "localhost");
}

struct visit *visit_begin(struct exchange *exchange)
{
    struct visit *visit = exchange->state = malloc(sizeof(*visit));
    if (!visit)
        return NULL;
    struct server *server = exchange->settings->context;
    *visit =
        (struct visit){ server, exchange, "other", .principal = { &server->service, visit->origin },
                        .refuse = refuse_as_problem };
    find_origin(visit);
    return visit;
}

static void release_work(struct visit *visit)
{
    if (visit->release)
        visit->release(visit->work);
    visit->release = NULL;
    free(take_ptr(&visit->work));
    download_free(take_ptr(&visit->download));
}

void visit_start_over(struct visit *visit)
{
    release_work(visit);
    http_withdraw_reply(visit->exchange);
    visit->error = (struct cloche_error){ 0 };
}

void visit_finish(struct exchange *exchange)
{
    auto_free struct visit *visit = take_ptr(&exchange->state);
    if (!visit)
        return;
    release_work(visit);
    buffer_clear(&visit->body);
    visit_count(visit);
    visit_log(visit);
}

const char *visit_bearer(const struct visit *visit)
{
    static const char scheme[] = "Bearer ";
    const char *given = http_header(visit->exchange, "Authorization");
    if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0)
        return NULL;
    return given + strlen(scheme) + strspn(given + strlen(scheme), " ");
}

/* Until this has passed, the call has no manager, and so can do nothing. */
int visit_authenticate(struct visit *visit, const char *credential, struct cloche_error *err)
{
    if (!credential)
        return error_typed(err, -EACCES, "unauthenticated",
                           "this needs a key; send it as 'Authorization: Bearer KEY'");
    char trimmed[256];
    snprintf(trimmed, sizeof(trimmed), "%.*s", (int)strcspn(credential, " \t"), credential);
    int r = manager_authenticate(visit->server->manager, trimmed, &visit->principal, err);
    if (r == 0)
        visit_admit(visit);
    return r;
}

void visit_admit(struct visit *visit)
{
    snprintf(visit->caller, sizeof(visit->caller), "key:%s", visit->principal.key_id);
    visit->call = (struct call){ visit->server->manager,
                                 visit->caller,
                                 -1,
                                 .principal = &visit->principal,
                                 .realm = principal_realm(&visit->principal),
                                 .detour = visit->server->node ? &visit->detour : NULL };
    visit->checked_ms = clock_now_ms();
}

int64_t visit_next_beat(const struct visit *visit)
{
    int64_t beat = visit->checked_ms + visit->exchange->settings->patience_ms / 2;
    int64_t expires_ms = visit->principal.expires_ms;
    return expires_ms ? LESSER(beat, clock_now_ms() + expires_ms - clock_wall_ms()) : beat;
}

int visit_recheck(struct visit *visit, struct cloche_error *err)
{
    if (deadline_left_ms(visit_next_beat(visit)) > 0)
        return 0;
    visit->checked_ms = clock_now_ms();
    /* No key can be revoked while a fleet's store is away. */
    int r = manager_reauthenticate(visit->server->manager, &visit->principal, err);
    return r == -ENOTCONN ? 0 : r;
}

int visit_watch_client(struct visit *visit, bool resumable, struct cloche_error *err)
{
    int fd = http_cancel_fd(visit->exchange, resumable);
    visit->call.cancel_fd = GREATER(fd, -1);
    return fd < 0 ? error_set(err, fd, "take the request") : 0;
}

void *visit_new_work(struct visit *visit, size_t size, void (*release)(void *work))
{
    visit->work = calloc(1, size);
    visit->release = visit->work ? release : NULL;
    return visit->work;
}

int visit_check_upload(const struct visit *visit, int64_t bytes, struct cloche_error *err)
{
    int64_t limit = visit->server->max_upload_bytes;
    return bytes <= limit ? 0
                          : error_say(err, -E2BIG, "this server takes uploads of up to %lld bytes",
                                      (long long)limit);
}

int idempotency_key_check(const char *key, struct cloche_error *err)
{
    enum { MAX_BYTES = 255 };
    return key && (!*key || strlen(key) > MAX_BYTES || !utf8_is_valid(key, strlen(key)))
               ? error_invalid(err, "Idempotency-Key",
                               "Idempotency-Key: give 1 to %d bytes of text", MAX_BYTES)
               : 0;
}

static void refuse_size(struct visit *visit)
{
    struct cloche_error error;
    error_say(&error, -E2BIG, "the body is longer than %lld bytes; send large things as files",
              (long long)visit->server->max_body_bytes);
    visit_refuse(visit, &error);
}

static void add_to_body(struct exchange *exchange, const uint8_t *data, size_t size)
{
    struct visit *visit = visit_of(exchange);
    if ((int64_t)(visit->body.size + size) > visit->server->max_body_bytes)
        refuse_size(visit);
    else
        buffer_add(&visit->body, data, size);
}

static void end_body(struct exchange *exchange)
{
    struct visit *visit = visit_of(exchange);
    struct cloche_error error;
    /* The door uses the body up before it is known which node the request is for. */
    auto_buffer struct buffer copy = { 0 };
    if (visit->server->node)
        buffer_add(&copy, visit->body.data, visit->body.size);
    if ((visit->body.failed || copy.failed) && error_oom(&error))
        visit_refuse(visit, &error);
    else
        visit->on_body(visit);
    if (*visit->detour.to.name.text)
        visit->server->forward(visit, &copy);
}

void visit_collect(struct visit *visit, void (*then)(struct visit *visit))
{
    visit->on_body = then;
    if (visit->exchange->length > visit->server->max_body_bytes)
        refuse_size(visit);
    else
        http_take_body(visit->exchange, (struct http_body){ add_to_body, end_body });
}

bool visit_is_foreign(const struct visit *visit)
{
    const char *origin = http_header(visit->exchange, "Origin");
    const char *site = origin ? strstr(origin, "://") : NULL;
    const char *host = http_header(visit->exchange, "Host");
    return origin && !(site && host && strcasecmp(site + strlen("://"), host) == 0);
}
