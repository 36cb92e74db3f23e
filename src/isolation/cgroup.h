/* A sandbox's cgroups. Its commands are under the limits; init is not, so they cannot starve it.
 *
 *     v1, hybrid   cloche-ID in each hierarchy; init is only in the unified one
 *     v2           cloche-ID/init and cloche-ID/work
 */
#pragma once

#include "isolation/cgroup_parent.h"
#include "isolation/ids.h"
#include "model/spec.h"

struct cgroup {
    bool v2;
    bool by_root;
    struct cgroup_parents parents;
    char name[40];
    /* Where each hierarchy's files are, or -1. On v2 the controllers' are those of work. */
    int fd[HIERARCHY_COUNT];
    int init_fd; /* where init starts, or -1 */
    int join_fds[HIERARCHY_COUNT];
    size_t join_count;
    int memory_events_fd;
    int pids_events_fd;
    uint64_t memory_limit_bytes; /* 0 if none is in force */
    uint64_t pids_limit;
};

/* How often the limits have struck since the sandbox started. */
struct limit_counts {
    uint64_t memory_kills;
    uint64_t refused_forks;
};

void cgroup_init(struct cgroup *cgroup);

/* Finds where they go, and makes nothing that is this sandbox's alone. */
MUST_CHECK int cgroup_locate(struct cgroup *cgroup, const char *id, struct cloche_error *err);

/* Lists the cgroups in a file in folder_fd, for cgroup_destroy(), and makes the unified one. */
MUST_CHECK int cgroup_begin(struct cgroup *cgroup, int folder_fd, struct cloche_error *err);

/* Makes the rest and sets the limits. One that cannot be had is an error if spec asks for it, and
 * else is added to warnings. On v2 the cgroup that cgroup_begin() made must be empty. */
MUST_CHECK int cgroup_limit(struct cgroup *cgroup, const struct spec *spec, struct id_pair init,
                            json_t *warnings, struct cloche_error *err);

/* The path of the v2 cgroup that commands start in. */
MUST_CHECK int cgroup_work_path(const struct cgroup *cgroup, char *out, size_t size);

struct limit_counts cgroup_counts(const struct cgroup *cgroup);
uint64_t cgroup_memory_peak(const struct cgroup *cgroup);

struct cgroup_usage {
    uint64_t cpu_us;       /* 0 if unknown */
    uint64_t memory_bytes; /* without the cache that would be dropped first */
    uint64_t cache_bytes;  /* that cache */
};

/* cgroup_use.c */

struct cgroup_usage cgroup_usage(const struct cgroup *cgroup);
MUST_CHECK int cgroup_check_freezer(const struct cgroup *cgroup, struct cloche_error *err);
/* Returns once every process has stopped, or with none stopped. */
MUST_CHECK int cgroup_freeze(const struct cgroup *cgroup, bool frozen, struct cloche_error *err);

void cgroup_close(struct cgroup *cgroup);

/* Removes the cgroups that folder_fd lists, once their processes have died. Idempotent. */
MUST_CHECK int cgroup_destroy(int folder_fd, struct cloche_error *err);
