/* Freezing and measuring a running sandbox's cgroups. Trusts the kernel. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "isolation/cgroup.h"

enum { FREEZE_TIMEOUT_MS = 5000 };

struct cgroup_usage cgroup_usage(const struct cgroup *cgroup)
{
    struct cgroup_usage usage = { 0 };
    uint64_t number = 0;
    if (file_read_number(cgroup->fd[HIERARCHY_CPUACCT], "cpuacct.usage", NULL, &number) == 0)
        usage.cpu_us = number / 1000;
    else
        BEST_EFFORT(file_read_number(cgroup->fd[HIERARCHY_UNIFIED], "cpu.stat", "usage_usec",
                                     &usage.cpu_us));
    int memory_fd = cgroup->fd[HIERARCHY_MEMORY];
    BEST_EFFORT(file_read_number(memory_fd, cgroup->v2 ? "memory.current" : "memory.usage_in_bytes",
                                 NULL, &usage.memory_bytes));
    if (file_read_number(memory_fd, "memory.stat", "inactive_file", &number) == 0)
        usage.cache_bytes = LESSER(number, usage.memory_bytes);
    usage.memory_bytes -= usage.cache_bytes;
    return usage;
}

int cgroup_check_freezer(const struct cgroup *cgroup, struct cloche_error *err)
{
    if (cgroup->fd[HIERARCHY_UNIFIED] >= 0 || cgroup->fd[HIERARCHY_FREEZER] >= 0)
        return 0;
    return error_say(
        err, -EOPNOTSUPP,
        "cannot pause: the sandbox has no cgroup; 'cloche doctor' says how to get one");
}

static int set_frozen(const struct cgroup *cgroup, bool frozen)
{
    if (cgroup->fd[HIERARCHY_UNIFIED] >= 0)
        return file_set(cgroup->fd[HIERARCHY_UNIFIED], "cgroup.freeze", frozen ? "1" : "0");
    return file_set(cgroup->fd[HIERARCHY_FREEZER], "freezer.state", frozen ? "FROZEN" : "THAWED");
}

static bool is_frozen(const struct cgroup *cgroup)
{
    uint64_t frozen = 0;
    char state[16];
    if (file_read_number(cgroup->fd[HIERARCHY_UNIFIED], "cgroup.events", "frozen", &frozen) == 0)
        return frozen;
    return file_read_line(cgroup->fd[HIERARCHY_FREEZER], "freezer.state", state, sizeof(state)) ==
               0 &&
           text_equal(state, "FROZEN");
}

int cgroup_freeze(const struct cgroup *cgroup, bool frozen, struct cloche_error *err)
{
    if (cgroup_check_freezer(cgroup, err) < 0)
        return negative(err->code);
    int r = set_frozen(cgroup, frozen);
    struct backoff backoff = { .deadline = deadline_after(FREEZE_TIMEOUT_MS) };
    while (r == 0 && frozen && !is_frozen(cgroup)) {
        if (!backoff_pause(&backoff)) {
            BEST_EFFORT(set_frozen(cgroup, false));
            return error_say(err, -EBUSY,
                             "cannot pause: a process is busy in the kernel; try again");
        }
    }
    return r < 0 ? error_set(err, r, "%s the sandbox", frozen ? "pause" : "resume") : 0;
}
