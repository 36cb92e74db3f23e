/* cloche run. */
#include "cli/cli.h"

int verb_run(struct cli *cli, struct cloche_error *err)
{
    if (set_member(cli->args, "image", text_to_json(cli->operands[0])) < 0)
        return error_oom(err);
    int r = cli_set_words(cli, "argv", 1, err);
    return r < 0 ? r : foreground_run(cli, "sandbox.run", err);
}
