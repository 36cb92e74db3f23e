/* A file request, on a stream straight to init. Every byte from it is hostile. */
#include "base/clock.h"
#include "base/text.h"
#include "provider/entry.h"
#include "provider/native/native.h"

static const struct {
    const char *name;
    const char *other; /* the argument that is the request's other path */
    const char *length;
    const char *count; /* what the result calls the count */
    bool reading;
} verbs[FILE_VERB_COUNT] = {
    [FILE_READ] = { "read", .length = "length", .reading = true },
    [FILE_WRITE] = { "write" },
    [FILE_STAT] = { "stat", .reading = true },
    [FILE_LIST] = { "list", .length = "depth", .reading = true },
    [FILE_FIND] = { "find", "pattern", "depth", .reading = true },
    [FILE_MKDIR] = { "mkdir" },
    [FILE_REMOVE] = { "remove" },
    [FILE_COPY] = { "copy", "to", .count = "entries" },
    [FILE_MOVE] = { "move", "to" },
    [FILE_CHMOD] = { "chmod", .count = "entries" },
    [FILE_CHOWN] = { "chown", .count = "entries" },
    [FILE_REPLACE] = { "replace", .count = "replacements" },
    [FILE_WATCH] = { "watch" },
    [FILE_PACK] = { "read_tree", .reading = true },
    [FILE_UNPACK] = { "write_tree", "name", .count = "entries" },
};

struct file_stream {
    struct stream stream;
    struct target target;
    enum file_verb verb;
    struct channel channel;
    struct channel held;
    uint64_t offset;
    json_t *item;
    json_t *result;
};

static struct file_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct file_stream, stream);
}

static int describe_totals(struct file_stream *self, const struct file_totals *totals)
{
    enum file_verb verb = self->verb;
    if (verb == FILE_STAT) {
        json_decref(self->result);
        self->result = take_ptr(&self->item);
        return self->result ? 0 : -EBADMSG;
    }
    bool tree = verb == FILE_COPY || verb == FILE_UNPACK;
    int r = verbs[verb].count ? set_integer(self->result, verbs[verb].count, (int64_t)totals->count)
                              : 0;
    if (tree || verb == FILE_WRITE || verb == FILE_REPLACE)
        r |= set_integer(self->result, "bytes_written", (int64_t)totals->bytes);
    return tree ? r | set_integer(self->result, "skipped", (int64_t)totals->skipped) : r;
}

static int explain(int code, struct cloche_error *err)
{
    if (code == -EPIPE)
        return error_say(err, -ESRCH,
                         "the file operation was cut short: the sandbox stopped, or it killed the "
                         "operation, as it does when it is out of memory");
    return error_set(err, code, "talk to the sandbox");
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct file_stream *self = self_of(stream);
    struct frame frame;
    struct file_report report = { 0 };
    BEST_EFFORT(channel_flush(&self->channel));
    int r = channel_receive(&self->channel, &frame);
    if (r == 0)
        return 0;
    /* That is how a watch ends. */
    if (r == -EPIPE && self->verb == FILE_WATCH)
        report.type = FILE_DONE;
    else if (r < 0 || (r = file_report_decode(&frame, self->verb, &report)) < 0)
        return explain(r, err);
    if (report.type == GUEST_FAILED) {
        *err = report.error;
        /* These would be taken for news of the sandbox, or of its record. */
        return err->code = err->code == -ESRCH || err->code == -ESTALE ? -EIO : negative(err->code);
    }
    if (report.type == FILE_DATA) {
        *event = (struct event){
            EVENT_DATA, { SOURCE_STDOUT, self->offset, 0, report.data.data, report.data.size }
        };
        self->offset += report.data.size;
    } else if (report.type == FILE_ENTRY) {
        json_decref(self->item);
        *event = (struct event){ EVENT_ITEM, .json = self->item = entry_to_json(&report.entry) };
        r = self->item ? 0 : -ENOMEM;
    } else {
        r = describe_totals(self, &report.totals);
        *event = (struct event){ EVENT_END, .json = self->result };
    }
    return r < 0 ? explain(r, err) : 1;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    const struct channel *channel = &self_of(stream)->channel;
    return (struct pollfd){ channel->fd,
                            (short)(writing                          ? POLLOUT
                                    : channel_is_backlogged(channel) ? POLLIN | POLLOUT
                                                                     : POLLIN),
                            0 };
}

/* If init has stopped reading, it has said why. */
static int check_sent(struct file_stream *self, int code, struct cloche_error *err)
{
    struct event event;
    if (code == -EPIPE && read_event(&self->stream, &event, err) < 0)
        return negative(err->code);
    return code < 0 ? explain(code, err) : 0;
}

static int check_takes_input(const struct file_stream *self, struct cloche_error *err)
{
    return self->verb == FILE_WRITE || self->verb == FILE_UNPACK
               ? 0
               : error_say(err, -EINVAL, "this operation takes no input");
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    struct file_stream *self = self_of(stream);
    if (check_takes_input(self, err) < 0 ||
        check_sent(self, channel_flush(&self->channel), err) < 0)
        return negative(err->code);
    if (channel_is_backlogged(&self->channel))
        return 0;
    size = LESSER(size, FILE_CHUNK_BYTES);
    int r = check_sent(self, channel_send(&self->channel, FILE_DATA, data, size), err);
    return r < 0 ? r : (ssize_t)size;
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    struct file_stream *self = self_of(stream);
    int r = check_takes_input(self, err);
    return r < 0 ? r : check_sent(self, channel_send(&self->channel, FILE_END, NULL, 0), err);
}

static int begin_entry(struct stream *stream, const char *verb, const json_t *args,
                       struct cloche_error *err)
{
    struct file_stream *self = self_of(stream);
    auto_pool struct pool pool = { 0 };
    struct file_entry entry;
    if (self->verb != FILE_UNPACK || !text_equal(verb, "entry") ||
        entry_from_json(args, &pool, &entry) < 0)
        return error_say(err, -EINVAL, "this operation takes no such %s", verb);
    auto_buffer struct buffer payload = { 0 };
    file_entry_encode(&entry, &payload);
    int r = channel_wait_flush(&self->channel, self->target.cancel_fd, NO_DEADLINE);
    return check_sent(self, r < 0 ? r : channel_send_buffer(&self->channel, FILE_ENTRY, &payload),
                      err);
}

static void close_stream(struct stream *stream)
{
    struct file_stream *self = self_of(stream);
    channel_close(&self->channel);
    channel_close(&self->held);
    json_decref(self->item);
    json_decref(self->result);
    free(self);
}

static int encode(enum file_verb verb, const json_t *args, struct buffer *out)
{
    auto_pool struct pool pool = { 0 };
    auto_buffer struct buffer old_text = { 0 };
    auto_buffer struct buffer new_text = { 0 };
    BEST_EFFORT(bytes_from_json(get_member(args, "old"), &old_text));
    BEST_EFFORT(bytes_from_json(get_member(args, "new"), &new_text));
    const char *length = verbs[verb].length;
    struct file_request request = {
        .verb = verb,
        .user = get_text(args, "user"),
        .root = pool_text(&pool, get_member(args, "root")),
        .cwd = pool_text(&pool, get_member(args, "cwd")),
        .path = pool_text(&pool, get_member(args, "path")),
        .other = verbs[verb].other ? pool_text(&pool, get_member(args, verbs[verb].other)) : NULL,
        .owner = get_text(args, "owner"),
        .flags = (get_flag(args, "recursive") ? FILE_RECURSIVE : 0U) |
                 (get_flag(args, "parents") ? FILE_PARENTS : 0U) |
                 (get_flag(args, "force") ? FILE_FORCE : 0U) |
                 (get_flag(args, "follow") ? FILE_FOLLOW : 0U) |
                 (get_member(args, "mode") ? FILE_HAS_MODE : 0U),
        .mode = (uint32_t)get_integer(args, "mode", 0),
        .offset = (uint64_t)get_integer(args, "offset", 0),
        .length =
            (uint64_t)(length
                           ? get_integer(args, length,
                                         verb == FILE_LIST && !get_flag(args, "recursive") ? 1 : -1)
                           : -1),
        .old_text = { old_text.data, old_text.size },
        .new_text = { new_text.data, new_text.size },
    };
    file_request_encode(&request, out);
    return pool.failed || old_text.failed || new_text.failed ? -ENOMEM : 0;
}

int file_stream_open(const struct target *target, const char *verb, const json_t *args,
                     struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness,   write_input,
                                                   end_input,  begin_entry, close_stream };
    enum file_verb which = 0;
    while (!text_equal(verbs[which].name, verb))
        if (++which == FILE_VERB_COUNT)
            return error_say(err, -EOPNOTSUPP, "there is no file operation '%s'", verb);
    struct file_stream *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct file_stream){
        { &methods },           *target,       which,
        .channel.fd = -1,       .held.fd = -1, .offset = (uint64_t)get_integer(args, "offset", 0),
        .result = json_object()
    };
    auto_stream struct stream *stream = &self->stream;
    auto_buffer struct buffer request = { 0 };
    auto_buffer struct buffer path = { 0 };
    auto_json json_t *purpose = json_pack("{s:b}", "reading", verbs[which].reading);
    if (encode(which, args, &request) < 0 || bytes_from_json(get_member(args, "path"), &path) < 0 ||
        set_bytes(self->result, "path", path.data, path.size) < 0)
        return error_oom(err);
    int fd = keeper_fetch_stream(target, "files", purpose, &self->held, err);
    if (fd < 0)
        return fd;
    self->channel = channel_take(fd, FILE_CHUNK_BYTES);
    int r = check_sent(self, channel_send_buffer(&self->channel, FILE_REQUEST, &request), err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
