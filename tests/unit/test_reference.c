/* The names of images, and the challenges of registries. */
#include "registry/registry.h"
#include "unit.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void names_follow_dockers_rules(void **state)
{
    static const char *const cases[][4] = {
        { "python", "docker.io", "library/python", "python:latest" },
        { "python:3.12", "docker.io", "library/python", "python:3.12" },
        { "docker://index.docker.io/library/python", "docker.io", "library/python",
          "python:latest" },
        { "ann/a__b--c.d:V_1", "docker.io", "ann/a__b--c.d", "ann/a__b--c.d:V_1" },
        { "docker.io/a.b/c", "docker.io", "a.b/c", "docker.io/a.b/c:latest" },
        { "localhost/app", "localhost", "app", "localhost/app:latest" },
        { "localhost:5000", "docker.io", "library/localhost", "localhost:5000" },
        { "example.test:5000/a/b", "example.test:5000", "a/b", "example.test:5000/a/b:latest" },
        { "[::1]:5000/a:t", "[::1]:5000", "a", "[::1]:5000/a:t" },
        { "app:t@sha256:" HEX, "docker.io", "library/app", "app@sha256:" HEX },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct reference reference;
        struct cloche_error err;
        assert_ok(reference_parse(cases[i][0], &reference, &err));
        assert_string_equal(reference.registry, cases[i][1]);
        assert_string_equal(reference.repository, cases[i][2]);
        assert_string_equal(reference.name, cases[i][3]);
    }
}

static void what_could_bend_a_url_is_refused(void **state)
{
    static const char *const bad[] = {
        "",
        "App",
        "a/",
        "/a",
        "a//b",
        "a/../b",
        "a b",
        "a:",
        "a:-t",
        "a:t?x",
        "a@md5:00",
        "a@sha256:00",
        "u:p@example.test/a",
        "example.test:99999/a",
        "example.test#/a",
        "[::1/a",
        "a___b",
    };
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        struct reference reference;
        struct cloche_error err;
        assert_int_equal(reference_parse(bad[i], &reference, &err), -EINVAL);
    }
}

static void only_this_machine_is_loopback(void **state)
{
    assert_true(host_is_loopback("localhost:5000") && host_is_loopback("127.9.0.1") &&
                host_is_loopback("[::1]:1"));
    assert_false(host_is_loopback("localhost.example.test") ||
                 host_is_loopback("127.0.0.1.example.test") || host_is_loopback("128.0.0.1"));
}

static void a_parameter_is_not_found_inside_anothers_value(void **state)
{
    const char *challenge = "Bearer scope=\"a,realm=b\", REALM = \"c\\\"d\",service=e";
    char value[4];
    assert_true(challenge_parameter(challenge, "realm", value, sizeof(value)));
    assert_string_equal(value, "c\"d");
    assert_true(challenge_parameter(challenge, "service", value, sizeof(value)));
    assert_string_equal(value, "e");
    assert_false(challenge_parameter(challenge, "scope", value, sizeof(value))); /* too long */
    assert_false(challenge_parameter(challenge, "error", value, sizeof(value)));
}

RUN_TESTS(cmocka_unit_test(names_follow_dockers_rules),
          cmocka_unit_test(what_could_bend_a_url_is_refused),
          cmocka_unit_test(only_this_machine_is_loopback),
          cmocka_unit_test(a_parameter_is_not_found_inside_anothers_value))
