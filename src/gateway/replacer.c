/* Replacing strings in a stream. */
#include "gateway/replacer.h"

#include "base/text.h"

#define MAX_GROWTH_BYTES (2 * MIB)
/* What events, lines, words and JSON values end with. */
#define SEPARATORS "\r\n\t \"]}"
enum { REACH_STEP = 64 };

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
    for (const char *at = from; *at; at++)
        self->holds[(uint8_t)*at] = true;
    self->reach = GREATER(self->reach, (strlen(from) / REACH_STEP + 1) * REACH_STEP);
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

static const struct pattern *match(const struct patterns *self, const uint8_t *data, size_t size)
{
    const struct pattern *best = NULL;
    for (const struct pattern *each = self->items; each < self->items + self->count; each++)
        if (each->length <= size && (!best || each->length > best->length) &&
            memcmp(each->from, data, each->length) == 0)
            best = each;
    return best;
}

/* Where the end that must wait for more begins. If that depended on whether it is the start of a
 * pattern, a sandbox could have its guesses echoed and learn a secret byte by byte. */
static size_t find_cut(const struct patterns *self, const uint8_t *data, size_t size)
{
    size_t cut = size;
    while (cut > 0 && size - cut < self->reach &&
           (self->holds[data[cut - 1]] || !strchr(SEPARATORS, data[cut - 1])))
        cut--;
    return cut;
}

/* Returns how much it has dealt with. */
static size_t replace(const struct patterns *self, const uint8_t *data, size_t size, bool last,
                      struct buffer *out)
{
    size_t limit = out->size + size + MAX_GROWTH_BYTES;
    size_t copied = 0;
    size_t at = 0;
    for (size_t cut = last ? size : find_cut(self, data, size); at < cut && !out->failed;) {
        const struct pattern *found =
            self->starts[data[at]] ? match(self, data + at, size - at) : NULL;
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
