/* Sending a file or a tree. A stream goes as the frames that the caller writes, and so counts only
 * if the caller ends it. */
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fd.h"
#include "remote/remote.h"

/* Well within a server's patience with a client that sends nothing. */
enum { BEAT_MS = 2000 };

struct upload {
    struct trip trip;
    struct task *task;
    struct buffer pending;
    size_t given; /* of pending */
    bool ended;
};

static int refill(struct upload *self, struct cloche_error *err)
{
    struct frame frame;
    int r = channel_wait_receive(&self->task->input, &frame, -1, deadline_after(BEAT_MS));
    if (r == -ETIMEDOUT)
        frame = (struct frame){ REMOTE_ALIVE };
    else if (r < 0)
        return error_say(err, -ECANCELED, "the caller has left");
    self->given = self->pending.size = 0;
    self->ended = frame.type == REMOTE_END_INPUT;
    frame_encode(frame.type, &(struct iovec){ (void *)frame.payload.next, frame.payload.left }, 1,
                 &self->pending);
    return self->pending.failed ? error_oom(err) : 0;
}

static ssize_t give(struct trip *trip, uint8_t *out, size_t size, struct cloche_error *err)
{
    struct upload *self = CONTAINER_OF(trip, struct upload, trip);
    if (!trip->committed && task_send(self->task, REMOTE_ALIVE, NULL, 0, err) < 0)
        return negative(err->code);
    trip->committed = true;
    if (self->given == self->pending.size && !self->ended && refill(self, err) < 0)
        return negative(err->code);
    size = LESSER(size, self->pending.size - self->given);
    memcpy(out, self->pending.data + self->given, size);
    self->given += size;
    return (ssize_t)size;
}

static int take_content(struct task *task, struct buffer *out, struct cloche_error *err)
{
    const json_t *content = get_member(task->args, "content");
    int r = content && bytes_from_json(content, out) < 0 ? error_oom(err) : 0;
    json_object_del(task->args, "content");
    return r;
}

int upload_stream(struct task *task, json_t **out, struct cloche_error *err)
{
    struct upload self = { trip_for(task->line, task->operation, task->args, task->cancel_fd),
                           task };
    auto_buffer struct buffer content = { 0 };
    int r = take_content(task, &content, err);
    for (size_t at = 0; at < content.size; at += REMOTE_MAX_INPUT_BYTES)
        frame_encode(
            REMOTE_INPUT,
            &(struct iovec){ content.data + at, LESSER(content.size - at, REMOTE_MAX_INPUT_BYTES) },
            1, &self.pending);
    self.trip.body_type = FRAMES_TYPE;
    self.trip.give = give;
    r = r < 0 ? r : self.pending.failed ? error_oom(err) : trip_call(&self.trip, out, err);
    buffer_clear(&self.pending);
    return r;
}

int upload_content(struct task *task, json_t **out, struct cloche_error *err)
{
    auto_buffer struct buffer content = { 0 };
    if (!get_member(task->args, "content"))
        return error_invalid(err, "content", "content: is required");
    auto_close int fd = memfd_create("content", MFD_CLOEXEC);
    if (take_content(task, &content, err) < 0 || write_all(fd, content.data, content.size) < 0)
        return error_oom(err);
    struct trip trip = trip_for(task->line, task->operation, task->args, task->cancel_fd);
    trip.body_type = "application/octet-stream";
    trip.body_fd = fd;
    return trip_call(&trip, out, err);
}
