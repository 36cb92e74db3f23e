/* Why a sandbox stops. */
#pragma once

#include "model/json.h"

enum cause {
    CAUSE_STOPPED,
    CAUSE_KILLED,
    CAUSE_DRAINED,
    CAUSE_REMOVED,
    CAUSE_REPLACED,
    CAUSE_FINISHED,
    CAUSE_ROLLED_BACK,
    CAUSE_DISK_FULL,
    CAUSE_TTL,
    CAUSE_IDLE,
    CAUSE_CREATOR_EXITED,
    CAUSE_SIGNALED,
    CAUSE_INIT_DIED,
    CAUSE_UNRESPONSIVE,
    CAUSE_STUCK,
    CAUSE_STOPPED_OUTSIDE,
    CAUSE_MISSING,
    CAUSE_COUNT,
};

struct cause_words {
    const char *reason;
    const char *message;
    bool crash;
};
extern const struct cause_words causes[CAUSE_COUNT];

/* The cause with that reason, else CAUSE_STOPPED. */
enum cause cause_find(const char *reason);
/* Sets when and how it ended. The main process speaks for the sandbox, if there is one. */
void status_describe_end(json_t *status, bool killed);
