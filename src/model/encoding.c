/* Text files as editors save them. Trusts no input. */
#include "model/encoding.h"

#include <iconv.h>
#include <string.h>

static bool starts_with(const struct buffer *text, const char *mark)
{
    return text->size >= strlen(mark) && memcmp(text->data, mark, strlen(mark)) == 0;
}

/* Windows PowerShell writes this unless it is told otherwise. */
static int convert_utf16(struct buffer *text, struct cloche_error *err)
{
    auto_buffer struct buffer converted = { 0 };
    size_t capacity = 2 * text->size;
    size_t room = capacity;
    char *to = (char *)buffer_reserve(&converted, capacity);
    if (!to)
        return error_oom(err);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return error_say(err, -EINVAL, "it is UTF-16; save it as UTF-8");
    char *from = (char *)text->data;
    size_t left = text->size;
    size_t r = iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    if (r == (size_t)-1)
        return error_say(err, -EINVAL, "it is damaged UTF-16; save it as UTF-8");
    text->size = 0;
    buffer_add(text, converted.data, capacity - room);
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
