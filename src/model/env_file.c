/* Files of NAME=VALUE lines. Trusts no input. Errors quote names, never values: those are often
 * secrets. */
#include "model/env_file.h"

#include <ctype.h>

#include "base/text.h"

#define BLANKS " \t"

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

static const char *end_of_line(const char *text)
{
    return text + strcspn(text, "\n");
}

static bool is_rest_empty(const char *text)
{
    text = skip_blanks(text);
    return *text == '\0' || *text == '\n' || *text == '#';
}

static void read_bare(const char **text, struct buffer *value)
{
    const char *start = skip_blanks(*text);
    const char *end = start;
    /* "#" starts a comment only after a blank, so COLOR=#fff and URL=a#b keep theirs. */
    for (const char *at = *text; *at && *at != '\n'; at++) {
        if (*at == '#' && at > *text && strchr(BLANKS, at[-1]))
            break;
        if (!strchr(BLANKS, *at))
            end = at + 1;
    }
    buffer_add(value, start, (size_t)(end - start));
    *text = end_of_line(start);
}

static int read_quoted(const char **text, struct buffer *value, struct cloche_error *err)
{
    static const char escapes[] = "nrt\"\\$`";
    static const char meanings[] = "\n\r\t\"\\$`";
    const char *at = skip_blanks(*text);
    char quote = *at++;
    for (; *at != quote; at++) {
        if (!*at)
            return error_say(err, -EINVAL, "the quote %c is never closed; close it", quote);
        const char *escape = quote == '"' && *at == '\\' && at[1] ? strchr(escapes, at[1]) : NULL;
        buffer_add(value, escape ? &meanings[escape - escapes] : at, 1);
        at += escape != NULL;
    }
    if (!is_rest_empty(at + 1))
        return error_say(err, -EINVAL,
                         "there is text after the closing quote; quote the whole value");
    *text = end_of_line(at);
    return 0;
}

static int read_variable(const char **text, char *(*lookup)(const char *), json_t *env,
                         struct cloche_error *err)
{
    const char *start = *text;
    const char *exported = text_after(start, "export");
    if (exported && skip_blanks(exported) != exported && *skip_blanks(exported) != '=')
        start = skip_blanks(exported);
    const char *at = start;
    while ((unsigned char)*at < 128 && *at && (isalnum(*at) || strchr("_.-", *at)))
        at++;
    auto_free char *name = strndup(start, (size_t)(at - start));
    if (!name)
        return error_oom(err);
    at = skip_blanks(at);
    if (!*name || (*at != '=' && !is_rest_empty(at)))
        return error_say(err, -EINVAL,
                         "expected NAME=VALUE, with letters, digits and _ in NAME, but it starts "
                         "with '%s%.1s'; start a comment with #",
                         name, at);
    if (*at != '=') {
        *text = end_of_line(at);
        const char *inherited = lookup(name);
        return inherited && set_member(env, name, text_to_json(inherited)) < 0 ? error_oom(err) : 0;
    }
    auto_buffer struct buffer value = { 0 };
    char first = *skip_blanks(++at);
    if (first != '"' && first != '\'')
        read_bare(&at, &value);
    else if (read_quoted(&at, &value, err) < 0)
        return error_wrap(err, err->code, "%s", name);
    *text = at;
    return value.failed || set_member(env, name, bytes_to_json(value.data, value.size)) < 0
               ? error_oom(err)
               : 0;
}

int env_file_parse(const char *text, char *(*lookup)(const char *name), json_t *env,
                   struct cloche_error *err)
{
    for (size_t line = 1; *text; line++) {
        const char *start = text;
        text = is_rest_empty(text) ? end_of_line(text) : skip_blanks(text);
        int r = *text && *text != '\n' ? read_variable(&text, lookup, env, err) : 0;
        if (r < 0)
            return error_wrap(err, r, "line %zu", line);
        for (; start < text; start++)
            line += *start == '\n';
        text += *text == '\n';
    }
    return 0;
}
