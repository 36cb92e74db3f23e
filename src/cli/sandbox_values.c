/* The values of the flags that name, find and change sandboxes and their files. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/cli.h"
#include "model/encoding.h"
#include "model/units.h"

#define MAX_FILE_BYTES (8 * MIB)

/* Sets *name, and returns what follows the "=". */
static const char *split(const char *value, char **name)
{
    const char *equals = strchr(value, '=');
    size_t length = equals ? (size_t)(equals - value) : 0;
    *name = length && utf8_is_valid(value, length) ? strndup(value, length) : NULL;
    return *name ? equals + 1 : NULL;
}

OPTION_SETTER(add_label)
{
    auto_free char *key = NULL;
    const char *text = split(value, &key);
    return text ? option_store(member_or_new(cli->args, option->key, json_object), key,
                               text_to_json(text), err)
                : option_refuse(-EINVAL, value, "KEY=VALUE", err);
}

OPTION_SETTER(drop_label)
{
    return option_store(member_or_new(cli->args, option->key, json_object), value, json_null(),
                        err);
}

OPTION_SETTER(add_choice)
{
    auto_free char *all = strdup(value);
    int r = all ? 0 : -ENOMEM;
    for (char *rest = all; r == 0 && rest;)
        r = add_item(member_or_new(cli->args, option->key, json_array),
                     text_to_json(strsep(&rest, ",")));
    return r < 0 ? error_oom(err) : 0;
}

static int read_file(const char *path, struct buffer *out, struct cloche_error *err)
{
    int r = file_read(AT_FDCWD, path, MAX_FILE_BYTES, out);
    return r < 0 ? error_set(err, r, "cannot read '%s'", path) : 0;
}

OPTION_SETTER(add_script)
{
    auto_free char *name = NULL;
    const char *path = split(value, &name);
    auto_buffer struct buffer text = { 0 };
    if (!path)
        return option_refuse(-EINVAL, value, "NAME=FILE", err);
    int r = read_file(path, &text, err);
    if (r < 0)
        return r;
    /* Windows line endings would break it. What is not text is taken as it is. */
    BEST_EFFORT(encoding_normalize(&text, err));
    return option_store(member_or_new(cli->args, option->key, json_object), name,
                        bytes_to_json(text.data, text.size), err);
}

static int parse_json(const char *text, json_t **out, struct cloche_error *err)
{
    json_error_t problem;
    *out = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    return *out ? 0
                : error_say(err, -EINVAL, "line %d, column %d is not valid JSON: %s", problem.line,
                            problem.column, problem.text);
}

OPTION_SETTER(set_json_option)
{
    json_t *parsed = NULL;
    int r = parse_json(value, &parsed, err);
    return r < 0 ? error_advise(err, "give JSON such as '{\"task\": 7}'")
                 : option_store(cli->args, option->key, parsed, err);
}

static int read_object(const char *path, json_t **out, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_json json_t *object = NULL;
    int r = read_file(path, &text, err);
    if (r < 0)
        return r;
    if (encoding_normalize(&text, err) < 0 || parse_json(buffer_text(&text), &object, err) < 0)
        return error_wrap(err, err->code, "%s", path);
    if (!json_is_object(object))
        return error_say(err, -EINVAL, "%s must hold a JSON object, in { and }", path);
    *out = take_ptr(&object);
    return 0;
}

OPTION_SETTER(set_json_file)
{
    json_t *object = NULL;
    int r = read_object(value, &object, err);
    return r < 0 ? r : option_store(cli->args, option->key, object, err);
}

OPTION_SETTER(set_opensandbox_domain)
{
    return option_store(member_or_new(cli->args, "opensandbox", json_object), option->key,
                        text_to_json(value), err);
}

/* The error does not name the file, in case the key itself was given. */
OPTION_SETTER(set_opensandbox_key)
{
    auto_buffer struct buffer text = { 0 };
    int r = file_read(AT_FDCWD, value, 4 * KIB, &text);
    if (r < 0 || !buffer_text(&text))
        return error_set(err, r < 0 ? r : -ENOMEM, "read the file with the key");
    return option_store(member_or_new(cli->args, "opensandbox", json_object), option->key,
                        bytes_to_json(text.data, strcspn(buffer_text(&text), "\r\n")), err);
}

OPTION_SETTER(set_spec_file)
{
    json_t *spec = NULL;
    int r = read_object(value, &spec, err);
    return r < 0 ? r : option_store(cli->local, option->name, spec, err);
}

OPTION_SETTER(set_replace)
{
    int r = set_flag_option(cli, option, value, err);
    return r < 0 || !value
               ? r
               : set_duration_option(cli, &(struct option){ .key = "grace_ms" }, value, err);
}

OPTION_SETTER(set_entrypoint)
{
    return option_store(cli->args, option->key,
                        *value ? json_pack("[o]", text_to_json(value)) : json_array(), err);
}

/* As in Docker: a time, seconds since 1970, or how long ago. */
OPTION_SETTER(set_time_option)
{
    const int64_t no_duration_ms = INT64_C(1000000000000);
    int64_t ms = 0;
    if (time_parse(value, &ms) < 0) {
        if (duration_parse(value, &ms) < 0 || ms > 100 * no_duration_ms)
            return option_refuse(
                -EINVAL, value, "a time such as 2030-01-31T12:00:00Z, or how long ago, such as 10m",
                err);
        ms = ms >= no_duration_ms ? ms : clock_wall_ms() - ms;
    }
    return option_store(cli->args, option->key, time_to_json(GREATER(ms, 1)), err);
}

OPTION_SETTER(set_mode_option)
{
    size_t digits = strspn(value, "01234567");
    if (digits == 0 || digits > 5 || value[digits])
        return option_refuse(-EINVAL, value, "an octal mode such as 644 or 0755", err);
    return option_store(cli->args, option->key, json_integer(strtol(value, NULL, 8)), err);
}

OPTION_SETTER(set_range)
{
    (void)option;
    auto_free char *first_text = strdup(value);
    char *last_text = first_text;
    strsep(&last_text, "-");
    uint64_t first = 0;
    uint64_t last = INT64_MAX - 1;
    if (!last_text || text_to_u64(first_text, last, &first) < 0 ||
        (*last_text && text_to_u64(last_text, last, &last) < 0) || last < first)
        return option_refuse(-EINVAL, value, "FIRST-LAST or FIRST-, in bytes from 0, such as 0-99",
                             err);
    return set_integer(cli->args, "offset", (int64_t)first) < 0
               ? error_oom(err)
               : option_store(cli->args, "length",
                              json_integer((json_int_t)last - (json_int_t)first + 1), err);
}
