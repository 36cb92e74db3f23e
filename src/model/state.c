/* The states of a sandbox and the moves between them. */
#include "model/state.h"

#include <stddef.h>

const char *const state_names[] = {
    "creating", "running", "draining", "pausing",  "paused",  "resuming", "stopping",
    "stopped",  "crashed", "failed",   "removing", "removed", NULL,
};

#define TO(name) (1U << STATE_##name)
/* A record catches up with its sandbox only when somebody looks, so it may skip states. */
#define TO_AN_END (TO(STOPPING) | TO(STOPPED) | TO(CRASHED) | TO(REMOVING) | TO(REMOVED))
#define TO_IN_USE (TO(RUNNING) | TO(DRAINING) | TO(PAUSING) | TO(PAUSED))

static const unsigned moves[STATE_COUNT] = {
    [STATE_CREATING] = TO_IN_USE | TO_AN_END | TO(FAILED),
    [STATE_RUNNING] = TO_IN_USE | TO_AN_END,
    [STATE_DRAINING] = TO_AN_END,
    [STATE_PAUSING] = TO_IN_USE | TO_AN_END,
    [STATE_PAUSED] = TO_IN_USE | TO_AN_END | TO(RESUMING),
    [STATE_RESUMING] = TO_IN_USE | TO_AN_END | TO(FAILED),
    [STATE_STOPPING] = TO_AN_END,
    [STATE_STOPPED] = TO(RESUMING) | TO(REMOVING),
    [STATE_CRASHED] = TO(RESUMING) | TO(REMOVING),
    [STATE_FAILED] = TO(RESUMING) | TO(REMOVING),
    [STATE_REMOVING] = TO(REMOVED),
    [STATE_REMOVED] = 0,
};

bool state_is_live(enum state state)
{
    return state <= STATE_STOPPING;
}

bool state_may_become(enum state from, enum state to)
{
    return from == to || (moves[from] & 1U << to) != 0;
}

bool state_is_at_rest(enum state state)
{
    return state >= STATE_STOPPED && state <= STATE_FAILED;
}
