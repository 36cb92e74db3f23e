/* The verbs for images, volumes and snapshots. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/result.h"
#include "model/units.h"

/* The argument that names the thing that the verb is about. */
static const char *subject(const struct cli *cli)
{
    const char *name = cli->verb->name;
    if (text_after(name, "template"))
        return "template";
    return text_after(name, "image") ? "image" : text_after(name, "snapshot") ? "snapshot" : "name";
}

static int set_operand(struct cli *cli, const char *key, int index, struct cloche_error *err)
{
    const char *bare =
        index < cli->operand_count ? text_after(cli->operands[index], "snapshot:") : NULL;
    if (bare && (text_equal(key, "snapshot") ||
                 (text_equal(key, "name") && text_after(cli->verb->name, "snapshot"))))
        cli->operands[index] += strlen("snapshot:");
    return cli_set_operand(cli, key, index, err);
}

/* Sets the keys to the operands, calls, and prints the result's member shown. */
static int call_with(struct cli *cli, const char *first, const char *second, const char *shown,
                     struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    if (set_operand(cli, first, 0, err) < 0 || (second && set_operand(cli, second, 1, err) < 0) ||
        cli_call(cli, cli->verb->operation, &result, err) < 0)
        return negative(err->code);
    cli_say_warnings(cli, result);
    if (cli->json)
        cli_print_json(result);
    else if (shown)
        puts(get_text(result, shown));
    return 0;
}

VERB(verb_make)
{
    return call_with(cli, subject(cli), NULL, "name", err);
}

VERB(verb_import)
{
    cli->call.lends_stdio = true;
    return call_with(cli, "source", "name", "name", err);
}

VERB(verb_export)
{
    if (cli->operand_count < 2 && !get_member(cli->args, "path") &&
        option_store(cli->args, "path", json_string("-"), err) < 0)
        return negative(err->code);
    cli->call.lends_stdio = true;
    if (cli->json &&
        text_equal(cli->operand_count > 1 ? cli->operands[1] : get_text(cli->args, "path"), "-"))
        return error_say(err, -EINVAL, "--json and the archive cannot share stdout; name a file");
    return call_with(cli, subject(cli), "path", NULL, err);
}

VERB(verb_snapshot_create)
{
    return call_with(cli, "sandbox", "name", "name", err);
}

VERB(verb_rollback)
{
    int r = option_store(cli->args, "detached", json_true(), err);
    return r < 0 ? r : call_with(cli, "sandbox", "snapshot", "id", err);
}

VERB(verb_fork)
{
    auto_json json_t *result = NULL;
    if (option_store(cli->args, "detached", json_true(), err) < 0 ||
        cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        cli_call(cli, "sandbox.fork", &result, err) < 0)
        return negative(err->code);
    cli_say_warnings(cli, result);
    json_t *children = get_member(result, "items");
    for (size_t i = 0; i < json_array_size(children); i++) {
        json_object_set(json_array_get(children, i), "memory", get_member(result, "memory"));
        if (!cli->json)
            puts(get_text(json_array_get(children, i), "id"));
    }
    if (cli->json)
        cli_print_json(children);
    return 0;
}

VERB(verb_describe)
{
    auto_json json_t *result = NULL;
    if (set_operand(cli, subject(cli), 0, err) < 0 ||
        cli_call(cli, cli->verb->operation, &result, err) < 0)
        return negative(err->code);
    json_dumpf(result, stdout, JSON_INDENT(2));
    putchar('\n');
    return 0;
}

int cli_discard(struct cli *cli, const char *key, const char *shown, struct cloche_error *err)
{
    auto_json json_t *removed = json_array();
    int status = 0;
    for (int i = 0; i < cli->operand_count; i++) {
        json_t *result = NULL;
        if (set_operand(cli, key, i, err) < 0 ||
            cli_call(cli, cli->verb->operation, &result, err) < 0) {
            cli_say("%s", err->message);
            status = EXIT_CLOCHE;
            continue;
        }
        if (!cli->json)
            puts(get_text(result, shown));
        add_item(removed, result);
    }
    if (cli->json)
        cli_print_json(removed);
    return status;
}

VERB(verb_discard)
{
    return cli_discard(cli, subject(cli), "name", err);
}

VERB(verb_prune)
{
    auto_json json_t *result = NULL;
    int r = cli_call(cli, "image.prune", &result, err);
    if (r == 0 && cli->json)
        cli_print_json(result);
    if (r < 0 || cli->json)
        return r;
    const json_t *removed = get_member(result, "removed");
    for (size_t i = 0; i < json_array_size(removed); i++)
        puts(json_string_value(json_array_get(removed, i)));
    cli_say("freed %s", size_format((uint64_t)get_integer(result, "freed_bytes", 0)).text);
    return 0;
}

static void print_row(const struct cli *cli, const json_t *item)
{
    const char *time =
        get_text(item, text_after(cli->verb->name, "image") ? "last_used_at" : "created_at");
    struct phrase size = size_format((uint64_t)get_integer(item, "size_bytes", 0));
    printf("  %19.19s%s  ", time ? time : "", time ? "Z" : "-");
    if (text_after(cli->verb->name, "volume"))
        printf("%zu", json_array_size(get_member(item, "sandboxes")));
    else if (text_after(cli->verb->name, "image"))
        printf("%.12s  %10s%s", get_text(item, "id"), size.text,
               get_flag(item, "keep") ? "  kept" : "");
    else
        printf("%-16s  %10s  %s", get_text(item, "sandbox") ? get_text(item, "sandbox") : "-",
               size.text, get_flag(item, "memory") ? "disk and memory" : "disk");
}

int cli_catalog(struct cli *cli, const char *heading,
                void (*print)(const struct cli *cli, const json_t *item), struct cloche_error *err)
{
    auto_json json_t *items = NULL;
    int r = cli_list(cli, cli->verb->operation, &items, err);
    if (r < 0 || cli->json)
        return r;
    int width = (int)strlen("NAME");
    for (size_t i = 0; i < json_array_size(items); i++)
        width = GREATER(width, (int)strlen(get_text(json_array_get(items, i), "name")));
    bool quiet = get_flag(cli->local, "quiet");
    if (!quiet)
        printf("%-*s  %s\n", width, "NAME", heading);
    for (size_t i = 0; i < json_array_size(items); i++) {
        printf("%-*s", quiet ? 0 : width, get_text(json_array_get(items, i), "name"));
        if (!quiet)
            print(cli, json_array_get(items, i));
        putchar('\n');
    }
    return 0;
}

VERB(verb_catalog)
{
    return cli_catalog(cli,
                       text_after(cli->verb->name, "volume") ? "CREATED               SANDBOXES"
                       : text_after(cli->verb->name, "image")
                           ? "LAST USED             ID                  SIZE"
                           : "CREATED               SANDBOX                 SIZE  HOLDS",
                       print_row, err);
}
