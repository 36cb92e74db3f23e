/* From the values of flags to the arguments of operations, which check them further. */
#include "base/fd.h"
#include "base/text.h"
#include "cli/cli.h"
#include "model/encoding.h"
#include "model/env_file.h"
#include "model/units.h"

#define MAX_ENV_FILE_BYTES (2 * MIB)

int option_store(json_t *object, const char *key, json_t *value, struct cloche_error *err)
{
    return set_member(object, key, value) < 0 ? error_oom(err) : 0;
}

OPTION_SETTER(set_flag_option)
{
    (void)value;
    return option_store(cli->args, option->key, json_true(), err);
}

OPTION_SETTER(set_local_flag)
{
    (void)value;
    return option_store(cli->local, option->name, json_true(), err);
}

OPTION_SETTER(set_text_option)
{
    return option_store(cli->args, option->key, text_to_json(value), err);
}

int option_refuse(int code, const char *value, const char *what, struct cloche_error *err)
{
    if (code == -ERANGE)
        return error_say(err, -EINVAL, "'%s' is too large; give %s", value, what);
    return error_say(err, -EINVAL, "'%s' is not understood; give %s", value, what);
}

OPTION_SETTER(set_count_option)
{
    uint64_t count = 0;
    int r = text_to_u64(value, INT64_MAX, &count);
    return r < 0 ? option_refuse(r, value, "a whole number such as 100", err)
                 : option_store(cli->args, option->key, json_integer((json_int_t)count), err);
}

OPTION_SETTER(set_decimal_option)
{
    int64_t thousandths = 0;
    int r = decimal_parse(value, &thousandths);
    return r < 0 ? option_refuse(r, value, "a number such as 2 or 0.5", err)
                 : option_store(cli->args, option->key, json_real((double)thousandths / 1000), err);
}

static int set_size(struct cli *cli, const char *key, const char *value, uint64_t bare_unit,
                    struct cloche_error *err)
{
    int64_t bytes = 0;
    int r = size_parse(value, bare_unit, &bytes);
    return r < 0 ? option_refuse(r, value, "a size such as 512m or 2GiB", err)
                 : option_store(cli->args, key, json_integer(bytes), err);
}

OPTION_SETTER(set_bytes_option)
{
    return set_size(cli, option->key, value, 1, err);
}

OPTION_SETTER(set_mebibytes_option)
{
    return set_size(cli, option->key, value, MIB, err);
}

OPTION_SETTER(set_duration_option)
{
    int64_t ms = 0;
    int r = duration_parse(value, &ms);
    return r < 0 ? option_refuse(r, value, "a duration such as 500ms, 30s or 1h30m", err)
                 : option_store(cli->args, option->key, json_integer(ms), err);
}

OPTION_SETTER(add_variable)
{
    size_t length = strcspn(value, "=");
    auto_free char *name = strndup(value, length);
    if (length == 0 || !utf8_is_valid(value, length))
        return option_refuse(-EINVAL, value, "NAME=VALUE, or NAME to pass on your own", err);
    const char *given = value[length] ? value + length + 1 : name ? getenv(name) : "";
    json_t *env = member_or_new(cli->args, option->key, json_object);
    return given ? option_store(env, name, text_to_json(given), err) : 0;
}

/* As in Docker, -e wins over any file, and a later file over an earlier one. */
OPTION_SETTER(add_env_file)
{
    (void)option;
    auto_buffer struct buffer text = { 0 };
    int r = file_read(AT_FDCWD, value, MAX_ENV_FILE_BYTES, &text);
    if (r < 0) {
        error_set(err, r, "cannot read '%s'", value);
        return error_advise(err, "give a file of NAME=VALUE lines, of at most %s",
                            size_format(MAX_ENV_FILE_BYTES).text);
    }
    r = encoding_normalize(&text, err);
    if (r == 0)
        r = env_file_parse(buffer_text(&text), getenv,
                           member_or_new(cli->local, "env", json_object), err);
    return r < 0 ? error_wrap(err, r, "%s", value) : 0;
}

static int parse_limit(const char *text, int64_t *out)
{
    *out = -1;
    if (text_equal(text, "-1") || text_equal(text, "unlimited"))
        return 0;
    return size_parse(text, 1, out);
}

OPTION_SETTER(add_ulimit)
{
    auto_free char *name = strdup(value);
    char *hard_text = name;
    strsep(&hard_text, "=");
    const char *soft_text = strsep(&hard_text, ":");
    int64_t soft = 0;
    int64_t hard = 0;
    if (!soft_text || !utf8_is_valid(value, strlen(value)) || parse_limit(soft_text, &soft) < 0 ||
        parse_limit(hard_text ? hard_text : soft_text, &hard) < 0)
        return option_refuse(-EINVAL, value, "NAME=SOFT[:HARD], such as nofile=256:1024", err);
    return option_store(member_or_new(cli->args, option->key, json_object), name,
                        json_pack("{s:I,s:I}", "soft", (json_int_t)soft, "hard", (json_int_t)hard),
                        err);
}

OPTION_SETTER(add_words)
{
    auto_free char *copy = strdup(value);
    int r = copy ? 0 : error_oom(err);
    for (char *rest = copy; r == 0 && rest;)
        r = add_word(cli, option, strsep(&rest, ","), err);
    return r;
}

OPTION_SETTER(add_word)
{
    return add_item(member_or_new(cli->args, option->key, json_array), text_to_json(value)) < 0
               ? error_oom(err)
               : 0;
}
