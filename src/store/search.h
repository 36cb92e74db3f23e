/* The SQL for a page of records. */
#pragma once

#include <sqlite3.h>

#include "store/migrations.h"
#include "store/store.h"

static inline void bind_text(sqlite3_stmt *statement, int position, const char *text)
{
    sqlite3_bind_text(statement, position, text, -1, SQLITE_STATIC);
}

/* Leaves parameters 1 and 2 to the caller: the sequence to stay below, and the limit. */
sqlite3_stmt *search_prepare(sqlite3 *db, const struct query *query);
/* sqlite.c: reads a row of RECORDS. */
MUST_CHECK int record_from_row(sqlite3_stmt *row, struct record *out, struct cloche_error *err);
