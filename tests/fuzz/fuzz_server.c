/* What a server reads by itself: a query, a range, and a sandbox's answer to the proxy. */
#include "base/text.h"
#include "fuzz.h"
#include "server/proxy/internal.h"
#include "server/rest/rest.h"

static void read_request(const char *text, size_t choice)
{
    size_t count = 0;
    while (operations[count].name)
        count++;
    const struct field *fields = operations[choice % GREATER(count, 1)].fields;
    auto_json json_t *args = json_object();
    struct cloche_error error;
    if (arguments_from_query(fields, text, args, &error) == 0)
        BEST_EFFORT(schema_check(fields, args, &error));
    struct http_range range;
    if (http_read_range(text, (int64_t)choice, &range) > 0)
        REQUIRE(0 <= range.first && range.first <= range.last && range.last < (int64_t)choice);
}

/* No field may split the head that it is copied into. */
static void read_response(const uint8_t *data, size_t size, size_t piece)
{
    struct response response;
    response_init(&response, piece % 5 == 0);
    int r = 0;
    for (size_t at = 0; r == 0 && at < size; at += piece)
        r = response_feed(&response, data + at, LESSER(piece, size - at));
    if (r == 0)
        BEST_EFFORT(response_feed(&response, NULL, 0));
    size_t ends = 0;
    for (size_t i = 0; response.status && i < response.fields.size; i++) {
        REQUIRE(response.fields.data[i] != '\r' && response.fields.data[i] != '\n');
        ends += response.fields.data[i] == '\0';
    }
    REQUIRE(ends % 2 == 0 && response.body.size <= size);
    response_clear(&response);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    auto_free char *text = strndup((const char *)data + 1, size - 1);
    REQUIRE(text);
    read_request(text, data[0]);
    read_response(data + 1, size - 1, 1 + (size_t)data[0]);
    return 0;
}
