/* A file request, on a stream straight to init. Every byte from it is hostile. */
#include "base/clock.h"
#include "base/text.h"
#include "provider/entry.h"
#include "provider/file_call.h"
#include "provider/native/native.h"

struct file_stream {
    struct stream stream;
    struct target target;
    enum file_verb verb;
    struct channel channel;
    struct channel held;
    uint64_t offset;
    json_t *subject; /* {path} */
    json_t *item;
    json_t *result;
};

static struct file_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct file_stream, stream);
}

static int describe_totals(struct file_stream *self, const struct file_totals *totals)
{
    self->result = self->verb == FILE_STAT ? take_ptr(&self->item)
                                           : file_result_to_json(self->verb, self->subject, totals);
    return self->result ? 0 : -EBADMSG;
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
    return file_verb_takes_input(self->verb)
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
    json_decref(self->subject);
    json_decref(self->item);
    json_decref(self->result);
    free(self);
}

int file_stream_open(const struct target *target, const char *verb, const json_t *args,
                     struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness,   write_input,
                                                   end_input,  begin_entry, close_stream };
    enum file_verb which = 0;
    if (file_verb_find(verb, &which, err) < 0)
        return negative(err->code);
    struct file_stream *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct file_stream){ { &methods },
                                  *target,
                                  which,
                                  .channel.fd = -1,
                                  .held.fd = -1,
                                  .offset = (uint64_t)get_integer(args, "offset", 0),
                                  .subject = json_pack("{s:O}", "path", get_member(args, "path")) };
    auto_stream struct stream *stream = &self->stream;
    auto_buffer struct buffer request = { 0 };
    auto_pool struct pool pool = { 0 };
    auto_json json_t *purpose = json_pack("{s:b,s:b}", "reading", file_verb_only_reads(which),
                                          "passive", get_flag(args, "passive"));
    struct file_request wanted;
    file_request_from_json(which, args, &pool, &wanted);
    file_request_encode(&wanted, &request);
    if (pool.failed || !self->subject)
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
