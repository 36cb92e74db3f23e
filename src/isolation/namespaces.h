/* The namespaces that exist before init does. The mount and pid namespaces are made with init. */
#pragma once

#include "isolation/cgroup.h"
#include "isolation/ids.h"

enum namespace { NS_USER, NS_NET, NS_IPC, NS_UTS, NS_CGROUP, NS_COUNT };

struct namespaces {
    int fd[NS_COUNT];
    /* The short-lived process that makes them. */
    pid_t maker;
    int go_fd;
    struct maker_page *page;
};

struct namespace_plan {
    const char *hostname; /* NULL: make the user namespace only */
    bool nested_userns;
    int cgroup_fd; /* the root of the cgroup namespace in the unified hierarchy, or -1 */
};

void namespaces_init(struct namespaces *namespaces);
MUST_CHECK int namespaces_begin(struct namespaces *namespaces, const struct namespace_plan *plan,
                                const struct ids *ids, struct cloche_error *err);
/* The v1 cgroups behind join_fds become the roots of the cgroup namespace. */
MUST_CHECK int namespaces_finish(struct namespaces *namespaces, const int *join_fds,
                                 size_t join_count, struct cloche_error *err);
void namespaces_close(struct namespaces *namespaces);

/* If a setting of this machine forbids user namespaces, adds how to change it to err. */
int namespaces_advise(struct cloche_error *err);
