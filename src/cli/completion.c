/* Completing a command line for a shell, from the tables of verbs and options. The shells' scripts
 * only pass on the words so far; where nothing is offered, they offer files. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

extern const char bash_completion[], zsh_completion[], fish_completion[];

VERB(verb_completion)
{
    const char *const shells[] = { "bash", "zsh", "fish", NULL };
    const char *const scripts[] = { bash_completion, zsh_completion, fish_completion };
    int shell = text_index(shells, cli->operands[0]);
    if (shell < 0)
        return error_say(err, -EINVAL, "no completions for '%s'; choose bash, zsh or fish",
                         cli->operands[0]);
    fputs(scripts[shell], stdout);
    return 0;
}

struct line {
    char **words; /* those that are whole */
    int count;
    const char *partial;
};

static void offer(const struct line *line, const char *word, const char *meaning)
{
    if (word && text_after(word, line->partial))
        printf("%s%s%s\n", word, meaning ? "\t" : "", meaning ? meaning : "");
}

/* Offers the next word of each verb that starts with the line, once. */
static void offer_verbs(const struct line *line, const struct verb *table)
{
    auto_json json_t *offered = json_object();
    for (const struct verb *verb = table; verb->name; verb++) {
        size_t length = 0;
        if (verb_shared_words(verb, line->count, line->words, &length) < line->count ||
            !verb->name[length])
            continue;
        const char *next = verb->name + length + (length > 0);
        char word[32];
        snprintf(word, sizeof(word), "%.*s", (int)strcspn(next, " "), next);
        if (!json_object_get(offered, word) && json_object_set(offered, word, json_true()) == 0)
            offer(line, word, strchr(next, ' ') ? NULL : verb->summary);
    }
}

static void offer_flags(const struct line *line, const struct verb *verb)
{
    const struct option *option = NULL;
    for (struct option_place place = { 0 }; (option = options_next(verb, &place));) {
        char flag[48];
        snprintf(flag, sizeof(flag), "--%s", option->name);
        offer(line, flag, option->help);
    }
    offer(line, "--json", "Print JSON");
    offer(line, "--help", "Describe the verb");
}

/* Whether the word after this flag is its value. */
static bool awaits_value(const struct verb *verb, const char *flag)
{
    const char *name = text_after(flag, "--");
    const struct option *option = NULL;
    for (struct option_place place = { 0 }; (option = options_next(verb, &place));)
        if (name ? text_equal(name, option->name) : option->letter == flag[strlen(flag) - 1])
            return option->value && !text_after(option->value, "[=");
    return false;
}

/* The operation that lists what the operand at index may be, or NULL. */
static const char *lister(const struct verb *verb, int index)
{
    static const struct {
        const char *family, *operand, *operation;
    } listers[] = {
        { "", "SANDBOX", "sandbox.list" },       { "", "COMPUTER", "computer.list" },
        { "", "IMAGE", "image.list" },           { "image", "NAME", "image.list" },
        { "snapshot", "NAME", "snapshot.list" }, { "rollback", "NAME", "snapshot.list" },
        { "template", "NAME", "template.list" }, { "volume", "NAME", "volume.list" },
        { "secret", "NAME", "secret.list" },
    };
    const char *operand = verb->operands;
    while (index > 0 && strchr(operand, ' ')) {
        operand = strchr(operand, ' ') + 1;
        index--;
    }
    if (index > 0 && !strstr(operand, "..."))
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(listers); i++)
        if (text_after(verb->name, listers[i].family) &&
            text_after(operand + (*operand == '['), listers[i].operand))
            return listers[i].operation;
    return NULL;
}

static void offer_names(struct cli *cli, const struct line *line, const char *operation)
{
    auto_json json_t *page = NULL;
    struct cloche_error unsaid; /* a complaint would land in the middle of the line */
    if (cli_call(cli, operation, &page, &unsaid) < 0)
        return;
    size_t i = 0;
    json_t *item = NULL;
    json_array_foreach(get_member(page, "items"), i, item) {
        const char *name = get_text(item, "name");
        offer(line, name ? name : get_text(item, "id"), get_text(item, "state"));
    }
}

static void offer_arguments(struct cli *cli, const struct line *line, const struct verb *verb,
                            int first)
{
    int operands = 0;
    for (int i = first; i < line->count; i++) {
        const char *word = line->words[i];
        if (word[0] != '-' || !word[1])
            operands++;
        else if (awaits_value(verb, word) && ++i == line->count)
            return;
    }
    if (operands > 0 && verb->takes_command)
        return;
    const char *operation = lister(verb, operands);
    if (*line->partial == '-') {
        offer_flags(line, verb);
    } else if (operation) {
        if (strstr(verb->operands, "IMAGE"))
            offer(line, "host", "This machine's own programs");
        offer_names(cli, line, operation);
    }
}

void completion_offer(struct cli *cli, int count, char **words)
{
    struct line line = { words, count - 1, words[count - 1] };
    const struct verb *table = verbs_starting(line.count ? words[0] : NULL), *found = NULL;
    int most = 0;
    for (const struct verb *verb = table; verb->name; verb++) {
        size_t length = 0;
        int shared = verb_shared_words(verb, line.count, words, &length);
        if (shared > most && !verb->name[length]) {
            most = shared;
            found = verb;
        }
    }
    offer_verbs(&line, table);
    if (found)
        offer_arguments(cli, &line, found, most);
}
