/* Addresses for a sandbox's ports. Knowing its id is never enough: each comes with a token that
 * reaches only what that port stands for. */
#include "base/clock.h"
#include "server/opensandbox/internal.h"

#define PORT_TOKEN_MS (7 * INT64_C(86400000))

/* token goes in that header, or with none in the path. It may be NULL. */
static int answer(struct parley *self, unsigned port, const char *token, const char *header,
                  struct cloche_error *err)
{
    bool in_path = token && !header;
    json_t *address = json_sprintf(
        "%s%s%s/sandboxes/%s/proxy/%u", strstr(self->visit->origin, "://") + strlen("://"),
        in_path ? SIGNED_PREFIX : "/v1", in_path ? token : "", id_of(self), port);
    return parley_answer(self, 200,
                         json_pack("{s:o,s:o*}", "endpoint", address, "headers",
                                   token && header ? json_pack("{s:s}", header, token) : NULL),
                         err);
}

/* The Python SDK sends its key to an endpoint only with use_server_proxy. */
static int answer_for_service(struct parley *self, unsigned port, int64_t ttl_ms,
                              struct cloche_error *err)
{
    if (!ttl_ms && text_equal(parley_query(self, "use_server_proxy"), "true"))
        return answer(self, port, NULL, NULL, err);
    /* A sandbox's token cannot mint another, and is limited already. */
    if (!ttl_ms && *self->visit->principal.sandbox)
        return answer(self, port, http_header(self->visit->exchange, KEY_HEADER), KEY_HEADER, err);
    /* An SDK asks once, and uses the answer for as long as it has the sandbox. */
    const json_t *minted =
        ask_sandbox(self, "token.create",
                    json_pack("{s:o*,s:b,s:b}", "ttl_ms", ttl_ms ? json_integer(ttl_ms) : NULL,
                              "lasting", !ttl_ms, "manage", port == EGRESS_PORT),
                    err);
    return minted ? answer(self, port, get_text(minted, "token"), KEY_HEADER, err)
                  : negative(err->code);
}

static int answer_for_port(struct parley *self, unsigned port, int64_t ttl_ms,
                           struct cloche_error *err)
{
    const json_t *url = ask_sandbox(self, "sandbox.url",
                                    json_pack("{s:i,s:I}", "port", (int)port, "ttl_ms",
                                              (json_int_t)(ttl_ms ? ttl_ms : PORT_TOKEN_MS)),
                                    err);
    if (!url)
        return negative(err->code);
    const char *start =
        get_text(url, "path_url") + strlen(self->visit->origin) + strlen(SIGNED_PATH);
    auto_free char *token = strndup(start, strcspn(start, "/"));
    bool secure = !ttl_ms && get_flag(facts_of(self->sandbox), "secure_access");
    return token ? answer(self, port, token, secure ? SECURE_ACCESS_HEADER : NULL, err)
                 : error_oom(err);
}

PARLEY_HANDLER(osb_endpoint)
{
    uint64_t port = 0;
    int64_t expires = 0;
    if (text_to_u64(get_text(self->parts, "port"), UINT16_MAX, &port) < 0 || port < 2)
        return error_invalid(err, "port", "give a port from 2 to 65535");
    if (parley_number(self, "expires", 1, INT64_MAX / 1000, &expires, err) < 0)
        return negative(err->code);
    int64_t ttl_ms = expires ? expires * 1000 - clock_wall_ms() : 0;
    if (expires && (ttl_ms <= 0 || ttl_ms > PORT_TOKEN_MS))
        return error_invalid(err, "expires",
                             "expires: give a time in the next 7 days, in seconds since 1970");
    return (port == EXECD_PORT || port == EGRESS_PORT ? answer_for_service : answer_for_port)(
        self, (unsigned)port, ttl_ms, err);
}
