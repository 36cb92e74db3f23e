/* The changes of state, on SQLite. Triggers write them, in the commit of the change itself,
 * whichever process makes it. They are installed at the first use, so that a home without one pays
 * nothing. */
#include "store/database.h"
#include "store/notes.h"
#include "store/search.h"

#define ADD_EVENT                                                                      \
    " BEGIN INSERT INTO events VALUES(NULL, json_extract(new.fields, '$.updated_at')," \
    " new.id, json_extract(new.fields, '$.name'), new.owner, new.state,"               \
    " json_extract(new.fields, '$.reason'), new.version);"

static const char triggers[] =
    "CREATE TABLE IF NOT EXISTS events(sequence INTEGER PRIMARY KEY, time TEXT, sandbox TEXT,"
    " name TEXT, owner TEXT, state TEXT, reason TEXT, version INTEGER);"
    "CREATE TRIGGER IF NOT EXISTS on_birth AFTER INSERT ON sandboxes" ADD_EVENT "END;"
    "CREATE TRIGGER IF NOT EXISTS on_change AFTER UPDATE OF state ON sandboxes"
    " WHEN old.state != new.state" ADD_EVENT
    "DELETE FROM events WHERE sequence <= last_insert_rowid() - 100000; END;";

int events_keep(sqlite3 *db, struct cloche_error *err)
{
    return database_run(db, triggers, err);
}

static int read_bounds(sqlite3 *db, int64_t *oldest, int64_t *newest, struct cloche_error *err)
{
    auto_statement sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db,
                           "SELECT (SELECT min(sequence) FROM events),"
                           " (SELECT max(sequence) FROM events)",
                           -1, &statement, NULL) != SQLITE_OK ||
        sqlite3_step(statement) != SQLITE_ROW)
        return database_error(db, err);
    *oldest = sqlite3_column_int64(statement, 0);
    *newest = sqlite3_column_int64(statement, 1);
    return 0;
}

static json_t *read_event(sqlite3_stmt *row)
{
    auto_json json_t *event =
        json_pack("{s:o}", "cursor", json_sprintf("%lld", sqlite3_column_int64(row, 0)));
    int r = 0;
    for (int i = 1; i < sqlite3_column_count(row); i++)
        r |= sqlite3_column_type(row, i) == SQLITE_INTEGER
                 ? set_integer(event, sqlite3_column_name(row, i), sqlite3_column_int64(row, i))
                 : set_text(event, sqlite3_column_name(row, i),
                            (const char *)sqlite3_column_text(row, i));
    return r < 0 ? NULL : take_ptr(&event);
}

static int read_events(sqlite3 *db, struct event_query *query, int64_t newest, json_t *events,
                       struct cloche_error *err)
{
    auto_statement sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db,
                           "SELECT * FROM events WHERE sequence > ?1 AND sequence <= ?2 AND"
                           " (?3 OR owner IS ?4) AND (?5 IS NULL OR sandbox = ?5) ORDER BY 1",
                           -1, &statement, NULL) != SQLITE_OK)
        return database_error(db, err);
    sqlite3_bind_int64(statement, 1, query->after);
    sqlite3_bind_int64(statement, 2, newest);
    sqlite3_bind_int(statement, 3, query->any_owner);
    bind_text(statement, 4, query->owner);
    bind_text(statement, 5, query->sandbox);
    while (json_array_size(events) < query->limit && query->after < newest) {
        int step = sqlite3_step(statement);
        if (step != SQLITE_ROW && step != SQLITE_DONE)
            return database_error(db, err);
        if (step == SQLITE_ROW && add_item(events, read_event(statement)) < 0)
            return error_oom(err);
        query->after = step == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : newest;
    }
    return 0;
}

int events_get(sqlite3 *db, struct event_query *query, json_t **out, struct cloche_error *err)
{
    int64_t oldest = 0;
    int64_t newest = 0;
    auto_json json_t *events = json_array();
    int r = events ? read_bounds(db, &oldest, &newest, err) : error_oom(err);
    if (r < 0)
        return r;
    if (event_query_start(query, oldest, newest, err) < 0)
        return negative(err->code);
    r = query->after < newest ? read_events(db, query, newest, events, err) : 0;
    if (r == 0)
        *out = take_ptr(&events);
    return r;
}
