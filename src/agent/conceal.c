/* Taking secrets' values out of text, as they are and as pages and programs commonly write them.
 * It cannot know every encoding: what keeps a secret is that only its origin is ever given it. */
#include "agent/internal.h"
#include "base/base64.h"

#define CUT_MARK "…\""
enum { MIN_CUT_BYTES = 290, MAX_BYTES_FOR_ONE = 3, CUT_STEP_BYTES = 64 };

static size_t starts_with(const char *text, const char *start)
{
    size_t length = strlen(start);
    return strncasecmp(text, start, length) == 0 ? length : 0;
}

/* How many bytes at the start of text stand for that one, or 0. */
static size_t match_byte(const char *text, char byte)
{
    static const struct {
        char byte;
        const char *form;
    } forms[] = { { ' ', "+" },      { '"', "\\\"" },    { '\\', "\\\\" }, { '/', "\\/" },
                  { '&', "&amp;" },  { '<', "&lt;" },    { '>', "&gt;" },  { '"', "&quot;" },
                  { '\'', "&#39;" }, { '\'', "&#x27;" }, { '\'', "\\'" } };
    size_t length = 0;
    if (*text == '%') {
        char escaped[4];
        snprintf(escaped, sizeof(escaped), "%%%02x", (uint8_t)byte);
        length = starts_with(text, escaped);
    }
    for (size_t i = 0; !length && strchr("+\\&", *text) && i < ARRAY_SIZE(forms); i++)
        length = forms[i].byte == byte ? starts_with(text, forms[i].form) : 0;
    return length ? length : *text == byte;
}

/* Only the whole counts. To hide a part would tell the model that it has guessed that part. */
static size_t match(const char *text, const char *value)
{
    if (*text == *value && text_after(text, value))
        return strlen(value);
    size_t at = 0;
    for (size_t i = 0, length = 0; value[i]; i++, at += length)
        if (!(length = match_byte(text + at, value[i])))
            return 0;
    return at;
}

static json_t *with_base64(const json_t *hidden)
{
    auto_json json_t *all = json_object();
    const char *value = NULL;
    json_t *name = NULL;
    json_object_foreach((json_t *)hidden, value, name) {
        auto_buffer struct buffer encoded = { 0 };
        base64_encode(value, strlen(value), &encoded);
        const char *text = buffer_text(&encoded);
        if (!text || json_object_set(all, value, name) < 0 ||
            json_object_setn(all, text, strcspn(text, "="), name) < 0)
            return NULL;
    }
    return take_ptr(&all);
}

/* text has a NUL after its size. */
static json_t *conceal(const json_t *hidden, const char *text, size_t size)
{
    auto_json json_t *all = with_base64(hidden);
    auto_buffer struct buffer out = { 0 };
    for (size_t at = 0; all && at < size;) {
        const char *value = NULL, *found = NULL;
        json_t *name = NULL;
        size_t longest = 0;
        json_object_foreach(all, value, name) {
            size_t length = match(text + at, value);
            found = length > longest ? json_string_value(name) : found;
            longest = GREATER(longest, length);
        }
        size_t plain = text[at] ? utf8_character((const uint8_t *)text + at, size - at) : 0;
        if (found)
            buffer_add_format(&out, "[secret %s]", found);
        else if (plain)
            buffer_add(&out, text + at, plain);
        else
            buffer_add_text(&out, "\xef\xbf\xbd");
        at += found ? longest : GREATER(plain, 1);
    }
    return all && buffer_text(&out) ? json_string((char *)out.data) : NULL;
}

json_t *conceal_text(const json_t *hidden, const char *text)
{
    return text ? conceal(hidden, text, strlen(text)) : NULL;
}

/* In steps, so that it tells little of their lengths. */
static size_t longest_form(const json_t *hidden)
{
    size_t longest = 0;
    const char *value = NULL;
    json_t *name = NULL;
    json_object_foreach((json_t *)hidden, value, name)
        longest = GREATER(longest, MAX_BYTES_FOR_ONE * strlen(value));
    return (longest + CUT_STEP_BYTES - 1) / CUT_STEP_BYTES * CUT_STEP_BYTES;
}

/* A text that was cut may end with the start of a value, so its end goes, whatever that is. */
static void add_line(const char *line, size_t doubtful, struct buffer *out)
{
    for (const char *mark = NULL; (mark = strstr(line, CUT_MARK)); line = mark + strlen(CUT_MARK)) {
        size_t length = (size_t)(mark - line), head = LESSER(strcspn(line, "\"") + 1, length);
        length -= LESSER(doubtful, length - head);
        buffer_add(out, line, length - utf8_unfinished((const uint8_t *)line, length));
        buffer_add_text(out, CUT_MARK);
    }
    buffer_add_text(out, line);
}

json_t *conceal_tree(const json_t *hidden, const char *tree)
{
    auto_buffer struct buffer out = { 0 };
    size_t doubtful = longest_form(hidden);
    for (size_t length = 0; *tree; tree += length) {
        length = strcspn(tree, "\n");
        length += tree[length] == '\n';
        auto_free char *line = strndup(tree, length);
        auto_json json_t *concealed = conceal_text(hidden, line);
        if (!concealed)
            return NULL;
        add_line(json_string_value(concealed), length >= MIN_CUT_BYTES ? doubtful : 0, &out);
    }
    return json_string(buffer_text(&out));
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_JSON_DEPTH bounds it
json_t *conceal_json(const json_t *hidden, const json_t *value)
{
    if (json_is_string(value))
        return conceal(hidden, json_string_value(value), json_string_length(value));
    auto_json json_t *copy = json_copy((json_t *)value);
    const char *key = NULL;
    json_t *each = NULL;
    size_t i = 0;
    json_object_foreach((json_t *)value, key, each)
        if (set_member(copy, key, conceal_json(hidden, each)) < 0)
            return NULL;
    json_array_foreach(value, i, each)
        if (json_array_set_new(copy, i, conceal_json(hidden, each)) < 0)
            return NULL;
    return take_ptr(&copy);
}
