/* The handshake of a WebSocket. */
#include <sha1.h>

#include "base/base64.h"
#include "base/text.h"
#include "server/http/http.h"

#define ACCEPT_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
enum { KEY_BYTES = 16 };

bool http_wants_websocket(const struct exchange *exchange)
{
    return text_equal(exchange->method, "GET") && !exchange->has_body &&
           http_header_lists(exchange, "Upgrade", "websocket") &&
           http_header_lists(exchange, "Connection", "upgrade");
}

int http_accept_websocket(struct exchange *exchange, http_takeover *run, struct cloche_error *err)
{
    const char *key = http_header(exchange, "Sec-WebSocket-Key");
    auto_buffer struct buffer nonce = { 0 };
    if (!key || base64_decode(key, strlen(key), &nonce) < 0 || nonce.size != KEY_BYTES ||
        !text_equal(http_header(exchange, "Sec-WebSocket-Version"), "13"))
        return error_say(err, -EINVAL, "a WebSocket needs Sec-WebSocket-Version: 13, and a key");
    SHA1_CTX context;
    uint8_t digest[SHA1_DIGEST_LENGTH];
    SHA1Init(&context);
    SHA1Update(&context, (const uint8_t *)key, strlen(key));
    SHA1Update(&context, (const uint8_t *)ACCEPT_SUFFIX, strlen(ACCEPT_SUFFIX));
    SHA1Final(digest, &context);
    auto_buffer struct buffer proof = { 0 };
    base64_encode(digest, sizeof(digest), &proof);
    if (!buffer_text(&proof))
        return error_oom(err);
    http_reply_upgrade(exchange, "websocket", run);
    http_add_header(exchange, "Sec-WebSocket-Accept", "%s", (char *)proof.data);
    return 0;
}
