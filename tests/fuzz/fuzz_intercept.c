/* An intercepted connection. The input is what the client and the server say by turns, with a 0xff
 * between. */
#include "fuzz.h"
#include "gateway/session.h"

#define VALUE "valuable"

static void require_no_echo(const struct patterns *echoes, const uint8_t *data, size_t size)
{
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer pieces = { 0 };
    auto_buffer struct buffer held = { 0 };
    replace_all(echoes, data, size, &whole);
    for (size_t at = 0, piece = 1 + size % 11; at < size; at += piece)
        replace_piece(echoes, &held, data + at, LESSER(piece, size - at), at + piece >= size,
                      &pieces);
    REQUIRE(whole.size == pieces.size);
    REQUIRE(size == 0 || (memcmp(whole.data, pieces.data, whole.size) == 0 &&
                          !memmem(whole.data, whole.size, VALUE, strlen(VALUE))));
}

static int count_request(llhttp_t *parser)
{
    ++*(size_t *)parser->data;
    return 0;
}

/* The server must find the requests that were checked, and no others. */
static void require_same_requests(const struct buffer *sent, size_t checked)
{
    static const llhttp_settings_t callbacks = { .on_headers_complete = count_request };
    llhttp_t parser;
    size_t found = 0;
    llhttp_init(&parser, HTTP_REQUEST, &callbacks);
    parser.data = &found;
    if (sent->size)
        llhttp_execute(&parser, (const char *)sent->data, sent->size);
    REQUIRE(found <= checked);
}

static void require_pieces_end(const uint8_t *data, size_t size)
{
    auto_free char *text = strndup(size ? (const char *)data : "", size);
    struct piece piece;
    const char *rest = text;
    for (size_t count = 0; text && piece_next(&rest, &piece) > 0; count++)
        REQUIRE(count < size && rest <= text + size);
    auto_json json_t *spec = json_pack("{s:[s]}", "paths", "/a/*");
    REQUIRE(!text || !injection_covers(spec, "GET", text) ||
            !memmem(text, strcspn(text, "?"), "/../", strlen("/../")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct secret secret = { "TOK", "<stand-in>", VALUE,
                                   IN_HEADER | IN_PATH | IN_QUERY | IN_BODY };
    auto_json json_t *spec =
        json_pack("{s:[s,s],s:{s:s},s:[{s:s,s:s}]}", "paths", "/a/*", "/b", "headers", "X-Key",
                  "$$${TOK}", "swaps", "placeholder", "<key>", "secret", "TOK");
    const struct injection injection = { spec };
    AUTO(session_clear) struct session session = { "a.test", { &secret }, 1, { &injection }, 1 };
    require_pieces_end(data, size);
    session_begin(&session);
    require_no_echo(&session.echoes, data, size);
    int r = 0;
    for (size_t at = 0, turn = 0; r == 0 && at < size; turn++) {
        const uint8_t *end = memchr(data + at, 0xff, size - at);
        size_t length = end ? (size_t)(end - data) - at : size - at;
        r = (turn % 2 ? session_from_server : session_from_client)(&session, data + at, length);
        if (turn == 0)
            require_same_requests(&session.request.out, session.asked_count);
        at += length + 1;
    }
    if (r == 0 && !session.upgraded)
        BEST_EFFORT(message_finish(&session.response));
    return 0;
}
