/* The classes of addresses, and the verdicts of policies. Nothing here sends a packet. */
#include "model/policy.h"
#include "unit.h"

static struct address parsed(const char *text)
{
    struct address address;
    assert_ok(address_parse(text, &address));
    return address;
}

static void assert_class(enum address_class expected, const char *list)
{
    auto_free char *copy = strdup(list);
    for (char *rest = copy, *each = NULL; (each = strsep(&rest, " "));) {
        struct address address = parsed(each);
        if (address_classify(&address).class != expected)
            fail_msg("%s is not of class %d", each, expected);
    }
}

static void ranges_end_where_they_should(void **state)
{
    assert_class(CLASS_PUBLIC, "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 "
                               "172.15.255.255 172.32.0.0 192.169.0.0 198.51.100.1 203.0.113.1 "
                               "223.255.255.255 2001:db8::1 2600::1");
    assert_class(CLASS_PRIVATE, "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 172.16.0.0 "
                                "172.31.255.255 192.168.0.1 198.18.0.1 fc00::1 fdff::1 fec0::1");
    assert_class(CLASS_HOST, "127.0.0.1 127.255.255.255 ::1");
    assert_class(CLASS_LINK_LOCAL, "169.254.0.1 169.254.255.255 fe80::1 febf::1");
    assert_class(CLASS_METADATA, "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 "
                                 "192.0.0.192 fd00:ec2::254 fd20:ce::254");
    assert_class(CLASS_UNUSABLE, "0.0.0.0 0.1.2.3 224.0.0.1 240.0.0.1 255.255.255.255 :: ff02::1");
}

static void an_ipv4_address_has_its_class_in_every_ipv6_form(void **state)
{
    assert_class(CLASS_METADATA, "::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:a9fe:a9fe "
                                 "64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe::1 "
                                 "2001:0:1:2:3:4:5601:5601 2001:db8::5efe:a9fe:a9fe");
    assert_class(CLASS_PRIVATE, "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::");
    assert_class(CLASS_HOST, "::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::");
    assert_class(CLASS_PUBLIC, "::ffff:198.51.100.1 64:ff9b::198.51.100.1 2002:c633:6401::");
}

static bool allows(const char *network, const char *name, const char *to, uint16_t port)
{
    auto_json json_t *spec = json_loads(network, 0, NULL);
    AUTO(policy_clear) struct policy policy = { 0 };
    struct cloche_error err;
    struct address address = parsed(to);
    assert_non_null(spec);
    assert_ok(policy_read(spec, NULL, &policy, &err));
    return policy_judge(&policy,
                        &(struct question){ name, &address, address_classify(&address), port })
        .allowed;
}

#define RULE(action, target) "{\"action\":\"" action "\",\"target\":\"" target "\"}"
#define POLICY(mode, rules) "{\"mode\":\"" mode "\",\"rules\":[" rules "]}"

static void only_its_own_address_opens_a_metadata_service(void **state)
{
    static const char *const too_wide[] = {
        POLICY("public", ""),
        POLICY("non-local", ""),
        POLICY("all", ""),
        POLICY("all", RULE("allow", "*")),
        POLICY("all", RULE("allow", "0.0.0.0/0")),
        POLICY("all", RULE("allow", "169.254.0.0/16")),
        POLICY("all", RULE("allow", "100.64.0.0/10")),
        POLICY("all", RULE("allow", "a.test")),
    };
    for (size_t i = 0; i < ARRAY_SIZE(too_wide); i++) {
        assert_false(allows(too_wide[i], "a.test", "169.254.169.254", 80));
        assert_false(allows(too_wide[i], "a.test", "100.100.100.200", 80));
        assert_false(allows(too_wide[i], "a.test", "fd00:ec2::254", 80));
    }
    assert_true(
        allows(POLICY("public", RULE("allow", "169.254.169.254")), NULL, "169.254.169.254", 80));
}

static void the_first_rule_that_matches_decides(void **state)
{
    const char *policy = POLICY("public", RULE("allow", "a.b.test") "," RULE(
                                              "deny", "*.b.test") "," RULE("allow", "*.test:443"));
    assert_true(allows(policy, "a.b.test", "198.51.100.1", 80));
    assert_false(allows(policy, "c.b.test", "198.51.100.1", 443));
    assert_true(allows(policy, "b.test", "198.51.100.1", 443));
    assert_false(allows(policy, "b.test", "198.51.100.1", 80));
    assert_false(allows(policy, "btest", "198.51.100.1", 443));
    assert_false(allows(policy, NULL, "198.51.100.1", 443));
}

static void a_denial_covers_the_ipv6_forms_of_its_address(void **state)
{
    const char *policy = POLICY("public", RULE("deny", "198.51.100.0/25"));
    assert_false(allows(policy, NULL, "64:ff9b::198.51.100.127", 80));
    assert_true(allows(policy, NULL, "64:ff9b::198.51.100.128", 80));
}

static void what_is_no_destination_is_refused(void **state)
{
    static const char *const bad[] = { "",          "a..test",    "*a.test",      "a.*.test",
                                       "a.test:",   "a.test:0",   "a.test:65536", "a.test/8",
                                       "1.2.3",     "0x7f000001", "010.0.0.1",    "::1/129",
                                       "*.1.2.3.4", "[::1",       "a b",          "\xc3\xa9.test" };
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        if (destination_parse(bad[i], &(struct destination){ 0 }, &(struct cloche_error){ 0 }) == 0)
            fail_msg("'%s' was taken", bad[i]);
}

RUN_TESTS(cmocka_unit_test(ranges_end_where_they_should),
          cmocka_unit_test(an_ipv4_address_has_its_class_in_every_ipv6_form),
          cmocka_unit_test(only_its_own_address_opens_a_metadata_service),
          cmocka_unit_test(the_first_rule_that_matches_decides),
          cmocka_unit_test(a_denial_covers_the_ipv6_forms_of_its_address),
          cmocka_unit_test(what_is_no_destination_is_refused))
