/* The verbs that are about the machine, and no one sandbox. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

static void print_leaks(const json_t *leaks)
{
    size_t i = 0;
    json_t *leak = NULL;
    json_array_foreach(leaks, i, leak)
        printf("%-8s %-14s %s: %s\n", "leak", get_text(leak, "kind"), get_text(leak, "name"),
               get_text(leak, "message"));
}

VERB(verb_doctor)
{
    auto_json json_t *report = NULL;
    int r = cli_call(cli, "system.doctor", &report, err);
    if (r < 0)
        return r;
    if (cli->json) {
        cli_print_json(report);
        return !get_flag(report, "ok");
    }
    size_t i = 0;
    json_t *check = NULL;
    json_array_foreach(get_member(report, "checks"), i, check)
        printf("%-8s %-14s %s\n", get_flag(check, "ok") ? "ok" : "missing", get_text(check, "name"),
               get_text(check, "detail"));
    const json_t *leaks = get_member(report, "leaks");
    print_leaks(leaks);
    if (json_array_size(leaks) == 0)
        printf("%-8s %-14s %s\n", "ok", "leaks", "none");
    return !get_flag(report, "ok");
}

VERB(verb_gc)
{
    auto_json json_t *report = NULL;
    int r = cli_call(cli, "system.gc", &report, err);
    if (r < 0)
        return r;
    const json_t *leaks = get_member(report, "leaks");
    if (cli->json) {
        cli_print_json(report);
    } else {
        printf("deleted records: %lld\n", (long long)get_integer(report, "purged_records", 0));
        print_leaks(leaks);
    }
    return json_array_size(leaks) > 0;
}

VERB(verb_providers)
{
    auto_json json_t *items = NULL;
    int r = cli_list(cli, "provider.list", &items, err);
    if (r < 0 || cli->json)
        return r;
    size_t i = 0;
    json_t *provider = NULL;
    printf("%-18s", "FEATURE");
    json_array_foreach(items, i, provider)
        printf("%8s", get_text(provider, "name"));
    for (size_t row = 0; feature_names[row]; row++) {
        printf("\n%-18s", feature_names[row]);
        json_array_foreach(items, i, provider)
            printf("%8s",
                   get_flag(get_member(provider, "features"), feature_names[row]) ? "yes" : "-");
    }
    putchar('\n');
    return 0;
}

VERB(verb_vm_setup)
{
    auto_json json_t *result = NULL;
    int r = cli_call(cli, "vm.setup", &result, err);
    if (r < 0)
        return r;
    cli_say_warnings(cli, result);
    if (cli->json)
        cli_print_json(result);
    else
        printf("Linux %s is ready for --provider vm\n", get_text(result, "release"));
    return 0;
}
