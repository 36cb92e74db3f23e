/* Why a sandbox stops. */
#include "model/cause.h"

#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "model/state.h"

const struct cause_words causes[CAUSE_COUNT] = {
    [CAUSE_STOPPED] = { "stopped", "it was asked to stop", false },
    [CAUSE_KILLED] = { "killed", "it was killed", false },
    [CAUSE_DRAINED] = { "drained", "it was drained", false },
    [CAUSE_REMOVED] = { "removed", "it was removed", false },
    [CAUSE_REPLACED] = { "replaced", "another sandbox took its name", false },
    [CAUSE_FINISHED] = { "finished", "the command that it was made for ended", false },
    [CAUSE_ROLLED_BACK] = { STOPPED_FOR_ROLLBACK, "it was rolled back to a snapshot", false },
    [CAUSE_DISK_FULL] = { "disk_full",
                          "it was filling the host's disk; free some space, or give it a limit "
                          "with --disk",
                          false },
    [CAUSE_TTL] = { "ttl", "its time to live ran out; raise --ttl to allow more", false },
    [CAUSE_IDLE] = { "idle", "it was idle for too long; raise --idle to allow more", false },
    [CAUSE_CREATOR_EXITED] = { "creator_exited", "the process that made it exited", false },
    [CAUSE_SIGNALED] = { "keeper_signaled", "its keeper got a signal to end", false },
    [CAUSE_INIT_DIED] = { "init_died", "its init was killed", true },
    [CAUSE_UNRESPONSIVE] = { "unresponsive", "its init stopped obeying, so it was killed", true },
    [CAUSE_STUCK] = { "stuck", "it was killed, but a process is stuck in the kernel", true },
    [CAUSE_STOPPED_OUTSIDE] = { "stopped_outside", "its machine was stopped from outside", false },
    [CAUSE_MISSING] = { "missing", "its machine is missing: it was deleted from outside", true },
};

enum cause cause_find(const char *reason)
{
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (text_equal(causes[cause].reason, reason))
            return cause;
    return CAUSE_STOPPED;
}

void status_describe_end(json_t *status, bool killed)
{
    set_member(status, "ports", json_array());
    set_member(status, "stopped_at", time_to_json(clock_wall_ms()));
    set_integer(status, "exit_code", killed ? 128 + SIGKILL : 0);
    set_member(status, "signal", killed ? json_integer(SIGKILL) : json_null());
    copy_members(status, get_member(status, "main"),
                 (const char *const[]){ "exit_code", "signal", NULL });
}
