/* A command, as its keeper reports it. The first event is the command as it started. */
#include <signal.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "model/result.h"
#include "provider/native/native.h"

struct command_stream {
    struct stream stream;
    struct target target;
    struct channel channel;
    json_t *command;
    bool announced;
    int64_t started_ms;
    json_t *result;
    int stdin_fd;
};

static struct command_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct command_stream, stream);
}

static int end_without_keeper(struct command_stream *self, struct cloche_error *err)
{
    struct outcome outcome = { .signal = SIGKILL,
                               .duration_ms = clock_now_ms() - self->started_ms,
                               .sandbox_stopping = "its keeper was killed" };
    self->result = json_copy(self->command);
    if (result_describe(&outcome, self->result) < 0 ||
        set_text(self->result, "state", "finished") < 0)
        return error_oom(err);
    return 0;
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct command_stream *self = self_of(stream);
    if (!self->announced) {
        self->announced = true;
        *event = (struct event){ .kind = EVENT_ITEM, .json = self->command };
        return 1;
    }
    struct frame frame;
    int r = channel_receive(&self->channel, &frame);
    if (r == 0)
        return 0;
    if (r > 0 && frame.type == RPC_OUTPUT) {
        event->kind = EVENT_DATA;
        return rpc_read_chunk(&frame, &event->chunk, err) < 0 ? negative(err->code) : 1;
    }
    if (r > 0)
        r = rpc_read_json(&frame, &self->result, err);
    else
        r = r == -EPIPE ? end_without_keeper(self, err) : keeper_lost(r, err);
    *event = (struct event){ .kind = EVENT_END, .json = self->result };
    return r < 0 ? r : 1;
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
    json_decref(self->command);
    json_decref(self->result);
    free(self);
}

int command_stream_take(const struct target *target, struct channel *channel, struct stream **out,
                        struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness, write_input,
                                                   end_input,  control,   close_stream };
    struct command_stream *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct command_stream){ .stream.methods = &methods,
                                     .target = *target,
                                     .channel = *channel,
                                     .started_ms = clock_now_ms(),
                                     .stdin_fd = -1 };
    auto_stream struct stream *stream = &self->stream;
    *channel = channel_take(-1, 0);
    int r = keeper_await_reply(&self->channel, target->cancel_fd, &self->command, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
