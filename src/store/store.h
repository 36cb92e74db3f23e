/* The records of sandboxes. Every change is a compare-and-set on version. */
#pragma once

#include "base/error.h"
#include "model/home.h"
#include "model/json.h"
#include "model/realm.h"
#include "model/state.h"

struct record {
    char id[SANDBOX_ID_LENGTH + 1];
    enum state state;
    int64_t version;
    int64_t sequence; /* grows with each new record */
    /* The provider may still have more than a disk for it: somebody must look until it has not. */
    bool held;
    bool fleeting; /* this process need not sync its changes to it; that is not stored */
    bool labelled; /* the store's own note that it has labels for it */
    /* The rest of the Sandbox object. name, provider, owner and labels can be searched.
     * Whatever takes a record that is not const may replace it, so borrow nothing across that. */
    json_t *fields;
};

/* The name that no other has: with its realm, if it has one. "" for none. */
struct qualified record_name(const struct record *record);
void record_clear(struct record *record);
#define auto_record AUTO(record_clear)

struct record_list {
    struct record *items;
    size_t count;
};

void record_list_clear(struct record_list *list);

struct query {
    bool only_held;
    unsigned states;      /* bits by enum state; 0 is all but removed */
    const char *provider; /* NULL matches any, here and below */
    const char *owner;
    bool unowned; /* only those without an owner */
    const json_t *labels;
    int64_t before; /* only sequences below this, unless it is 0 */
    size_t limit;
    const char *node; /* only for the store of a fleet */
};

/* What is kept of keys, leases, quotas and requests. */
struct note {
    const char *kind;
    const char *key;
    const json_t *value; /* NULL deletes it */
    int64_t expires_ms;  /* since 1970; 0 for never */
    bool durable;
};

struct event_query {
    int64_t after; /* a cursor; 0 for the oldest that is kept, and -1 for the newest */
    bool any_owner;
    const char *owner;   /* NULL for none */
    const char *sandbox; /* an id, or NULL for any */
    size_t limit;
};

/* Each is a function of format_2.sql, which says what it takes and gives. */
enum fleet_question {
    NODE_JOIN,
    NODE_GET,
    NODE_LIST,
    NODE_SET,
    NODE_REMOVE,
    NODE_BEAT,
    FLEET_WATCH,
    FLEET_TIDY,
    SEAT_RESERVE,
    SEAT_RELEASE,
    LOCK_TAKE,
    LOCK_RELEASE,
};

/* Only a fleet's is thread-safe; the manager serialises its calls to any other. A durable change
 * survives a power cut. */
struct store {
    const struct store_methods *methods;
};

struct store_methods {
    /* Sets version and sequence. -EEXIST if a record that is not removed has the name. */
    int (*insert)(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err);
    /* Raises version, or returns -ESTALE if the stored one is not record's. */
    int (*update)(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err);
    /* Stores held, if version is still record's. Callers cannot see it, so version stays. */
    int (*store_held)(struct store *store, const struct record *record, struct cloche_error *err);
    /* By id, else by name, else by a unique start of an id. A removed one is found by its id, and
     * with or_removed by the name that it had. */
    int (*find)(struct store *store, const char *key, bool or_removed, struct record *out,
                struct cloche_error *err);
    /* Newest first. */
    int (*list)(struct store *store, const struct query *query, struct record_list *out,
                struct cloche_error *err);
    /* Deletes the removed records that are not held, and returns how many. */
    int (*purge)(struct store *store, struct cloche_error *err);
    /* Housekeeping, for a moment when the caller is waiting for something else. */
    void (*tidy)(struct store *store);
    void (*close)(struct store *store);

    /* A store has all of the rest, or none. */
    int (*put_note)(struct store *store, const struct note *note, struct cloche_error *err);
    /* An array of the values under key, or with NULL under all keys, that have not expired. */
    int (*get_notes)(struct store *store, const char *kind, const char *key, json_t **out,
                     struct cloche_error *err);
    int (*purge_notes)(struct store *store, struct cloche_error *err);
    /* From now on, whoever changes a state also writes an event. */
    int (*keep_events)(struct store *store, struct cloche_error *err);
    /* Oldest first. Moves query's cursor on; -ERANGE if events after it are no longer kept. */
    int (*get_events)(struct store *store, struct event_query *query, json_t **out,
                      struct cloche_error *err);

    /* Only a fleet's has these. Any of its methods gives -ENOTCONN while its database is away. */
    int (*ask_fleet)(struct store *store, enum fleet_question question, const json_t *args,
                     json_t **out, struct cloche_error *err);
    /* After how long without an answer it counts as away. */
    void (*set_timeout)(struct store *store, int64_t timeout_ms);
};

MUST_CHECK int store_open_sqlite(const char *path, struct store **out, struct cloche_error *err);
MUST_CHECK int store_open_postgres(const char *url, struct store **out, struct cloche_error *err);
struct cloche_store;
/* Copies theirs. */
MUST_CHECK int store_open_custom(const struct cloche_store *theirs, struct store **out,
                                 struct cloche_error *err);

struct store_move {
    const char *node; /* whose the records become */
    /* May change a note. Returns 1 if another of its kind and key in the fleet is to win. */
    int (*adapt)(const struct store_move *plan, const char *kind, json_t *value);
    int64_t records; /* these two are set */
    int64_t notes;
};

/* Copies the SQLite store at path, which nobody else may have open, into one on PostgreSQL: all of
 * it but its events, or nothing. */
MUST_CHECK int store_move(const char *path, struct store *to, struct store_move *plan,
                          struct cloche_error *err);

/* Returns 1 if the SQLite store at path has no note, and no record but those that are removed. */
MUST_CHECK int store_is_empty(const char *path, struct cloche_error *err);

/* Checks its cursor against the events that are kept, and makes one of -1. */
MUST_CHECK int event_query_start(struct event_query *query, int64_t oldest, int64_t newest,
                                 struct cloche_error *err);

/* The refusals that every store words alike. */
MUST_CHECK int store_refuse_name(const char *name, struct cloche_error *err);
MUST_CHECK int store_refuse_stale(const struct record *record, struct cloche_error *err);
MUST_CHECK int store_refuse_key(const char *key, bool ambiguous, struct cloche_error *err);
