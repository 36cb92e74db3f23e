/* The values inside our own frames: little-endian integers and counted bytes. */
#pragma once

#include "base/buffer.h"

/* A failed read sticks, consumes nothing and yields zeros, so a message needs one check. */
struct reader {
    const uint8_t *next;
    size_t left;
    bool failed;
};

const uint8_t *read_bytes(struct reader *reader, size_t size);
uint8_t read_u8(struct reader *reader);
uint32_t read_u32(struct reader *reader);
uint64_t read_u64(struct reader *reader);
/* A number that must be less than bound. */
uint32_t read_below(struct reader *reader, uint32_t bound);
/* A string of at most max_length bytes with no NUL in it. It points into the frame. */
const char *read_text(struct reader *reader, size_t max_length);
/* Returns -EBADMSG if a read failed or bytes are left. */
MUST_CHECK int read_end(const struct reader *reader);

void put_u8(struct buffer *out, uint8_t value);
void put_u32(struct buffer *out, uint32_t value);
void put_u64(struct buffer *out, uint64_t value);
/* NULL is sent as "". */
void put_text(struct buffer *out, const char *text);
