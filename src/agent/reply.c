/* Putting a model's reply together from its pieces. */
#include "agent/model.h"

void reply_clear(struct reply *self)
{
    buffer_clear(&self->text);
    for (size_t i = 0; i < self->call_count; i++)
        buffer_clear(&self->calls[i].arguments);
    json_decref(self->thinking);
    buffer_clear(&self->thought);
    buffer_clear(&self->signature);
    json_decref(self->error);
    *self = (struct reply){ 0 };
}

void reply_add_text(struct buffer *to, const json_t *object, const char *key)
{
    if (get_text(object, key))
        buffer_add_text(to, get_text(object, key));
}

struct tool_call *reply_find_call(struct reply *self, int64_t index)
{
    for (size_t i = self->call_count; i-- > 0;)
        if (self->calls[i].index == index)
            return &self->calls[i];
    return NULL;
}

int reply_add_call(struct reply *self, int64_t index, const char *id, const char *name,
                   struct cloche_error *err)
{
    if (self->call_count == MAX_TOOL_CALLS)
        return error_say(err, -E2BIG, "the model made more than %d tool calls at once",
                         MAX_TOOL_CALLS);
    struct tool_call *call = &self->calls[self->call_count++];
    call->index = index;
    text_printable(call->id, sizeof(call->id), id ? id : "", id ? strlen(id) : 0);
    text_printable(call->name, sizeof(call->name), name ? name : "", name ? strlen(name) : 0);
    return 0;
}

static int extend(struct reply *self, const char *key, struct buffer *more)
{
    json_t *block = json_array_get(self->thinking, json_array_size(self->thinking) - 1);
    const char *before = get_text(block, key);
    int r = block && (more->size || more->failed)
                ? set_member(block, key, json_pack("s+", before ? before : "", buffer_text(more)))
                : 0;
    self->thinking_bytes += more->size;
    more->size = 0;
    return r;
}

int reply_close_thought(struct reply *self)
{
    return extend(self, "thinking", &self->thought) | extend(self, "signature", &self->signature);
}

int reply_open_thought(struct reply *self, const json_t *block)
{
    int r = reply_close_thought(self);
    self->thinking = self->thinking ? self->thinking : json_array();
    self->thinking_bytes += json_dumpb(block, NULL, 0, JSON_COMPACT);
    return r | add_item(self->thinking, json_deep_copy(block));
}

size_t reply_size(const struct reply *self)
{
    size_t size =
        self->text.size + self->thinking_bytes + self->thought.size + self->signature.size;
    for (size_t i = 0; i < self->call_count; i++)
        size += self->calls[i].arguments.size;
    return size;
}

int64_t get_tokens(const json_t *usage, const char *key, int64_t fallback)
{
    int64_t count = get_integer(usage, key, -1);
    return count < 0 ? fallback : LESSER(count, INT32_MAX);
}
