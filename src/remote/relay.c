/* Passing a server's stream on, and taking it up again if the server is lost. */
#include <signal.h>

#include "base/text.h"
#include "remote/remote.h"

struct relay {
    struct trip trip;
    struct task *task;
    struct channel frames;
    bool opened; /* the caller has been told that it has begun */
    bool resumed;
    bool over;
    json_t *result; /* of a run that was taken up again */
    struct bookmark bookmark;
    struct pump pump;
};

static bool is_run(const struct relay *self)
{
    return self->task->operation->once == ONCE_RUN;
}

static int pass_frame(struct relay *self, struct frame *frame, struct cloche_error *err)
{
    bool commands = self->task->operation->commands;
    if (frame->type == REMOTE_ALIVE && (self->opened || commands))
        return 0;
    self->trip.committed = true;
    self->over = frame->type == RPC_REPLY || frame->type == RPC_ERROR;
    if (frame->type == RPC_REPLY && self->resumed && is_run(self))
        return rpc_read_json(frame, &self->result, err);
    int r = bookmark_note(&self->bookmark, *frame, err);
    if (r <= 0)
        return r;
    if (self->bookmark.command && !self->pump.task) {
        self->trip.linger_ms = 0;
        r = pump_start(&self->pump, self->task, self->bookmark.command, err);
    }
    bool speaks_first = frame->type == RPC_ERROR || frame->type == REMOTE_ALIVE ||
                        (commands && frame->type == RPC_ITEM);
    if (r >= 0 && !self->opened && !speaks_first)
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
        r = channel_receive(&self->frames, &frame) < 0 ? line_refuse_stranger(trip->line, err)
                                                       : pass_frame(self, &frame, err);
    return r;
}

static void restart(struct trip *trip)
{
    struct relay *self = CONTAINER_OF(trip, struct relay, trip);
    channel_close(&self->frames);
    self->frames = channel_take(-1, REMOTE_MAX_BYTES);
}

static int follow(struct relay *self, const struct operation *operation, const json_t *args,
                  struct cloche_error *err)
{
    struct task *task = self->task;
    auto_json json_t *steady = json_deep_copy(args);
    self->trip = trip_for(task->line, operation, steady, task->cancel_fd);
    self->trip.accept = task->collect ? FRAMES_TYPE "; " FRAMES_COLLECT : FRAMES_TYPE;
    self->trip.resuming = self->resumed;
    self->trip.take = take;
    self->trip.restart = restart;
    int r = trip_make(&self->trip, err);
    trip_clear(&self->trip);
    return self->over ? 0 : r < 0 ? r : line_refuse_stranger(task->line, err);
}

/* What the server would have added, had it seen the run through. */
static void conclude_run(const struct relay *self)
{
    const struct task *task = self->task;
    struct cloche_error ignored;
    auto_json json_t *sandbox = NULL;
    json_t *key = json_pack("{s:O}", "sandbox", get_member(self->bookmark.command, "sandbox"));
    json_object_del(self->result, "status");
    if (line_call(task->line, task->cancel_fd, "sandbox.wait", key, &sandbox, &ignored) == 0 &&
        text_equal(get_text(sandbox, "state"), "stopped") && !get_member(task->args, "name") &&
        !get_member(task->args, "ephemeral"))
        set_member(self->result, "workspace_changed", json_true());
}

static int give_up_command(const struct relay *self, int code, struct cloche_error *err)
{
    struct task *task = self->task;
    const char *sandbox = get_text(self->bookmark.command, "sandbox");
    const char *id = get_text(self->bookmark.command, "command");
    struct cloche_error ignored;
    if (self->pump.failed) {
        *err = self->pump.error;
        return error_advise(err, "its stdin is left open: cloche attach -i %s %s", sandbox, id);
    }
    if (self->trip.lost && code != -ECANCELED)
        return error_advise(err, "the command goes on: cloche attach %s %s", sandbox, id);
    if (self->resumed && is_run(self) && (code == -ENOENT || code == -ESRCH))
        return error_typed(err, -EBUSY, "outcome_unknown",
                           "the run ended while the server was away, and its result went with its "
                           "sandbox; a run with a name keeps both");
    /* As a command on this machine would end with the caller that stands in for it. */
    if (code == -ECANCELED && task->operation->once)
        BEST_EFFORT(line_call(
            task->line, -1, "command.signal",
            json_pack("{s:s,s:s,s:i}", "sandbox", sandbox, "command", id, "signal", SIGKILL), NULL,
            &ignored));
    return code;
}

int relay_stream(struct task *task, json_t **out, struct cloche_error *err)
{
    struct relay self = { .task = task, .frames.fd = -1 };
    int r = bookmark_open(&self.bookmark, task, err);
    if (r == 0)
        r = follow(&self, task->operation, task->args, err);
    for (const struct operation *sequel = NULL; r < 0 && self.trip.lost && self.trip.committed &&
                                                (sequel = bookmark_resume(&self.bookmark));) {
        self.resumed = true;
        r = follow(&self, sequel, self.bookmark.args, err);
    }
    pump_stop(&self.pump);
    if (r < 0 && self.bookmark.command && task->operation->scope != SCOPE_SESSION)
        r = give_up_command(&self, r, err);
    if (self.result)
        conclude_run(&self);
    *out = self.result;
    channel_close(&self.frames);
    bookmark_clear(&self.bookmark);
    return r;
}
