/* A growing byte buffer. Callers bound what they add. */
#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

uint8_t *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (extra > SIZE_MAX / 4 - buffer->size)
        buffer->failed = true;
    if (buffer->failed)
        return NULL;
    if (!buffer->data || extra > buffer->capacity - buffer->size) {
        size_t capacity = GREATER(buffer->size + extra, GREATER(2 * buffer->capacity, 128));
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void buffer_add(struct buffer *buffer, const void *data, size_t size)
{
    uint8_t *room = size ? buffer_reserve(buffer, size) : NULL;
    if (!room)
        return;
    memcpy(room, data, size);
    buffer->size += size;
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_format(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = NULL;
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, text, (size_t)length);
    free(text);
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

char *buffer_text(struct buffer *buffer)
{
    uint8_t *end = buffer_reserve(buffer, 1);
    if (!end)
        return NULL;
    *end = '\0';
    return (char *)buffer->data;
}

void buffer_clear(struct buffer *buffer)
{
    free_pointer(&buffer->data);
    *buffer = (struct buffer){ 0 };
}
