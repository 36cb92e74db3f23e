/* Keeping the head and tail of a command's output, and counting the rest. The output is hostile. */
#include "base/text.h"
#include "model/spec.h"
#include "ops/handlers.h"

struct kept {
    uint64_t head_size;
    struct buffer head; /* only when collecting: otherwise it is passed on as it comes */
    struct buffer tail; /* up to twice its limit, so that dropping from it costs little */
    struct chunk last;
    uint64_t dropped;
};

struct capture {
    struct filter filter;
    bool collect;
    uint64_t head_limit;
    uint64_t tail_limit;
    struct kept kept[2];
    json_t *result;
};

static struct capture *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct capture, filter.stream);
}

static void trim_tail(struct kept *kept, size_t keep)
{
    size_t excess = kept->tail.size - LESSER(kept->tail.size, keep);
    buffer_drop_front(&kept->tail, excess);
    kept->dropped += excess;
}

/* Cuts chunk down to what belongs to the head. */
static void absorb(struct capture *self, struct chunk *chunk)
{
    struct kept *kept = &self->kept[chunk->source == SOURCE_STDERR];
    size_t head = LESSER(chunk->size, self->head_limit - kept->head_size);
    size_t tail = LESSER(chunk->size - head, self->tail_limit);
    if (head + tail < chunk->size)
        trim_tail(kept, 0);
    else if (kept->tail.size > 2 * self->tail_limit)
        trim_tail(kept, self->tail_limit);
    kept->dropped += chunk->size - head - tail;
    buffer_add(&kept->tail, chunk->data + chunk->size - tail, tail);
    if (self->collect)
        buffer_add(&kept->head, chunk->data, head);
    kept->head_size += head;
    kept->last = *chunk;
    chunk->size = self->collect ? 0 : head;
}

/* A cut through a character would make text look like binary data. */
static void mend_cut(struct kept *kept)
{
    size_t lost = 0;
    while (lost < 3 && lost < kept->tail.size && (kept->tail.data[lost] & 0xc0) == 0x80)
        lost++;
    if (!kept->tail.size || !utf8_is_valid(kept->tail.data + lost, kept->tail.size - lost))
        return;
    for (size_t cut = 0; cut <= 3 && cut <= kept->head.size; cut++) {
        if (utf8_is_valid(kept->head.data, kept->head.size - cut)) {
            kept->head.size -= cut;
            kept->dropped += cut;
            trim_tail(kept, kept->tail.size - lost);
            return;
        }
    }
}

static int conclude(struct capture *self, json_t *result)
{
    self->result = json_incref(result);
    int64_t dropped = get_integer(result, "dropped_bytes", 0);
    int r = 0;
    for (size_t i = 0; i < ARRAY_SIZE(self->kept); i++) {
        struct kept *kept = &self->kept[i];
        trim_tail(kept, self->tail_limit);
        if (self->collect) {
            if (kept->dropped)
                mend_cut(kept);
            buffer_add(&kept->head, kept->tail.data, kept->tail.size);
            kept->tail.size = 0;
            r |= set_bytes(result, source_names[i], kept->head.data, kept->head.size);
        }
        dropped += (int64_t)kept->dropped;
        r |= kept->head.failed || kept->tail.failed ? -ENOMEM : 0;
    }
    return r | set_integer(result, "dropped_bytes", dropped);
}

static void emit_rest(struct capture *self, struct event *event)
{
    *event = (struct event){ .kind = EVENT_END, .json = self->result };
    for (size_t i = 0; i < ARRAY_SIZE(self->kept) && event->kind == EVENT_END; i++) {
        struct kept *kept = &self->kept[i];
        if (kept->tail.size == 0)
            continue;
        *event = (struct event){ .kind = EVENT_DATA, .chunk = kept->last };
        event->chunk.offset += kept->last.size - kept->tail.size;
        event->chunk.data = kept->tail.data;
        event->chunk.size = kept->tail.size;
        kept->tail.size = 0;
    }
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct capture *self = self_of(stream);
    if (!self->result) {
        int r = stream_read(self->filter.inner, event, err);
        if (r <= 0 || event->kind == EVENT_ITEM ||
            (event->kind == EVENT_DATA && event->chunk.source == SOURCE_SYSTEM))
            return r;
        /* Even an empty chunk goes out, so that the caller gets its turn during a flood. */
        if (event->kind == EVENT_DATA) {
            absorb(self, &event->chunk);
            return 1;
        }
        if (conclude(self, event->json) < 0)
            return error_oom(err);
    }
    emit_rest(self, event);
    return 1;
}

static void close_stream(struct stream *stream)
{
    struct capture *self = self_of(stream);
    stream_close(self->filter.inner);
    for (size_t i = 0; i < ARRAY_SIZE(self->kept); i++) {
        buffer_clear(&self->kept[i].head);
        buffer_clear(&self->kept[i].tail);
    }
    json_decref(self->result);
    free(self);
}

int capture_wrap(const struct request *request, struct stream **stream, struct cloche_error *err)
{
    static const struct stream_methods methods = FILTER_METHODS(read_event, close_stream);
    struct capture *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    uint64_t limit = (uint64_t)get_integer(request->args, "max_output_bytes",
                                           request->collect ? DEFAULT_MAX_OUTPUT_BYTES : 0);
    self->filter = (struct filter){ { &methods }, *stream };
    self->collect = request->collect;
    self->tail_limit = limit / 2;
    self->head_limit = limit ? limit - self->tail_limit : UINT64_MAX;
    *stream = &self->filter.stream;
    return 0;
}
