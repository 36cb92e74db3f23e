/* The parsers of what people type, and of the account files of an image. */
#include "base/accounts.h"
#include "base/base64.h"
#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"
#include "model/encoding.h"
#include "model/env_file.h"
#include "model/units.h"

static void parse_values(const char *text)
{
    int64_t value = 0;
    REQUIRE(size_parse(text, MIB, &value) < 0 || value >= 0);
    int64_t again = 0;
    if (duration_parse(text, &value) == 0)
        REQUIRE(duration_parse(duration_format(value).text, &again) == 0 && again == value);
    BEST_EFFORT(time_parse(text, &value));
    char normal[64];
    REQUIRE(path_normalize(text, normal, sizeof(normal)) < 0 || !strstr(normal, "/../"));
    auto_buffer struct buffer decoded = { 0 };
    BEST_EFFORT(base64_decode(text, strlen(text), &decoded));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cloche_error error;
    auto_buffer struct buffer text = { 0 };
    buffer_add(&text, data, size);
    struct account account;
    if (accounts_find(&(struct accounts){ text, text }, "a", &account, &error) == 0)
        REQUIRE(account.uid <= MAX_SANDBOX_ID && account.home[0] == '/');
    if (encoding_normalize(&text, &error) < 0)
        return 0;
    auto_json json_t *env = json_object();
    if (env_file_parse(buffer_text(&text), getenv, env, &error) < 0)
        REQUIRE(utf8_is_valid(error.message, strlen(error.message)));
    parse_values(buffer_text(&text));
    return 0;
}
