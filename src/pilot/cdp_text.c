/* JSON as Chromium writes it. Pages choose its strings. jansson refuses some that they can make,
 * and is slow on those as long as a picture. */
#include "base/text.h"
#include "pilot/cdp.h"

enum { LONG_STRING_BYTES = 4096, MAX_HEAD_BYTES = 64, ESCAPE_BYTES = 6 };

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";

/* The value of the \uXXXX at text, or -1. */
static long escaped_unit(const char *text)
{
    char digits[5] = { 0 };
    if (strncmp(text, "\\u", 2) != 0 || strnlen(text, ESCAPE_BYTES) < ESCAPE_BYTES)
        return -1;
    memcpy(digits, text + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* Turns NUL and each lone surrogate into U+FFFD. */
static void mend_escapes(char *text)
{
    while ((text = strchr(text, '\\')) && text[1]) {
        long unit = escaped_unit(text);
        if (unit >> 10 == 0xd800 >> 10 && escaped_unit(text + ESCAPE_BYTES) >> 10 == 0xdc00 >> 10)
            text += ESCAPE_BYTES;
        else if (unit == 0 || (unit >= 0xd800 && unit <= 0xdfff))
            memcpy(text + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
        text += 2;
    }
}

static void mend_bytes(char *text, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        size_t length = text[at] & 0x80 ? utf8_character((uint8_t *)text + at, size - at) : 1;
        if (length == 0)
            text[at] = '?';
        else
            at += length - 1;
    }
}

/* Takes out the value of "data" if that is the first member of the result or the parameters. */
static json_t *cut_picture(char *text, size_t *size)
{
    static const char opening[] = "\":{\"data\":\"";
    char *start = memmem(text, LESSER(*size, MAX_HEAD_BYTES), opening, strlen(opening));
    if (!start || memchr(text + 1, '{', (size_t)(start - text)))
        return NULL;
    start += strlen(opening);
    size_t length = strspn(start, base64_digits);
    json_t *picture = start[length] == '"' ? json_stringn_nocheck(start, length) : NULL;
    if (picture) {
        *size -= length;
        memmove(start, start + length, *size - (size_t)(start - text) + 1);
    }
    return picture;
}

static const char *past_string(const char *text)
{
    for (text++; *text && *text != '"'; text++)
        text += *text == '\\' && text[1];
    return text + (*text != '\0');
}

/* The comma or bracket that ends the value at text. */
static const char *past_value(const char *text)
{
    for (size_t depth = 0; *text;) {
        if (depth == 0 && (*text == ',' || *text == '}' || *text == ']'))
            break;
        depth += *text == '{' || *text == '[';
        depth -= *text == '}' || *text == ']';
        text = *text == '"' ? past_string(text) : text + 1;
    }
    return text;
}

/* The end of the member or node at text if the tree has no use for it, and otherwise NULL.
 * *searched keeps nodes within nodes from taking quadratic time. */
static const char *past_unused(const char *text, const char **searched)
{
    static const char *const members[] = { "\"type\":",         "\"sources\":",
                                           "\"parentId\":",     "\"chromeRole\":",
                                           "\"relatedNodes\":", "\"ignoredReasons\":" };
    static const char box[] = "\"value\":\"InlineTextBox\"},\"chromeRole\"";
    for (size_t i = 0; *text == '"' && i < ARRAY_SIZE(members); i++)
        if (text[1] == members[i][1] && text_after(text, members[i]))
            return past_value(text);
    if (*text != '{' || text < *searched || !text_after(text, "{\"nodeId\":"))
        return NULL;
    const char *end = *searched = past_value(text);
    return memmem(text, (size_t)(end - text), box, strlen(box)) ? end : NULL;
}

/* Most of an accessibility tree is never read, and passing over it is far quicker than parsing. */
static size_t slim_nodes(char *text, size_t size)
{
    static const char opening[] = "\"result\":{\"nodes\":[";
    char *out = memmem(text, LESSER(size, MAX_HEAD_BYTES), opening, strlen(opening));
    if (!out)
        return size;
    out += strlen(opening);
    for (const char *in = out, *end = NULL, *kept = out; *in; in = end) {
        if (!(end = past_unused(in, &kept))) {
            end = *in == '"' ? past_string(in) : in + 1;
            while (in < end)
                *out++ = *in++;
        } else if (*end == ',') {
            end++;
        } else if (out[-1] == ',') {
            out--;
        }
    }
    *out = '\0';
    return (size_t)(out - text);
}

json_t *cdp_parse(char *text, size_t size)
{
    auto_json json_t *picture = cut_picture(text, &size);
    size = slim_nodes(text, size);
    mend_escapes(text);
    mend_bytes(text, size);
    json_t *message = json_loadb(text, size, 0, NULL);
    json_t *body = json_object_get(message, get_member(message, "id") ? "result" : "params");
    if (picture && body)
        json_object_set(body, "data", picture);
    return message;
}

static bool is_picture(const json_t *value)
{
    size_t length = json_string_length(value);
    return length >= LONG_STRING_BYTES && strspn(json_string_value(value), base64_digits) == length;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as jansson itself goes
void cdp_write(json_t *value, struct buffer *out)
{
    if (is_picture(value)) {
        buffer_add_text(out, "\"");
        buffer_add(out, json_string_value(value), json_string_length(value));
        buffer_add_text(out, "\"");
    } else if (json_object_size(value) > 0) {
        const char *key = NULL, *before = "{";
        json_t *member = NULL;
        json_object_foreach(value, key, member) {
            auto_json json_t *name = json_string(key);
            out->failed |= !name;
            buffer_add_text(out, before);
            json_write(name, out);
            buffer_add_text(out, ":");
            cdp_write(member, out);
            before = ",";
        }
        buffer_add_text(out, "}");
    } else {
        json_write(value, out);
    }
}
