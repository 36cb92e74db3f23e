/* The verbs that steer a sandbox of the mock provider. */
#include <stdio.h>

#include "cli/cli.h"

VERB(verb_mock_calls)
{
    auto_json json_t *result = NULL;
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        cli_call(cli, "mock.calls", &result, err) < 0)
        return negative(err->code);
    const json_t *calls = get_member(result, "items");
    if (cli->json)
        cli_print_json(calls);
    for (size_t i = 0; !cli->json && i < json_array_size(calls); i++) {
        printf("%-20s ", get_text(json_array_get(calls, i), "operation"));
        json_dumpf(get_member(json_array_get(calls, i), "args"), stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    }
    return 0;
}

static int steer(struct cli *cli, struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        cli_call(cli, cli->verb->operation, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    return 0;
}

VERB(verb_mock_simulate)
{
    int r = cli_set_operand(cli, "event", 1, err);
    return r < 0 ? r : steer(cli, err);
}

VERB(verb_mock_script)
{
    if (set_spec_file(cli, &(struct option){ .name = "script" }, cli->operands[1], err) < 0)
        return negative(err->code);
    return json_object_update(cli->args, get_member(cli->local, "script")) < 0 ? error_oom(err)
                                                                               : steer(cli, err);
}
