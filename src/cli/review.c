/* cloche diff and cloche apply. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

static int call_with_paths(struct cli *cli, json_t **out, struct cloche_error *err)
{
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 || cli_set_words(cli, "paths", 1, err) < 0)
        return negative(err->code);
    return cli_call(cli, cli->verb->operation, out, err);
}

/* Always escaped: a name that holds a line break could pass for two changes. */
static void print_changes(const json_t *result)
{
    size_t i = 0;
    json_t *item = NULL;
    json_array_foreach(get_member(result, "items"), i, item) {
        printf("%c ", *get_text(item, "change") - 'a' + 'A');
        cli_print_bytes(item, "path", false);
        puts(text_equal(get_text(item, "type"), "directory") ? "/" : "");
    }
}

/* On a terminal, an escape sequence could hide a line from whoever reviews it. */
static void print_patch(const json_t *result)
{
    auto_buffer struct buffer patch = { 0 };
    BEST_EFFORT(get_bytes(result, "patch", &patch));
    if (!isatty(STDOUT_FILENO)) {
        fwrite(patch.data, 1, patch.size, stdout);
        return;
    }
    for (size_t at = 0, length = 0; at < patch.size; at += GREATER(length, 1)) {
        char shown[32];
        length = utf8_character(patch.data + at, patch.size - at);
        text_printable(shown, sizeof(shown), patch.data + at, GREATER(length, 1));
        if (patch.data[at] == '\n' || patch.data[at] == '\t')
            putchar(patch.data[at]);
        else
            fputs(shown, stdout);
    }
}

static void say_left_out(const struct cli *cli, const json_t *result)
{
    int64_t ignored = get_integer(result, "ignored_count", 0);
    if (get_flag(cli->local, "quiet") || cli->operand_count > 1)
        return;
    if (ignored > 0 && !get_flag(cli->args, "only_commits"))
        cli_say("left out %lld that git ignores; --ignored takes %s too", (long long)ignored,
                ignored > 1 ? "them" : "it");
    if (get_flag(result, "nested_git_changed"))
        cli_say("left out what git would take for a repository of its own, whose settings can run "
                "programs");
}

VERB(verb_diff)
{
    auto_json json_t *result = NULL;
    int r = call_with_paths(cli, &result, err);
    if (r < 0)
        return r;
    bool patch = get_flag(cli->args, "patch");
    if (cli->json)
        cli_print_json(patch ? result : get_member(result, "items"));
    else if (patch)
        print_patch(result);
    else
        print_changes(result);
    fflush(stdout);
    say_left_out(cli, result);
    if (get_flag(result, "git_changed") && !get_flag(cli->local, "quiet") &&
        cli->operand_count == 1)
        cli_say("its .git has changed; 'cloche apply' fetches any new commits into a branch");
    return 0;
}

VERB(verb_apply)
{
    auto_json json_t *result = NULL;
    int r = call_with_paths(cli, &result, err);
    if (r == 0 && cli->json)
        cli_print_json(result);
    if (r < 0 || cli->json)
        return r;
    print_changes(result);
    fflush(stdout);
    say_left_out(cli, result);
    cli_say_warnings(cli, result);
    size_t i = 0;
    json_t *branch = NULL;
    json_array_foreach(get_member(result, "branches"), i, branch) {
        char name[256];
        text_printable(name, sizeof(name), get_text(branch, "name"),
                       strlen(get_text(branch, "name")));
        bool applied = !get_flag(cli->args, "only_commits");
        if (get_flag(branch, "head") && applied && !get_flag(branch, "fast_forward"))
            cli_say("its commits are in the branch %s, and yours has moved on; commit the applied "
                    "files, and then: git merge %s",
                    name, name);
        else if (get_flag(branch, "head"))
            cli_say("its commits are in the branch %s; to make them yours: git %s %s", name,
                    applied ? "reset" : "merge", name);
        else
            cli_say("more commits are in the branch %s", name);
    }
    if (get_member(cli->args, "bundle"))
        cli_say(get_member(result, "bundle") ? "its new commits are in the bundle"
                                             : "it has no new commits, so no bundle was written");
    return 0;
}
