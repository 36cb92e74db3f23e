/* Runs at build time: writes the man pages into a folder, from the tables of verbs and options.
 * Verbs that share their first word share a page. */
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

static void put_escaped(FILE *page, const char *text)
{
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", page);
        else if (*text == '\'')
            fputs("\\(aq", page);
        else if (*text == '\\')
            fputs("\\e", page);
        else
            fputc(*text, page);
    }
}

/* \& keeps a leading dot from being taken as a request. */
static void put_line(FILE *page, const char *font, const char *text)
{
    fprintf(page, "\\&\\f%s", font);
    put_escaped(page, text);
    fputs("\\fR\n", page);
}

static void put_verb(FILE *page, const struct verb *verb)
{
    fprintf(page, ".B cloche %s\n[FLAGS]\n", verb->name);
    put_line(page, "I", verb->operands);
    fputs(".PP\n", page);
    put_line(page, "R", verb->summary);
    const struct option *option = NULL;
    for (struct option_place place = { 0 }; (option = options_next(verb, &place));) {
        struct usage usage = help_usage(option);
        fputs(".TP\n", page);
        put_line(page, "B", usage.text + strspn(usage.text, " "));
        put_line(page, "R", option->help);
    }
    fputs(".PP\nExample:\n.IP\n.EX\n", page);
    put_line(page, "R", verb->example);
    fputs(".EE\n", page);
}

static FILE *start_page(const char *folder, const char *title)
{
    char path[PATH_MAX];
    FILE *page =
        text_format(path, sizeof(path), "%s/%s.1", folder, title) ? NULL : fopen(path, "we");
    if (page)
        fprintf(page, ".TH %s 1 \"\" \"Cloche %s\"\n", title, CLOCHE_VERSION);
    return page;
}

static bool is_of_family(const struct verb *verb, const char *family)
{
    const char *rest = text_after(verb->name, family);
    return rest && (!*rest || *rest == ' ');
}

static bool write_family(const char *folder, const char *family, const char *summary)
{
    char title[64];
    snprintf(title, sizeof(title), "cloche-%s", family);
    FILE *page = start_page(folder, title);
    if (!page)
        return false;
    fprintf(page, ".SH NAME\n%s \\- ", title);
    put_escaped(page, summary);
    fputs("\n.SH DESCRIPTION\n", page);
    for (const struct verb *verb = verbs_starting(family); verb->name; verb++) {
        if (!is_of_family(verb, family))
            continue;
        if (!text_equal(verb->name, family))
            fprintf(page, ".SS %s\n", verb->name);
        put_verb(page, verb);
    }
    fputs(".SH SEE ALSO\n.BR cloche (1)\n", page);
    return fclose(page) == 0;
}

/* Lists the verbs in the first page, and writes the page of each. */
static bool write_verbs(const char *folder, FILE *overview)
{
    char family[32] = "", summary[64];
    for (const struct verb *verb = verbs; verb->name; verb++) {
        fprintf(overview, ".TP\n.B %s\n", verb->name);
        put_line(overview, "R", verb->summary);
        if (*family && is_of_family(verb, family))
            continue;
        snprintf(family, sizeof(family), "%.*s", (int)strcspn(verb->name, " "), verb->name);
        snprintf(summary, sizeof(summary), "The verbs of cloche %s", family);
        if (!write_family(folder, family, strchr(verb->name, ' ') ? summary : verb->summary))
            return false;
    }
    return true;
}

/* The arguments are the text of the first page, and the folder. */
int main(int argc, char **argv)
{
    FILE *text = argc == 3 ? fopen(argv[1], "re") : NULL;
    FILE *overview = text ? start_page(argv[2], "cloche") : NULL;
    bool written = overview != NULL;
    for (char line[1024]; written && fgets(line, sizeof(line), text);)
        written = text_equal(line, "@VERBS@\n") ? write_verbs(argv[2], overview)
                                                : fputs(line, overview) >= 0;
    if (written && fclose(text) == 0 && fclose(overview) == 0)
        return 0;
    perror("write the man pages");
    return 1;
}
