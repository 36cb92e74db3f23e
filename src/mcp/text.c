/* Fitting a sandbox's bytes to a model. */
#include "base/text.h"
#include "mcp/internal.h"

bool text_add_lossy(struct buffer *out, const void *data, size_t size)
{
    bool valid = true;
    for (size_t at = 0; at < size;) {
        const uint8_t *next = (const uint8_t *)data + at;
        size_t length = *next ? utf8_character(next, size - at) : 0;
        valid &= length > 0;
        buffer_add(out, length ? (const void *)next : "\xef\xbf\xbd", length ? length : 3);
        at += GREATER(length, 1);
    }
    return valid;
}

void text_end_line(struct buffer *out)
{
    if (out->size > 0 && out->data[out->size - 1] != '\n')
        buffer_add_text(out, "\n");
}

size_t text_add_cut(struct buffer *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t head = size <= MAX_SHOWN_BYTES
                      ? size
                      : MAX_SHOWN_BYTES / 2 - utf8_unfinished(bytes, MAX_SHOWN_BYTES / 2);
    size_t tail = head == size ? size : size - MAX_SHOWN_BYTES / 2;
    for (int i = 0; i < 3 && tail < size && (bytes[tail] & 0xc0) == 0x80; i++)
        tail++;
    bool valid = text_add_lossy(out, bytes, head);
    if (head < size) {
        text_end_line(out);
        buffer_add_text(out, "[... the middle is left out ...]\n");
        valid &= text_add_lossy(out, bytes + tail, size - tail);
    }
    text_end_line(out);
    if (!valid)
        buffer_add_text(out, NOT_TEXT "\n");
    return tail - head;
}
