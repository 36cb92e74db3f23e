/* A fleet: homes that share one store on PostgreSQL, each of which is a node.
 *
 * A record names the node that has its sandbox, and only that node asks a provider about it. Any
 * node may read it, mark it as lost, or order its removal. A record without a node is parked: it is
 * at rest, and its disk is in the registry. Nodes trust each other, as each can write to the store.
 */
#pragma once

#include "manager/tasks.h"

enum { MAX_NODE_BYTES = 63, MAX_NODE_URL_BYTES = 319, FINGERPRINT_LENGTH = 64 };

struct node_name {
    char text[MAX_NODE_BYTES + 1];
};

struct node_address {
    struct node_name name;
    char url[MAX_NODE_URL_BYTES + 1];
    char certificate[FINGERPRINT_LENGTH + 1]; /* its SHA-256, or "" without TLS */
};

/* By this an operation has a server send the whole request that it is a part of to another node. */
struct detour {
    struct node_address to;           /* its name is "" until the request is to go */
    char seat[SANDBOX_ID_LENGTH + 1]; /* reserved for it, as it came or as it goes; or "" */
    unsigned hops;                    /* that it has made */
    bool committed; /* something has been done that must not be done again, so it cannot go */
};

/* What a server can do for its manager. */
struct peers {
    int (*ask)(struct peers *peers, const struct node_address *node, const json_t *message,
               const struct call *call, json_t **out, struct cloche_error *err);
};

/* What a node's server says of itself. */
struct presence {
    struct node_address address;
    const char *version;
    int64_t lost_after_ms;
    struct peers *peers;
};

/* nodes.c */

/* NULL outside a fleet. */
const char *manager_node(const struct manager *manager);
/* thing is a record's fields or a note, and has the name of its node. */
bool fleet_is_here(const struct manager *manager, const json_t *thing);
/* Fails with node_lost for one that is lost or removed. */
MUST_CHECK int node_find(struct manager *manager, const char *name, struct node_address *out,
                         struct cloche_error *err);
/* Has a node do one of the verbs of ops/fleet.c, for the call's caller. Takes over args. */
MUST_CHECK int node_ask(const struct call *call, const char *name, const char *verb, json_t *args,
                        json_t **out, struct cloche_error *err);
/* The other end of that. call points into message and principal, whose service must be set. */
void node_read_caller(const json_t *message, struct principal *principal, struct call *call);
MANAGER_TASK(task_node_list);
MANAGER_TASK(task_node_drain);
MANAGER_TASK(task_node_resume);
MANAGER_TASK(task_node_remove);

/* heartbeat.c, for a server */

/* Beats once, and squares this node with what was decided in its absence. */
MUST_CHECK int fleet_serve(struct manager *manager, const struct presence *presence,
                           struct cloche_error *err);
int64_t fleet_beat_ms(const struct manager *manager);
/* -ENODEV if the node has been removed. */
MUST_CHECK int fleet_beat(struct manager *manager, struct cloche_error *err);
/* For a node that has been removed, and so has no records. */
void fleet_kill_all(struct manager *manager);
/* What may take minutes: pushing, parking, and dropping what the fleet has deleted. */
MUST_CHECK int fleet_do_chores(struct manager *manager, struct cloche_error *err);
/* Takes no more placements, and beats no more. */
void fleet_leave(struct manager *manager);

/* placement.c */

struct placement {
    struct node_name node;
    char seat[SANDBOX_ID_LENGTH + 1]; /* the id that it is reserved under, or "" */
};

/* For the arguments of a new sandbox, or with seated false of a computer. */
MUST_CHECK int fleet_place(const struct call *call, const json_t *args, bool seated,
                           struct placement *out, struct cloche_error *err);
/* Where a sandbox at rest, here or parked, is to be started or else read. If that is here, it is
 * here on return; if not, it is parked. */
MUST_CHECK int fleet_place_again(const struct call *call, struct record *record, bool starting,
                                 struct placement *out, struct cloche_error *err);
/* For one that no sandbox has come to. */
void seat_release(struct manager *manager, const char *id);

/* volumes_shared.c: where the volume is, or with making where it is to be; "" for here. */
MUST_CHECK int volume_locate(const struct call *call, const char *key, bool making,
                             struct node_name *out, struct cloche_error *err);

/* catalog.c */

/* The node that builds the caller's templates, and has their logs, cache and archives. */
MUST_CHECK int builder_locate(const struct call *call, struct node_name *out,
                              struct cloche_error *err);
/* The one node that has that image or snapshot, if it cannot travel; else "". */
void entry_locate(const struct call *call, const char *image, struct node_name *out);

/* What one node does for another, by the verbs of ops/fleet.c. */
MANAGER_TASK(task_adopt_child);
MANAGER_TASK(task_settle);
MANAGER_TASK(task_tell_secrets);

/* joining.c: moves the records of a home's SQLite store into the fleet that CLOCHE_STORE names. */
MUST_CHECK int manager_move_store(json_t **out, struct cloche_error *err);
