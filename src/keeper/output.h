/* The newest output of a command, held in memory for its readers. */
#pragma once

#include "rpc/rpc.h"

#define OUTPUT_HELD_BYTES MIB

struct output {
    struct chunk *chunks; /* a queue: those from first to count are held */
    size_t first;
    size_t count;
    size_t capacity;
    size_t cost;  /* the memory that they take */
    uint64_t end; /* the offset after the last byte */
};

/* Copies data. Returns the new chunk, or NULL if there is no memory. */
const struct chunk *output_add(struct output *output, enum source source, const uint8_t *data,
                               size_t size);
/* Drops the oldest chunks while too much is held, but none that reaches past needed_from. */
void output_trim(struct output *output, uint64_t needed_from);
/* The offset of the first byte that is held. */
uint64_t output_start(const struct output *output);
/* The rest of the chunk that offset lies in. Returns false if no held chunk has it. */
bool output_from(const struct output *output, uint64_t offset, struct chunk *out);
void output_clear(struct output *output);
