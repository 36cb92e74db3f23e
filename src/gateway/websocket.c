/* Replacing strings in what a WebSocket server sends. A message's length changes with that, so each
 * piece goes on as a frame of its own, as the protocol lets anybody on the way do. */
#include "gateway/replacer.h"

enum { FINAL = 0x80, RESERVED = 0x70, OPCODE = 0x0f, CONTROL = 0x08, MASKED = 0x80 };
enum { MAX_SHORT = 125, TWO_BYTES = 126, EIGHT_BYTES = 127 };

static void write_frame(uint8_t first, const uint8_t *data, size_t size, struct buffer *out)
{
    size_t width = size <= MAX_SHORT ? 0 : size <= UINT16_MAX ? 2 : 8;
    uint8_t head[10] = { first, width == 0 ? (uint8_t)size : width == 2 ? TWO_BYTES : EIGHT_BYTES };
    for (size_t i = 0; i < width; i++)
        head[2 + i] = (uint8_t)((uint64_t)size >> 8 * (width - 1 - i));
    buffer_add(out, head, 2 + width);
    buffer_add(out, data, size);
}

static size_t head_length(const struct websocket *self)
{
    return self->head_size < 2            ? 2
           : self->head[1] == TWO_BYTES   ? 4
           : self->head[1] == EIGHT_BYTES ? 10
                                          : 2;
}

static int begin_frame(struct websocket *self)
{
    self->left = self->head_size == 2 ? self->head[1] : 0;
    for (size_t i = 2; i < self->head_size; i++)
        self->left = self->left << 8 | self->head[i];
    uint8_t opcode = self->head[0] & OPCODE;
    if (opcode != 0 && !(opcode & CONTROL))
        self->opcode = opcode;
    /* What is masked or compressed could not be searched. */
    return self->head[0] & RESERVED || self->head[1] & MASKED ||
                   (opcode & CONTROL && self->left > MAX_SHORT)
               ? -EBADMSG
               : 0;
}

static void pass_payload(struct websocket *self, const struct patterns *patterns,
                         const uint8_t *data, size_t size, struct buffer *out)
{
    auto_buffer struct buffer replaced = { 0 };
    self->left -= size;
    bool last = self->left == 0 && self->head[0] & FINAL;
    if (self->head[0] & CONTROL) {
        buffer_add(&self->control, data, size);
        if (self->left == 0) {
            replace_all(patterns, self->control.data, self->control.size, &replaced);
            write_frame(self->head[0], replaced.data, LESSER(replaced.size, MAX_SHORT), out);
            self->control.size = 0;
        }
    } else {
        replace_piece(patterns, &self->held, data, size, last, &replaced);
        if (replaced.size > 0 || last) {
            write_frame(self->opcode | (last ? FINAL : 0), replaced.data, replaced.size, out);
            self->opcode = 0;
        }
    }
    out->failed |= replaced.failed || self->control.failed;
    if (self->left == 0)
        self->head_size = 0;
}

int websocket_replace(struct websocket *self, const struct patterns *patterns, const uint8_t *data,
                      size_t size, struct buffer *out)
{
    for (size_t at = 0; at < size;) {
        if (self->head_size < head_length(self)) {
            self->head[self->head_size++] = data[at++];
            if (self->head_size < head_length(self))
                continue;
            if (begin_frame(self) < 0)
                return -EBADMSG;
        }
        size_t piece = (size_t)LESSER(self->left, size - at);
        pass_payload(self, patterns, data + at, piece, out);
        at += piece;
    }
    return out->failed ? -ENOMEM : 0;
}

void websocket_clear(struct websocket *self)
{
    buffer_clear(&self->held);
    buffer_clear(&self->control);
}
