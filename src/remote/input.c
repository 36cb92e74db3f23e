/* A command's input, which travels in calls of its own. A part that may not have arrived is never
 * sent again, nor is the input then ended: the command would take what it has for the whole. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "remote/remote.h"

enum { MAX_BATCH_BYTES = 1 << 20 };

/* The stream waits as long for the server, and the two must not part. */
static int call_patiently(struct pump *self, const char *operation, json_t *taken, json_t **out)
{
    auto_json json_t *args = taken;
    struct trip trip = trip_for(self->task->line, ops_find(operation), args, self->stop_fd);
    trip.resuming = true;
    return args ? trip_call(&trip, out, &self->error) : error_oom(&self->error);
}

static bool runs_again(struct pump *self)
{
    auto_json json_t *sandbox = NULL;
    json_t *args = json_pack("{s:O,s:[s,s,s,s]}", "sandbox", get_member(self->command, "sandbox"),
                             "states", "running", "draining", "stopped", "crashed");
    return call_patiently(self, "sandbox.wait", args, &sandbox) == 0 &&
           text_equal(get_text(sandbox, "state"), "running");
}

/* A paused sandbox refuses input, where on this machine it would only be slow to take it. */
static int write_batch(struct pump *self, const struct buffer *data)
{
    auto_json json_t *args = json_deep_copy(self->command);
    if (set_member(args, "data", bytes_to_json(data->data, data->size)) < 0)
        return error_oom(&self->error);
    int r = 0;
    while ((r = call_patiently(self, "command.write_stdin", json_incref(args), NULL)) == -ESRCH &&
           runs_again(self))
        continue;
    return r;
}

/* What has come meanwhile goes in one call. */
static void *run(void *argument)
{
    struct pump *self = argument;
    struct channel *input = &self->task->input;
    auto_buffer struct buffer data = { 0 };
    struct frame frame = { REMOTE_INPUT };
    int r = 0;
    while (r == 0 && frame.type == REMOTE_INPUT &&
           channel_wait_receive(input, &frame, self->stop_fd, NO_DEADLINE) == 0) {
        data.size = 0;
        do
            buffer_add(&data, frame.payload.next, frame.payload.left);
        while (frame.type == REMOTE_INPUT && data.size < MAX_BATCH_BYTES &&
               channel_receive(input, &frame) > 0);
        r = data.failed ? error_oom(&self->error) : data.size ? write_batch(self, &data) : 0;
    }
    if (r == 0 && frame.type == REMOTE_END_INPUT)
        r = call_patiently(self, "command.close_stdin", json_deep_copy(self->command), NULL);
    bool unwanted = r == -EPIPE || r == -ENOENT || r == -ESRCH;
    /* Otherwise the stream may yet bring the result. */
    self->failed = r < 0 && !unwanted && !(r == -ECANCELED && error_is(&self->error, "cancelled"));
    if (self->failed)
        eventfd_write(self->alarm_fd, 1);
    shutdown(input->fd, SHUT_RD);
    return NULL;
}

int pump_start(struct pump *self, struct task *task, const json_t *command,
               struct cloche_error *err)
{
    *self = (struct pump){ task, command, eventfd(0, EFD_CLOEXEC), eventfd(0, EFD_CLOEXEC) };
    int r = self->stop_fd < 0 || self->alarm_fd < 0 ||
                    epoll_ctl(task->cancel_fd, EPOLL_CTL_ADD, self->alarm_fd,
                              &(struct epoll_event){ EPOLLIN }) < 0
                ? negative(-errno)
                : thread_start(&self->thread, run, self);
    self->started = r == 0;
    return r < 0 ? error_set(err, r, "pass the command's input on") : 0;
}

void pump_stop(struct pump *self)
{
    if (self->started) {
        eventfd_write(self->stop_fd, 1);
        pthread_join(self->thread, NULL);
    }
    if (!self->task)
        return;
    close_fd(&self->stop_fd);
    close_fd(&self->alarm_fd);
}
