/* The languages, and how the driver of each is started. */
#include "base/text.h"
#include "code/internal.h"

extern const char python_kernel[], python_display[], python_figures[], python_charts[],
    node_kernel[], bash_kernel[];

/* A driver comes in the environment, which it clears: in argv, it would fill every listing of
 * processes and match any pattern that pkill is given. */
#define NODE_START "eval(process.env.CLOCHE_KERNEL)"

static const struct language {
    const char *name;
    const char *short_name;
    const char *argv[5];
    const char *sources[4][2];
} languages[] = {
    { "python",
      "py",
      { "python3", "-c", "import os;exec(compile(os.environ['CLOCHE_KERNEL'],'<cloche>','exec'))" },
      { { "CLOCHE_KERNEL", python_kernel },
        { "CLOCHE_DISPLAY", python_display },
        { "CLOCHE_FIGURES", python_figures },
        { "CLOCHE_CHARTS", python_charts } } },
    { "javascript", "js", { "node", "-e", NODE_START }, { { "CLOCHE_KERNEL", node_kernel } } },
    { "typescript",
      "ts",
      { "node", "-e", NODE_START, "typescript" },
      { { "CLOCHE_KERNEL", node_kernel } } },
    { "bash",
      "sh",
      { "bash", "-c", "eval \"$CLOCHE_KERNEL\"" },
      { { "CLOCHE_KERNEL", bash_kernel } } },
};

static const struct language *find(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++)
        if (text_equal(name, languages[i].name) || text_equal(name, languages[i].short_name))
            return &languages[i];
    return NULL;
}

const char *code_language_name(const char *name)
{
    const struct language *language = find(name);
    return language ? language->name : NULL;
}

int code_check_language(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return find(json_string_value(value))
               ? 0
               : error_say(err, -EINVAL,
                           "'%s' is not supported; give python, javascript, typescript or bash",
                           json_string_value(value));
}

json_t *language_command(const json_t *context)
{
    const struct language *language = find(get_text(context, "language"));
    if (!language)
        return NULL;
    auto_json json_t *command = json_pack(
        "{s:[],s:{},s:o,s:b,s:O*,s:O*}", "argv", "env", "context",
        json_sprintf(CODE_COMMAND_PREFIX "%s:%s", language->name, get_text(context, "name")),
        "open_stdin", true, "user", get_member(context, "user"), "cwd", get_member(context, "cwd"));
    json_t *env = get_member(command, "env");
    int r = get_member(context, "env") ? json_object_update(env, get_member(context, "env")) : 0;
    for (const char *const *word = language->argv; *word; word++)
        r |= add_item(get_member(command, "argv"), json_string(*word));
    for (size_t i = 0; i < ARRAY_SIZE(language->sources) && language->sources[i][0]; i++)
        r |= set_text(env, language->sources[i][0], language->sources[i][1]);
    return r < 0 ? NULL : take_ptr(&command);
}

int language_refuse(const json_t *context, const json_t *result, struct cloche_error *err)
{
    const struct language *language = find(get_text(context, "language"));
    const char *reason = get_text(result, "reason");
    const char *message = get_text(result, "message");
    if (text_equal(reason, "bad_cwd"))
        return error_invalid(err, "cwd", "%s", message);
    if (text_equal(reason, "not_found"))
        return error_say(err, -EOPNOTSUPP,
                         "the sandbox cannot run %s: there is no %s on its PATH; install it, or "
                         "use an image that has it",
                         language->name, language->argv[0]);
    return error_say(err, -EOPNOTSUPP, "the sandbox cannot run %s: %s", language->name,
                     message ? message : "its interpreter did not start");
}
