/* The manager owns the records and their states, and has providers do the rest. Thread-safe. */
#pragma once

#include "provider/provider.h"
#include "store/store.h"

struct manager;

/* One request on its way through the manager. */
struct call {
    struct manager *manager;
    const char *caller; /* for the record of who stopped a sandbox */
    int cancel_fd;      /* ends a wait once it is readable; -1 for none */
};

/* home is NULL for CLOCHE_HOME or its default. It is made if need be. For brief, see struct
 * site. */
MUST_CHECK int manager_open(const char *home, bool brief, struct manager **out,
                            struct cloche_error *err);
void manager_close(struct manager *manager);
DEFINE_AUTO(struct manager, manager_close)
const char *manager_home(const struct manager *manager);

/* Finds a record and brings it up to date with its sandbox. */
MUST_CHECK int manager_find(const struct call *call, const char *key, struct record *out,
                            struct cloche_error *err);
/* The Sandbox object. */
json_t *record_to_json(const struct record *record);

/* Clears up after sandboxes that ended unwatched, at a cost that is bounded however many run. */
void manager_sweep(struct manager *manager);

struct creation {
    const json_t *args;    /* has passed spec_fields and identity_fields */
    const json_t *command; /* see struct launch */
    struct stream **stream;
    json_t *warnings; /* is added to */
};

/* Returns once commands can run. Clear out even after a failure. */
MUST_CHECK int manager_create(const struct call *call, const struct creation *creation,
                              struct record *out, struct cloche_error *err);

/* Brings a record up to date. heard is a status that the provider has just answered with, or
 * NULL. */
MUST_CHECK int record_reconcile(struct manager *manager, struct record *record, const json_t *heard,
                                struct cloche_error *err);

/* Ends a live sandbox: SIGTERM, and SIGKILL after grace_ms. reason goes into the record. */
MUST_CHECK int manager_stop(const struct call *call, struct record *record, const char *reason,
                            int64_t grace_ms, struct cloche_error *err);

/* Opens one of the provider's streams on a sandbox. */
MUST_CHECK int manager_open_stream(const struct call *call, struct record *record, const char *verb,
                                   const json_t *args, struct stream **out,
                                   struct cloche_error *err);

/* Clears up all it can, and gives {leaks: [{kind, name, message}], purged_records} for the rest.
 * With collect set, that includes folders without a record, and the records of removed ones. */
MUST_CHECK int manager_audit(struct manager *manager, bool collect, json_t **out,
                             struct cloche_error *err);
