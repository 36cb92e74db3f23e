/* Shared by the parts of the manager.
 *
 * Each sandbox has a lock. Whoever starts it takes the lock before writing the record and shares it
 * with the keeper, and whoever clears up after it holds it too. So a live record whose lock is free
 * has lost its keeper. The kernel lets go of it however a process dies. */
#pragma once

#include <pthread.h>

#include "manager/manager.h"

struct manager {
    struct site site;
    int home_fd;
    int locks_fd; /* only for looking: a lock is held by a descriptor of its own */
    struct store *store;
    pthread_mutex_t store_mutex;
    _Atomic int64_t swept_ms;
};

/* Calls a method of the store, one thread at a time. */
#define WITH_STORE(manager, err, method, ...)                                                  \
    ({                                                                                         \
        pthread_mutex_lock(&(manager)->store_mutex);                                           \
        int result_ = store_ensure(manager, err);                                              \
        if (result_ == 0)                                                                      \
            result_ = (manager)->store->methods->method((manager)->store, ##__VA_ARGS__, err); \
        pthread_mutex_unlock(&(manager)->store_mutex);                                         \
        result_;                                                                               \
    })

/* home.c */

/* The store opens at its first use, which a run overlaps with the start of its keeper. */
MUST_CHECK int store_ensure(struct manager *manager, struct cloche_error *err);

/* Returns a descriptor that holds the lock, or -EAGAIN if somebody else does. */
MUST_CHECK int lock_take(const struct manager *manager, const char *id);
bool lock_is_taken(const struct manager *manager, const char *id);

/* records.c */

const struct provider *provider_named(const char *name);
MUST_CHECK int provider_of(const struct record *record, const struct provider **out,
                           struct cloche_error *err);
struct target target_of(const struct call *call, const char *id);
bool record_is_ephemeral(const struct record *record);

MUST_CHECK int record_reload(struct manager *manager, struct record *record,
                             struct cloche_error *err);
/* Stores a move to state, with changes (or NULL) to the other fields. After -ESTALE, reload. */
MUST_CHECK int record_move(struct manager *manager, struct record *record, enum state state,
                           const json_t *changes, struct cloche_error *err);
/* Reconciles up to limit held records below *before, and moves that on; to 0 after the last. */
MUST_CHECK int records_sweep_page(struct manager *manager, int64_t *before, size_t limit,
                                  json_t *failures, struct cloche_error *err);
