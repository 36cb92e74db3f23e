/* No message here quotes a value: one is a key, and the other may have been given a password. */
#include "model/opensandbox.h"

#include "base/text.h"

static bool is_one_word(const json_t *value)
{
    const char *text = json_string_value(value);
    for (size_t i = 0; i < json_string_length(value); i++)
        if ((uint8_t)text[i] <= ' ' || (uint8_t)text[i] > '~')
            return false;
    return json_string_length(value) > 0;
}

static int check_domain(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *text = is_one_word(value) ? json_string_value(value) : "";
    const char *host = text_after(text, "https://")  ? text_after(text, "https://")
                       : text_after(text, "http://") ? text_after(text, "http://")
                                                     : text;
    return strcspn(host, "/:") == 0 || strpbrk(host, "@?#\\") || strstr(host, "://")
               ? error_say(err, -EINVAL, "give HOST:PORT, or an http or https URL with no login")
               : 0;
}

static int check_key(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return is_one_word(value) ? 0 : error_say(err, -EINVAL, "give ASCII text with no spaces");
}

const struct field opensandbox_fields[] = {
    { "domain", "The server's address. Default: OPEN_SANDBOX_DOMAIN.", FIELD_ANY, .max = 300,
      .check = check_domain },
    { "api_key", "Its key, which is never shown. Default: OPEN_SANDBOX_API_KEY.", FIELD_ANY,
      .max = 4096, .check = check_key },
    { 0 },
};
