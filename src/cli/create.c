/* cloche run and cloche create. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

bool cli_takes_image(const struct cli *cli)
{
    const json_t *spec = get_member(cli->local, "spec");
    const json_t *chooser = get_member(cli->args, "provider") ? cli->args : spec;
    const char *provider = get_text(chooser, "provider");
    return provider ? !text_equal(provider, "shell")
                    : !get_member(cli->args, "via") && !get_member(spec, "via");
}

static int read_operands(struct cli *cli, struct cloche_error *err)
{
    bool has_image = cli_takes_image(cli);
    if ((has_image && cli_set_operand(cli, "image", 0, err) < 0) ||
        cli_set_words(cli, "argv", has_image, err) < 0 || cli_read_secrets(cli, err) < 0)
        return negative(err->code);
    if (has_image && !get_member(cli->args, "image"))
        return error_say(err, -EINVAL, "%s needs IMAGE, as in: %s", cli->verb->name,
                         cli->verb->example);
    bool quiet = get_flag(cli->local, "quiet") && !get_member(cli->args, "log_level");
    return quiet ? option_store(cli->args, "log_level", json_string("error"), err) : 0;
}

/* What the flags say of the command goes to the main process; the rest is the sandbox's. */
static int separate_main(struct cli *cli, bool wanted, struct cloche_error *err)
{
    static const char *const keys[] = { "argv",       "cwd",        "tty",
                                        "open_stdin", "timeout_ms", "max_output_bytes",
                                        NULL };
    if (wanted && copy_members(member_or_new(cli->args, "main", json_object), cli->args, keys) < 0)
        return error_oom(err);
    for (size_t i = 0; keys[i]; i++)
        json_object_del(cli->args, keys[i]);
    return 0;
}

static int create(struct cli *cli, bool with_main, struct cloche_error *err)
{
    auto_json json_t *sandbox = NULL;
    bool batch = get_member(cli->args, "count");
    cli->lasting = batch;
    if (separate_main(cli, with_main, err) < 0 ||
        option_store(cli->args, "detached", json_true(), err) < 0 ||
        cli_call(cli, batch ? "sandbox.create_batch" : "sandbox.create", &sandbox, err) < 0)
        return negative(err->code);
    const json_t *items = get_member(sandbox, "items");
    cli_say_warnings(cli, batch ? json_array_get(items, 0) : sandbox);
    if (cli->json)
        cli_print_json(batch ? items : sandbox);
    for (size_t i = 0; !cli->json && i < (batch ? json_array_size(items) : 1); i++)
        puts(get_text(batch ? json_array_get(items, i) : sandbox, "id"));
    return 0;
}

VERB(verb_create)
{
    int r = read_operands(cli, err);
    return r < 0 ? r
                 : create(cli,
                          get_member(cli->args, "argv") ||
                              json_array_size(get_member(cli->args, "entrypoint")),
                          err);
}

VERB(verb_run)
{
    int r = read_operands(cli, err);
    if (r < 0 || get_flag(cli->local, "detach"))
        return r < 0 ? r : create(cli, true, err);
    /* A spec file's main process is the default command. */
    json_t *main = get_member(cli->args, "main");
    if (json_is_object(main) && !get_member(cli->args, "argv") &&
        json_object_update_missing(cli->args, main) < 0)
        return error_oom(err);
    json_object_del(cli->args, "main");
    return foreground_run(cli, "sandbox.run", err);
}
