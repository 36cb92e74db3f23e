/* From a caller's options to an operation's arguments. */
#include "base/text.h"
#include "library/library.h"

enum { MAX_OPTIONS_BYTES = 4096 };

void args_take_options(struct args *args, const void *options, void *out, size_t size)
{
    memset(out, 0, size);
    size_t given = options ? *(const size_t *)options : size;
    if (given < sizeof(size_t) || given > MAX_OPTIONS_BYTES) {
        error_invalid(&args->error, "size",
                      "the options have no valid size; make them with their macro");
        return;
    }
    for (size_t at = size; at < given; at++)
        if (((const uint8_t *)options)[at] != 0)
            error_say(&args->error, -E2BIG, "an option is newer than this libcloche; upgrade it");
    if (options)
        memcpy(out, options, LESSER(given, size));
}

void args_begin(struct args *args, const char *json)
{
    json_error_t problem = { 0 };
    args->json =
        json ? json_loads(json, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem) : json_object();
    if (!json_is_object(args->json))
        error_say(&args->error, -EINVAL, "the arguments are not a JSON object: %s", problem.text);
}

void args_add(struct args *args, const char *key, json_t *value)
{
    if (set_member(args->json, key, value) < 0 && !args->error.code)
        error_oom(&args->error);
}

void args_add_text(struct args *args, const char *key, const char *text)
{
    if (text)
        args_add(args, key, text_to_json(text));
}

void args_add_number(struct args *args, const char *key, uint64_t number)
{
    if (number)
        args_add(args, key, json_integer((json_int_t)LESSER(number, INT64_MAX)));
}

void args_add_pairs(struct args *args, const char *key, const char *const *pairs)
{
    for (; pairs && *pairs; pairs++) {
        const char *value = strchr(*pairs, '=');
        if (!value || json_object_setn_new(member_or_new(args->json, key, json_object), *pairs,
                                           (size_t)(value - *pairs), text_to_json(value + 1)) < 0)
            error_invalid(&args->error, key, "%s: '%.64s' is not NAME=VALUE", key, *pairs);
    }
}

json_t *args_list(const char *const *words)
{
    auto_json json_t *list = json_array();
    for (; *words; words++)
        if (add_item(list, text_to_json(*words)) < 0)
            return NULL;
    return take_ptr(&list);
}

void args_add_flags(struct args *args, uint64_t flags, const char *const *keys)
{
    for (; *keys; keys++, flags >>= 1)
        if (flags & 1 && **keys)
            args_add(args, *keys, json_true());
    if (flags)
        error_say(&args->error, -E2BIG, "a flag is newer than this libcloche; upgrade it");
}

int args_check(const struct args *args, struct cloche_error *err)
{
    if (args->error.code)
        *err = args->error;
    return args->error.code;
}

void args_clear(struct args *args)
{
    json_decref(args->json);
}
