/* A sandbox's metadata, which is its labels, under Kubernetes's rules for those. */
#include "server/opensandbox/internal.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define LETTERS LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
enum { MAX_WORD_BYTES = 63, MAX_PREFIX_BYTES = 253 };

static bool is_word(const char *text, size_t length, const char *letters, size_t most)
{
    return length > 0 && length <= most && strspn(text, letters) == length &&
           strchr(LETTERS, *text) && strchr(LETTERS, text[length - 1]);
}

static bool is_name(const char *text)
{
    return is_word(text, strlen(text), LETTERS "-_.", MAX_WORD_BYTES);
}

int check_metadata(const char *key, const json_t *value, struct cloche_error *err)
{
    const char *slash = strchr(key, '/');
    const char *text = json_string_value(value);
    if (text_after(key, "opensandbox.io/"))
        return error_typed(err, -EINVAL, "SANDBOX::INVALID_METADATA_LABEL",
                           "that prefix is reserved");
    if (is_name(slash ? slash + 1 : key) && (!*text || is_name(text)) &&
        (!slash || is_word(key, (size_t)(slash - key), LOWER "-.", MAX_PREFIX_BYTES)))
        return 0;
    return error_typed(err, -EINVAL, "SANDBOX::INVALID_METADATA_LABEL",
                       "a key or a value has up to %d letters, digits and -_. and starts and ends "
                       "with a letter or a digit",
                       MAX_WORD_BYTES);
}

PARLEY_HANDLER(osb_patch_metadata)
{
    static const struct field fields[] = {
        { "labels", .type = FIELD_TEXT, SHAPE_MAP, .required = true, .nullable_items = true,
          .max = 128 * KIB, .max_items = 10000, .check = check_metadata },
        { 0 },
    };
    auto_json json_t *changes = json_pack("{s:O}", "labels", self->body);
    if (schema_check(fields, changes, err) < 0)
        return negative(err->code);
    const json_t *sandbox = ask_sandbox(self, "sandbox.update", take_ptr(&changes), err);
    return sandbox ? parley_answer(self, 200, sandbox_describe(sandbox), err) : negative(err->code);
}
