/* cmocka, and what the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "model/json.h"

#define assert_ok(call) assert_int_equal(call, 0)

#define assert_mentions(text, part) \
    (strstr(text, part) ? (void)0 : (print_error("'%s' lacks '%s'\n", text, part), fail()))

/* JSON with ' for ", to keep the tests readable. */
static inline json_t *parse(const char *text)
{
    auto_free char *copy = strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_read(copy, strlen(copy));
    assert_non_null(value);
    return value;
}

/* Makes a new folder the working directory for one test. */
static inline int enter_scratch(void **state)
{
    char *path = strdup("/tmp/cloche-unit-XXXXXX");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static inline int leave_scratch(void **state)
{
    auto_free char *path = *state;
    return chdir("/") | tree_remove(AT_FDCWD, path);
}

#define in_scratch(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

#define RUN_TESTS(...)                                     \
    int main(void)                                         \
    {                                                      \
        const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
        return cmocka_run_group_tests(tests, NULL, NULL);  \
    }
