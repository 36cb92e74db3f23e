#include "manager/serving.h"
#include "unit.h"

static void hmac_gives_the_vectors_of_rfc_4231(void **state)
{
    char key[21] = "";
    char message[51] = "";
    memset(key, 0x0b, sizeof(key) - 1);
    assert_string_equal(hmac_sha256_hex(key, "Hi There").text,
                        "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    assert_string_equal(hmac_sha256_hex("Jefe", "what do ya want for nothing?").text,
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    memset(key, 0xaa, sizeof(key) - 1);
    memset(message, 0xdd, sizeof(message) - 1);
    assert_string_equal(hmac_sha256_hex(key, message).text,
                        "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe");
}

static void hmac_uses_all_of_the_longest_key(void **state)
{
    char key[65] = "";
    memset(key, 'k', sizeof(key) - 1);
    assert_string_equal(hmac_sha256_hex(key, "").text,
                        "83026a325aaee70e36cfe607536aa1054104ad1077c36134810d4ccded1ccd3b");
}

static void a_secret_equals_only_itself(void **state)
{
    assert_true(secrets_equal("abc", "abc"));
    assert_false(secrets_equal("abc", "abd"));
    assert_false(secrets_equal("abc", "xbc"));
    assert_false(secrets_equal("ab", "abc"));
    assert_false(secrets_equal(NULL, NULL));
}

RUN_TESTS(cmocka_unit_test(hmac_gives_the_vectors_of_rfc_4231),
          cmocka_unit_test(hmac_uses_all_of_the_longest_key),
          cmocka_unit_test(a_secret_equals_only_itself))
