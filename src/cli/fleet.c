/* The verbs for a fleet's nodes and its store. */
#include <stdio.h>

#include "cli/cli.h"
#include "manager/fleet.h"
#include "model/units.h"

VERB(verb_node_list)
{
    auto_json json_t *items = NULL;
    int r = cli_list(cli, "node.list", &items, err);
    if (r < 0 || cli->json)
        return r;
    printf("%-20s %-9s %6s %8s %10s  %s\n", "NAME", "STATE", "LIVE", "STOPPED", "MEMORY", "URL");
    size_t i = 0;
    json_t *node = NULL;
    json_array_foreach(items, i, node)
        printf("%-20s %-9s %6lld %8lld %10s  %s\n", get_text(node, "name"), get_text(node, "state"),
               (long long)get_integer(node, "sandboxes", 0),
               (long long)get_integer(node, "stopped", 0),
               size_format((uint64_t)get_integer(node, "memory_bytes", 0)).text,
               get_text(node, "url") ? get_text(node, "url") : "-");
    return 0;
}

VERB(verb_node_change)
{
    return cli_discard(cli, "node", "name", err);
}

VERB(verb_store_move)
{
    auto_json json_t *result = NULL;
    int r = manager_move_store(&result, err);
    if (r < 0)
        return r;
    cli_say_warnings(cli, result);
    if (cli->json)
        cli_print_json(result);
    else
        printf("moved %lld records and %lld notes; this home is now the node '%s'\n",
               (long long)get_integer(result, "records", 0),
               (long long)get_integer(result, "notes", 0), get_text(result, "node"));
    return 0;
}
