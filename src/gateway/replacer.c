/* Replacing strings in a stream. */
#include "gateway/replacer.h"

#include "base/text.h"

#define MAX_GROWTH_BYTES (2 * MIB)

void patterns_add(struct patterns *self, const char *from, const char *to)
{
    for (size_t i = 0; from && i < self->count; i++)
        if (text_equal(self->items[i].from, from))
            return;
    auto_free char *from_copy = from && *from ? strdup(from) : NULL;
    auto_free char *to_copy = to ? strdup(to) : NULL;
    struct pattern *items =
        from_copy && to_copy ? reallocarray(self->items, self->count + 1, sizeof(*items)) : NULL;
    self->failed |= !items;
    if (!items)
        return;
    self->items = items;
    self->starts[(uint8_t)*from] = true;
    items[self->count++] =
        (struct pattern){ take_ptr(&from_copy), strlen(from), take_ptr(&to_copy) };
}

void patterns_clear(struct patterns *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->items[i].from);
        free(self->items[i].to);
    }
    free(self->items);
    *self = (struct patterns){ 0 };
}

/* Sets *undecided if more bytes could make a longer one match. */
static const struct pattern *match(const struct patterns *self, const uint8_t *data, size_t size,
                                   bool *undecided)
{
    const struct pattern *best = NULL;
    for (const struct pattern *each = self->items; each < self->items + self->count; each++) {
        if (memcmp(each->from, data, LESSER(each->length, size)) != 0)
            continue;
        *undecided |= each->length > size;
        if (each->length <= size && (!best || each->length > best->length))
            best = each;
    }
    return best;
}

/* Returns how much it has dealt with. */
static size_t replace(const struct patterns *self, const uint8_t *data, size_t size, bool last,
                      struct buffer *out)
{
    size_t limit = out->size + size + MAX_GROWTH_BYTES;
    size_t copied = 0;
    size_t at = 0;
    while (at < size && !out->failed) {
        bool undecided = false;
        const struct pattern *found =
            self->starts[data[at]] ? match(self, data + at, size - at, &undecided) : NULL;
        if (undecided && !last)
            break;
        if (found) {
            buffer_add(out, data + copied, at - copied);
            buffer_add_text(out, found->to);
            out->failed |= out->size > limit;
            copied = at + found->length;
        }
        at = found ? copied : at + 1;
    }
    if (at > copied)
        buffer_add(out, data + copied, at - copied);
    out->failed |= self->failed;
    return at;
}

void replace_all(const struct patterns *self, const void *data, size_t size, struct buffer *out)
{
    replace(self, data, size, true, out);
}

void replace_piece(const struct patterns *self, struct buffer *held, const void *data, size_t size,
                   bool last, struct buffer *out)
{
    buffer_add(held, data, size);
    out->failed |= held->failed;
    if (held->size > 0)
        buffer_drop_front(held, replace(self, held->data, held->size, last, out));
}
