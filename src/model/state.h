/* The states of a sandbox and the moves between them. */
#pragma once

#include <stdbool.h>

enum state {
    STATE_CREATING,
    STATE_RUNNING,
    STATE_DRAINING,
    STATE_PAUSING,
    STATE_PAUSED,
    STATE_RESUMING, /* from paused, or starting again from stopped */
    STATE_STOPPING,
    STATE_STOPPED,
    STATE_CRASHED,
    STATE_FAILED,
    STATE_REMOVING,
    STATE_REMOVED,
    STATE_COUNT,
};

/* The one reason for a stop that does not end an ephemeral sandbox. */
#define STOPPED_FOR_ROLLBACK "rolled_back"

/* NULL-terminated. */
extern const char *const state_names[STATE_COUNT + 1];

/* Whether something is, or is about to be, running the sandbox. */
bool state_is_live(enum state state);
#define LIVE_STATES ((1U << STATE_STOPPED) - 1)
/* Whether it has ended, and can be started again. */
bool state_is_at_rest(enum state state);
bool state_may_become(enum state from, enum state to);
