/* A growing byte buffer. A failed allocation sticks, so a run of appends needs one check. */
#pragma once

#include "base/cleanup.h"

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Room for extra more bytes at the end, which the caller fills and adds to size; or NULL. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_add(struct buffer *buffer, const void *data, size_t size);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_drop_front(struct buffer *buffer, size_t size);
/* The contents with a NUL after them, or NULL if an allocation has failed. */
char *buffer_text(struct buffer *buffer);
/* Frees the contents and leaves the buffer empty and usable. */
void buffer_clear(struct buffer *buffer);

#define auto_buffer AUTO(buffer_clear)
