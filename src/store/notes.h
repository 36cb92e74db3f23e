/* The SQL for notes and events. store.h has the contracts. */
#pragma once

#include <sqlite3.h>

#include "store/store.h"

/* notes.c */
MUST_CHECK int notes_put(sqlite3 *db, const struct note *note, struct cloche_error *err);
MUST_CHECK int notes_get(sqlite3 *db, const char *kind, const char *key, json_t **out,
                         struct cloche_error *err);
MUST_CHECK int notes_purge(sqlite3 *db, struct cloche_error *err);

/* events.c */
MUST_CHECK int events_keep(sqlite3 *db, struct cloche_error *err);
MUST_CHECK int events_get(sqlite3 *db, struct event_query *query, json_t **out,
                          struct cloche_error *err);
