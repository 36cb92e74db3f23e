/* Opening the SQLite database at the right version, and running statements on it. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"
#include "store/migrations.h"

/* Makes or migrates the database. One of a newer version is refused and left as it is. */
MUST_CHECK int database_open(const char *path, struct migrations migrations, sqlite3 **out,
                             struct cloche_error *err);

/* Describes the connection's last failure. */
MUST_CHECK int database_error(sqlite3 *db, struct cloche_error *err);
MUST_CHECK int database_run(sqlite3 *db, const char *sql, struct cloche_error *err);

static inline void statement_finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}
#define auto_statement AUTO(statement_finalize)
