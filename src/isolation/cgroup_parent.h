/* Where in this machine's cgroup hierarchies sandboxes go. */
#pragma once

#include "base/error.h"

/* The unified hierarchy comes first. The last two stand in for it on a machine that has only v1. */
enum hierarchy {
    HIERARCHY_UNIFIED,
    HIERARCHY_MEMORY,
    HIERARCHY_PIDS,
    HIERARCHY_CPU,
    HIERARCHY_FREEZER,
    HIERARCHY_CPUACCT,
    HIERARCHY_COUNT,
};

extern const char *const hierarchy_names[HIERARCHY_COUNT];

struct cgroup_parents {
    bool v2;                     /* the controllers are on the unified hierarchy */
    char *path[HIERARCHY_COUNT]; /* NULL for a hierarchy that is absent or not used */
    struct cloche_error why_not; /* on v2, why no parent could be had */
};

/* May move this process: into CLOCHE_CGROUP_PARENT, or into a scope named after id. */
MUST_CHECK int cgroup_parents_find(const char *id, struct cgroup_parents *out,
                                   struct cloche_error *err);
void cgroup_parents_clear(struct cgroup_parents *parents);

/* Passes on to the children of a v2 cgroup each controller of ours that it has. */
MUST_CHECK int cgroup_delegate(int dir_fd);
