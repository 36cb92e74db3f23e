/* Shared by the parts of the manager that make it a node of a fleet. fleet.h has the outline. */
#pragma once

#include <sys/queue.h>

#include "manager/fleet.h"
#include "manager/storage.h"

#define NODE_LOST "node_lost"
/* In a record that was ended from another node, until its own has made sure that nothing runs. */
#define STRAY "stray"
/* In a record, an entry or a build: the digest of a manifest in the fleet's registry. */
#define PARCEL "parcel"

struct fleet {
    struct node_name node;
    char home[33];                   /* tells this home from another that takes its name */
    char registry[REFERENCE_SIZE];   /* HOST/REPOSITORY, or "" */
    _Atomic int64_t member_until_ms; /* it cannot have been removed before then */
    /* Of a server. */
    struct presence presence;
    struct capacity capacity;
    pthread_mutex_t beat_mutex;
    bool left;
    _Atomic int64_t heard_ms;   /* when a beat last went through */
    _Atomic int64_t resumed_ms; /* since 1970: when the fleet last came back from an outage */
    _Atomic bool leads;
    _Atomic bool lost;
    _Atomic bool draining;
    _Atomic bool unswept;
    _Atomic bool ending; /* some of its sandboxes are to be removed */
    pthread_mutex_t queue_mutex;
    TAILQ_HEAD(, waiter) queue; /* for room, by who came to this node first */
    _Atomic int64_t waiting;
    int64_t catalogued_ms;
};

static inline struct node_name node_named(const char *name)
{
    struct node_name out;
    snprintf(out.text, sizeof(out.text), "%s", name ? name : "");
    return out;
}

/* joining.c: opens the store that CLOCHE_STORE names, if it names one. */
MUST_CHECK int fleet_open(struct manager *manager, struct cloche_error *err);
/* -ENODEV once the node has been removed. Its name may then be another home's, whose records this
 * one would take for its own. */
MUST_CHECK int fleet_check_member(struct manager *manager, struct cloche_error *err);
/* The store has said that the node is still this home, in answer to a question from asked_ms. */
void fleet_confirm_member(struct fleet *fleet, int64_t asked_ms);
/* Fails for a home that is a node, whose sandboxes would all seem to be nobody's. */
MUST_CHECK int fleet_check_absent(const struct manager *manager, struct cloche_error *err);
/* home.c: a manager that has no store yet. Close *out even after a failure. */
MUST_CHECK int manager_open_bare(struct manager **out, struct cloche_error *err);

/* nodes.c: takes over args. out may be NULL, and *out may become NULL. */
MUST_CHECK int fleet_ask(struct manager *manager, enum fleet_question question, json_t *args,
                         json_t **out, struct cloche_error *err);
MUST_CHECK int fleet_take_lock(const struct call *call, const char *key, struct cloche_error *err);
void fleet_drop_lock(struct manager *manager, const char *key);

/* heartbeat.c */

/* Does what the last beat has found to do. Returns 1 if the fleet's leases are this node's to end.
 */
MUST_CHECK int fleet_tend(struct manager *manager, struct cloche_error *err);
/* When a lease ends. Time in which nobody could renew it does not count. */
int64_t fleet_lease_end_ms(const struct manager *manager, int64_t expires_ms, int64_t ttl_ms);

/* absence.c */

/* Says of each live sandbox of a lost node that it is lost. Returns 1 if deadline came first. */
MUST_CHECK int records_mark_lost(struct manager *manager, const char *node, int64_t deadline,
                                 struct cloche_error *err);
/* Removes every sandbox of a node that is lost or has no server. */
MUST_CHECK int records_abandon(const struct call *call, const char *node, struct cloche_error *err);
MANAGER_CHANGE(manager_remove_elsewhere);
/* Says where the sandbox is, since it is not here. */
MUST_CHECK int record_refuse_elsewhere(const struct record *record, struct cloche_error *err);
/* Kills the sandbox of a stray record. */
void record_fence(const struct provider *provider, const struct target *target);

/* placement.c */

/* As admission_enter() and admission_check_replacement(). */
MUST_CHECK int seat_take(const struct call *call, const struct record *record,
                         struct cloche_error *err);
MUST_CHECK int seat_check_replacement(struct manager *manager, const struct record *record,
                                      const struct record *old, struct cloche_error *err);
/* For a fork's child. holders are the nodes that have its disk; with NULL it must stay here. */
MUST_CHECK int seat_for_child(const struct call *call, const json_t *args, const json_t *holders,
                              struct placement *out, struct cloche_error *err);

/* admission.c */

/* {owner, memory_bytes} */
json_t *admission_share(const struct manager *manager, const json_t *owner, const json_t *spec);
/* {owner, max_sandboxes, max_memory_bytes}, of which 0 is no limit. */
MUST_CHECK int quota_read(struct manager *manager, const char *owner, json_t **out,
                          struct cloche_error *err);
/* Fails if one more, of that much memory, would be too much beside used. */
MUST_CHECK int quota_check(const json_t *quota, struct load used, int64_t memory_bytes,
                           struct cloche_error *err);
bool machine_is_short(const struct capacity *capacity);

/* parcels.c: a stack in the registry. */

bool stack_can_travel(const struct manager *manager, const json_t *image);
/* Gives its digest, as a string. work must keep the stack. */
MUST_CHECK int parcel_send(const struct work *work, const json_t *image, json_t **out,
                           struct cloche_error *err);
/* Gives the stack, which work then keeps. Its id may not be the one that it was sent with. */
MUST_CHECK int parcel_fetch(struct work *work, const char *digest, json_t **out,
                            struct cloche_error *err);
/* If the registry deletes anything. digest may be NULL. */
void parcel_drop(struct manager *manager, const char *digest);
/* Those that could not be dropped at the time. */
void parcels_drop_again(struct manager *manager);
/* Refuses a caller's pull from the repository that has everybody's. */
MUST_CHECK int parcels_guard(const struct call *call, const struct reference *reference,
                             struct cloche_error *err);

/* travel.c */

/* Whether nothing but its disk ties it to this node. */
bool record_can_travel(const struct call *call, struct record *record);
MUST_CHECK int record_park(const struct call *call, struct record *record,
                           struct cloche_error *err);
MUST_CHECK int record_unpark(const struct call *call, struct record *record,
                             struct cloche_error *err);

/* The children of one fork. */
struct brood {
    const struct work *work;
    json_t *warnings; /* is added to */
    bool can_travel;
    json_t *parcel;
    json_t *holders;
};

/* Makes a child on any node, and adds it to items, even if it is not known to have been made. */
MUST_CHECK int brood_add(const struct call *call, struct brood *brood,
                         const struct creation *creation, json_t *items, struct cloche_error *err);
void brood_clear(struct brood *brood);

/* catalog.c: the names of images and snapshots, which a fleet has in common. Outside one, each does
 * as the shelf alone would. */

MUST_CHECK int entry_read(struct manager *manager, struct shelf shelf, const char *name,
                          json_t **out, struct cloche_error *err);
/* Puts the fleet's entries of a realm in place of this node's own copies of them. */
MUST_CHECK int entries_merge(struct manager *manager, struct shelf shelf, json_t *entries,
                             struct cloche_error *err);
/* As entry_add(). */
MUST_CHECK int entry_publish(const struct work *work, const char *shelf, const char *name,
                             json_t *made, json_t *extra, bool replace, json_t *warnings,
                             struct cloche_error *err);
MUST_CHECK int entry_withdraw(const struct call *call, struct shelf shelf, const char *name,
                              struct cloche_error *err);
/* Adds what entry_describe() found on the node that made it. */
MUST_CHECK int entry_recall(struct manager *manager, const char *folder, json_t *entry,
                            struct cloche_error *err);
/* The stack of an entry, fetched if need be, and kept by work if that is open. */
MUST_CHECK int entry_stack(const struct work *work, const char *folder, const json_t *entry,
                           json_t **out, struct cloche_error *err);
/* Notes that this node has an entry of its own shelf of images, or no longer has. */
void entry_note_held(struct manager *manager, const json_t *entry, bool held);
/* Adds the nodes that have that image to preferred, and sets only if no other will do. */
void image_find_nodes(const struct call *call, const json_t *spec, json_t *preferred,
                      struct node_name *only);
enum { PUSH_UNSENT = 1, ADOPT_IMAGES = 2 };
/* Publishes the snapshots that this node has and the fleet has not, and drops what the fleet has
 * deleted. */
MUST_CHECK int catalog_tend(struct manager *manager, unsigned extras, struct cloche_error *err);
/* images.c */
MUST_CHECK int image_find(const struct call *call, const char *text, json_t **out,
                          struct cloche_error *err);
/* Adds its defaults and its layers. Its stack must be here. */
MUST_CHECK int entry_describe_stack(const struct manager *manager, json_t *entry,
                                    struct cloche_error *err);

/* volumes_shared.c: the fleet's notes of where volumes are. */

/* Adds the realm's volumes to all, by their folders' names; with name set, only that one. */
MUST_CHECK int volumes_recall(const struct call *call, const char *name, json_t *all,
                              struct cloche_error *err);
/* Locks the name of a volume that is to be made here. Fails if another node has it. */
MUST_CHECK int volume_claim(const struct call *call, const char *name, struct shared_lock *lock,
                            struct cloche_error *err);
/* volume is as it is described, or NULL once it has gone. */
MUST_CHECK int volume_note(const struct call *call, const char *name, const json_t *volume,
                           struct cloche_error *err);
/* volumes.c: notes each that this home has. */
MUST_CHECK int volumes_publish(struct manager *manager, json_t *warnings, struct cloche_error *err);

/* uploads.c */
void upload_find_node(struct manager *manager, const char *workspace, struct node_name *out);
