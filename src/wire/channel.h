/* Frames over a stream socket: a 32-bit length, a 32-bit type, then the payload.
 * Nothing here blocks unless its name says that it waits. */
#pragma once

#include <sys/uio.h>

#include "wire/codec.h"

enum { FRAME_HEADER_BYTES = 8, MAX_FRAME_PARTS = 3 };

struct frame {
    uint32_t type;
    struct reader payload; /* valid until the next receive */
};

struct channel {
    int fd;
    bool device; /* fd is no socket, and is non-blocking */
    size_t max_payload;
    struct buffer in;
    size_t consumed; /* of in */
    struct buffer out;
};

/* Owns fd from here on. A frame longer than max_payload is refused before it is stored. */
struct channel channel_take(int fd, size_t max_payload);
void channel_close(struct channel *channel);
#define auto_channel AUTO(channel_close)

/* Returns 1 with a frame, 0 if none is complete yet, -EPIPE once the peer has left, or -EBADMSG.
 * Descriptors that a peer sends along are discarded. */
MUST_CHECK int channel_receive(struct channel *channel, struct frame *frame);
/* For a channel without a descriptor: adds to what it has received. */
void channel_feed(struct channel *channel, const void *data, size_t size);
/* Whether a whole frame has been read already, which poll() would not show. */
bool channel_has_frame(const struct channel *channel);

void frame_encode(uint32_t type, const struct iovec *parts, size_t count, struct buffer *out);

/* Sends what the socket takes and keeps the rest for channel_flush(). */
MUST_CHECK int channel_send_parts(struct channel *channel, uint32_t type, const struct iovec *parts,
                                  size_t count);
MUST_CHECK int channel_send(struct channel *channel, uint32_t type, const void *data, size_t size);
MUST_CHECK int channel_send_buffer(struct channel *channel, uint32_t type,
                                   const struct buffer *payload);
MUST_CHECK int channel_flush(struct channel *channel);

static inline bool channel_is_backlogged(const struct channel *channel)
{
    return channel->out.size > 0;
}

/* Also sends any backlog meanwhile. Returns 0 with a frame. */
MUST_CHECK int channel_wait_receive(struct channel *channel, struct frame *frame, int cancel_fd,
                                    int64_t deadline);
MUST_CHECK int channel_wait_flush(struct channel *channel, int cancel_fd, int64_t deadline);
