#include "base/path.h"
#include "unit.h"

static void a_path_is_prepended_only_if_it_fits(void **state)
{
    char rest[8] = "c/d";
    assert_int_equal(path_prepend(rest, sizeof(rest), "a/bb"), -ENAMETOOLONG);
    assert_string_equal(rest, "c/d");
    assert_ok(path_prepend(rest, sizeof(rest), "a/b"));
    assert_string_equal(rest, "a/b/c/d");
}

RUN_TESTS(cmocka_unit_test(a_path_is_prepended_only_if_it_fits))
