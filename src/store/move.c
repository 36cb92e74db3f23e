/* Copying all that a SQLite store holds into PostgreSQL, in one transaction. */
#include "base/text.h"
#include "store/database.h"
#include "store/postgres.h"
#include "store/search.h"

struct move {
    sqlite3 *db;
    struct link *link;
    const struct store_move *plan;
};

/* Leaving WAL needs the database to itself, and folds the log into the one file. */
static int take_alone(sqlite3 *db, struct cloche_error *err)
{
    sqlite3_busy_timeout(db, 1000);
    int r = database_run(
        db, "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=DELETE; BEGIN EXCLUSIVE", err);
    return r < 0 && (sqlite3_errcode(db) & 0xff) == SQLITE_BUSY
               ? error_say(err, -EBUSY,
                           "another program has this home's store open; stop 'cloche serve', and "
                           "any other, first. Sandboxes may go on running")
               : r;
}

static int copy_record(const struct move *self, sqlite3_stmt *row, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    int r = record_from_row(row, &record, err);
    if (r == 0 && set_text(record.fields, "node", self->plan->node) < 0)
        r = error_oom(err);
    if (r == 0)
        r = postgres_write(self->link, true, &record, record.version, err);
    return r == -EEXIST
               ? error_say(err, r, "the fleet has a sandbox called '%s' too; remove one of them",
                           record_name(&record).text)
               : LESSER(r, 0);
}

/* One that is there already with the same value is of a move that was cut short. */
static int copy_note(const struct move *self, sqlite3_stmt *row, struct cloche_error *err)
{
    const char *kind = (const char *)sqlite3_column_text(row, 0);
    const char *key = (const char *)sqlite3_column_text(row, 1);
    auto_json json_t *value =
        json_read(sqlite3_column_blob(row, 2), (size_t)sqlite3_column_bytes(row, 2));
    if (!kind || !key || !value)
        return error_say(err, -EIO, "the store has a damaged %s", kind ? kind : "note");
    auto_buffer struct buffer text = { 0 };
    int yields = self->plan->adapt(self->plan, kind, value);
    json_write(value, &text);
    if (yields < 0 || !buffer_text(&text))
        return error_oom(err);
    int r =
        link_run(self->link,
                 STATEMENT("INSERT INTO notes VALUES ($1, $2, $3, $4) ON CONFLICT (kind, key) "
                           "DO UPDATE SET value = $3 WHERE notes.value = $3",
                           kind, key, (char *)text.data, (const char *)sqlite3_column_text(row, 3)),
                 NULL, err);
    return r == 0 && !yields
               ? error_say(err, -EEXIST,
                           "the fleet has another '%s' among its %s; remove one of them", key, kind)
               : LESSER(r, 0);
}

static int64_t copy_rows(const struct move *self, const char *sql,
                         int (*copy)(const struct move *, sqlite3_stmt *, struct cloche_error *),
                         struct cloche_error *err)
{
    auto_statement sqlite3_stmt *rows = NULL;
    int64_t count = 0;
    int step = sqlite3_prepare_v2(self->db, sql, -1, &rows, NULL);
    for (; rows && (step = sqlite3_step(rows)) == SQLITE_ROW; count++)
        if (copy(self, rows, err) < 0)
            return negative(err->code);
    return step == SQLITE_DONE ? count : database_error(self->db, err);
}

static int copy_all(const struct move *self, struct store_move *plan, struct cloche_error *err)
{
    if (take_alone(self->db, err) < 0 ||
        link_run(self->link, (struct statement){ "BEGIN", .once = true }, NULL, err) < 0 ||
        (plan->records = copy_rows(self, RECORDS "ORDER BY sequence", copy_record, err)) < 0 ||
        (plan->notes =
             copy_rows(self, "SELECT kind, key, value, expires_ms FROM notes ORDER BY rowid",
                       copy_note, err)) < 0 ||
        link_run(self->link, (struct statement){ "COMMIT", .script = true }, NULL, err) < 0)
        return negative(err->code);
    return 0;
}

int store_move(const char *path, struct store *to, struct store_move *plan,
               struct cloche_error *err)
{
    AUTO(link_return_at) struct link *link = NULL;
    sqlite3 *db = NULL;
    if (link_take(links_of(to), &link, err) < 0 ||
        database_open(path, sqlite_migrations, &db, err) < 0)
        return negative(err->code);
    int r = copy_all(&(struct move){ db, link, plan }, plan, err);
    /* Whoever goes on with it, as after a failure here, expects WAL. */
    sqlite3_exec(db, r < 0 ? "ROLLBACK" : "COMMIT", NULL, NULL, NULL);
    if (r < 0)
        sqlite3_exec(db, "PRAGMA locking_mode=NORMAL; PRAGMA journal_mode=WAL", NULL, NULL, NULL);
    sqlite3_close(db);
    return r;
}

int store_is_empty(const char *path, struct cloche_error *err)
{
    sqlite3 *db = NULL;
    sqlite3_stmt *any = NULL;
    if (database_open(path, sqlite_migrations, &db, err) < 0)
        return negative(err->code);
    int step = sqlite3_prepare_v2(
        db, "SELECT 1 FROM sandboxes WHERE state != 'removed' UNION ALL SELECT 1 FROM notes", -1,
        &any, NULL);
    if (any)
        step = sqlite3_step(any);
    int r = step == SQLITE_DONE ? 1 : step == SQLITE_ROW ? 0 : database_error(db, err);
    sqlite3_finalize(any);
    sqlite3_close(db);
    return r;
}
