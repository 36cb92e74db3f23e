#include "unit.h"

static int read_text(const char *text, struct cloche_error *err)
{
    auto_json json_t *value = NULL;
    int r = json_read_bounded(text, strlen(text), &value, err);
    assert_int_equal(value != NULL, r == 0);
    return r;
}

struct shape {
    const char *first, *before, *middle, *after; /* before and after are repeated */
};

static int read_repeated(struct shape shape, size_t times, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, shape.first);
    for (size_t i = 0; i < times; i++)
        buffer_add_text(&text, shape.before);
    buffer_add_text(&text, shape.middle);
    for (size_t i = 0; i < times; i++)
        buffer_add_text(&text, shape.after);
    assert_non_null(buffer_text(&text));
    return read_text((char *)text.data, err);
}

static void nesting_is_refused_just_past_its_limit(void **state)
{
    static const struct shape shapes[] = { { "", "[", "0", "]" }, { "", "{\"a\":", "0", "}" } };
    struct cloche_error error;
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        assert_ok(read_repeated(shapes[i], MAX_JSON_DEPTH, &error));
        assert_int_equal(read_repeated(shapes[i], MAX_JSON_DEPTH + 1, &error), -EINVAL);
        assert_mentions(error.message, "nested more than 64 deep");
    }
    assert_ok(read_repeated((struct shape){ "[", "[],", "0]", "" }, MAX_JSON_DEPTH + 1, &error));
}

static void values_are_refused_just_past_their_limit(void **state)
{
    const struct shape list = { "[", "null,", "null]", "" };
    struct cloche_error error;
    assert_ok(read_repeated(list, MAX_JSON_VALUES - 1, &error));
    assert_int_equal(read_repeated(list, MAX_JSON_VALUES, &error), -E2BIG);
    assert_mentions(error.message, "more than 1000000 values");
}

static void only_what_is_outside_strings_counts(void **state)
{
    struct cloche_error error;
    const struct shape after_a_quote = { "\"\\\"", "[,", "\"", "" };
    assert_ok(read_repeated(after_a_quote, MAX_JSON_VALUES + 1, &error));
    const struct shape after_a_backslash = { "", "[\"]\\\\\",", "0", "]" };
    assert_ok(read_repeated(after_a_backslash, MAX_JSON_DEPTH, &error));
    assert_int_equal(read_repeated(after_a_backslash, MAX_JSON_DEPTH + 1, &error), -EINVAL);
    assert_mentions(error.message, "nested");
}

static void a_byte_order_mark_is_passed_over(void **state)
{
    struct cloche_error error;
    assert_ok(read_text("\xef\xbb\xbf{}", &error));
    assert_int_equal(read_text("\xef\xbb\xbf", &error), -EINVAL);
}

static void what_is_malformed_is_refused_and_not_quoted(void **state)
{
    static const char *const texts[] = { "", "{\"hush\":1,\"hush\":2}", "[hush]", "{} hush",
                                         "\"hush\\" };
    struct cloche_error error;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        assert_int_equal(read_text(texts[i], &error), -EINVAL);
        assert_mentions(error.message, "not valid JSON, at line 1");
        assert_null(strstr(error.message, "hush"));
    }
}

RUN_TESTS(cmocka_unit_test(nesting_is_refused_just_past_its_limit),
          cmocka_unit_test(values_are_refused_just_past_their_limit),
          cmocka_unit_test(only_what_is_outside_strings_counts),
          cmocka_unit_test(a_byte_order_mark_is_passed_over),
          cmocka_unit_test(what_is_malformed_is_refused_and_not_quoted))
