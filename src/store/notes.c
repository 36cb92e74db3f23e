/* Notes on SQLite. Values reach SQL only as bound parameters. */
#include "store/notes.h"

#include "base/clock.h"
#include "store/database.h"
#include "store/search.h"

#define UNEXPIRED "SELECT value FROM notes WHERE kind = ?1 AND ifnull(expires_ms > ?3, 1)"

static sqlite3_stmt *prepare(sqlite3 *db, const char *sql, const char *kind, const char *key,
                             int64_t time_ms)
{
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
        return NULL;
    bind_text(statement, 1, kind);
    bind_text(statement, 2, key);
    if (time_ms)
        sqlite3_bind_int64(statement, 3, time_ms);
    return statement;
}

int notes_put(sqlite3 *db, const struct note *note, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (note->value)
        json_write(note->value, &text);
    if (!buffer_text(&text))
        return error_oom(err);
    auto_statement sqlite3_stmt *statement =
        prepare(db,
                note->value ? "REPLACE INTO notes VALUES(?1, ?2, ?4, ?3)"
                            : "DELETE FROM notes WHERE kind = ?1 AND key = ?2",
                note->kind, note->key, note->expires_ms);
    if (statement && note->value)
        bind_text(statement, 4, (char *)text.data);
    return statement && sqlite3_step(statement) == SQLITE_DONE ? 0 : database_error(db, err);
}

int notes_get(sqlite3 *db, const char *kind, const char *key, json_t **out,
              struct cloche_error *err)
{
    auto_statement sqlite3_stmt *statement =
        prepare(db, key ? UNEXPIRED " AND key = ?2" : UNEXPIRED " ORDER BY rowid", kind, key,
                clock_wall_ms());
    auto_json json_t *values = json_array();
    int step = SQLITE_ERROR;
    while (statement && (step = sqlite3_step(statement)) == SQLITE_ROW) {
        const void *text = sqlite3_column_blob(statement, 0);
        if (add_item(values, json_read(text, (size_t)sqlite3_column_bytes(statement, 0))) < 0)
            return error_say(err, -EIO, "the store has a damaged %s", kind);
    }
    if (step != SQLITE_DONE)
        return database_error(db, err);
    *out = take_ptr(&values);
    return 0;
}

int notes_purge(sqlite3 *db, struct cloche_error *err)
{
    auto_statement sqlite3_stmt *statement =
        prepare(db, "DELETE FROM notes WHERE expires_ms <= ?3", NULL, NULL, clock_wall_ms());
    return statement && sqlite3_step(statement) == SQLITE_DONE ? 0 : database_error(db, err);
}
