/* Which ids on the host stand for a sandbox's users and groups. */
#pragma once

#include <sys/types.h>

#include "base/accounts.h"

enum { SANDBOX_ID_COUNT = 65536 };

enum id_mode {
    IDS_OWN_RANGE,   /* started by root: a range that nothing else on the machine has */
    IDS_SUBORDINATE, /* started by a user: their own id and their range from /etc/subuid */
    IDS_SINGLE,      /* started by a user who has no range */
};

struct ids {
    enum id_mode mode;
    struct id_pair base;   /* where the range starts on the host */
    struct id_pair caller; /* who the calling user is inside, and so init; 0 for root's sandboxes */
    int lease_fd;          /* keeps an own range from other sandboxes */
};

/* Files in bind mounts belong to the caller, so if there are any, the caller becomes user. */
MUST_CHECK int ids_choose(struct id_pair user, bool has_binds, struct ids *out,
                          struct cloche_error *err);

/* The kernel counts a namespace's inotify watches, queued signals and the like against whoever made
 * it. So that a sandbox cannot use up root's, root makes it under an id of the sandbox's own. */
MUST_CHECK int ids_act_as_owner(const struct ids *ids, bool on, struct cloche_error *err);

/* Writes the maps of a process that has just made a user namespace. */
MUST_CHECK int ids_write_maps(const struct ids *ids, pid_t pid, struct cloche_error *err);

/* Who owns what the builder makes: root, unless there is only the one id. */
struct id_pair ids_of_root(const struct ids *ids);

/* A sandbox's ids as the process that builds it must spell them. */
struct id_pair ids_for_builder(const struct ids *ids, struct id_pair inside);

/* A user namespace for an id-mapped mount that shows owner's files as shown_as's. Root only. */
MUST_CHECK int ids_open_bind_map(struct id_pair owner, struct id_pair shown_as,
                                 struct cloche_error *err);
