/* Replacing strings in a stream, wherever its pieces happen to end. */
#pragma once

#include "base/buffer.h"

struct patterns {
    struct pattern {
        char *from;
        size_t length;
        char *to;
    } * items;
    size_t count;
    bool starts[256];
    bool holds[256];
    size_t reach; /* more than any one's length */
    bool failed;
};

/* Copies both. One that is there already is passed over. */
void patterns_add(struct patterns *self, const char *from, const char *to);
void patterns_clear(struct patterns *self);

/* Appends data to out, with the longest pattern at each place replaced. held keeps, between calls,
 * an end that has not yet met a separator; with last, nothing is kept. If the replacements
 * make it far longer, out fails. */
void replace_piece(const struct patterns *self, struct buffer *held, const void *data, size_t size,
                   bool last, struct buffer *out);
void replace_all(const struct patterns *self, const void *data, size_t size, struct buffer *out);

/* websocket.c: the same for the messages in a server's frames. */
struct websocket {
    uint8_t head[10];
    size_t head_size;
    uint64_t left;  /* of the frame's payload */
    uint8_t opcode; /* of the next data frame to be written */
    struct buffer held;
    struct buffer control;
};

MUST_CHECK int websocket_replace(struct websocket *self, const struct patterns *patterns,
                                 const uint8_t *data, size_t size, struct buffer *out);
void websocket_clear(struct websocket *self);
