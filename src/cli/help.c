/* Help, from the tables of verbs and options. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

enum { MAX_WORD = 32 };

void help_overview(const char *family)
{
    puts("Cloche runs untrusted code in sandboxes that start in milliseconds.\n\n"
         "Usage: cloche VERB [FLAGS] ...\n");
    const struct verb *table = verbs_starting(family);
    const char *example = NULL;
    for (const struct verb *verb = table; verb->name; verb++) {
        if (family && !text_after(verb->name, family))
            continue;
        printf("  %-*s %s\n", table == verbs ? 17 : 27, verb->name, verb->summary);
        example = example ? example : verb->example;
    }
    printf("\nExample:\n  %s\n\n'cloche VERB --help' describes a verb.\n", example);
}

struct usage help_usage(const struct option *option)
{
    struct usage usage;
    const char *value = option->value ? option->value : "";
    snprintf(usage.text, sizeof(usage.text), "%c%c%c --%s%s%s", option->letter ? '-' : ' ',
             option->letter ? option->letter : ' ', option->letter ? ',' : ' ', option->name,
             *value && !text_after(value, "[=") ? " " : "", value);
    return usage;
}

static void print_option(const struct option *option)
{
    printf("  %-36s %s\n", help_usage(option).text, option->help);
}

void help_verb(const struct verb *verb)
{
    printf("Usage: cloche %s [FLAGS] %s\n\n%s\n\n", verb->name, verb->operands, verb->summary);
    const struct option *option = NULL;
    for (struct option_place place = { 0 }; (option = options_next(verb, &place));)
        print_option(option);
    print_option(&(struct option){ .name = "json", .help = "Print JSON" });
    printf("\nExample:\n  %s\n", verb->example);
}

/* How many letters must be added, dropped or changed to make one word the other. */
static size_t distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    if (length >= MAX_WORD || strlen(a) >= MAX_WORD)
        return MAX_WORD;
    size_t row[MAX_WORD];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t changed = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = LESSER(changed, LESSER(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static size_t unlikeness(const char *word, const char *candidate)
{
    size_t shared = LESSER(strlen(word), strlen(candidate));
    bool abbreviated = shared >= 3 && strncmp(word, candidate, shared) == 0;
    return abbreviated ? 1 : distance(word, candidate);
}

const char *help_nearer(const char *word, const char *best, const char *candidate)
{
    size_t bound = best ? unlikeness(word, best) : strlen(word) > 4 ? 3 : 2;
    return unlikeness(word, candidate) < bound ? candidate : best;
}
