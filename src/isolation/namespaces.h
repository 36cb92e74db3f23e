/* The namespaces that exist before init does. The mount and pid namespaces are made with init. */
#pragma once

#include "isolation/cgroup.h"
#include "isolation/ids.h"

enum namespace { NS_USER, NS_NET, NS_IPC, NS_UTS, NS_CGROUP, NS_COUNT };

struct namespaces {
    int fd[NS_COUNT];
    struct maker *maker; /* a short-lived child */
};

void namespaces_init(struct namespaces *namespaces);

/* Starts to make all but the cgroup namespace. A network namespace takes long, so the caller should
 * do other work before namespaces_finish(). With no hostname, makes the user namespace only. */
MUST_CHECK int namespaces_begin(struct namespaces *namespaces, const struct ids *ids,
                                const char *hostname, struct cloche_error *err);
/* For a process that is in all of them: settings belong to the writer's namespaces, so from outside
 * these would be the machine's. settings_fd is /proc/sys of the sandbox's own /proc. In the host's,
 * every sandbox would leave names that each later lookup has to pass. */
MUST_CHECK int namespaces_configure(int settings_fd, bool nested_userns, struct cloche_error *err);
MUST_CHECK int namespaces_finish(struct namespaces *namespaces, struct cloche_error *err);

/* Makes the cgroup namespace, rooted at the sandbox's cgroups. */
MUST_CHECK int namespaces_root_at(struct namespaces *namespaces, const struct cgroup *cgroup,
                                  struct cloche_error *err);
void namespaces_close(struct namespaces *namespaces);

/* If a setting of this machine forbids user namespaces, adds how to change it to err. */
int namespaces_advise(struct cloche_error *err);
