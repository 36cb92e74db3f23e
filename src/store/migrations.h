/* The formats of the store. A format has one number, whichever database holds it. */
#pragma once

/* Entry n takes the schema from version n to n + 1. Released entries never change. */
struct migrations {
    const char *const *steps;
    int count;
};

extern const struct migrations sqlite_migrations, postgres_migrations;

/* How both databases are asked for records. */
#define RECORDS "SELECT sequence, id, state, version, held, fields FROM sandboxes "
