/* The sandbox's end of a file stream. Trusts the host. */
#include "base/clock.h"
#include "files/files.h"

static int send_frame(struct file_server *self, enum file_frame type, const void *data, size_t size,
                      struct cloche_error *err)
{
    int r = channel_send(&self->stream, type, data, size);
    if (r == 0)
        r = channel_wait_flush(&self->stream, self->cancel_fd, NO_DEADLINE);
    return r < 0 ? error_set(err, r, "send to the host") : 0;
}

static int send_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    auto_buffer struct buffer payload = { 0 };
    file_entry_encode(entry, &payload);
    return payload.failed ? error_oom(err)
                          : send_frame(CONTAINER_OF(sink, struct file_server, to_host), FILE_ENTRY,
                                       payload.data, payload.size, err);
}

static int send_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return send_frame(CONTAINER_OF(sink, struct file_server, to_host), FILE_DATA, data, size, err);
}

int file_server_begin(struct file_server *self, int stream_fd, int cancel_fd,
                      struct cloche_error *err)
{
    *self = (struct file_server){ channel_take(stream_fd, GUEST_MAX_REQUEST_BYTES),
                                  cancel_fd,
                                  { send_entry, send_data } };
    struct frame frame;
    int r = channel_wait_receive(&self->stream, &frame, cancel_fd, NO_DEADLINE);
    /* A copy, since later frames take the place of this one. */
    if (r == 0)
        buffer_add(&self->kept, frame.payload.next, frame.payload.left);
    if (r < 0 || frame.type != FILE_REQUEST ||
        file_request_decode(&(struct reader){ self->kept.data, self->kept.size }, &self->request) <
            0)
        return error_say(err, -EBADMSG,
                         "the sandbox cannot read the request; stop it and start it again");
    return 0;
}

int file_server_receive(struct file_server *self, struct sink *sink, struct cloche_error *err)
{
    for (int r = 0; r == 0;) {
        struct frame frame;
        struct file_entry entry;
        r = channel_wait_receive(&self->stream, &frame, self->cancel_fd, NO_DEADLINE);
        if (r < 0 || frame.type == FILE_END)
            return r < 0 ? error_set(err, r, "receive from the host") : 0;
        if (frame.type == FILE_DATA)
            r = sink->data(sink, frame.payload.next, frame.payload.left, err);
        else if (frame.type == FILE_ENTRY && sink->entry &&
                 file_entry_decode(&frame.payload, &entry) == 0)
            r = sink->entry(sink, &entry, err);
        else
            r = error_say(err, -EBADMSG, "the host sent a frame out of place");
    }
    return negative(err->code);
}

void file_error_explain(struct cloche_error *err)
{
    /* Elsewhere that code means a socket's peer, or nothing at all. */
    if (err->code == -ENXIO) {
        error_advise(err, "it is not a regular file");
        error_retype(err, "invalid_path");
    }
}

void file_server_end(struct file_server *self, const struct file_totals *totals,
                     struct cloche_error *err)
{
    auto_buffer struct buffer payload = { 0 };
    if (totals) {
        file_totals_encode(totals, &payload);
        BEST_EFFORT(send_frame(self, FILE_DONE, payload.data, payload.size, err));
    } else {
        file_error_explain(err);
        BEST_EFFORT(guest_report_send(&self->stream,
                                      &(struct guest_report){ GUEST_FAILED, .error = *err }));
    }
    channel_close(&self->stream);
    buffer_clear(&self->kept);
}
