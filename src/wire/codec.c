/* The values inside our own frames. Trusts no input. */
#include "wire/codec.h"

#include <endian.h>
#include <string.h>

const uint8_t *read_bytes(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->left) {
        reader->failed = true;
        return NULL;
    }
    const uint8_t *bytes = reader->next;
    reader->next += size;
    reader->left -= size;
    return bytes;
}

static uint64_t read_integer(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = read_bytes(reader, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return le64toh(value);
}

uint8_t read_u8(struct reader *reader)
{
    return (uint8_t)read_integer(reader, 1);
}

uint32_t read_u32(struct reader *reader)
{
    return (uint32_t)read_integer(reader, 4);
}

uint64_t read_u64(struct reader *reader)
{
    return read_integer(reader, 8);
}

uint32_t read_below(struct reader *reader, uint32_t bound)
{
    uint32_t value = read_u32(reader);
    if (value < bound)
        return value;
    reader->failed = true;
    return 0;
}

const char *read_text(struct reader *reader, size_t max_length)
{
    size_t length = read_u32(reader);
    const uint8_t *bytes = length <= max_length ? read_bytes(reader, length + 1) : NULL;
    if (bytes && memchr(bytes, '\0', length + 1) == bytes + length)
        return (const char *)bytes;
    reader->failed = true;
    return "";
}

int read_end(const struct reader *reader)
{
    return reader->failed || reader->left > 0 ? -EBADMSG : 0;
}

static void put_integer(struct buffer *out, uint64_t value, size_t size)
{
    value = htole64(value);
    buffer_add(out, &value, size);
}

void put_u8(struct buffer *out, uint8_t value)
{
    put_integer(out, value, 1);
}

void put_u32(struct buffer *out, uint32_t value)
{
    put_integer(out, value, 4);
}

void put_u64(struct buffer *out, uint64_t value)
{
    put_integer(out, value, 8);
}

void put_text(struct buffer *out, const char *text)
{
    size_t length = text ? strlen(text) : 0;
    put_u32(out, (uint32_t)length);
    buffer_add(out, text ? text : "", length + 1);
}
