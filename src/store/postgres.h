/* Shared by the parts of the store on PostgreSQL. store.h has the contracts. */
#pragma once

#include "model/units.h"
#include "store/links.h"
#include "store/migrations.h"
#include "store/store.h"

struct postgres_store {
    struct store store;
    struct links *links;
};

static inline struct links *links_of(struct store *store)
{
    return CONTAINER_OF(store, struct postgres_store, store)->links;
}

/* postgres.c: stores the record at that version, with its sequence if it is new. Returns 0 if there
 * is already one of its id, or it is not at the version before. */
MUST_CHECK int postgres_write(struct link *link, bool is_new, struct record *record,
                              int64_t version, struct cloche_error *err);

/* postgres_notes.c */
MUST_CHECK int postgres_put_note(struct store *store, const struct note *note,
                                 struct cloche_error *err);
MUST_CHECK int postgres_get_notes(struct store *store, const char *kind, const char *key,
                                  json_t **out, struct cloche_error *err);
MUST_CHECK int postgres_purge_notes(struct store *store, struct cloche_error *err);
MUST_CHECK int postgres_get_events(struct store *store, struct event_query *query, json_t **out,
                                   struct cloche_error *err);
