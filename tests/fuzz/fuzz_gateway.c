/* What the gateway reads in the clear: lookups, TLS hellos, HTTP heads, a SOCKS proxy's
 * replies; and the rules. */
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "fuzz.h"
#include "gateway/gateway.h"
#include "gateway/inspector.h"

struct listener {
    struct inspector inspector;
    struct buffer heard;
};

static bool approve(struct inspector *inspector, const char *host)
{
    REQUIRE(strlen(host) <= MAX_HOST_NAME && !strpbrk(host, " \r\n/\"@"));
    buffer_add_format(&CONTAINER_OF(inspector, struct listener, inspector)->heard, "%s ", host);
    return true;
}

static int inspect(const uint8_t *data, size_t size, size_t piece, struct buffer *heard)
{
    struct listener listener = { { approve } };
    int r = 0;
    for (size_t at = 0; r == 0 && at < size; at += piece)
        r = inspector_feed(&listener.inspector, data + at, LESSER(piece, size - at));
    inspector_clear(&listener.inspector);
    *heard = listener.heard;
    return r;
}

static void as_socks_proxy(const uint8_t *data, size_t size)
{
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    auto_close int ours = pair[0];
    auto_close int theirs = pair[1];
    REQUIRE(write_all(theirs, data, LESSER(size, KIB)) == 0 && shutdown(theirs, SHUT_WR) == 0);
    auto_buffer struct buffer login = { 0 };
    buffer_add(&login, "user\0word", 9);
    BEST_EFFORT(socks_tunnel(ours, &login, &(struct route){ .name = "a.test" }));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0 && data[0] == 5)
        as_socks_proxy(data, size);
    struct dns_query query;
    if (dns_parse(data, size, &query) == 0)
        REQUIRE(query.question_end <= size && !strpbrk(query.name, " \n\"\\"));

    /* No way of cutting a stream hides a name. */
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer pieces = { 0 };
    int whole_result = inspect(data, size, size, &whole);
    if (inspect(data, size, 1 + size % 7, &pieces) == 0)
        REQUIRE(whole_result == 0 && text_equal(buffer_text(&whole), buffer_text(&pieces)));

    auto_free char *text = strndup((const char *)data, size);
    struct destination destination;
    struct cloche_error err;
    if (destination_parse(text, &destination, &err) == 0)
        REQUIRE(destination.prefix <= WHOLE_ADDRESS && !strchr(text, '"'));
    struct proxy_url proxy;
    if (proxy_url_parse(text, &proxy, &err) == 0)
        REQUIRE(!strchr(proxy.shown, '@'));
    return 0;
}
