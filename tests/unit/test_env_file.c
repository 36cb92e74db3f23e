#include "model/encoding.h"
#include "model/env_file.h"
#include "unit.h"

static char *look_up(const char *name)
{
    return text_equal(name, "MINE") ? "inherited" : NULL;
}

static int read_file(const char *data, size_t size, json_t *env, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add(&text, data, size);
    int r = encoding_normalize(&text, err);
    return r < 0 ? r : env_file_parse(buffer_text(&text), look_up, env, err);
}

static void check_gives(const char *data, size_t size, const char *value)
{
    struct cloche_error error;
    auto_json json_t *env = json_object();
    assert_ok(read_file(data, size, env, &error));
    assert_string_equal(get_text(env, "A"), value);
}

#define assert_gives(file, value) check_gives(file, sizeof(file) - 1, value)

static void every_way_of_saving_gives_the_same(void **state)
{
    assert_gives("A=x y", "x y");
    assert_gives("\xef\xbb\xbf"
                 "A=x y\r\n\r\n",
                 "x y");
    assert_gives("# note\rA=x y\r", "x y");
    assert_gives("  export\tA = x y  # note\n", "x y");
    assert_gives("A=\"x y\" # note\r\n", "x y");
    assert_gives("A='x y'\n", "x y");
    assert_gives("\xff\xfe"
                 "A\0=\0\xe9\0=\xd8\0\xde\r\0\n\0",
                 "é😀");
    assert_gives("\xfe\xff\0A\0=\0x", "x");
}

static void values_keep_what_belongs_to_them(void **state)
{
    assert_gives("A=#fff", "#fff");
    assert_gives("A=a=b#c", "a=b#c");
    assert_gives("A= # nothing", "");
    assert_gives("A=it's $HOME", "it's $HOME");
    assert_gives("A=\"1\\n\\\"2\\\" # C:\\x\"", "1\n\"2\" # C:\\x");
    assert_gives("A='1\r\n2\\n'", "1\n2\\n");
}

static void a_name_alone_is_inherited_if_it_is_set(void **state)
{
    struct cloche_error error;
    auto_json json_t *env = json_object();
    assert_ok(read_file("MINE\nUNSET\n", 11, env, &error));
    assert_string_equal(get_text(env, "MINE"), "inherited");
    assert_int_equal(json_object_size(env), 1);
}

static void a_bad_line_is_named_without_its_value(void **state)
{
    static const char *const cases[][2] = {
        { "A='1\n2'\nB=\"secret", "line 3: B: the quote" },
        { "A='x' secret", "line 1: A: there is text after" },
        { "\nmy name=secret", "line 2: expected NAME=VALUE" },
        { "=secret", "line 1: expected NAME=VALUE" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cloche_error error;
        auto_json json_t *env = json_object();
        assert_int_equal(read_file(cases[i][0], strlen(cases[i][0]), env, &error), -EINVAL);
        assert_mentions(error.message, cases[i][1]);
        assert_null(strstr(error.message, "secret"));
    }
}

RUN_TESTS(cmocka_unit_test(every_way_of_saving_gives_the_same),
          cmocka_unit_test(values_keep_what_belongs_to_them),
          cmocka_unit_test(a_name_alone_is_inherited_if_it_is_set),
          cmocka_unit_test(a_bad_line_is_named_without_its_value))
