/* A viewer of one session's active tab. */
#pragma once

#include "pilot/input.h"
#include "pilot/rfb.h"

enum { MAX_QUEUED_INPUTS = 256 };

struct screen {
    struct remains remains;
    struct pilot *pilot;
    /* By name, since a screen is no task, and a session that has closed is freed. */
    char session[PILOT_MAX_NAME_BYTES + 1];
    char viewer[PILOT_MAX_NAME_BYTES + 1];
    int fd; /* -1 once it has closed */
    struct watch watch;
    struct buffer in, out;
    struct rfb rfb;
    int64_t shown;  /* the serial of the last picture sent, or 0 */
    int64_t target; /* the activation of the tab that it is following */
    int64_t blank_at, mend_at;
    struct timer timer;
    bool mending;

    struct rfb_input queue[MAX_QUEUED_INPUTS];
    size_t first, queued;
    bool feeding;
    struct pointer pointer;
    uint8_t mask; /* RFB's buttons, the wheel's too */
    struct point pressed_at;
    int64_t pressed_ms;
    int clicks;
    LIST_ENTRY(screen) entry;
};

/* screen.c */
OPERATION(screen_describe);
/* Turns a request's connection into a screen. early is what has been read from it already. */
void screen_open_take(struct task *task, int fd, struct buffer *early);
/* Brings every screen, and the screencasts behind them, in line with the sessions. */
void screens_update(struct pilot *pilot);
void screencast_take(struct pilot *pilot, struct tab *tab, const json_t *params);

/* lessons.c: before the input is delivered. */
void lesson_note(struct task *task, struct screen *screen, const struct rfb_input *input);

/* person.c */
/* Queues the input if its viewer has control, and else drops it. The queue must have room. */
void person_input_take(struct screen *screen, struct rfb_input *input);
/* Drops what is queued, and lets go of what is held. */
void person_let_go(struct screen *screen);
bool person_has_control(const struct screen *screen);
