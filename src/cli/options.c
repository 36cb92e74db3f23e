/* Reading flags. Not getopt_long(): it takes abbreviations, which any new flag could break. */
#include "base/text.h"
#include "cli/cli.h"

const struct option *options_next(const struct verb *verb, struct option_place *place)
{
    for (; place->group < MAX_OPTION_GROUPS && verb->groups[place->group]; place->group++) {
        if (verb->groups[place->group][place->index].name)
            return &verb->groups[place->group][place->index++];
        place->index = 0;
    }
    return NULL;
}

struct words {
    char **next;
    char **end;
};

static int apply(struct cli *cli, const struct option *option, const char *value,
                 struct words *words, struct cloche_error *err)
{
    bool optional = option->value && text_after(option->value, "[=");
    if (value && !option->value)
        return error_say(err, -EINVAL, "--%s takes no value; drop '=%s'", option->name, value);
    if (!value && option->value && !optional) {
        if (words->next == words->end)
            return error_say(err, -EINVAL, "--%s needs a value, as in: --%s %s", option->name,
                             option->name, option->value);
        value = *words->next++;
    }
    int r = option->apply(cli, option, value, err);
    return r < 0 ? error_wrap(err, r, "--%s", option->name) : 0;
}

static int refuse(const struct cli *cli, const char *flag, const char *nearest,
                  struct cloche_error *err)
{
    error_say(err, -EINVAL, "unknown flag '%s'", flag);
    if (nearest)
        error_advise(err, "did you mean --%s?", nearest);
    return error_advise(err, "'cloche %s --help' lists the flags", cli->verb->name);
}

static int parse_long(struct cli *cli, const char *word, struct words *words,
                      struct cloche_error *err)
{
    const char *value = strchr(word, '=');
    auto_free char *flag = strndup(word, strcspn(word, "="));
    if (!flag)
        return error_oom(err);
    cli->help |= text_equal(word, "--help");
    cli->json |= text_equal(word, "--json");
    if (text_equal(word, "--help") || text_equal(word, "--json"))
        return 0;
    const struct option *option = NULL;
    for (struct option_place place = { 0 }; (option = options_next(cli->verb, &place));)
        if (text_equal(option->name, flag + 2))
            return apply(cli, option, value ? value + 1 : NULL, words, err);
    const char *nearest = help_nearer(flag + 2, NULL, "json");
    for (struct option_place place = { 0 }; (option = options_next(cli->verb, &place));)
        nearest = help_nearer(flag + 2, nearest, option->name);
    return refuse(cli, flag, nearest, err);
}

static int parse_letters(struct cli *cli, const char *word, struct words *words,
                         struct cloche_error *err)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const struct option *option = NULL;
        for (struct option_place place = { 0 }; (option = options_next(cli->verb, &place));)
            if (option->letter == *letter)
                break;
        if (!option && text_equal(word, "-h"))
            return parse_long(cli, "--help", words, err);
        if (!option)
            return refuse(cli, word, NULL, err);
        const char *value = option->value && letter[1] ? letter + 1 + (letter[1] == '=') : NULL;
        int r = apply(cli, option, value, words, err);
        if (r < 0 || option->value)
            return r;
    }
    return 0;
}

static int check_operands(const struct cli *cli, struct cloche_error *err)
{
    const struct verb *verb = cli->verb;
    if (cli->operand_count < verb->min_operands)
        return error_say(err, -EINVAL, "%s needs %s, as in: %s", verb->name, verb->operands,
                         verb->example);
    if (cli->operand_count > verb->max_operands)
        return error_say(err, -EINVAL, "unexpected '%s'; the usage is: cloche %s %s",
                         cli->operands[verb->max_operands], verb->name, verb->operands);
    return 0;
}

int options_parse(struct cli *cli, int count, char **all, struct cloche_error *err)
{
    struct words words = { all, all + count };
    bool flags_over = false;
    bool separated = false;
    cli->operands = all;
    while (words.next < words.end) {
        char *word = *words.next++;
        int r = 0;
        if (text_equal(word, "--") && !separated &&
            (!flags_over || (cli->operand_count == 1 && cli_takes_image(cli)))) {
            flags_over = separated = true;
        } else if (flags_over || word[0] != '-' || !word[1]) {
            cli->operands[cli->operand_count++] = word;
            flags_over |= cli->verb->takes_command;
            /* No program is named like a flag, so this is one in the wrong place. */
            if (cli->verb->takes_command && cli->operand_count == 2 && !separated &&
                word[0] == '-' && word[1] && cli_takes_image(cli))
                return error_say(err, -EINVAL, "put the flag '%s' before '%s', not after it", word,
                                 cli->operands[0]);
        } else {
            r = word[1] == '-' ? parse_long(cli, word, &words, err)
                               : parse_letters(cli, word, &words, err);
        }
        if (r < 0)
            return r;
    }
    /* Flags win over env files, and both over a spec file. */
    json_t *from_files = get_member(cli->local, "env");
    json_t *spec = get_member(cli->local, "spec");
    if (from_files &&
        json_object_update_missing(member_or_new(cli->args, "env", json_object), from_files))
        return error_oom(err);
    if (spec &&
        (json_object_update_recursive(spec, cli->args) || json_object_update(cli->args, spec)))
        return error_oom(err);
    return cli->help ? 0 : check_operands(cli, err);
}

void options_name_flag(const struct cli *cli, struct cloche_error *err)
{
    const char *rest = *err->field ? text_after(err->message, err->field) : NULL;
    const struct option *option = NULL;
    for (struct option_place place = { 0 };
         rest && *rest == ':' && (option = options_next(cli->verb, &place));) {
        if (text_equal(option->key, err->field)) {
            error_say(err, err->code, "--%s%s", option->name, rest);
            return;
        }
    }
}
