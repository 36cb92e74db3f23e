/* A command's output and result. The first event is the command as it stands.
 *
 * The keeper has the newest output of a running command. For anything older the stream goes to the
 * log, and back to the keeper when it has caught up. */
#include <inttypes.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "provider/native/native.h"

enum { START_GRACE_MS = 1000 };

/* What to do about output that is kept nowhere any more. */
enum gaps { GAPS_FAIL, GAPS_SKIP_FIRST, GAPS_SKIP_ALL };

struct command_stream {
    struct stream stream;
    struct target target;
    struct channel channel; /* closed while the log is being read */
    json_t *command;
    bool announced;
    json_t *result; /* once the command is known to have ended */
    int stdin_fd;

    uint64_t offset;
    enum gaps gaps;
    uint64_t dropped;
    int folder_fd;
    struct journal_reader log;
    bool stalled; /* the log had nothing that the keeper lacked */
};

static struct command_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct command_stream, stream);
}

static int pass_gap(struct command_stream *self, uint64_t next, struct cloche_error *err)
{
    if (next <= self->offset)
        return 0;
    if (self->gaps == GAPS_FAIL)
        return error_say(err, -ERANGE,
                         "the output at offset %" PRIu64
                         " is no longer kept; it goes on at offset %" PRIu64,
                         self->offset, next);
    self->dropped += next - self->offset;
    self->offset = next;
    return 0;
}

static int deliver(struct command_stream *self, struct event *event, struct cloche_error *err)
{
    struct chunk *chunk = &event->chunk;
    event->kind = EVENT_DATA;
    if (chunk->source == SOURCE_SYSTEM)
        return 1;
    int r = pass_gap(self, chunk->offset, err);
    if (r < 0)
        return r;
    size_t seen = self->offset - chunk->offset;
    *chunk = (struct chunk){ chunk->source, self->offset, chunk->time_us, chunk->data + seen,
                             chunk->size - seen };
    self->offset += chunk->size;
    self->stalled = false;
    if (self->gaps == GAPS_SKIP_FIRST)
        self->gaps = GAPS_FAIL;
    return 1;
}

static int conclude(struct command_stream *self, struct event *event, struct cloche_error *err)
{
    int r = pass_gap(self, (uint64_t)get_integer(self->result, "output_bytes", 0), err);
    if (r == 0 && set_integer(self->result, "dropped_bytes", (int64_t)self->dropped) < 0)
        return error_oom(err);
    *event = (struct event){ .kind = EVENT_END, .json = self->result };
    return r < 0 ? r : 1;
}

static int give_up(struct command_stream *self, struct cloche_error *err)
{
    self->result = json_copy(self->command);
    return history_mark_lost(self->result) < 0 ? error_oom(err) : 0;
}

/* Attaches to the running command, or else finds how it ended. */
static int locate(struct command_stream *self, const char *id, struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:s,s:I,s:b}", "command", id, "offset",
                                       (json_int_t)self->offset, "skip", self->stalled);
    auto_json json_t *command = NULL;
    int r = args ? keeper_ask(&self->target, "attach", args, &self->channel, err) : error_oom(err);
    if (r == 0)
        r = keeper_await_reply(&self->channel, &self->target, &command, err);
    if (r == -ENOENT || r == -ESRCH) {
        channel_close(&self->channel);
        r = history_find(&self->target, id, &self->result, err);
        if (r == -ENOENT && self->command)
            r = give_up(self, err);
    }
    if (r == 0 && !self->command)
        self->command = command ? take_ptr(&command) : json_copy(self->result);
    return r;
}

/* Returns whether the log has the next chunk. */
static bool read_log(struct command_stream *self, struct chunk *out)
{
    uint64_t number = strtoull(get_text(self->command, "id"), NULL, 16);
    uint64_t end = (uint64_t)get_integer(self->result, "output_bytes", INT64_MAX);
    if (self->offset >= end)
        return false;
    if (self->folder_fd < 0)
        self->folder_fd = folder_open(&self->target);
    struct journal_entry entry;
    for (int r = self->log.name ? 1 : -ERANGE; r > 0 || r == -ERANGE;) {
        if (r == -ERANGE) {
            journal_reader_close(&self->log);
            if (journal_seek(&self->log, self->folder_fd, JOURNAL_LOG, JOURNAL_OLDEST) < 0)
                break;
        }
        r = journal_read(&self->log, &entry);
        if (r > 0 && entry.command == number &&
            entry.chunk.offset + entry.chunk.size > self->offset) {
            *out = entry.chunk;
            return entry.chunk.offset < end;
        }
    }
    return false;
}

/* Returns 0 with the channel closed if the stream must go to the log. */
static int read_keeper(struct command_stream *self, struct event *event, struct cloche_error *err)
{
    struct frame frame;
    int r = channel_receive(&self->channel, &frame);
    if (r == 0)
        return 0;
    if (r > 0 && frame.type == RPC_OUTPUT)
        return rpc_read_chunk(&frame, &event->chunk, err) < 0 ? negative(err->code)
                                                              : deliver(self, event, err);
    r = r == -EPIPE ? give_up(self, err)
        : r < 0     ? keeper_lost(r, err)
                    : rpc_read_json(&frame, &self->result, err);
    if (r == -ERANGE)
        channel_close(&self->channel);
    return r == -ERANGE ? 0 : r < 0 ? r : conclude(self, event, err);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct command_stream *self = self_of(stream);
    if (!self->announced) {
        self->announced = true;
        *event = (struct event){ .kind = EVENT_ITEM, .json = self->command };
        return 1;
    }
    for (;;) {
        int r = self->channel.fd >= 0 ? read_keeper(self, event, err) : 0;
        if (r != 0 || self->channel.fd >= 0)
            return r;
        if (read_log(self, &event->chunk))
            return deliver(self, event, err);
        if (self->result)
            return conclude(self, event, err);
        r = locate(self, get_text(self->command, "id"), err);
        self->stalled = true;
        if (r < 0)
            return r;
    }
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    const struct command_stream *self = self_of(stream);
    return writing ? (struct pollfd){ self->stdin_fd, POLLOUT, 0 }
                   : (struct pollfd){ self->channel.fd, POLLIN, 0 };
}

static json_t *address(const struct command_stream *self, const json_t *args)
{
    auto_json json_t *addressed = args ? json_copy((json_t *)args) : json_object();
    return set_text(addressed, "command", get_text(self->command, "id")) < 0 ? NULL
                                                                             : take_ptr(&addressed);
}

static int refuse_input(struct cloche_error *err)
{
    return error_typed(err, -EPIPE, "stdin_closed", "the command takes no more input");
}

static int open_stdin(struct command_stream *self, struct cloche_error *err)
{
    if (self->stdin_fd >= 0)
        return 0;
    auto_json json_t *args = address(self, NULL);
    auto_channel struct channel held = channel_take(-1, 0);
    int fd = args ? keeper_fetch_stream(&self->target, "stdin", args, &held, err) : error_oom(err);
    if (fd < 0)
        return fd == -ENOENT || fd == -ESRCH ? refuse_input(err) : fd;
    self->stdin_fd = fd;
    return 0;
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    struct command_stream *self = self_of(stream);
    int r = open_stdin(self, err);
    if (r < 0)
        return r;
    ssize_t sent = send(self->stdin_fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent >= 0 ? sent : errno == EAGAIN ? 0 : refuse_input(err);
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    struct command_stream *self = self_of(stream);
    int r = open_stdin(self, err);
    if (r == 0)
        shutdown(self->stdin_fd, SHUT_WR);
    return r == -EPIPE ? 0 : r;
}

static int control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err)
{
    struct command_stream *self = self_of(stream);
    auto_json json_t *addressed = address(self, args);
    return addressed ? keeper_call(&self->target, verb, addressed, NULL, err) : error_oom(err);
}

static void close_stream(struct stream *stream)
{
    struct command_stream *self = self_of(stream);
    channel_close(&self->channel);
    close_fd(&self->stdin_fd);
    journal_reader_close(&self->log);
    close_fd(&self->folder_fd);
    json_decref(self->command);
    json_decref(self->result);
    free(self);
}

static struct stream *make(const struct target *target)
{
    static const struct stream_methods methods = { read_event, readiness, write_input,
                                                   end_input,  control,   close_stream };
    struct command_stream *self = calloc(1, sizeof(*self));
    if (!self)
        return NULL;
    *self = (struct command_stream){ .stream.methods = &methods,
                                     .target = *target,
                                     .channel.fd = -1,
                                     .stdin_fd = -1,
                                     .folder_fd = -1 };
    return &self->stream;
}

int command_stream_take(const struct target *target, struct channel *channel, struct stream **out,
                        struct cloche_error *err)
{
    auto_stream struct stream *stream = make(target);
    if (!stream)
        return error_oom(err);
    struct command_stream *self = self_of(stream);
    self->channel = *channel;
    *channel = channel_take(-1, 0);
    int r = keeper_await_reply(&self->channel, target, &self->command, err);
    /* It is starting anyway, and a caller that has no stream could not end it. */
    struct target patient = *target;
    patient.cancel_fd = -1;
    patient.deadline = deadline_after(START_GRACE_MS);
    struct cloche_error ignored;
    if (r == -ECANCELED &&
        keeper_await_reply(&self->channel, &patient, &self->command, &ignored) == 0)
        r = 0;
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}

int command_stream_attach(const struct target *target, const json_t *args, struct stream **out,
                          struct cloche_error *err)
{
    auto_stream struct stream *stream = make(target);
    if (!stream)
        return error_oom(err);
    struct command_stream *self = self_of(stream);
    self->offset = (uint64_t)get_integer(args, "offset", 0);
    self->gaps = get_flag(args, "skip_gaps")  ? GAPS_SKIP_ALL
                 : get_member(args, "offset") ? GAPS_FAIL
                                              : GAPS_SKIP_FIRST;
    int r = locate(self, get_text(args, "command"), err);
    int64_t end = get_integer(self->result, "output_bytes", INT64_MAX);
    if (r == 0 && self->offset > (uint64_t)end)
        return error_invalid(
            err, "offset", "offset %" PRIu64 " is past the end of the output, which is at %" PRId64,
            self->offset, end);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
