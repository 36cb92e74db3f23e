/* Shared by the parts of the manager.
 *
 * Each sandbox has a lock. Whoever starts it takes the lock before writing the record and shares it
 * with the keeper, and whoever clears up after it holds it too. So a live record whose lock is free
 * has lost its keeper. The kernel lets go of it however a process dies. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "manager/bell.h"
#include "manager/serving.h"

enum { MAX_ADDED_PROVIDERS = 64 };

struct bell {
    pthread_mutex_t mutex;
    LIST_HEAD(, listener) listeners;
    _Atomic int wanted;
    bool running;
    pthread_t thread;
    int inotify_fd;
    int stop_fd;
};

struct manager {
    struct site site;
    int home_fd;
    int locks_fd; /* only for looking: a lock is held by a descriptor of its own */
    bool spreads_locks;
    struct store *store;
    pthread_mutex_t store_mutex;
    struct fleet *fleet; /* or NULL */
    _Atomic int64_t swept_ms;
    struct ledgers ledgers;
    const struct provider *added[MAX_ADDED_PROVIDERS];
    _Atomic size_t added_count;
    struct bell bell;
    /* Of a server. */
    struct admission *admission;
    char signing_secret[HASH_HEX_SIZE];
    int64_t purged_ms;
};

/* Calls a method of the store; one thread at a time, unless it is a fleet's. */
#define WITH_STORE(manager, err, method, ...)                                                  \
    ({                                                                                         \
        if (!(manager)->fleet)                                                                 \
            pthread_mutex_lock(&(manager)->store_mutex);                                       \
        int result_ = store_ensure(manager, err);                                              \
        if (result_ == 0)                                                                      \
            result_ = (manager)->store->methods->method((manager)->store, ##__VA_ARGS__, err); \
        if (!(manager)->fleet)                                                                 \
            pthread_mutex_unlock(&(manager)->store_mutex);                                     \
        result_;                                                                               \
    })

/* home.c */

/* The store opens at its first use, which a run overlaps with the start of its keeper. */
MUST_CHECK int store_ensure(struct manager *manager, struct cloche_error *err);

/* locks.c */
MUST_CHECK int locks_open(struct manager *manager);

/* providers.c */
/* NULL if there is none. */
const struct provider *provider_named(const struct manager *manager, const char *name);
MUST_CHECK int provider_for(const struct manager *manager, const json_t *spec,
                            const struct provider **out, struct cloche_error *err);
MUST_CHECK int provider_of(const struct manager *manager, const struct record *record,
                           const struct provider **out, struct cloche_error *err);
struct target target_of(const struct call *call, const struct record *record);
/* These refuse by name. field is the argument that needs the feature, or NULL. */
MUST_CHECK int provider_require(const struct provider *provider, enum feature feature,
                                const char *field, struct cloche_error *err);
/* args is a command, or the arguments of a file call. */
MUST_CHECK int provider_admit(const struct provider *provider, const json_t *args,
                              struct cloche_error *err);
MUST_CHECK int provider_admit_spec(const struct provider *provider, const json_t *spec,
                                   struct cloche_error *err);

/* records.c */
/* Like record_reconcile(), but also asks whether it was ended from outside. */
MUST_CHECK int record_probe(const struct call *call, struct record *record,
                            struct cloche_error *err);
bool record_is_ephemeral(const struct record *record);

MUST_CHECK int record_reload(struct manager *manager, struct record *record,
                             struct cloche_error *err);
/* Stores a move to state, with changes (or NULL) to the other fields. After -ESTALE, reload. */
MUST_CHECK int record_move(struct manager *manager, struct record *record, enum state state,
                           const json_t *changes, struct cloche_error *err);
/* Reloads and reconciles. */
MUST_CHECK int record_refresh(struct manager *manager, struct record *record,
                              struct cloche_error *err);

/* sweep.c: reconciles every held record. What cannot be cleared up is added to failures, if set. */
MUST_CHECK int records_sweep_all(struct manager *manager, json_t *failures,
                                 struct cloche_error *err);

/* create.c: starts the sandbox of a record whose lock is in plan. */
MUST_CHECK int record_launch(const struct call *call, struct record *record, struct launch plan,
                             json_t *warnings, struct cloche_error *err);

/* lifecycle.c */

/* For waiting until another process has finished a change. */
struct backoff patience(const struct call *call);
bool record_is_at_rest(const struct record *record);
/* Returns the lock of a sandbox that is at rest and cleared up after, or -EAGAIN. */
MUST_CHECK int record_claim(const struct call *call, struct record *record,
                            struct cloche_error *err);
/* Says that it must be stopped before it is removed. */
MUST_CHECK int record_refuse_live(const struct record *record, struct cloche_error *err);
/* Kills the sandbox if it is live, and returns its lock once it is at rest. */
MUST_CHECK int record_halt(const struct call *call, struct record *record, const char *reason,
                           struct cloche_error *err);
/* Starts one that is at rest, with its lock. Returns 1, or 0 if the record has changed meanwhile.
 */
MUST_CHECK int record_start(const struct call *call, struct record *record,
                            const struct order *order, int lock_fd, struct cloche_error *err);
/* Says that the sandbox is in the wrong state, and what to do. */
MUST_CHECK int record_refuse(const struct record *record, struct cloche_error *err);
/* Makes the files of a stopped sandbox readable, unless somebody else is busy with it. */
MUST_CHECK int record_open_dormant(const struct call *call, struct record *record,
                                   struct cloche_error *err);

/* use.c: borrows the disk of a sandbox in any state, without waking it. */
MUST_CHECK int manager_borrow(const struct call *call, struct record *record, const json_t *args,
                              struct loan *out, struct cloche_error *err);

/* opensandbox.c: gives a new spec its server, and moves the key to *secrets, which may be NULL. */
MUST_CHECK int opensandbox_settle(const struct call *call, json_t *spec, json_t **secrets,
                                  struct cloche_error *err);

/* network.c */

/* Takes the secrets out of a new spec, as {values, proxy}; NULL if there are none. */
MUST_CHECK int network_settle(const struct call *call, const struct provider *provider,
                              json_t *spec, json_t **secrets, struct cloche_error *err);
/* Applies an update's network, allow and deny. */
MUST_CHECK int network_change(json_t *spec, const json_t *changes, struct cloche_error *err);
/* Applies its proxy, and moves the credentials to kept. */
MUST_CHECK int proxy_change(json_t *spec, const json_t *changes, json_t *kept,
                            struct cloche_error *err);
/* Has spec take free host ports in place of those in taken, or with NULL of all. */
MUST_CHECK int ports_yield(json_t *spec, const json_t *taken);

/* access.c */
/* Gives visit each record that matches, until that returns other than 0. Unless query says
 * otherwise, those that are being removed are left out. */
MUST_CHECK int records_walk(struct manager *manager, struct query query,
                            int (*visit)(const struct record *record, void *context), void *context,
                            struct cloche_error *err);
/* Those of this node. */
MUST_CHECK int records_each(struct manager *manager,
                            int (*visit)(const struct record *record, void *context), void *context,
                            struct cloche_error *err);
MUST_CHECK int records_each_visible(const struct call *call,
                                    int (*visit)(const struct record *record, void *context),
                                    void *context, struct cloche_error *err);

/* bell.c */
/* As if somebody listened, for good. */
MUST_CHECK int bell_keep_watching(struct manager *manager, struct cloche_error *err);
void bell_close(struct bell *bell);

/* admission.c: waits until the record, whose lock the caller has, may be live, and counts it. */
MUST_CHECK int admission_enter(const struct call *call, const struct record *record,
                               struct cloche_error *err);
/* For one that did not start after all. */
void admission_leave(struct manager *manager, const struct record *record);
/* Fails if record would be over a quota, or too large, even once old has gone. */
MUST_CHECK int admission_check_replacement(struct manager *manager, const struct record *record,
                                           const struct record *old, struct cloche_error *err);
void admission_free(struct admission *admission);

/* leases.c: id may be NULL. */
MUST_CHECK int lease_check(const struct call *call, const char *id, struct cloche_error *err);
MUST_CHECK int leases_restart(struct manager *manager, struct cloche_error *err);

/* keys.c: the answer of sandbox.url, through a server. */
MUST_CHECK int url_sign(const struct call *call, const struct record *record, const json_t *args,
                        json_t **out, struct cloche_error *err);
