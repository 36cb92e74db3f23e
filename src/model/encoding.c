/* Text files as editors save them. Trusts no input. */
#include "model/encoding.h"

#include "base/text.h"

static bool starts_with(const struct buffer *text, const char *mark)
{
    return text->size >= strlen(mark) && memcmp(text->data, mark, strlen(mark)) == 0;
}

static void add_character(struct buffer *out, uint32_t point)
{
    size_t extra = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    uint8_t bytes[4] = { (uint8_t)(extra ? 0xff80U >> extra | point >> (6 * extra) : point) };
    for (size_t i = 1; i <= extra; i++)
        bytes[i] = (uint8_t)(0x80 | (point >> (6 * (extra - i)) & 0x3f));
    buffer_add(out, bytes, extra + 1);
}

static uint32_t unit_at(const struct buffer *text, size_t at)
{
    size_t high = text->data[0] == 0xff;
    return at + 1 < text->size ? (uint32_t)text->data[at + high] << 8 | text->data[at + !high] : 0;
}

/* Windows PowerShell writes this unless it is told otherwise. iconv() needs a dynamic loader. */
static int convert_utf16(struct buffer *text, struct cloche_error *err)
{
    auto_buffer struct buffer converted = { 0 };
    for (size_t at = 0; at < text->size; at += 2) {
        uint32_t point = unit_at(text, at);
        if (point >> 10 == 0x36 && unit_at(text, at + 2) >> 10 == 0x37) {
            at += 2;
            point = 0x10000 + ((point & 0x3ff) << 10) + (unit_at(text, at) & 0x3ff);
        }
        add_character(&converted, point);
    }
    if (text->size % 2 != 0 || !utf8_is_valid(converted.data, converted.size))
        return error_say(err, -EINVAL, "it is damaged UTF-16; save it as UTF-8");
    text->size = 0;
    text->failed = converted.failed;
    buffer_add(text, converted.data, converted.size);
    return 0;
}

int encoding_normalize(struct buffer *text, struct cloche_error *err)
{
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff")) {
        int r = convert_utf16(text, err);
        if (r < 0)
            return r;
    }
    while (starts_with(text, "\xef\xbb\xbf"))
        buffer_drop_front(text, 3);
    if (!buffer_text(text))
        return error_oom(err);
    if (strlen((char *)text->data) != text->size)
        return error_say(err, -EINVAL, "it holds a NUL byte, so it is not text; save it as UTF-8");
    size_t kept = 0;
    for (size_t at = 0; at < text->size; at++) {
        /* A CRLF file that was converted once more ends its lines with CR CR LF. */
        const uint8_t *next = text->data + at + 1;
        if (text->data[at] == '\r' && (*next == '\n' || (*next == '\r' && next[1] == '\n')))
            continue;
        text->data[kept++] = text->data[at] == '\r' ? '\n' : text->data[at];
    }
    text->size = kept;
    return 0;
}
