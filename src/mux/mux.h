/* Many streams, called lanes, over a virtual machine's one serial port. Each end joins a lane to a
 * socket of its own. A lane has a window, so one whose reader is slow holds up no other.
 *
 * A snapshot keeps its guest's programs, so these frames are a stored format. */
#pragma once

#include "loop/loop.h"
#include "wire/channel.h"

#define MUX_PORT_NAME "cloche.lanes"
#define FILES_PORT_NAME "cloche.files"

enum mux_frame {
    /* Either way. Each starts with the lane's id. */
    MUX_DATA = 1,
    MUX_TAKEN = 2, /* u32: this many bytes have been passed on */
    MUX_END = 3,   /* the sender has no more */
    MUX_DEAF = 4,  /* the sender takes no more */

    /* To the guest. */
    MUX_OPEN = 16,      /* u32 id, enum lane_purpose, its number, the id of a lane of stdin or 0 */
    MUX_TERMINATE = 17, /* as ORDER_TERMINATE */
    MUX_HUSH = 18,      /* come to rest, say QUIET, and wait for WAKE */
    MUX_WAKE = 19,      /* u64 the time in microseconds, a seed, u8 whether the host is a new one */
    MUX_SANDBOX = 20,   /* after WAKE from a new host: a struct machine_sandbox, and init's setup */
    MUX_PROCEED = 21,   /* after those, and the OPENs that adopt commands; it is answered */

    /* From it. It starts with a QUIET. */
    MUX_QUIET = 32,
    MUX_FINISHED = 33, /* init has exited, and every lane has had all */
};

enum lane_purpose {
    LANE_COMMAND,
    LANE_FILES,
    LANE_MEASURE,
    LANE_ADOPTED, /* the number is the command's pid */
    LANE_TCP,     /* the number is a port */
    LANE_UDP,
};

/* What one MUX_DATA holds. A command's frames are kept whole, so that memory can be saved between
 * any two and another host can go on from there. */
enum lane_unit { UNIT_BYTES, UNIT_FRAME, UNIT_DATAGRAM };

enum { MUX_SEED_BYTES = 32 };

struct lane {
    struct mux *mux;
    uint32_t id; /* 0 while it has no other end */
    enum lane_unit unit;
    struct channel socket;
    struct watch watch;
    size_t in_flight; /* sent, and not yet taken */
    size_t taken;     /* passed on, which the other end has yet to hear */
    bool reading;
    bool writing;
    bool ending; /* the other end has no more, so writing stops with the backlog */
    void *note;  /* the owner's; it is freed with the lane */
    LIST_ENTRY(lane) link;
};

struct mux {
    struct loop *loop;
    struct channel port;
    struct watch watch;
    size_t max_unit; /* from the other end */
    bool holding;    /* what is sent waits in held, and no lane is read */
    struct buffer held;
    bool congested;
    int failure; /* why the port is of no more use, or 0 */
    LIST_HEAD(, lane) lanes;

    /* For frames that are not about a lane. A negative result is the mux's failure. */
    int (*on_frame)(struct mux *mux, struct frame *frame);
    /* If set, sees each frame of a UNIT_FRAME lane before it is sent. */
    void (*on_unit)(struct lane *lane, const struct frame *frame);
};

/* Takes over port, and starts out holding. Set the callbacks afterwards. */
void mux_open(struct mux *mux, struct loop *loop, struct channel port, size_t max_unit);
void mux_send(struct mux *mux, uint32_t type, const struct buffer *payload);
/* The same, ahead of all that is held. */
void mux_send_first(struct mux *mux, uint32_t type, const struct buffer *payload);
void mux_hold(struct mux *mux, bool holding);
/* Whether some lane has yet to pass on what it has been sent. */
bool mux_is_backlogged(const struct mux *mux);

/* Takes over fd, even if it fails. */
struct lane *lane_add(struct mux *mux, uint32_t id, int fd, enum lane_unit unit);
/* Gives a lane another other end, or with 0 none. */
void lane_rejoin(struct lane *lane, uint32_t id);
/* These send as if it had been read from the lane's socket. */
void lane_send(struct lane *lane, const void *data, size_t size);
void lane_send_frame(struct lane *lane, uint32_t type, const void *payload, size_t size);
/* Closes it at once, and tells the other end. */
void lane_drop(struct lane *lane);
/* Tells the other end that there will be no such lane. */
void lane_refuse(struct mux *mux, uint32_t id);
