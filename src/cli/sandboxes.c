/* The verbs that list, describe and change sandboxes. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/result.h"
#include "model/units.h"

enum { LARGEST_PAGE = 1000 };

static const char *text_or_dash(const json_t *object, const char *key)
{
    return get_text(object, key) ? get_text(object, key) : "-";
}

/* Every page, unless a limit is given. */
static int list(struct cli *cli, json_t *all, struct cloche_error *err)
{
    bool one_page = get_member(cli->args, "limit");
    for (int r = one_page ? 0 : set_integer(cli->args, "limit", LARGEST_PAGE); r == 0;) {
        auto_json json_t *page = NULL;
        r = cli_call(cli, "sandbox.list", &page, err);
        if (r < 0)
            return r;
        const char *cursor = get_text(page, "next_cursor");
        r = json_array_extend(all, get_member(page, "items")) |
            set_text(cli->args, "cursor", cursor);
        if (cursor && one_page)
            cli_say("there are more; the next page is at --cursor %s", cursor);
        if (r == 0 && (!cursor || one_page))
            return 0;
    }
    return error_oom(err);
}

static void print_origin(const json_t *sandbox)
{
    const json_t *spec = get_member(sandbox, "spec");
    bool missing = text_equal(get_text(sandbox, "reason"), "missing");
    cli_print_bytes(spec, get_member(spec, "via") ? "via" : "image", false);
    if (!text_equal(get_text(sandbox, "provider"), "native"))
        printf(" (%s%s)", get_text(sandbox, "provider"), missing ? ", missing" : "");
    if (get_text(sandbox, "computer"))
        printf(" (computer %s)", get_text(sandbox, "computer"));
}

VERB(verb_ls)
{
    auto_json json_t *all = json_array();
    int r = list(cli, all, err);
    if (r == 0 && cli->json)
        cli_print_json(all);
    if (r < 0 || cli->json)
        return r;
    bool quiet = get_flag(cli->local, "quiet");
    if (!quiet)
        printf("%-16s  %-20s  %-8s  %-20s  %s\n", "ID", "NAME", "STATE", "CREATED", "IMAGE");
    size_t i = 0;
    json_t *sandbox = NULL;
    json_array_foreach(all, i, sandbox) {
        fputs(get_text(sandbox, "id"), stdout);
        if (!quiet) {
            /* As this caller has to spell it. */
            const char *realm =
                cli->call.remote || !get_text(sandbox, "name") ? NULL : get_text(sandbox, "realm");
            printf("  %-20s  %-8s  %.19sZ  ", qualify(realm, text_or_dash(sandbox, "name")).text,
                   get_text(sandbox, "state"), get_text(sandbox, "created_at"));
            print_origin(sandbox);
        }
        putchar('\n');
    }
    return 0;
}

static int call_on_operand(struct cli *cli, json_t **out, struct cloche_error *err)
{
    int r = cli_set_operand(cli, "sandbox", 0, err);
    return r < 0 ? r : cli_call(cli, cli->verb->operation, out, err);
}

VERB(verb_inspect)
{
    auto_json json_t *sandbox = NULL;
    int r = call_on_operand(cli, &sandbox, err);
    if (r == 0 && json_dumpf(sandbox, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) == 0)
        putchar('\n');
    return r;
}

VERB(verb_update)
{
    auto_json json_t *sandbox = NULL;
    int r = cli_read_secrets(cli, err);
    if (r == 0)
        r = call_on_operand(cli, &sandbox, err);
    if (r == 0 && cli->json)
        cli_print_json(sandbox);
    else if (r == 0)
        puts(cli->operands[0]);
    return r;
}

VERB(verb_ping)
{
    auto_json json_t *answer = NULL;
    int r = call_on_operand(cli, &answer, err);
    if (r == 0 && cli->json)
        cli_print_json(answer);
    else if (r == 0)
        printf("%s is ready\n", cli->operands[0]);
    return r;
}

VERB(verb_url)
{
    auto_json json_t *port = NULL;
    if (set_count_option(cli, &(struct option){ .key = "port" }, cli->operands[1], err) < 0 ||
        call_on_operand(cli, &port, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(port);
    else
        puts(get_text(port, "url"));
    return 0;
}

static int choose(struct cli *cli, json_t *chosen, struct cloche_error *err)
{
    json_t *labels = get_member(cli->args, "labels");
    if (!labels == !cli->operand_count)
        return error_say(err, -EINVAL, "%s needs either SANDBOX... or --label KEY=VALUE, as in: %s",
                         cli->verb->name, cli->verb->example);
    int r = 0;
    for (int i = 0; i < cli->operand_count; i++)
        r |= add_item(chosen, text_to_json(cli->operands[i]));
    if (!labels)
        return r < 0 ? error_oom(err) : 0;
    auto_json json_t *found = json_array();
    auto_json json_t *own_args = cli->args;
    cli->args = json_pack("{s:O}", "labels", labels);
    r = list(cli, found, err);
    json_t *query = cli->args;
    cli->args = own_args;
    own_args = query;
    json_object_del(cli->args, "labels");
    for (size_t i = 0; i < json_array_size(found); i++)
        json_array_append(chosen, get_member(json_array_get(found, i), "id"));
    return r;
}

static void print_end(const char *name, const json_t *sandbox)
{
    int signal = (int)get_integer(sandbox, "signal", 0);
    printf("%s: %s", name, get_text(sandbox, "state"));
    if (get_member(sandbox, "exit_code"))
        printf(" with exit code %d", (int)get_integer(sandbox, "exit_code", 0));
    if (signal)
        printf(" (%s)", signal_format(signal).text);
    if (get_member(sandbox, "stopped_at"))
        printf(" at %s, by %s", get_text(sandbox, "stopped_at"),
               text_or_dash(sandbox, "stopped_by"));
    printf(": %s\n", text_or_dash(sandbox, "message"));
}

/* So that their grace periods pass together. A failure shows again when each is waited for. */
static void ask_all(struct cli *cli, const json_t *chosen)
{
    set_member(cli->args, "no_wait", json_true());
    for (size_t i = 0; i < json_array_size(chosen); i++) {
        struct cloche_error ignored;
        auto_json json_t *sandbox = NULL;
        json_object_set(cli->args, "sandbox", json_array_get(chosen, i));
        BEST_EFFORT(cli_call(cli, cli->verb->operation, &sandbox, &ignored));
    }
    json_object_del(cli->args, "no_wait");
}

VERB(verb_change)
{
    const char *name = cli->verb->name;
    auto_json json_t *chosen = json_array();
    auto_json json_t *changed = json_array();
    if (choose(cli, chosen, err) < 0 ||
        (text_equal(name, "start") && option_store(cli->args, "detached", json_true(), err) < 0))
        return negative(err->code);
    if (json_array_size(chosen) > 1 && text_has_word("stop drain", " ", name) &&
        !get_flag(cli->args, "no_wait"))
        ask_all(cli, chosen);
    int status = 0;
    size_t i = 0;
    json_t *key = NULL;
    json_array_foreach(chosen, i, key) {
        auto_json json_t *sandbox = NULL;
        json_object_set(cli->args, "sandbox", key);
        if (cli_call(cli, cli->verb->operation, &sandbox, err) < 0) {
            options_name_flag(cli, err);
            cli_say("%s", err->message);
            status =
                err->code == -ETIMEDOUT && text_equal(name, "wait") ? EXIT_TIMEOUT : EXIT_CLOCHE;
            continue;
        }
        cli_say_warnings(cli, sandbox);
        json_array_append(changed, sandbox);
        if (!cli->json && text_equal(name, "wait"))
            print_end(json_string_value(key), sandbox);
        else if (!cli->json)
            puts(json_string_value(key));
    }
    if (cli->json)
        cli_print_json(changed);
    return status;
}
