/* The store under test: SQLite, or the PostgreSQL that CLOCHE_TEST_STORE names. */
#pragma once

#include "store/database.h"
#include "store/links.h"
#include "store/store.h"
#include "unit.h"

#define POSTGRES getenv("CLOCHE_TEST_STORE")

static inline void close_store(struct store **store)
{
    (*store)->methods->close(*store);
}

static inline struct store *open_store(void)
{
    struct store *store = NULL;
    struct cloche_error error;
    if ((POSTGRES ? store_open_postgres(POSTGRES, &store, &error)
                  : store_open_sqlite("db", &store, &error)) < 0)
        fail_msg("%s", error.message);
    return store;
}

static inline struct migrations real_migrations(void)
{
    return POSTGRES ? postgres_migrations : sqlite_migrations;
}

/* Brings the database to the last of migrations, and runs sql on it. */
static inline int run_at(struct migrations migrations, const char *sql, struct cloche_error *err)
{
    AUTO(links_close_at) struct links *links = NULL;
    sqlite3 *db = NULL;
    int r = POSTGRES ? links_open(POSTGRES, migrations, &links, err)
                     : database_open("db", migrations, &db, err);
    if (r == 0)
        r = POSTGRES ? links_run(links, (struct statement){ sql, .script = true }, NULL, err)
                     : database_run(db, sql, err);
    sqlite3_close(db);
    return LESSER(r, 0);
}

static inline int enter_empty_store(void **state)
{
    struct libpq pq;
    struct cloche_error error;
    if (POSTGRES && libpq_load(&pq, &error) < 0)
        return -1;
    if (POSTGRES) {
        PGconn *connection = pq.PQconnectdbParams((const char *const[]){ "dbname", NULL },
                                                  (const char *const[]){ POSTGRES, NULL }, true);
        pq.PQsendQuery(connection,
                       "SET client_min_messages = error; DROP SCHEMA IF EXISTS cloche CASCADE");
        for (PGresult *result = NULL; (result = pq.PQgetResult(connection));)
            pq.PQclear(result);
        pq.PQfinish(connection);
    }
    return enter_scratch(state);
}

#define in_store(test) cmocka_unit_test_setup_teardown(test, enter_empty_store, leave_scratch)
