/* Reading a request's path, query and range. */
#include <ctype.h>

#include "base/text.h"
#include "server/http/http.h"

int http_decode(const char *text, size_t length, bool in_query, struct buffer *out)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = in_query && text[i] == '+' ? ' ' : (uint8_t)text[i];
        if (byte == '%') {
            if (length - i < 3 || !isxdigit((uint8_t)text[i + 1]) ||
                !isxdigit((uint8_t)text[i + 2]))
                return -EINVAL;
            byte = (uint8_t)strtoul((const char[]){ text[i + 1], text[i + 2], '\0' }, NULL, 16);
            i += 2;
        }
        buffer_add(out, &byte, 1);
    }
    return buffer_text(out) ? 0 : -ENOMEM;
}

int http_next_parameter(const char **query, struct http_parameter *out)
{
    out->raw = *query + strspn(*query, "&");
    out->raw_length = strcspn(out->raw, "&");
    *query = out->raw + out->raw_length;
    size_t name = strcspn(out->raw, "&=");
    size_t value = LESSER(name + 1, out->raw_length);
    out->name.size = out->value.size = 0;
    int r = http_decode(out->raw, name, true, &out->name);
    if (r == 0)
        r = http_decode(out->raw + value, out->raw_length - value, true, &out->value);
    return r < 0 ? r : out->raw_length > 0;
}

void http_parameter_clear(struct http_parameter *parameter)
{
    buffer_clear(&parameter->name);
    buffer_clear(&parameter->value);
}

bool http_find_parameter(const char *query, const char *name, struct buffer *value)
{
    AUTO(http_parameter_clear) struct http_parameter each = { 0 };
    for (int r = 0; (r = http_next_parameter(&query, &each)) != 0;) {
        if (r > 0 && text_equal((char *)each.name.data, name)) {
            buffer_add(value, each.value.data, each.value.size);
            return buffer_text(value);
        }
    }
    return false;
}

/* Several ranges, like a malformed one, get the whole file. */
int http_read_range(const char *header, int64_t size, struct http_range *out)
{
    char text[64];
    const char *given = header ? text_after(header, "bytes=") : NULL;
    if (!given || text_format(text, sizeof(text), "%s", given) < 0)
        return 0;
    char *to = text;
    const char *from = strsep(&to, "-");
    uint64_t first = 0;
    uint64_t last = INT64_MAX;
    if (!to || (!*from && !*to) || (*from && text_to_u64(from, INT64_MAX, &first) < 0) ||
        (*to && text_to_u64(to, INT64_MAX, &last) < 0) || last < first)
        return 0;
    *out = *from ? (struct http_range){ (int64_t)first, LESSER((int64_t)last, size - 1) }
                 : (struct http_range){ GREATER(size - (int64_t)last, 0), size - 1 };
    return out->first < size ? 1 : -ERANGE;
}
