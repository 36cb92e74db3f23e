/* The verbs for stored secrets. A value is never an argument, which anybody on the machine can
 * read. */
#include <stdio.h>

#include "base/fd.h"
#include "cli/cli.h"
#include "model/secrets.h"

/* From the variable that --from-env names, or else from stdin without its final newline. */
static int read_value(struct cli *cli, struct cloche_error *err)
{
    const char *variable = get_text(cli->local, "from_env");
    const char *value = variable ? getenv(variable) : NULL;
    if (variable && (!value || !*value))
        return error_say(err, -EINVAL, "--from-env: that variable is %s; export it first",
                         value ? "empty" : "not set");
    if (variable)
        return option_store(cli->args, "value", text_to_json(value), err);
    if (isatty(STDIN_FILENO))
        return error_say(err, -EINVAL, "pipe the value in, or give --from-env VARIABLE");
    auto_buffer struct buffer text = { 0 };
    int r = read_all(STDIN_FILENO, MAX_SECRET_BYTES, &text);
    if (r < 0)
        return error_set(err, r, "read the value, of up to 16 KiB, from stdin");
    text.size -= text.size > 0 && text.data[text.size - 1] == '\n';
    return option_store(cli->args, "value", bytes_to_json(buffer_text(&text), text.size), err);
}

OPTION_SETTER(set_value_variable)
{
    return option_store(cli->local, option->key, text_to_json(value), err);
}

VERB(verb_secret_store)
{
    int r = get_flag(cli->local, "keep_value") ? 0 : read_value(cli, err);
    return r < 0 ? r : verb_make(cli, err);
}
