/* Opening the SQLite database. Many processes do so at once. */
#include "store/database.h"

#include <stdio.h>

#include "base/clock.h"

enum { BUSY_TIMEOUT_MS = 60000, BUSY_PAUSES = 7 };

int database_error(sqlite3 *db, struct cloche_error *err)
{
    int code = sqlite3_errcode(db) & 0xff;
    const char *path = sqlite3_db_filename(db, "main");
    int system = sqlite3_system_errno(db);
    if (code == SQLITE_FULL || (code == SQLITE_IOERR && (system == ENOSPC || system == EDQUOT)))
        return error_say(err, -ENOSPC, "the disk that holds %s is full; free some space", path);
    error_say(err, code == SQLITE_NOMEM ? -ENOMEM : -EIO, "the store %s: %s", path ? path : "",
              sqlite3_errmsg(db));
    if (code == SQLITE_NOTADB || code == SQLITE_CORRUPT)
        error_advise(err, "restore it, or move it aside to start afresh");
    return negative(err->code);
}

int database_run(sqlite3 *db, const char *sql, struct cloche_error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : database_error(db, err);
}

/* SQLite's own handler sleeps for up to 100 ms, although a writer holds the lock for far less. */
static int wait_while_busy(void *unused, int attempts)
{
    (void)unused;
    struct backoff backoff = { NO_DEADLINE, 25L << LESSER(attempts, BUSY_PAUSES) };
    backoff_pause(&backoff);
    return attempts < BUSY_TIMEOUT_MS * 1000L / backoff.pause_us;
}

static int read_version(sqlite3 *db, struct cloche_error *err)
{
    sqlite3_stmt *statement = NULL;
    int version =
        sqlite3_prepare_v2(db, "PRAGMA user_version", -1, &statement, NULL) == SQLITE_OK &&
                sqlite3_step(statement) == SQLITE_ROW
            ? sqlite3_column_int(statement, 0)
            : database_error(db, err);
    sqlite3_finalize(statement);
    return version;
}

/* Changing the journal mode does not wait for other connections by itself. */
static int use_wal(sqlite3 *db, struct cloche_error *err)
{
    struct backoff backoff = { .deadline = deadline_after(BUSY_TIMEOUT_MS) };
    int r = 0;
    do
        r = database_run(db, "PRAGMA page_size=1024; PRAGMA journal_mode=WAL", err);
    while (r < 0 && (sqlite3_errcode(db) & 0xff) == SQLITE_BUSY && backoff_pause(&backoff));
    return r;
}

/* Returns the version that it leaves. */
static int migrate(sqlite3 *db, struct migrations migrations, struct cloche_error *err)
{
    if (use_wal(db, err) < 0 || database_run(db, "BEGIN IMMEDIATE", err) < 0)
        return negative(err->code);
    int version = read_version(db, err);
    for (; version >= 0 && version < migrations.count; version++) {
        char stamp[48];
        snprintf(stamp, sizeof(stamp), "PRAGMA user_version=%d", version + 1);
        if (database_run(db, migrations.steps[version], err) < 0 ||
            database_run(db, stamp, err) < 0)
            return negative(err->code);
    }
    return version < 0 || database_run(db, "COMMIT", err) < 0 ? negative(err->code) : version;
}

static int prepare(sqlite3 *db, struct migrations migrations, struct cloche_error *err)
{
    sqlite3_extended_result_codes(db, true);
    sqlite3_busy_handler(db, wait_while_busy, NULL);
    /* Otherwise nearly every call would end by checkpointing and syncing. */
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true, NULL);
    int version = read_version(db, err);
    if (version >= 0 && version < migrations.count)
        version = migrate(db, migrations, err);
    if (version > migrations.count)
        return error_say(err, -EOPNOTSUPP,
                         "the store %s has format %d, and this Cloche knows only up to %d; upgrade "
                         "Cloche, or set CLOCHE_HOME to another folder",
                         sqlite3_db_filename(db, "main"), version, migrations.count);
    return LESSER(version, 0);
}

int database_open(const char *path, struct migrations migrations, sqlite3 **out,
                  struct cloche_error *err)
{
    sqlite3 *db = NULL;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    int r = sqlite3_open_v2(path, &db, flags, NULL) == SQLITE_OK
                ? prepare(db, migrations, err)
                : error_say(err, -EIO, "open the store %s: %s", path, sqlite3_errmsg(db));
    if (r < 0)
        sqlite3_close(db);
    else
        *out = db;
    return r;
}
