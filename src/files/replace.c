/* Replacing bytes in a stream, wherever its pieces happen to end. */
#include <string.h>

#include "files/files.h"

static int on_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct replacer *self = CONTAINER_OF(sink, struct replacer, sink);
    struct span old = self->request->old_text;
    struct buffer *pending = &self->pending;
    auto_buffer struct buffer out = { 0 };
    buffer_add(pending, data, size);
    size_t done = 0;
    int r = 0;
    for (const uint8_t *match = NULL;
         r == 0 && !pending->failed &&
         (match = memmem(pending->data + done, pending->size - done, old.data, old.size));) {
        buffer_add(&out, pending->data + done, (size_t)(match - pending->data) - done);
        buffer_add(&out, self->request->new_text.data, self->request->new_text.size);
        done = (size_t)(match - pending->data) + old.size;
        self->count++;
        if (out.size >= FILE_CHUNK_BYTES) {
            r = self->next->data(self->next, out.data, out.size, err);
            out.size = 0;
        }
    }
    size_t safe = GREATER(done, pending->size - LESSER(pending->size, old.size - 1));
    buffer_add(&out, pending->data + done, safe - done);
    buffer_drop_front(pending, safe);
    return r < 0                           ? r
           : out.failed || pending->failed ? error_oom(err)
                                           : self->next->data(self->next, out.data, out.size, err);
}

int replacer_init(struct replacer *self, const struct file_request *request, struct sink *next,
                  struct cloche_error *err)
{
    *self = (struct replacer){ { .data = on_data }, request, next };
    return request->old_text.size ? 0 : error_invalid(err, "old", "the text to replace is empty");
}

int replacer_finish(struct replacer *self, struct cloche_error *err)
{
    return self->next->data(self->next, self->pending.data, self->pending.size, err);
}

void replacer_clear(struct replacer *self)
{
    buffer_clear(&self->pending);
}
