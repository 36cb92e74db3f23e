/* Which headers cross the proxy. Nothing that is shaped like a credential of ours goes in, and
 * nothing that would reach beyond the sandbox's own page comes out. */
#include "base/text.h"
#include "server/proxy/internal.h"

#define SAID_BY_US                                                                    \
    "host, expect, forwarded, x-forwarded-for, x-forwarded-host, x-forwarded-proto, " \
    "x-request-id, " NODE_HEADER
/* A server in front of us would obey these, or they speak for the whole host. */
#define NEVER_OUT                                                                          \
    "x-request-id, x-sendfile, x-lighttpd-send-file, alt-svc, strict-transport-security, " \
    "clear-site-data"
/* On a shared origin, these would outlast the page or act on its neighbours. */
#define OF_THE_ORIGIN                                                                     \
    "set-cookie, set-cookie2, service-worker-allowed, www-authenticate, nel, report-to, " \
    "reporting-endpoints, accept-ch, set-login, use-as-dictionary, "                      \
    "access-control-allow-credentials"
/* Without allow-same-origin, the page is of no origin: it has no storage and no window of ours. */
#define CONFINEMENT                                                                \
    "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads " \
    "allow-pointer-lock"

static bool holds_credential(const char *text, size_t length)
{
    auto_free char *copy = strndup(text, length);
    auto_buffer struct buffer plain = { 0 };
    return !copy || text_has_credential(copy) ||
           (http_decode(text, length, false, &plain) == 0 &&
            text_has_credential((char *)plain.data));
}

size_t cookie_next(const char **list, const char **cookie)
{
    *cookie = *list + strspn(*list, "; \t");
    size_t length = strcspn(*cookie, ";");
    *list = *cookie + length;
    return length;
}

static void write_cookies(const char *list, struct buffer *out)
{
    const char *cookie = NULL;
    size_t count = 0;
    for (size_t length = 0; (length = cookie_next(&list, &cookie));)
        if (!holds_credential(cookie, length))
            buffer_add_format(out, "%s%.*s", count++ ? "; " : "Cookie: ", (int)length, cookie);
    buffer_add_text(out, count ? "\r\n" : "");
}

struct writer {
    const struct passage *passage;
    const char *connection;
    struct buffer *out;
};

/* On a shared origin the cookies are other people's, such as those of a sign-in in front of us. */
static void write_field(void *context, const char *name, const char *value)
{
    const struct writer *self = context;
    if (strcasecmp(name, "Cookie") == 0)
        write_cookies(self->passage->own_origin ? value : "", self->out);
    else if (!http_list_has(OF_ONE_HOP ", " SAID_BY_US, name) &&
             !http_list_has(self->connection, name) && !holds_credential(value, strlen(value)))
        buffer_add_format(self->out, "%s: %s\r\n", name, value);
}

static void write_query(const char *query, struct buffer *out)
{
    for (size_t count = 0; *query; query += *query == '&') {
        size_t length = strcspn(query, "&");
        if (!holds_credential(query, length))
            buffer_add_format(out, "%c%.*s", count++ ? '&' : '?', (int)length, query);
        query += length;
    }
}

void head_write_request(const struct visit *visit, const struct passage *passage,
                        struct buffer *out)
{
    const struct exchange *exchange = visit->exchange;
    const char *host = http_header(exchange, "Host");
    buffer_add_format(out, "%s %s", exchange->method, *passage->path ? passage->path : "/");
    write_query(exchange->query, out);
    if (passage->host || (passage->own_origin && host))
        buffer_add_format(out, " HTTP/1.1\r\nHost: %s\r\n", passage->host ? passage->host : host);
    else
        buffer_add_format(out, " HTTP/1.1\r\nHost: localhost:%u\r\n", passage->port);
    http_each_header(exchange, write_field,
                     &(struct writer){ passage, http_header(exchange, "Connection"), out });
    buffer_add_format(out, "X-Forwarded-For: %s\r\nX-Forwarded-Proto: %.*s\r\n", exchange->peer,
                      (int)strcspn(visit->origin, ":"), visit->origin);
    if (host && (passage->host || !passage->own_origin))
        buffer_add_format(out, "X-Forwarded-Host: %s\r\n", host);
    buffer_add_format(out, "X-Request-Id: %s\r\n", exchange->id);
    if (exchange->length < 0)
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (http_header(exchange, "Content-Length"))
        buffer_add_format(out, "Content-Length: %lld\r\n", (long long)exchange->length);
    buffer_add_text(out, http_wants_websocket(exchange)
                             ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                             : "Connection: close\r\n\r\n");
}

/* Without its Domain, a cookie reaches no other sandbox's page. */
static void pass_cookie(struct exchange *exchange, const char *list)
{
    auto_buffer struct buffer kept = { 0 };
    const char *part = NULL;
    for (size_t length = 0; (length = cookie_next(&list, &part));)
        if (kept.size == 0 || strncasecmp(part, "domain", strlen("domain")) != 0)
            buffer_add_format(&kept, "%s%.*s", kept.size ? "; " : "", (int)length, part);
    if (buffer_text(&kept) && !text_after((char *)kept.data, SIGNED_PARAMETER))
        http_add_header(exchange, "Set-Cookie", "%s", (char *)kept.data);
}

/* The program believes that it is at the root of localhost. */
static void pass_location(struct exchange *exchange, const struct passage *passage,
                          const char *location)
{
    char own[32];
    snprintf(own, sizeof(own), "http://localhost:%u", passage->port);
    const char *rest = text_after(location, own);
    rest = rest && (!*rest || *rest == '/')         ? rest
           : *location == '/' && location[1] != '/' ? location
                                                    : NULL;
    int prefix = (int)(strlen(exchange->path) - strlen(passage->path));
    http_add_header(exchange, "Location", "%.*s%s", rest ? prefix : 0, exchange->path,
                    rest ? rest : location);
}

bool field_next(const struct buffer *fields, size_t *at, const char **name, const char **value)
{
    if (*at >= fields->size)
        return false;
    *name = (const char *)fields->data + *at;
    *value = *name + strlen(*name) + 1;
    *at += strlen(*name) + strlen(*value) + 2;
    return true;
}

void head_pass_fields(struct visit *visit, const struct passage *passage,
                      const struct buffer *fields)
{
    struct exchange *exchange = visit->exchange;
    bool shared = !passage->own_origin;
    bool says_origins = false;
    const char *name = NULL;
    const char *value = NULL;
    for (size_t at = 0; field_next(fields, &at, &name, &value);) {
        says_origins |= strcasecmp(name, "Access-Control-Allow-Origin") == 0;
        if (http_list_has(OF_ONE_HOP ", " NEVER_OUT, name) ||
            (shared && http_list_has(OF_THE_ORIGIN, name)) ||
            strncasecmp(name, "X-Accel-", strlen("X-Accel-")) == 0)
            continue;
        if (strcasecmp(name, "Set-Cookie") == 0)
            pass_cookie(exchange, value);
        else if (shared && strcasecmp(name, "Location") == 0)
            pass_location(exchange, passage, value);
        else
            http_add_header(exchange, name, "%s", value);
    }
    if (!shared)
        return;
    http_add_header(exchange, "Content-Security-Policy", CONFINEMENT);
    http_add_header(exchange, "Referrer-Policy", "no-referrer");
    /* To a page of no origin, even its own scripts are foreign. */
    if (!says_origins)
        http_add_header(exchange, "Access-Control-Allow-Origin", "*");
}
