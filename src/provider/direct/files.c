/* A file operation as a stream, for a driver that takes all of its input at once and answers at
 * once. Bytes are under "content": in the arguments, the result, or each of a tree's "items". */
#include "base/text.h"
#include "provider/direct/direct.h"
#include "provider/file_call.h"

#define MAX_INPUT_BYTES (64 * MIB)

struct file_call {
    struct stream stream;
    struct target target;
    char operation[32];
    enum file_verb verb;
    json_t *args;
    json_t *filling; /* what gets bytes, as its content. Borrowed */
    struct buffer bytes;
    uint64_t input_bytes;
    bool ended;
    json_t *result;
    json_t *items;
    size_t next_item;
    const json_t *pouring; /* what has content still to give */
};

static struct file_call *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct file_call, stream);
}

static int seal(struct file_call *self, struct cloche_error *err)
{
    int r = self->bytes.failed ? -ENOMEM
            : self->filling    ? set_member(self->filling, "content",
                                            bytes_to_json(self->bytes.data, self->bytes.size))
                               : 0;
    self->bytes.size = 0;
    self->filling = NULL;
    return r < 0 ? error_oom(err) : 0;
}

static int perform(struct file_call *self, struct cloche_error *err)
{
    if (seal(self, err) < 0 ||
        driver_intercept(&self->target, self->operation, self->args, err) < 0 ||
        driver_perform(&self->target, self->operation, self->args, &self->result, err) < 0)
        return negative(err->code);
    self->items = json_incref(get_member(self->result, "items"));
    json_object_del(self->result, "items");
    self->pouring = self->result;
    return 0;
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct file_call *self = self_of(stream);
    if (!self->ended || (!self->result && perform(self, err) < 0))
        return self->ended ? negative(err->code) : 0;
    const json_t *content = get_member(take_ptr(&self->pouring), "content");
    self->bytes.size = 0;
    if (content && bytes_from_json(content, &self->bytes) < 0)
        return error_say(err, -EBADMSG,
                         "the provider's content is neither text nor {\"base64\": ...}");
    json_t *item = json_array_get(self->items, self->next_item);
    if (self->bytes.size > 0) {
        *event = (struct event){ EVENT_DATA,
                                 { SOURCE_STDOUT, (uint64_t)get_integer(self->args, "offset", 0), 0,
                                   self->bytes.data, self->bytes.size } };
    } else if (item) {
        *event = (struct event){ EVENT_ITEM, .json = item };
        self->pouring = item;
        self->next_item++;
    } else {
        json_object_del(self->result, "content");
        *event = (struct event){ EVENT_END, .json = self->result };
    }
    return 1;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)stream;
    (void)writing;
    return (struct pollfd){ .fd = -1 };
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    struct file_call *self = self_of(stream);
    if (!self->filling)
        return error_say(err, -EINVAL, "this operation takes no input");
    self->input_bytes += size;
    if (self->input_bytes > MAX_INPUT_BYTES)
        return error_say(err, -EFBIG, "the %s provider takes up to 64 MiB in one call",
                         self->target.provider->name);
    buffer_add(&self->bytes, data, size);
    return (ssize_t)size;
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    struct file_call *self = self_of(stream);
    self->ended = true;
    return file_verb_takes_input(self->verb)
               ? 0
               : error_say(err, -EINVAL, "this operation takes no input");
}

static int begin_entry(struct stream *stream, const char *verb, const json_t *args,
                       struct cloche_error *err)
{
    struct file_call *self = self_of(stream);
    if (self->verb != FILE_UNPACK || !text_equal(verb, "entry"))
        return error_say(err, -EINVAL, "this operation takes no such %s", verb);
    json_t *entry = json_deep_copy(args);
    if (seal(self, err) < 0 || add_item(member_or_new(self->args, "items", json_array), entry) < 0)
        return error_oom(err);
    self->filling = text_equal(get_text(entry, "type"), "file") ? entry : NULL;
    return 0;
}

static void close_stream(struct stream *stream)
{
    struct file_call *self = self_of(stream);
    json_decref(self->args);
    json_decref(self->result);
    json_decref(self->items);
    buffer_clear(&self->bytes);
    free(self);
}

int direct_files(const struct target *target, const char *operation, const json_t *args,
                 struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness,   write_input,
                                                   end_input,  begin_entry, close_stream };
    enum file_verb verb = 0;
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (file_verb_find(text_after(operation, "file."), &verb, err) < 0 ||
        ledger_use(target, file_verb_only_reads(verb) ? ~IN_STATE(PAUSED) : WHILE_AWAKE, &ledger,
                   err) < 0)
        return negative(err->code);
    struct file_call *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct file_call){ { &methods },
                                *target,
                                .verb = verb,
                                .args = json_copy((json_t *)args),
                                .ended = !file_verb_takes_input(verb) };
    BEST_EFFORT(text_format(self->operation, sizeof(self->operation), "%s", operation));
    self->filling = verb == FILE_WRITE ? self->args : NULL;
    *out = &self->stream;
    return 0;
}
