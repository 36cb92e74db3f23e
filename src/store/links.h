/* A few connections to PostgreSQL, for any number of threads. No wait is without an end, and one
 * that is lost is made again. -ENOTCONN means that the database is away, and that whatever was
 * being written may or may not have been. */
#pragma once

#include "store/libpq.h"
#include "store/migrations.h"

struct links;
struct link;

struct statement {
    const char *sql;
    const char *const *values; /* NULL is NULL */
    int count;
    bool once;   /* sql is not a constant, and so is not kept prepared */
    bool script; /* it is several statements, has no values, and may take minutes */
    bool urgent; /* it does not queue behind others */
};

#define STATEMENT(text, ...)                                         \
    ((struct statement){ text, (const char *const[]){ __VA_ARGS__ }, \
                         ARRAY_SIZE(((const char *const[]){ __VA_ARGS__ })) })

struct rows {
    const struct libpq *pq;
    PGresult *result;
};

void rows_clear(struct rows *rows);
#define auto_rows AUTO(rows_clear)
/* NULL for NULL. */
const char *rows_text(const struct rows *rows, int row, int column);
/* 0 for NULL. */
int64_t rows_integer(const struct rows *rows, int row, int column);

/* Makes or migrates the schema. One of a newer version is refused and left as it is. */
MUST_CHECK int links_open(const char *url, struct migrations migrations, struct links **out,
                          struct cloche_error *err);
void links_close(struct links *self);
DEFINE_AUTO(struct links, links_close)
void links_set_timeout(struct links *self, int64_t timeout_ms);

/* Returns how many rows it gave or changed; -EEXIST if it broke the rule that names are unique.
 * out may be NULL. */
MUST_CHECK int links_run(struct links *self, struct statement statement, struct rows *out,
                         struct cloche_error *err);

/* For a transaction of several statements. One that is left open is rolled back. */
MUST_CHECK int link_take(struct links *self, struct link **out, struct cloche_error *err);
MUST_CHECK int link_run(struct link *link, struct statement statement, struct rows *out,
                        struct cloche_error *err);
void link_return(struct link *link);
DEFINE_AUTO(struct link, link_return)
