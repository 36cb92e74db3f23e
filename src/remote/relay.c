/* Passing a server's stream on. If the server is lost, a command's output goes on from its offset,
 * and a log or the events from their cursor. A command's input travels in calls of its own. */
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "remote/remote.h"

enum { MAX_BATCH_BYTES = 1 << 20 };

struct relay {
    struct trip trip;
    struct task *task;
    struct channel frames;
    bool opened; /* the caller has been told that it has begun */
    bool over;
    json_t *command; /* {sandbox, command} */
    bool repeats_command;
    json_t *position; /* the arguments that go on from here, or NULL */
    pthread_t pump;
    int pump_stop_fd;
};

static int call_command(const struct relay *self, int cancel_fd, const char *operation,
                        const char *key, json_t *value)
{
    struct cloche_error ignored;
    json_t *args = json_deep_copy(self->command);
    if (key && set_member(args, key, value) < 0) {
        json_decref(args);
        return -ENOMEM;
    }
    return line_call(self->task->line, cancel_fd, operation, args, NULL, &ignored);
}

/* What has come meanwhile goes in one call. Once that fails, the caller finds the input closed. */
static void *pump_input(void *argument)
{
    const struct relay *self = argument;
    struct channel *input = &self->task->input;
    auto_buffer struct buffer data = { 0 };
    struct frame frame = { REMOTE_INPUT };
    int r = 0;
    while (r == 0 && frame.type == REMOTE_INPUT &&
           channel_wait_receive(input, &frame, self->pump_stop_fd, NO_DEADLINE) == 0) {
        data.size = 0;
        do
            buffer_add(&data, frame.payload.next, frame.payload.left);
        while (frame.type == REMOTE_INPUT && data.size < MAX_BATCH_BYTES &&
               channel_receive(input, &frame) > 0);
        if (data.size)
            r = call_command(self, self->pump_stop_fd, "command.write_stdin", "data",
                             bytes_to_json(data.data, data.size));
    }
    if (frame.type == REMOTE_END_INPUT || r < 0)
        call_command(self, self->pump_stop_fd, "command.close_stdin", NULL, NULL);
    shutdown(input->fd, SHUT_RD);
    return NULL;
}

static int meet_command(struct relay *self, const json_t *item, struct cloche_error *err)
{
    self->command = json_pack("{s:O,s:O}", "sandbox", get_member(item, "sandbox"), "command",
                              get_member(item, "id"));
    self->position = json_deep_copy(self->command);
    if (!self->position ||
        copy_members(self->position, self->task->args,
                     (const char *const[]){ "max_output_bytes", "offset", NULL }) < 0)
        return error_say(err, -EBADMSG, "the server did not say which command it is");
    self->trip.linger_ms = 0;
    self->pump_stop_fd = eventfd(0, EFD_CLOEXEC);
    int r = self->pump_stop_fd < 0 ? negative(-errno) : thread_start(&self->pump, pump_input, self);
    if (r < 0)
        close_fd(&self->pump_stop_fd);
    return r < 0 ? error_set(err, r, "pass the command's input on") : 0;
}

static int note_position(struct relay *self, struct frame frame, struct cloche_error *err)
{
    const struct operation *operation = self->task->operation;
    struct chunk chunk;
    auto_json json_t *item = NULL;
    if (frame.type == RPC_OUTPUT && self->command)
        return rpc_read_chunk(&frame, &chunk, err) < 0 || chunk.source == SOURCE_SYSTEM
                   ? 0
                   : set_integer(self->position, "offset", (int64_t)(chunk.offset + chunk.size));
    bool first = operation->commands && !self->command;
    if (frame.type != RPC_ITEM || !(first || schema_find(operation->fields, "cursor")))
        return 0;
    if (rpc_read_json(&frame, &item, err) < 0 || first)
        return item ? meet_command(self, item, err) : negative(err->code);
    self->position = self->position ? self->position : json_copy(self->task->args);
    json_object_del(self->position, "tail");
    return set_text(self->position, "cursor", get_text(item, "cursor")) < 0 ? error_oom(err) : 0;
}

static int pass_frame(struct relay *self, const struct frame *frame, struct cloche_error *err)
{
    bool commands = self->task->operation->commands;
    if (frame->type == REMOTE_ALIVE && (self->opened || commands))
        return 0;
    self->trip.committed = true;
    if (frame->type == RPC_ITEM && self->repeats_command) {
        self->repeats_command = false;
        return 0;
    }
    self->over = frame->type == RPC_REPLY || frame->type == RPC_ERROR;
    bool speaks_first = frame->type == RPC_ERROR || frame->type == REMOTE_ALIVE ||
                        (commands && frame->type == RPC_ITEM);
    int r = note_position(self, *frame, err);
    if (r == 0 && !self->opened && !speaks_first)
        r = task_send(self->task, REMOTE_ALIVE, NULL, 0, err);
    self->opened = true;
    return r < 0
               ? r
               : task_send(self->task, frame->type, frame->payload.next, frame->payload.left, err);
}

static int take(struct trip *trip, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct relay *self = CONTAINER_OF(trip, struct relay, trip);
    channel_feed(&self->frames, data, size);
    int r = self->frames.in.failed ? error_oom(err) : 0;
    for (struct frame frame; r == 0 && !self->over && channel_has_frame(&self->frames);)
        r = channel_receive(&self->frames, &frame) < 0
                ? error_say(err, -EBADMSG, "%s did not answer as Cloche does; check CLOCHE_URL",
                            trip->line->url)
                : pass_frame(self, &frame, err);
    return r;
}

static void restart(struct trip *trip)
{
    struct relay *self = CONTAINER_OF(trip, struct relay, trip);
    channel_close(&self->frames);
    self->frames = channel_take(-1, REMOTE_MAX_BYTES);
    self->repeats_command = self->command;
}

static int follow(struct relay *self, const struct operation *operation, const json_t *args,
                  struct cloche_error *err)
{
    struct task *task = self->task;
    auto_json json_t *steady = json_deep_copy(args);
    self->trip = trip_for(task->line, operation, steady, task->cancel_fd);
    self->trip.accept = task->collect ? FRAMES_TYPE "; " FRAMES_COLLECT : FRAMES_TYPE;
    self->trip.take = take;
    self->trip.restart = restart;
    int r = trip_make(&self->trip, self->opened, err);
    trip_clear(&self->trip);
    return self->over ? 0
           : r < 0    ? r
                      : error_say(err, -EBADMSG, "%s ended the stream early", task->line->url);
}

int relay_stream(struct task *task, struct cloche_error *err)
{
    struct relay self = { .task = task, .frames.fd = -1, .pump_stop_fd = -1 };
    const struct operation *operation = task->operation;
    const struct operation *sequel =
        !operation->commands
            ? operation
            : ops_find(task->collect && !get_member(task->args, "offset") ? "command.wait"
                                                                          : "command.attach");
    int r = follow(&self, operation, task->args, err);
    while (r < 0 && self.trip.lost && self.trip.committed && self.position)
        r = follow(&self, sequel, self.position, err);
    if (self.pump_stop_fd >= 0) {
        eventfd_write(self.pump_stop_fd, 1);
        pthread_join(self.pump, NULL);
    }
    /* As a command on this machine would end with the caller that stands in for it. */
    if (r == -ECANCELED && self.command && operation->once)
        call_command(&self, -1, "command.signal", "signal", json_integer(SIGKILL));
    close_fd(&self.pump_stop_fd);
    channel_close(&self.frames);
    json_decref(self.command);
    json_decref(self.position);
    return r;
}
