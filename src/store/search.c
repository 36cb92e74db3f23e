/* The SQL for a page of records. Values reach it only as bound parameters. */
#include "store/search.h"

#include "base/text.h"

/* Parameters: before, limit, owner, provider, and then each label's key and value. */
static void write_run(const struct query *query, enum state state, struct buffer *sql)
{
    size_t labels = json_object_size(query->labels);
    bool unusual = query->provider && !text_equal(query->provider, "native");
    const char *lead = labels ? "l" : "s";
    buffer_add_format(sql, "SELECT * FROM (SELECT %s.sequence FROM ", lead);
    if (labels)
        buffer_add_text(sql, "labels l INDEXED BY by_label CROSS JOIN sandboxes s USING(sequence) "
                             "WHERE l.key = ?5 AND l.value = ?6 AND ");
    else
        buffer_add_format(sql, "sandboxes s INDEXED BY by_%s WHERE ",
                          query->owner ? "owner"
                          : unusual    ? "provider"
                                       : "state");
    buffer_add_format(
        sql, "%s.state = '%s' AND %s.sequence < ?1%s%s%s", lead, state_names[state], lead,
        query->owner     ? " AND owner = ?3"
        : query->unowned ? " AND owner IS NULL"
                         : "",
        query->provider ? " AND provider = ?4" : "", unusual ? " AND provider != 'native'" : "");
    for (size_t i = 1; i < labels; i++)
        buffer_add_format(
            sql,
            " AND ?%zu = (SELECT value FROM labels WHERE sequence = s.sequence AND key = ?%zu)",
            6 + 2 * i, 5 + 2 * i);
    buffer_add_text(sql, " ORDER BY 1 DESC LIMIT ?2)");
}

/* One newest-first run of an index for each state, so that a page costs the same however many
 * records there are. */
static void write_search(const struct query *query, struct buffer *sql)
{
    const char *before = RECORDS "WHERE sequence IN (SELECT * FROM (";
    for (enum state state = 0; state < STATE_COUNT; state++) {
        if (query->states ? query->states & 1U << state : state != STATE_REMOVED) {
            buffer_add_text(sql, before);
            write_run(query, state, sql);
            before = " UNION ALL ";
        }
    }
    buffer_add_text(sql, ") ORDER BY 1 DESC LIMIT ?2) ORDER BY sequence DESC");
}

sqlite3_stmt *search_prepare(sqlite3 *db, const struct query *query)
{
    auto_buffer struct buffer sql = { 0 };
    sqlite3_stmt *statement = NULL;
    write_search(query, &sql);
    if (!buffer_text(&sql) ||
        sqlite3_prepare_v2(db, (char *)sql.data, -1, &statement, NULL) != SQLITE_OK)
        return NULL;
    bind_text(statement, 3, query->owner);
    bind_text(statement, 4, query->provider);
    int position = 5;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)query->labels, key, value) {
        bind_text(statement, position++, key);
        bind_text(statement, position++, json_string_value(value));
    }
    return statement;
}
