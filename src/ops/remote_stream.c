/* A stream of a server's, by way of cloche-remote. Closing it ends what a local one would end. */
#include "base/clock.h"
#include "base/text.h"
#include "ops/handlers.h"
#include "rpc/remote.h"

struct remote_stream {
    struct stream stream;
    struct call call;
    const struct operation *operation;
    struct channel channel;
    json_t *command; /* the first event, if it is a command's */
    bool announced;
    json_t *json;
};

static struct remote_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct remote_stream, stream);
}

/* Input and signals travel as command.* operations, against which a computer is sealed. */
static bool is_sealed(const struct operation *operation)
{
    return operation->commands && operation->scope == SCOPE_SESSION;
}

static int refuse_input(struct cloche_error *err)
{
    return error_say(err, -EOPNOTSUPP,
                     "through a server, a session's command takes its input only all at once; pipe "
                     "it in or give it as stdin, or use the route's WebSocket");
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct remote_stream *self = self_of(stream);
    if (self->command && !self->announced) {
        self->announced = true;
        *event = (struct event){ EVENT_ITEM, .json = self->command };
        return 1;
    }
    struct frame frame;
    if (channel_flush(&self->channel) < 0)
        buffer_clear(&self->channel.out);
    int r = channel_receive(&self->channel, &frame);
    if (r <= 0)
        return r < 0 ? remote_lost(r, err) : 0;
    json_decref(take_ptr(&self->json));
    r = frame.type == RPC_OUTPUT ? rpc_read_chunk(&frame, &event->chunk, err)
                                 : rpc_read_json(&frame, &self->json, err);
    event->kind = frame.type == RPC_OUTPUT ? EVENT_DATA
                  : frame.type == RPC_ITEM ? EVENT_ITEM
                                           : EVENT_END;
    event->json = self->json;
    return r < 0 ? r : 1;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    const struct channel *channel = &self_of(stream)->channel;
    bool sending = writing || channel_is_backlogged(channel);
    return (struct pollfd){ channel->fd,
                            (short)((writing ? 0 : POLLIN) | (sending ? POLLOUT : 0)) };
}

/* An upload that is no longer read has failed, and the next event says why. */
static int check_sent(struct remote_stream *self, int code, struct cloche_error *err)
{
    if (code != -EPIPE)
        return code < 0 ? remote_lost(code, err) : 0;
    buffer_clear(&self->channel.out);
    if (self->command)
        return error_typed(err, -EPIPE, "stdin_closed", "the command takes no more input");
    int r = stream_finish(&self->stream, self->call.cancel_fd, NULL, err);
    return r < 0 ? r : remote_lost(code, err);
}

static int send_input(struct remote_stream *self, uint32_t type, const void *data, size_t size,
                      struct cloche_error *err)
{
    if (is_sealed(self->operation))
        return type == REMOTE_END_INPUT ? 0 : refuse_input(err);
    return self->command || self->operation->cargo
               ? check_sent(self, channel_send(&self->channel, type, data, size), err)
               : error_say(err, -EINVAL, "this operation takes no input");
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    struct remote_stream *self = self_of(stream);
    int r = check_sent(self, channel_flush(&self->channel), err);
    if (r < 0 || channel_is_backlogged(&self->channel))
        return r;
    size = LESSER(size, REMOTE_MAX_INPUT_BYTES);
    r = send_input(self, REMOTE_INPUT, data, size, err);
    return r < 0 ? r : (ssize_t)size;
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    int r = send_input(self_of(stream), REMOTE_END_INPUT, NULL, 0, err);
    return r == -EPIPE && self_of(stream)->command ? 0 : r;
}

static int send_entry(struct remote_stream *self, const json_t *entry, struct cloche_error *err)
{
    int r = channel_wait_flush(&self->channel, self->call.cancel_fd, NO_DEADLINE);
    return check_sent(self, r < 0 ? r : rpc_send_json(&self->channel, RPC_ITEM, entry), err);
}

/* A signal is a call of its own, so that it does not wait behind input. */
static int control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err)
{
    struct remote_stream *self = self_of(stream);
    if (self->operation->cargo == CARGO_TREE_IN && text_equal(verb, "entry"))
        return send_entry(self, args, err);
    if (!self->command)
        return error_say(err, -EINVAL, "this operation is not a command");
    if (is_sealed(self->operation))
        return error_say(err, -EOPNOTSUPP, "through a server, a session's command takes no %s",
                         verb);
    auto_json json_t *addressed =
        json_pack("{s:O,s:O}", "sandbox", get_member(self->command, "sandbox"), "command",
                  get_member(self->command, "id"));
    auto_json json_t *done = NULL;
    char name[32];
    snprintf(name, sizeof(name), "command.%s", verb);
    return json_object_update(addressed, (json_t *)args) < 0
               ? error_oom(err)
               : ops_call(&self->call, name, addressed, &done, err);
}

static void close_stream(struct stream *stream)
{
    struct remote_stream *self = self_of(stream);
    channel_close(&self->channel);
    json_decref(self->command);
    json_decref(self->json);
    free(self);
}

STREAM_HANDLER(remote_open)
{
    static const struct stream_methods methods = { read_event, readiness, write_input,
                                                   end_input,  control,   close_stream };
    const struct operation *operation = request->operation;
    if (request->collect && operation->cargo == CARGO_TREE_IN)
        return error_invalid(err, "operation", "%s takes its input as a stream", operation->name);
    if (is_sealed(operation) && get_flag(request->args, "open_stdin"))
        return refuse_input(err);
    struct remote_stream *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct remote_stream){ { &methods }, *request->call, operation, .channel.fd = -1 };
    auto_stream struct stream *stream = &self->stream;
    struct frame first;
    int r = remote_ask(request, true, &self->channel, &first, err);
    if (r == 0 && first.type != REMOTE_ALIVE)
        r = rpc_read_json(&first, &self->command, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
