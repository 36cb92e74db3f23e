/* Each step from one format to the next, in the words of both databases. */
#include "store/migrations.h"

#include "base/cleanup.h"

/* Every process parses this as it starts, and each index is one more page for a commit to write. */
static const char *const for_sqlite[] = {
    "CREATE TABLE sandboxes(sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,"
    " name TEXT, state TEXT NOT NULL, provider TEXT, owner TEXT, version INTEGER NOT NULL,"
    " held INTEGER NOT NULL, fields TEXT NOT NULL);"
    "CREATE UNIQUE INDEX by_name ON sandboxes(name) WHERE name NOT NULL AND state != 'removed';"
    "CREATE INDEX by_old_name ON sandboxes(name) WHERE name NOT NULL AND state = 'removed';"
    "CREATE INDEX by_held ON sandboxes(sequence) WHERE held;"
    "CREATE INDEX by_state ON sandboxes(state);"
    "CREATE INDEX by_owner ON sandboxes(owner, state) WHERE owner NOT NULL;"
    "CREATE INDEX by_provider ON sandboxes(provider, state) WHERE provider != 'native';"
    "CREATE TABLE labels(sequence INTEGER, key TEXT, value TEXT, state TEXT,"
    " PRIMARY KEY(sequence, key)) WITHOUT ROWID;"
    "CREATE INDEX by_label ON labels(key, value, state, sequence);",

    "CREATE TABLE notes(kind TEXT, key TEXT, value TEXT NOT NULL, expires_ms INTEGER,"
    " PRIMARY KEY(kind, key));"
    "CREATE INDEX by_expiry ON notes(expires_ms) WHERE expires_ms NOT NULL;",
};

extern const char postgres_format_1[], postgres_format_2[];
static const char *const for_postgres[] = { postgres_format_1, postgres_format_2 };

_Static_assert(ARRAY_SIZE(for_sqlite) == ARRAY_SIZE(for_postgres), "a format needs both steps");

const struct migrations sqlite_migrations = { for_sqlite, ARRAY_SIZE(for_sqlite) };
const struct migrations postgres_migrations = { for_postgres, ARRAY_SIZE(for_postgres) };
