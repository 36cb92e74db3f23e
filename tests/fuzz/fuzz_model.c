/* What a model sends: its answer, and a SKILL.md. The first byte says which API it is, and how the
 * answer is cut into pieces, which must make no difference. */
#include "agent/internal.h"
#include "fuzz.h"

static int hear(uint8_t kind, const uint8_t *data, size_t size, size_t step, struct reply *reply)
{
    struct cloche_error error;
    AUTO(hearing_clear)
    struct hearing hearing = { kind & 1 ? &anthropic_dialect : &openai_dialect, reply,
                               !(kind & 2) };
    int r = 0;
    for (size_t at = 0; r == 0 && at < size; at += step)
        r = hearing_feed(&hearing, data + at, LESSER(step, size - at), &error);
    return r < 0 ? r : hearing_finish(&hearing, &error);
}

static void check_text(const char *text)
{
    struct cloche_error error;
    auto_json json_t *skill = NULL;
    if (utf8_is_valid(text, strlen(text)) && skill_file_read(text, &skill, &error) == 0)
        REQUIRE(text_equal(get_text(skill, "content"), text));
    auto_json json_t *hidden = json_pack("{s:s}", "p@ss", "x");
    auto_json json_t *concealed = conceal_tree(hidden, text);
    REQUIRE(concealed && !strstr(json_string_value(concealed), "p@ss"));
    auto_json json_t *clipped = text_clip(json_string_value(concealed), 16);
    REQUIRE(clipped);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    AUTO(reply_clear) struct reply whole = { 0 };
    AUTO(reply_clear) struct reply pieces = { 0 };
    REQUIRE(hear(data[0], data + 1, size - 1, size, &whole) ==
            hear(data[0], data + 1, size - 1, (size_t)(data[0] >> 2) + 1, &pieces));
    REQUIRE(whole.stop == pieces.stop && whole.call_count == pieces.call_count &&
            reply_size(&whole) == reply_size(&pieces) && whole.input_tokens >= 0 &&
            text_equal(buffer_text(&whole.text), buffer_text(&pieces.text)));
    auto_free char *text = strndup((const char *)data + 1, size - 1);
    check_text(text);
    return 0;
}
