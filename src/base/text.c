/* C strings and UTF-8. Trusts no input. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

int text_index(const char *const *list, const char *word)
{
    for (int i = 0; list[i]; i++)
        if (text_equal(list[i], word))
            return i;
    return -1;
}

bool text_has_word(const char *list, const char *separators, const char *word)
{
    size_t wanted = strlen(word);
    while (*list) {
        size_t length = strcspn(list, separators);
        if (length == wanted && memcmp(list, word, length) == 0)
            return true;
        list += length;
        list += strspn(list, separators);
    }
    return false;
}

int text_format(char *out, size_t size, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(out, size, format, args);
    va_end(args);
    return length < 0 || (size_t)length >= size ? -ENAMETOOLONG : 0;
}

int text_to_u64(const char *text, uint64_t max, uint64_t *out)
{
    if (!*text || text[strspn(text, "0123456789")])
        return -EINVAL;
    uint64_t value = 0;
    for (; *text; text++)
        if (__builtin_mul_overflow(value, 10U, &value) ||
            __builtin_add_overflow(value, (unsigned)(*text - '0'), &value))
            return -ERANGE;
    if (value > max)
        return -ERANGE;
    *out = value;
    return 0;
}

size_t utf8_character(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    if (data[0] < 0x80)
        return 1;
    size_t length = data[0] >= 0xf0 ? 4 : data[0] >= 0xe0 ? 3 : 2;
    if (data[0] < 0xc2 || data[0] > 0xf4 || length > size)
        return 0;
    uint32_t point = data[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((data[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (data[i] & 0x3fU);
    }
    static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[length] || point > 0x10ffff || surrogate ? 0 : length;
}

bool utf8_is_valid(const void *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t length = utf8_character((const uint8_t *)data + at, size - at);
        if (length == 0)
            return false;
        at += length;
    }
    return true;
}

static bool is_control(const uint8_t *character, size_t length)
{
    if (length == 1)
        return character[0] < 0x20 || character[0] == 0x7f;
    return character[0] == 0xc2 && character[1] < 0xa0;
}

static size_t escape(uint8_t byte, char out[5])
{
    const char *name = byte == '\n' ? "\\n" : byte == '\r' ? "\\r" : byte == '\t' ? "\\t" : NULL;
    return (size_t)(name ? snprintf(out, 5, "%s", name) : snprintf(out, 5, "\\x%02x", byte));
}

void text_printable(char *out, size_t out_size, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t used = 0;
    for (size_t at = 0; at < size;) {
        char escaped[5];
        const void *piece = bytes + at;
        size_t taken = utf8_character(bytes + at, size - at);
        size_t length = taken;
        if (taken == 0 || is_control(bytes + at, taken)) {
            length = escape(bytes[at], escaped);
            piece = escaped;
            taken = 1;
        }
        if (length >= out_size - used)
            break;
        memcpy(out + used, piece, length);
        used += length;
        at += taken;
    }
    out[used] = '\0';
}

void text_one_line(char *out, size_t out_size, const void *data, size_t size)
{
    size_t length = 0;
    bool gap = false;
    auto_free char *joined = calloc(LESSER(size, out_size) + 2, 1);
    for (const uint8_t *byte = data; joined && size-- > 0 && length < out_size; byte++) {
        if (*byte > ' ' && gap)
            joined[length++] = ' ';
        if (*byte > ' ')
            joined[length++] = (char)*byte;
        gap = *byte <= ' ' && length > 0;
    }
    text_printable(out, out_size, joined, length);
}

size_t utf8_unfinished(const uint8_t *data, size_t size)
{
    for (size_t back = 1; back <= LESSER(size, 3); back++) {
        uint8_t byte = data[size - back];
        size_t length = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2;
        if ((byte & 0xc0) != 0x80)
            return byte >= 0xc2 && byte <= 0xf4 && back < length ? back : 0;
    }
    return 0;
}
