/* A command over a WebSocket. Binary messages are its input and output. Text messages are JSON,
 * with a type: resize, signal or close_stdin from the client, and command, end or error from the
 * server. A duplex operation has binary messages alone. */
#include <signal.h>
#include <sys/socket.h>
#include <wslay/wslay.h>

#include "base/clock.h"
#include "base/text.h"
#include "server/rest/internal.h"

enum { MAX_MESSAGE_BYTES = 1 << 20, MAX_QUEUED = 64 };

struct terminal {
    struct errand *errand;
    wslay_event_context_ptr socket;
    int fd;
    struct buffer *early;
    struct buffer input; /* nothing more is read while the command has yet to take this */
    bool input_ending;
    json_t *command;
    bool over;
    int64_t heard_ms;
};

static ssize_t explain_failure(wslay_event_context_ptr socket, ssize_t count)
{
    wslay_event_set_error(socket, count < 0 && errno == EAGAIN ? WSLAY_ERR_WOULDBLOCK
                                                               : WSLAY_ERR_CALLBACK_FAILURE);
    return -1;
}

/* Each ping and each bad message is answered, so a client that does not read is not read either. */
static bool is_full(const struct terminal *self)
{
    return self->input.size > 0 || wslay_event_get_queued_msg_count(self->socket) > MAX_QUEUED;
}

static ssize_t receive(wslay_event_context_ptr socket, uint8_t *out, size_t size, int flags,
                       void *context)
{
    (void)flags;
    struct terminal *self = context;
    size_t early = LESSER(size, self->early->size);
    if (early > 0) {
        memcpy(out, self->early->data, early);
        buffer_drop_front(self->early, early);
        return (ssize_t)early;
    }
    errno = EAGAIN;
    ssize_t got = is_full(self) ? -1 : recv(self->fd, out, size, 0);
    self->heard_ms = got > 0 ? clock_now_ms() : self->heard_ms;
    return got > 0 ? got : explain_failure(socket, got);
}

static ssize_t transmit(wslay_event_context_ptr socket, const uint8_t *data, size_t size, int flags,
                        void *context)
{
    const struct terminal *self = context;
    ssize_t sent =
        send(self->fd, data, size, MSG_NOSIGNAL | (flags & WSLAY_MSG_MORE ? MSG_MORE : 0));
    return sent >= 0 ? sent : explain_failure(socket, sent);
}

static void queue(const struct terminal *self, uint8_t opcode, const void *data, size_t size)
{
    wslay_event_queue_msg(self->socket, &(struct wslay_event_msg){ opcode, data, size });
}

static void say(const struct terminal *self, const char *type, const char *key, const json_t *value)
{
    auto_json json_t *message = json_pack("{s:s,s:O}", "type", type, key, value);
    auto_buffer struct buffer text = { 0 };
    json_write(message, &text);
    if (!text.failed && !self->errand->operation->duplex)
        queue(self, WSLAY_TEXT_FRAME, text.data, text.size);
}

static void complain(const struct terminal *self, const struct cloche_error *error)
{
    auto_json json_t *problem = problem_describe(self->errand->visit, error);
    say(self, "error", "error", problem);
}

static void hang_up(struct terminal *self, uint16_t code)
{
    self->over = true;
    wslay_event_queue_close(self->socket, code, NULL, 0);
}

/* It goes the way of any other call, so that the same rules check it. */
static int obey(struct terminal *self, const uint8_t *text, size_t size, struct cloche_error *err)
{
    auto_json json_t *args = NULL;
    auto_json json_t *done = NULL;
    if (json_read_bounded(text, size, &args, err) < 0)
        return error_advise(err, "send input as a binary message");
    static const char *const types[] = { "resize", "signal", "close_stdin", NULL };
    int type = text_index(types, get_text(args, "type"));
    if (type < 0)
        return error_invalid(err, "type", "type: use resize, signal or close_stdin");
    self->input_ending |= !types[type + 1];
    char name[32];
    snprintf(name, sizeof(name), "command.%s", types[type]);
    json_object_del(args, "type");
    if (set_text(args, "sandbox", get_text(self->command, "sandbox")) < 0 ||
        set_text(args, "command", get_text(self->command, "id")) < 0)
        return error_oom(err);
    /* Nothing but its own stream reaches a session's command. */
    if (types[type + 1] && self->errand->operation->scope != SCOPE_SANDBOX)
        return ops_control(self->errand->stream, name, args, err);
    return types[type + 1] ? ops_call(&self->errand->visit->call, name, args, &done, err) : 0;
}

static void on_message(wslay_event_context_ptr socket,
                       const struct wslay_event_on_msg_recv_arg *message, void *context)
{
    (void)socket;
    struct terminal *self = context;
    struct cloche_error error;
    if (message->opcode == WSLAY_BINARY_FRAME && !self->over)
        buffer_add(&self->input, message->msg, message->msg_length);
    else if (message->opcode == WSLAY_TEXT_FRAME && !self->errand->operation->duplex &&
             obey(self, message->msg, message->msg_length, &error) < 0)
        complain(self, &error);
}

static void pass_input(struct terminal *self)
{
    struct stream *stream = self->errand->stream;
    struct cloche_error error;
    ssize_t taken =
        self->input.size ? stream_write(stream, self->input.data, self->input.size, &error) : 0;
    if (taken < 0)
        complain(self, &error);
    buffer_drop_front(&self->input, taken < 0 ? self->input.size : (size_t)taken);
    if (self->input.size > 0)
        self->heard_ms = clock_now_ms();
    else if (self->input_ending && stream_end_input(stream, &error) < 0)
        complain(self, &error);
    self->input_ending &= self->input.size > 0;
}

/* Returns whether there may be more at once. */
static bool pass_output(struct terminal *self)
{
    struct event event = { 0 };
    struct cloche_error error;
    int r = stream_read(self->errand->stream, &event, &error);
    if (r < 0) {
        complain(self, &error);
    } else if (r > 0 && event.kind == EVENT_ITEM) {
        json_decref(self->command);
        self->command = json_incref(event.json);
        say(self, "command", "command", event.json);
    } else if (r > 0 && event.kind == EVENT_END) {
        say(self, "end", "result", event.json);
    } else if (r > 0 && event.chunk.size > 0) {
        queue(self, WSLAY_BINARY_FRAME, event.chunk.data, event.chunk.size);
    }
    /* The close comes later, since it would overtake what is queued. */
    self->over = r < 0 || (r > 0 && event.kind == EVENT_END);
    return r > 0;
}

/* Returns whether to go on. */
static bool take_turn(struct terminal *self)
{
    struct visit *visit = self->errand->visit;
    struct stream *stream = self->errand->stream;
    int64_t patience_ms = visit->exchange->settings->patience_ms;
    if (!self->over && deadline_left_ms(visit_next_beat(visit)) == 0 &&
        !wslay_event_want_write(self->socket))
        queue(self, WSLAY_PING, NULL, 0);
    struct cloche_error error;
    if (!self->over && visit_recheck(visit, &error) < 0) {
        complain(self, &error);
        self->over = true;
        self->input.size = 0;
    }
    bool more =
        !self->over && wslay_event_get_queued_msg_length(self->socket) == 0 && pass_output(self);
    pass_input(self);
    if (wslay_event_send(self->socket) < 0)
        return false;
    bool sending = wslay_event_want_write(self->socket);
    if (self->over && !sending && !wslay_event_get_close_sent(self->socket))
        return wslay_event_queue_close(self->socket, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0) == 0;
    struct pollfd fds[] = {
        { self->fd, (short)((is_full(self) ? 0 : POLLIN) | (sending ? POLLOUT : 0)) },
        { self->over ? -1 : visit->call.cancel_fd, POLLIN },
        self->over || sending ? (struct pollfd){ -1 } : stream_readiness(stream, false),
        self->input.size ? stream_readiness(stream, true) : (struct pollfd){ -1 },
    };
    int timeout_ms = sending || self->over ? (int)patience_ms / 2
                     : more                ? 0
                                           : deadline_left_ms(visit_next_beat(visit));
    if (poll(fds, ARRAY_SIZE(fds), self->early->size ? 0 : timeout_ms) < 0 ||
        wslay_event_recv(self->socket) < 0)
        return false;
    if (fds[1].revents)
        hang_up(self, WSLAY_CODE_GOING_AWAY);
    return (wslay_event_want_read(self->socket) || wslay_event_want_write(self->socket)) &&
           clock_now_ms() - self->heard_ms < 2 * patience_ms;
}

/* Whoever has started it and says goodbye has closed its window. If the line only drops, the
 * command goes on, to be attached to again. */
static void run(struct exchange *exchange, int fd, struct buffer *early)
{
    static const struct wslay_event_callbacks callbacks = { receive, transmit,
                                                            .on_msg_recv_callback = on_message };
    struct terminal self = { errand_of(exchange), .fd = fd, .early = early,
                             .heard_ms = clock_now_ms() };
    if (wslay_event_context_server_init(&self.socket, &callbacks, &self) < 0)
        return;
    wslay_event_config_set_max_recv_msg_length(self.socket, MAX_MESSAGE_BYTES);
    bool left = false;
    while (!left && take_turn(&self))
        left = wslay_event_get_close_received(self.socket);
    wslay_event_send(self.socket);
    struct call patient = self.errand->visit->call;
    patient.cancel_fd = -1;
    auto_json json_t *args =
        json_pack("{s:O,s:O,s:i}", "sandbox", get_member(self.command, "sandbox"), "command",
                  get_member(self.command, "id"), "signal", SIGHUP);
    auto_json json_t *done = NULL;
    struct cloche_error ignored;
    if (wslay_event_get_close_received(self.socket) && self.errand->operation->once &&
        !self.errand->visit->server->service.stopping && args)
        BEST_EFFORT(ops_call(&patient, "command.signal", args, &done, &ignored));
    wslay_event_context_free(self.socket);
    buffer_clear(&self.input);
    json_decref(self.command);
}

int terminal_reply(struct errand *self, struct cloche_error *err)
{
    auto_json json_t *defaults =
        json_pack("{s:b,s:b}", "tty", true, "open_stdin", !get_member(self->args, "stdin"));
    if (route_has_method(self->operation, "POST") &&
        json_object_update_missing(self->args, defaults) < 0)
        return error_oom(err);
    int r = http_accept_websocket(self->visit->exchange, run, err);
    if (r == 0 && (r = ops_open(&self->visit->call, self->operation->name, self->args, false,
                                &self->stream, err)) < 0)
        visit_refuse(self->visit, err);
    return r;
}
