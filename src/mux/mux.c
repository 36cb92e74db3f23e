/* Lanes over one port. The other end may be hostile: it can make this one hold no more than a
 * window for each lane, and only this end adds lanes. */
#include "mux/mux.h"

#include <endian.h>
#include <sys/socket.h>

#include "wire/guest.h"

enum {
    WINDOW_BYTES = 256 << 10,
    READ_BYTES = 64 << 10,
    CONGESTED_BYTES = 512 << 10,
    ID_BYTES = sizeof(uint32_t),
};

static void rewatch_port(struct mux *mux)
{
    bool due = channel_is_backlogged(&mux->port) || channel_has_frame(&mux->port);
    loop_watch(mux->loop, &mux->watch, mux->port.fd,
               mux->failure ? 0 : EPOLLIN | (due ? EPOLLOUT : 0));
}

static void send_parts(struct mux *mux, bool first, uint32_t type, const struct iovec *parts,
                       size_t count)
{
    int r = 0;
    if (mux->holding && !first)
        frame_encode(type, parts, count, &mux->held);
    else
        r = channel_send_parts(&mux->port, type, parts, count);
    if (r < 0 || mux->held.failed)
        mux->failure = r < 0 ? r : -ENOMEM;
    rewatch_port(mux);
}

static void send_buffer(struct mux *mux, bool first, uint32_t type, const struct buffer *payload)
{
    if (payload && payload->failed)
        mux->failure = -ENOMEM;
    send_parts(mux, first, type, payload ? &(struct iovec){ payload->data, payload->size } : NULL,
               payload != NULL);
}

void mux_send(struct mux *mux, uint32_t type, const struct buffer *payload)
{
    send_buffer(mux, false, type, payload);
}

void mux_send_first(struct mux *mux, uint32_t type, const struct buffer *payload)
{
    send_buffer(mux, true, type, payload);
}

static void tell(struct mux *mux, enum mux_frame type, uint32_t id, const void *data, size_t size)
{
    uint32_t sent_id = htole32(id);
    if (id)
        send_parts(mux, false, type,
                   (struct iovec[]){ { &sent_id, ID_BYTES }, { (void *)data, size } }, 2);
}

void lane_refuse(struct mux *mux, uint32_t id)
{
    tell(mux, MUX_END, id, NULL, 0);
    tell(mux, MUX_DEAF, id, NULL, 0);
}

static bool may_read(const struct lane *lane)
{
    return lane->reading && lane->id && lane->in_flight < WINDOW_BYTES && !lane->mux->holding &&
           !lane->mux->congested;
}

static void lane_free(struct lane *lane)
{
    loop_watch(lane->mux->loop, &lane->watch, lane->socket.fd, 0);
    channel_close(&lane->socket);
    LIST_REMOVE(lane, link);
    free(lane->note);
    free(lane);
}

void lane_drop(struct lane *lane)
{
    lane_refuse(lane->mux, lane->id);
    lane_free(lane);
}

/* Frees a lane that has nothing left to do. */
static void rewatch(struct lane *lane)
{
    if (lane->writing && lane->ending && !channel_is_backlogged(&lane->socket)) {
        shutdown(lane->socket.fd, SHUT_WR);
        lane->writing = false;
    }
    if (!lane->reading && !lane->writing) {
        lane_free(lane);
        return;
    }
    /* A frame that has been read already shows as no event, but the socket is writable. */
    bool due = channel_is_backlogged(&lane->socket) ||
               (may_read(lane) && lane->unit == UNIT_FRAME && channel_has_frame(&lane->socket));
    loop_watch(lane->mux->loop, &lane->watch, lane->socket.fd,
               (may_read(lane) ? EPOLLIN : 0) | (due ? EPOLLOUT : 0) |
                   (lane->writing && !lane->mux->holding ? EPOLLHUP : 0));
}

static void rewatch_all(struct mux *mux)
{
    for (struct lane *lane = LIST_FIRST(&mux->lanes), *next = NULL; lane; lane = next) {
        next = LIST_NEXT(lane, link);
        rewatch(lane);
    }
}

static void count_taken(struct lane *lane, size_t size)
{
    lane->taken += size;
    if (lane->taken < WINDOW_BYTES / 2)
        return;
    tell(lane->mux, MUX_TAKEN, lane->id, &(uint32_t){ htole32((uint32_t)lane->taken) },
         sizeof(uint32_t));
    lane->taken = 0;
}

/* The other end hears of it once it has had all that there is to read, which may say why. */
static void stop_writing(struct lane *lane)
{
    if (lane->writing && !lane->reading)
        tell(lane->mux, MUX_DEAF, lane->id, NULL, 0);
    lane->writing = false;
    count_taken(lane, lane->socket.out.size);
    buffer_clear(&lane->socket.out);
}

static void flush(struct lane *lane)
{
    size_t before = lane->socket.out.size;
    int r = channel_flush(&lane->socket);
    count_taken(lane, before - lane->socket.out.size);
    if (r < 0)
        stop_writing(lane);
}

void lane_send(struct lane *lane, const void *data, size_t size)
{
    tell(lane->mux, MUX_DATA, lane->id, data, size);
    lane->in_flight += size;
    lane->mux->congested |= lane->mux->port.out.size > CONGESTED_BYTES;
}

void lane_send_frame(struct lane *lane, uint32_t type, const void *payload, size_t size)
{
    uint32_t start[] = { htole32(lane->id), htole32((uint32_t)size), htole32(type) };
    send_parts(lane->mux, false, MUX_DATA,
               (struct iovec[]){ { start, sizeof(start) }, { (void *)payload, size } }, 2);
    lane->in_flight += FRAME_HEADER_BYTES + size;
    lane->mux->congested |= lane->mux->port.out.size > CONGESTED_BYTES;
}

/* Returns a negative errno once the socket has no more. */
static int read_unit(struct lane *lane)
{
    struct frame frame;
    if (lane->unit == UNIT_FRAME) {
        int r = channel_receive(&lane->socket, &frame);
        if (r > 0 && lane->mux->on_unit)
            lane->mux->on_unit(lane, &frame);
        if (r > 0)
            lane_send_frame(lane, frame.type, frame.payload.next, frame.payload.left);
        return LESSER(r, 0);
    }
    uint8_t data[READ_BYTES];
    ssize_t got = recv(lane->socket.fd, data, sizeof(data), MSG_DONTWAIT);
    if (got < 0 || (got == 0 && lane->unit == UNIT_BYTES))
        return got < 0 && errno == EAGAIN ? 0 : -EPIPE;
    lane_send(lane, data, (size_t)got);
    return 0;
}

static void on_lane(struct watch *watch, uint32_t events)
{
    struct lane *lane = CONTAINER_OF(watch, struct lane, watch);
    struct mux *mux = lane->mux;
    if (events & (EPOLLHUP | EPOLLERR))
        stop_writing(lane);
    flush(lane);
    if (may_read(lane) && read_unit(lane) < 0) {
        lane->reading = false;
        tell(mux, MUX_END, lane->id, NULL, 0);
        if (!lane->writing)
            tell(mux, MUX_DEAF, lane->id, NULL, 0);
    }
    rewatch(lane);
}

struct lane *lane_add(struct mux *mux, uint32_t id, int fd, enum lane_unit unit)
{
    struct lane *lane = fd < 0 ? NULL : calloc(1, sizeof(*lane));
    if (!lane) {
        close_fd(&fd);
        return NULL;
    }
    *lane = (struct lane){ mux,
                           id,
                           unit,
                           channel_take(fd, GUEST_MAX_REQUEST_BYTES),
                           { on_lane },
                           .reading = true,
                           .writing = true };
    LIST_INSERT_HEAD(&mux->lanes, lane, link);
    loop_watch(mux->loop, &lane->watch, fd, may_read(lane) ? EPOLLIN : 0);
    return lane;
}

void lane_rejoin(struct lane *lane, uint32_t id)
{
    lane->id = id;
    lane->in_flight = lane->taken = 0;
    if (!lane->reading)
        tell(lane->mux, MUX_END, id, NULL, 0);
    loop_watch(lane->mux->loop, &lane->watch, lane->socket.fd,
               (may_read(lane) ? EPOLLIN : 0) | (id ? EPOLLOUT : 0));
}

static int take_data(struct lane *lane, const struct reader *data)
{
    if (lane->unit == UNIT_DATAGRAM)
        send(lane->socket.fd, data->next, data->left, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (lane->unit == UNIT_DATAGRAM || !lane->writing || lane->ending) {
        count_taken(lane, data->left);
        return 0;
    }
    if (lane->socket.out.size > 2 * WINDOW_BYTES + lane->mux->max_unit)
        return -EBADMSG;
    buffer_add(&lane->socket.out, data->next, data->left);
    if (lane->socket.out.failed)
        return -ENOMEM;
    flush(lane);
    return 0;
}

static int take_frame(struct mux *mux, struct frame *frame)
{
    if (frame->type < MUX_DATA || frame->type > MUX_DEAF)
        return mux->on_frame(mux, frame);
    uint32_t id = read_u32(&frame->payload);
    struct lane *lane = NULL;
    LIST_FOREACH(lane, &mux->lanes, link)
        if (lane->id == id)
            break;
    if (!lane || !id) /* it may have just been closed at this end */
        return id ? 0 : -EBADMSG;
    int r = 0;
    if (frame->type == MUX_DATA) {
        r = take_data(lane, &frame->payload);
    } else if (frame->type == MUX_TAKEN) {
        size_t taken = read_u32(&frame->payload);
        lane->in_flight -= LESSER(taken, lane->in_flight);
    } else if (frame->type == MUX_END) {
        lane->ending = true;
    } else {
        shutdown(lane->socket.fd, SHUT_RD);
        if (lane->reading && !lane->writing)
            tell(mux, MUX_DEAF, id, NULL, 0);
        lane->reading = false;
    }
    rewatch(lane);
    return r;
}

static void on_port(struct watch *watch, uint32_t events)
{
    (void)events;
    struct mux *mux = CONTAINER_OF(watch, struct mux, watch);
    struct frame frame;
    int r = channel_flush(&mux->port);
    if (r == 0 && (r = channel_receive(&mux->port, &frame)) > 0)
        r = take_frame(mux, &frame);
    if (r < 0)
        mux->failure = r;
    if (mux->congested && mux->port.out.size < CONGESTED_BYTES / 2) {
        mux->congested = false;
        rewatch_all(mux);
    }
    rewatch_port(mux);
}

void mux_hold(struct mux *mux, bool holding)
{
    mux->holding = holding;
    if (!holding) {
        buffer_add(&mux->port.out, mux->held.data, mux->held.size);
        buffer_clear(&mux->held);
    }
    rewatch_all(mux);
    rewatch_port(mux);
}

bool mux_is_backlogged(const struct mux *mux)
{
    const struct lane *lane = NULL;
    LIST_FOREACH(lane, &mux->lanes, link)
        if (channel_is_backlogged(&lane->socket))
            return true;
    return false;
}

void mux_open(struct mux *mux, struct loop *loop, struct channel port, size_t max_unit)
{
    *mux = (struct mux){ loop, port, { on_port }, max_unit, .holding = true };
    mux->port.max_payload = ID_BYTES + FRAME_HEADER_BYTES + max_unit;
    LIST_INIT(&mux->lanes);
    rewatch_port(mux);
}
