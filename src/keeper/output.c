/* The newest output of a command. Its sizes come from a hostile sandbox, and are bounded. */
#include "keeper/output.h"

#include <string.h>

#include "base/clock.h"

/* So that a flood of single bytes is bounded by what it really costs. */
#define CHUNK_OVERHEAD (2 * sizeof(struct chunk) + 32)

static bool make_room(struct output *output)
{
    if (output->count < output->capacity)
        return true;
    if (output->first > output->capacity / 2) {
        output->count -= output->first;
        memmove(output->chunks, output->chunks + output->first,
                output->count * sizeof(struct chunk));
        output->first = 0;
        return true;
    }
    size_t capacity = GREATER(2 * output->capacity, 8);
    struct chunk *chunks = reallocarray(output->chunks, capacity, sizeof(*chunks));
    if (chunks) {
        output->chunks = chunks;
        output->capacity = capacity;
    }
    return chunks != NULL;
}

const struct chunk *output_add(struct output *output, enum source source, const uint8_t *data,
                               size_t size)
{
    uint8_t *copy = make_room(output) ? malloc(size) : NULL;
    if (!copy)
        return NULL;
    struct chunk *chunk = &output->chunks[output->count++];
    *chunk = (struct chunk){ source, output->end, clock_wall_us(), memcpy(copy, data, size), size };
    output->end += size;
    output->cost += size + CHUNK_OVERHEAD;
    return chunk;
}

static void drop_oldest(struct output *output)
{
    const struct chunk *oldest = &output->chunks[output->first++];
    output->cost -= oldest->size + CHUNK_OVERHEAD;
    free((void *)oldest->data);
}

void output_trim(struct output *output, uint64_t needed_from)
{
    while (output->cost > OUTPUT_HELD_BYTES &&
           output_start(output) + output->chunks[output->first].size <= needed_from)
        drop_oldest(output);
}

uint64_t output_start(const struct output *output)
{
    return output->first < output->count ? output->chunks[output->first].offset : output->end;
}

static int locate(const void *key, const void *element)
{
    uint64_t offset = *(const uint64_t *)key;
    const struct chunk *chunk = element;
    return offset < chunk->offset ? -1 : offset - chunk->offset >= chunk->size;
}

bool output_from(const struct output *output, uint64_t offset, struct chunk *out)
{
    if (output->first == output->count)
        return false;
    const struct chunk *chunk = bsearch(&offset, output->chunks + output->first,
                                        output->count - output->first, sizeof(*chunk), locate);
    if (!chunk)
        return false;
    size_t skipped = offset - chunk->offset;
    *out = (struct chunk){ chunk->source, offset, chunk->time_us, chunk->data + skipped,
                           chunk->size - skipped };
    return true;
}

void output_clear(struct output *output)
{
    while (output->first < output->count)
        drop_oldest(output);
    free(output->chunks);
    *output = (struct output){ .end = output->end };
}
