/* Frames over a stream socket. The peer may be hostile. */
#include "wire/channel.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/fd.h"

enum { READ_AHEAD_BYTES = 2048 };

struct channel channel_take(int fd, size_t max_payload)
{
    return (struct channel){ .fd = fd, .max_payload = max_payload };
}

void channel_close(struct channel *channel)
{
    close_fd(&channel->fd);
    buffer_clear(&channel->in);
    buffer_clear(&channel->out);
    channel->consumed = 0;
}

/* Returns how many more bytes the next frame needs. */
static ssize_t peek(const struct channel *channel, struct frame *frame)
{
    size_t held = channel->in.size - channel->consumed;
    if (held < FRAME_HEADER_BYTES)
        return (ssize_t)(FRAME_HEADER_BYTES - held);
    struct reader reader = { .next = channel->in.data + channel->consumed, .left = held };
    size_t size = read_u32(&reader);
    frame->type = read_u32(&reader);
    if (size > channel->max_payload)
        return -EBADMSG;
    frame->payload = (struct reader){ .next = reader.next, .left = size };
    return size > reader.left ? (ssize_t)(size - reader.left) : 0;
}

bool channel_has_frame(const struct channel *channel)
{
    struct frame frame;
    return peek(channel, &frame) <= 0;
}

void channel_feed(struct channel *channel, const void *data, size_t size)
{
    buffer_drop_front(&channel->in, channel->consumed);
    channel->consumed = 0;
    buffer_add(&channel->in, data, size);
}

static int socket_error(void)
{
    return errno == ECONNRESET ? -EPIPE : negative(-errno);
}

int channel_receive(struct channel *channel, struct frame *frame)
{
    for (;;) {
        ssize_t missing = peek(channel, frame);
        if (missing < 0)
            return (int)missing;
        if (missing == 0) {
            channel->consumed += FRAME_HEADER_BYTES + frame->payload.left;
            return 1;
        }
        buffer_drop_front(&channel->in, channel->consumed);
        channel->consumed = 0;
        size_t wanted = (size_t)missing + READ_AHEAD_BYTES;
        uint8_t *room = buffer_reserve(&channel->in, wanted);
        if (!room)
            return -ENOMEM;
        ssize_t got = channel->device ? read(channel->fd, room, wanted)
                                      : recv(channel->fd, room, wanted, MSG_DONTWAIT);
        if (got <= 0)
            return got == 0 ? -EPIPE : errno == EAGAIN ? 0 : socket_error();
        channel->in.size += (size_t)got;
    }
}

void frame_encode(uint32_t type, const struct iovec *parts, size_t count, struct buffer *out)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    put_u32(out, (uint32_t)size);
    put_u32(out, type);
    for (size_t i = 0; i < count; i++)
        buffer_add(out, parts[i].iov_base, parts[i].iov_len);
}

int channel_send_parts(struct channel *channel, uint32_t type, const struct iovec *parts,
                       size_t count)
{
    uint32_t header[2];
    struct iovec all[1 + MAX_FRAME_PARTS] = { { header, sizeof(header) } };
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        all[i + 1] = parts[i];
        size += parts[i].iov_len;
    }
    header[0] = htole32((uint32_t)size);
    header[1] = htole32(type);

    ssize_t sent = 0;
    /* A device would take each part by itself. */
    if (!channel_is_backlogged(channel) && !channel->device) {
        struct msghdr message = { .msg_iov = all, .msg_iovlen = (uint8_t)(count + 1) };
        sent = sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return socket_error();
    }
    size_t skip = sent < 0 ? 0 : (size_t)sent;
    for (size_t i = 0; i <= count; i++) {
        size_t done = LESSER(skip, all[i].iov_len);
        skip -= done;
        if (done < all[i].iov_len)
            buffer_add(&channel->out, (uint8_t *)all[i].iov_base + done, all[i].iov_len - done);
    }
    return channel->out.failed ? -ENOMEM : channel->device ? channel_flush(channel) : 0;
}

int channel_send(struct channel *channel, uint32_t type, const void *data, size_t size)
{
    return channel_send_parts(channel, type, &(struct iovec){ (void *)data, size }, 1);
}

int channel_send_buffer(struct channel *channel, uint32_t type, const struct buffer *payload)
{
    return payload->failed ? -ENOMEM : channel_send(channel, type, payload->data, payload->size);
}

int channel_flush(struct channel *channel)
{
    if (!channel_is_backlogged(channel))
        return 0;
    ssize_t sent = channel->device ? write(channel->fd, channel->out.data, channel->out.size)
                                   : send(channel->fd, channel->out.data, channel->out.size,
                                          MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN)
        return 0;
    /* What a peer that has left will never read is dropped. */
    buffer_drop_front(&channel->out, sent < 0 ? channel->out.size : (size_t)sent);
    return sent < 0 ? socket_error() : 0;
}

int channel_wait_receive(struct channel *channel, struct frame *frame, int cancel_fd,
                         int64_t deadline)
{
    for (;;) {
        /* A peer that stopped reading may still have said why. */
        BEST_EFFORT(channel_flush(channel));
        int r = channel_receive(channel, frame);
        if (r != 0)
            return r < 0 ? r : 0;
        short events = channel_is_backlogged(channel) ? POLLIN | POLLOUT : POLLIN;
        r = fd_wait(channel->fd, events, cancel_fd, deadline);
        if (r < 0)
            return r;
    }
}

int channel_wait_flush(struct channel *channel, int cancel_fd, int64_t deadline)
{
    int r = 0;
    while (r == 0 && channel_is_backlogged(channel)) {
        r = fd_wait(channel->fd, POLLOUT, cancel_fd, deadline);
        if (r == 0)
            r = channel_flush(channel);
    }
    return r;
}
