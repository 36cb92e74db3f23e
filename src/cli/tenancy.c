/* The verbs for keys, tokens, quotas and leases. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/mounts.h"
#include "model/units.h"

/* What each family calls its operand, what it prints of a new one, and the columns of its list. */
static const struct family {
    const char *name;
    const char *operand;
    const char *shown;
    const char *columns[5];
} families[] = {
    { "key", "id", "key", { "id", "owner", "name", "created_at" } },
    { "lease", "lease", "id", { "id", "expires_at" } },
    { "secret", "name", "name", { "name", "id", "updated_at" } },
    { "token", "sandbox", "token" },
};

static const struct family *family_of(const struct cli *cli)
{
    size_t i = 0;
    while (i + 1 < ARRAY_SIZE(families) && !text_after(cli->verb->name, families[i].name))
        i++;
    return &families[i];
}

/* Prints it alone, so that a script can take it. */
VERB(verb_issue)
{
    auto_json json_t *result = NULL;
    const char *volume = cli->operand_count ? text_after(cli->operands[0], VOLUME_PREFIX) : NULL;
    if ((volume ? option_store(cli->args, "volume", text_to_json(volume), err)
                : cli_set_operand(cli, family_of(cli)->operand, 0, err)) < 0 ||
        cli_call(cli, cli->verb->operation, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    else
        puts(get_text(result, family_of(cli)->shown));
    return 0;
}

VERB(verb_roll)
{
    auto_json json_t *items = NULL;
    int r = cli_list(cli, cli->verb->operation, &items, err);
    if (r < 0 || cli->json)
        return r;
    const char *const *columns = family_of(cli)->columns;
    for (size_t row = 0; row <= json_array_size(items); row++) {
        for (size_t i = 0; columns[i]; i++) {
            const char *cell =
                row ? get_text(json_array_get(items, row - 1), columns[i]) : columns[i];
            char shown[160];
            snprintf(shown, sizeof(shown), "%s", cell ? cell : "-");
            for (char *letter = shown; !row && *letter; letter++)
                *letter = (char)(*letter == '_' ? '\0' : *letter - 'a' + 'A');
            printf(columns[i + 1] ? "%-16s  " : "%s\n", shown);
        }
    }
    return 0;
}

VERB(verb_revoke)
{
    return cli_discard(cli, family_of(cli)->operand, "id", err);
}

VERB(verb_quota)
{
    auto_json json_t *quota = NULL;
    if (cli_set_operand(cli, "owner", 0, err) < 0 ||
        cli_call(cli, cli->verb->operation, &quota, err) < 0)
        return negative(err->code);
    if (cli->json) {
        cli_print_json(quota);
        return 0;
    }
    long long most = get_integer(quota, "max_sandboxes", 0);
    uint64_t most_bytes = (uint64_t)get_integer(quota, "max_memory_bytes", 0);
    printf("sandboxes: %lld", (long long)get_integer(quota, "sandboxes", 0));
    printf(most ? " of %lld\n" : ", with no limit\n", most);
    printf("memory: %s", size_format((uint64_t)get_integer(quota, "memory_bytes", 0)).text);
    printf(most_bytes ? " of %s\n" : ", with no limit\n", size_format(most_bytes).text);
    return 0;
}
