#include "base/accounts.h"
#include "unit.h"

static int find(const char *user, struct account *out)
{
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    buffer_add_text(&accounts.passwd, "broken\n\nann:x:1000:50::/srv/ann:/bin/sh\nfar:x:70000:1");
    buffer_add_text(&accounts.group, "staff:x:50:\nwheel:x:10:anna,ann\nother:x:11:anna\n");
    struct cloche_error error;
    return accounts_find(&accounts, user, out, &error);
}

static void a_name_brings_its_home_and_groups(void **state)
{
    struct account account;
    assert_ok(find("ann", &account));
    assert_int_equal(account.uid, 1000);
    assert_string_equal(account.home, "/srv/ann");
    assert_int_equal(account.group_count, 2);
    assert_memory_equal(account.groups, ((uint32_t[]){ 50, 10 }), 2 * sizeof(uint32_t));
}

static void a_named_group_is_the_only_one(void **state)
{
    struct account account;
    assert_ok(find("1000:other", &account));
    assert_int_equal(account.gid, 11);
    assert_int_equal(account.group_count, 1);
}

static void any_number_in_range_is_a_user(void **state)
{
    struct account account;
    assert_ok(find("65535", &account));
    assert_int_equal(account.gid, 65535);
    assert_string_equal(account.home, "/home/user65535");
    assert_ok(find("root", &account));
    assert_string_equal(account.home, "/root");
    static const char *const refused[] = { "65536", "far", "bob", "ann:bob", "-1", "4294967296" };
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        assert_int_equal(find(refused[i], &account), -EINVAL);
}

RUN_TESTS(cmocka_unit_test(a_name_brings_its_home_and_groups),
          cmocka_unit_test(a_named_group_is_the_only_one),
          cmocka_unit_test(any_number_in_range_is_a_user))
