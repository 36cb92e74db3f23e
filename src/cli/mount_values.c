/* The values of -v and --tmpfs. */
#include "base/text.h"
#include "cli/cli.h"
#include "model/units.h"

/* The first four say only what holds anyway. */
#define PLAIN_OPTIONS "rw exec nodev nocopy ro noexec"

static int apply_options(json_t *mount, char *options, struct cloche_error *err)
{
    bool tmpfs = text_equal(get_text(mount, "type"), "tmpfs");
    int r = 0;
    for (char *value = NULL; r == 0 && (value = strsep(&options, ","));) {
        const char *name = strsep(&value, "=");
        int64_t bytes = 0;
        if (!value && (text_equal(name, "ro") || text_equal(name, "noexec")))
            r = option_store(mount, *name == 'r' ? "read_only" : "no_exec", json_true(), err);
        else if (value && text_equal(name, "subpath"))
            r = option_store(mount, name, text_to_json(value), err);
        else if (value && text_equal(name, "size") && size_parse(value, 1, &bytes) == 0)
            r = option_store(mount, "size_bytes", json_integer(bytes), err);
        else if (value && text_equal(name, "mode") && *value && !value[strspn(value, "01234567")])
            r = option_store(mount, name, json_integer(strtol(value, NULL, 8)), err);
        else if (value || !(text_has_word(PLAIN_OPTIONS, " ", name) ||
                            (tmpfs && text_equal(name, "nosuid"))))
            r = option_refuse(
                -EINVAL, name,
                tmpfs ? "ro, noexec, size=64m or mode=755" : "ro, noexec or subpath=DIR", err);
    }
    return r;
}

static int add(struct cli *cli, const struct option *option, json_t *mount, char *options,
               struct cloche_error *err)
{
    if (add_item(member_or_new(cli->args, option->key, json_array), mount) < 0)
        return error_oom(err);
    return apply_options(mount, options, err);
}

/* Read from the right, so that the host's path may hold colons. */
OPTION_SETTER(add_mount)
{
    auto_free char *source = strdup(value);
    if (!source)
        return error_oom(err);
    char *colon = strrchr(source, ':');
    char *options = colon && colon[1] != '/' ? colon + 1 : NULL;
    if (options) {
        *colon = '\0';
        colon = strrchr(source, ':');
    }
    if (!colon || colon == source || colon[1] != '/')
        return option_refuse(-EINVAL, value,
                             "SOURCE:/PATH or SOURCE:/PATH:ro, such as ./data:/data:ro", err);
    *colon = '\0';
    bool bind = strchr(source, '/') || *source == '.';
    return add(cli, option,
               json_pack("{s:s,s:o,s:o,s:b}", "type", bind ? "bind" : "volume", "source",
                         text_to_json(source), "target", text_to_json(colon + 1), "read_only",
                         false),
               options, err);
}

OPTION_SETTER(add_tmpfs)
{
    auto_free char *target = strdup(value);
    char *options = target;
    strsep(&options, ":");
    return target ? add(cli, option,
                        json_pack("{s:s,s:o}", "type", "tmpfs", "target", text_to_json(target)),
                        options, err)
                  : error_oom(err);
}
