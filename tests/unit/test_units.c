#include <signal.h>
#include <time.h>

#include "model/units.h"
#include "unit.h"

static void sizes_are_read_as_people_type_them(void **state)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } cases[] = { { "512m", 512 << 20 },
                  { "2GiB", 2LL << 30 },
                  { "1.5G", 3LL << 29 },
                  { "64", 64 << 20 },
                  { "1 kb", 1024 },
                  { ".5M", 1 << 19 },
                  { "7b", 7 } };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int64_t bytes = 0;
        assert_ok(size_parse(cases[i].text, MIB, &bytes));
        assert_int_equal(bytes, cases[i].bytes);
    }
}

static void nonsense_is_no_size(void **state)
{
    static const char *const cases[] = {
        "", "banana", "m", "-1", "1x", "1m2", "1,5G", "1..2", "."
    };
    int64_t bytes = 0;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(size_parse(cases[i], MIB, &bytes), -EINVAL);
    assert_int_equal(size_parse("9999999999t", MIB, &bytes), -ERANGE);
    assert_int_equal(size_parse("99999999999999999999999", 1, &bytes), -ERANGE);
}

static void durations_add_up_and_never_round_to_no_limit(void **state)
{
    int64_t ms = 0;
    assert_ok(duration_parse("1h30m", &ms));
    assert_int_equal(ms, 5400000);
    assert_ok(duration_parse("90", &ms));
    assert_int_equal(ms, 90000);
    assert_ok(duration_parse("500ms", &ms));
    assert_int_equal(ms, 500);
    assert_ok(duration_parse("0.0001s", &ms));
    assert_int_equal(ms, 1);
    assert_int_equal(duration_parse("1h30", &ms), -EINVAL);
}

static void amounts_are_written_for_people(void **state)
{
    assert_string_equal(size_format(64 * MIB).text, "64 MiB");
    assert_string_equal(size_format(3 * GIB / 2).text, "1.5 GiB");
    assert_string_equal(size_format(0).text, "0 B");
    assert_string_equal(duration_format(5400500).text, "1h30m500ms");
}

static void times_agree_with_the_c_library_for_two_centuries(void **state)
{
    for (time_t second = 0; second < 200L * 366 * 86400; second += 86399) {
        char expected[48];
        struct tm parts;
        strftime(expected, sizeof(expected), "%FT%T.007Z", gmtime_r(&second, &parts));
        assert_string_equal(time_format(second * 1000 + 7).text, expected);
        int64_t ms = 0;
        assert_ok(time_parse(expected, &ms));
        assert_int_equal(ms, second * 1000 + 7);
    }
}

static void a_time_keeps_its_offset(void **state)
{
    int64_t ms = 0;
    assert_ok(time_parse("1970-01-01T02:00:00.5+01:00", &ms));
    assert_int_equal(ms, 3600500);
    assert_int_equal(time_parse("yesterday", &ms), -EINVAL);
}

static void signals_have_three_spellings(void **state)
{
    static const char *const cases[] = { "TERM", "sigterm", "15" };
    int signal = 0;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(signal_parse(cases[i], &signal));
        assert_int_equal(signal, SIGTERM);
    }
    assert_int_equal(signal_parse("65", &signal), -EINVAL);
}

RUN_TESTS(cmocka_unit_test(sizes_are_read_as_people_type_them),
          cmocka_unit_test(nonsense_is_no_size),
          cmocka_unit_test(durations_add_up_and_never_round_to_no_limit),
          cmocka_unit_test(amounts_are_written_for_people),
          cmocka_unit_test(times_agree_with_the_c_library_for_two_centuries),
          cmocka_unit_test(a_time_keeps_its_offset), cmocka_unit_test(signals_have_three_spellings))
