/* What every verb does: call an operation, and speak. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/cli.h"

static int connect_once(struct cli *cli, struct cloche_error *err)
{
    if (cli->call.manager)
        return 0;
    /* Running here instead would be a silent surprise. */
    static const char *const elsewhere[] = { "CLOCHE_URL", "CLOCHE_STORE" };
    for (size_t i = 0; i < ARRAY_SIZE(elsewhere); i++) {
        const char *value = getenv(elsewhere[i]);
        if (value && *value)
            return error_say(err, -EOPNOTSUPP,
                             "%s is set, but this Cloche works only on its own machine; unset it",
                             elsewhere[i]);
    }
    snprintf(cli->caller, sizeof(cli->caller), "uid:%u", getuid());
    cli->call.caller = cli->caller;
    return manager_open(NULL, true, &cli->call.manager, err);
}

int cli_call(struct cli *cli, const char *operation, json_t **out, struct cloche_error *err)
{
    int r = connect_once(cli, err);
    return r < 0 ? r : ops_call(&cli->call, operation, cli->args, out, err);
}

int cli_open(struct cli *cli, const char *operation, bool collect, struct stream **out,
             struct cloche_error *err)
{
    int r = connect_once(cli, err);
    return r < 0 ? r : ops_open(&cli->call, operation, cli->args, collect, out, err);
}

void cli_say(const char *format, ...)
{
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    fprintf(stderr, "cloche: %s\n", line);
}

void cli_print_json(const json_t *value)
{
    /* Fifteen digits print 0.1 as it was typed. */
    size_t layout = isatty(STDOUT_FILENO) ? JSON_INDENT(2) : JSON_COMPACT;
    json_dumpf(value, stdout, layout | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

int cli_set_words(struct cli *cli, const char *key, int first, struct cloche_error *err)
{
    for (int i = first; i < cli->operand_count; i++) {
        if (i == first)
            json_object_del(cli->args, key);
        if (add_item(member_or_new(cli->args, key, json_array), text_to_json(cli->operands[i])) < 0)
            return error_oom(err);
    }
    return 0;
}
