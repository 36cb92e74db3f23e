/* Trusted input to task->tab, for an agent's actions and for a person at the screen. */
#pragma once

#include "pilot/keys.h"
#include "pilot/pilot.h"

/* As MouseEvent.buttons has them. */
enum { BUTTON_LEFT = 1, BUTTON_RIGHT = 2, BUTTON_MIDDLE = 4 };

struct point {
    double x, y;
};

struct pointer {
    struct point at;
    int buttons;
    int modifiers;
};

/* These only send. An event is answered once the page has handled it, and all before it. */
void pointer_move(struct task *task, struct call *call, struct pointer *pointer, struct point to);
/* Presses button, or releases it if it is held. clicks is 2 for the second of a double click. */
void pointer_toggle(struct task *task, struct call *call, struct pointer *pointer, int button,
                    int clicks);
void pointer_wheel(struct task *task, struct call *call, const struct pointer *pointer,
                   struct point by);
void keyboard_send(struct task *task, struct call *call, const struct key *key, int modifiers,
                   bool down);

/* Waits for an event. A page that goes away because of it has had it too. */
MUST_CHECK int input_await(struct task *task, struct call *call);
MUST_CHECK int pointer_click(struct task *task, struct pointer *pointer, int button, int clicks);
MUST_CHECK int pointer_drag(struct task *task, struct pointer *pointer, const json_t *args);
MUST_CHECK int keyboard_press(struct task *task, const char *chords);
MUST_CHECK int keyboard_type(struct task *task, const char *text);
/* All at once, as a paste does. */
MUST_CHECK int keyboard_insert(struct task *task, const char *text, size_t length);

/* confined.c: the action "type", with an origin. */
MUST_CHECK int confined_type(struct task *task, const json_t *args);

/* places.c */
/* Whether args has ref, x or y after prefix. */
bool place_is_given(const json_t *args, const char *prefix);
/* The point that they name. An element is scrolled into view. */
MUST_CHECK int place_find(struct task *task, const json_t *args, const char *prefix,
                          struct point *out);
/* Waits until what has been scrolled is drawn. */
MUST_CHECK int place_await_drawing(struct task *task);
