/* The ways to a port, and what each takes for a credential:
 *
 *     /api/v1/sandboxes/ID/ports/PORT/...   Authorization
 *     /api/v1/proxy/TOKEN/...               the token
 *     PORT-ID.DOMAIN                        Authorization, or a port's token in the query or a
 * cookie
 */
#include "base/clock.h"
#include "base/text.h"
#include "rpc/remote.h"
#include "server/proxy/internal.h"

#define LABEL "proxy"

static bool read_port(const char *text, size_t length, uint16_t *out)
{
    char digits[8];
    uint64_t port = 0;
    bool valid = text_format(digits, sizeof(digits), "%.*s", (int)length, text) == 0 &&
                 text_to_u64(digits, UINT16_MAX, &port) == 0 && port > 1;
    *out = (uint16_t)port;
    return valid;
}

bool proxy_read_name(const struct visit *visit, struct port_name *out)
{
    const char *host = http_header(visit->exchange, "Host");
    const char *domain = visit->server->service.domain;
    const char *dot = host ? strchr(host, '.') : NULL;
    const char *dash = dot ? memchr(host, '-', (size_t)(dot - host)) : NULL;
    if (!dash || !read_port(host, (size_t)(dash - host), &out->port) ||
        text_format(out->sandbox, sizeof(out->sandbox), "%.*s", (int)(dot - dash - 1), dash + 1) <
            0)
        return false;
    return (strlen(out->sandbox) == SANDBOX_ID_LENGTH &&
            strspn(out->sandbox, "0123456789abcdef") == SANDBOX_ID_LENGTH) ||
           (domain && strcspn(dot + 1, ":") == strlen(domain) &&
            strncasecmp(dot + 1, domain, strlen(domain)) == 0);
}

bool proxy_has_credential(const struct visit *visit)
{
    const char *bearer = visit_bearer(visit);
    const char *cookies = http_header(visit->exchange, "Cookie");
    auto_buffer struct buffer token = { 0 };
    return (bearer && text_has_credential(bearer)) ||
           (cookies && strstr(cookies, SIGNED_PARAMETER "=")) ||
           http_find_parameter(visit->exchange->query, SIGNED_PARAMETER, &token);
}

/* What a page can read out of its own address must reach nothing but that page. */
static int admit_by_url(struct visit *visit, const char *token, size_t length,
                        struct cloche_error *err)
{
    char whole[256];
    snprintf(whole, sizeof(whole), "%.*s", (int)length, token);
    int r = visit_authenticate(visit, whole, err);
    return r < 0 || visit->principal.port > EVERY_PORT
               ? r
               : error_typed(err, -EACCES, "unauthenticated",
                             "this takes the token of a port; 'cloche url' gives one");
}

/* Other sandboxes' pages are of the same site, so a browser sends the cookie for them too. */
static bool is_from_elsewhere(const struct visit *visit)
{
    const char *site = http_header(visit->exchange, "Sec-Fetch-Site");
    return visit_is_foreign(visit) ||
           (site && !text_has_word("same-origin none", " ", site) &&
            !text_equal(http_header(visit->exchange, "Sec-Fetch-Dest"), "document"));
}

/* A neighbour may have set more of that name, for the whole domain. */
static int admit_by_cookie(struct visit *visit, const struct port_name *name,
                           struct cloche_error *err)
{
    const char *list = http_header(visit->exchange, "Cookie");
    const char *cookie = NULL;
    for (size_t length = 0; list && (length = cookie_next(&list, &cookie));) {
        const char *token = text_after(cookie, SIGNED_PARAMETER "=");
        if (token && admit_by_url(visit, token, length - (size_t)(token - cookie), err) == 0 &&
            text_equal(visit->principal.sandbox, name->sandbox) &&
            visit->principal.port == name->port)
            return is_from_elsewhere(visit) ? error_typed(err, -EACCES, "forbidden",
                                                          "a page of another origin has sent this")
                                            : 0;
    }
    return error_typed(
        err, -EACCES, "unauthenticated",
        "this needs a key, or a signed URL that has not expired; 'cloche url' gives one");
}

static void set_cookie(struct visit *visit)
{
    auto_buffer struct buffer token = { 0 };
    if (http_find_parameter(visit->exchange->query, SIGNED_PARAMETER, &token))
        http_add_header(visit->exchange, "Set-Cookie",
                        SIGNED_PARAMETER "=%s; Path=/; Max-Age=%lld; HttpOnly; SameSite=Lax%s",
                        (char *)token.data,
                        (long long)(visit->principal.expires_ms - clock_wall_ms()) / 1000 + 1,
                        text_after(visit->origin, "https:") ? "; Secure" : "");
}

int proxy_by_name(struct visit *visit, const struct port_name *name, struct cloche_error *err)
{
    const char *bearer = visit_bearer(visit);
    auto_buffer struct buffer token = { 0 };
    bool signed_url = http_find_parameter(visit->exchange->query, SIGNED_PARAMETER, &token);
    visit->label = LABEL;
    int r = signed_url ? admit_by_url(visit, (char *)token.data, token.size, err)
            : bearer && text_has_credential(bearer) ? visit_authenticate(visit, bearer, err)
                                                    : admit_by_cookie(visit, name, err);
    struct passage passage = { name->sandbox, name->port, visit->exchange->path, true,
                               .on_reply = signed_url ? set_cookie : NULL };
    return r < 0 ? r : proxy_forward(visit, &passage, err);
}

/* Returns where the port's number starts, or NULL. */
static const char *find_port(const char *path, const char **sandbox)
{
    *sandbox = text_after(path, API_PREFIX "/sandboxes/");
    return *sandbox ? text_after(*sandbox + strcspn(*sandbox, "/"), "/ports/") : NULL;
}

bool proxy_has_path(const char *path)
{
    const char *sandbox = NULL;
    return text_after(path, SIGNED_PATH) || find_port(path, &sandbox);
}

int proxy_by_path(struct visit *visit, struct cloche_error *err)
{
    const char *token = text_after(visit->exchange->path, SIGNED_PATH);
    const char *sandbox = NULL;
    const char *start = token ? token : find_port(visit->exchange->path, &sandbox);
    size_t length = strcspn(start, "/");
    visit->label = LABEL;
    if (token ? admit_by_url(visit, token, length, err) < 0
              : visit_authenticate(visit, visit_bearer(visit), err) < 0)
        return negative(err->code);
    struct passage passage = { visit->principal.sandbox, visit->principal.port, start + length };
    auto_buffer struct buffer name = { 0 };
    if (!token && (!read_port(start, length, &passage.port) ||
                   http_decode(sandbox, strcspn(sandbox, "/"), false, &name) < 0 || name.size == 0))
        return error_invalid(
            err, "port", "give the path as /sandboxes/ID/ports/PORT/, with a port from 2 to 65535");
    passage.sandbox = token ? passage.sandbox : (char *)name.data;
    return proxy_forward(visit, &passage, err);
}
