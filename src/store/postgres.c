/* The store on PostgreSQL. Values reach SQL only as bound parameters. Every change to a record is
 * durable, since a crash of the database ends no sandbox. */
#include "store/postgres.h"

#include "base/text.h"
#include "model/features.h"
#include "model/spec.h"

#define COLUMNS \
    "(id, name, state, provider, owner, version, held, labels, fields, node, memory_bytes, event)"
#define VALUES "($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"

static const char *as_text(const json_t *value, struct buffer *out)
{
    json_write(value, out);
    return value ? buffer_text(out) : NULL;
}

/* PostgreSQL refuses what is not UTF-8, and nothing stored is called so. */
static bool is_storable(const char *text)
{
    return !text || utf8_is_valid(text, strlen(text));
}

int postgres_write(struct link *link, bool is_new, struct record *record, int64_t version,
                   struct cloche_error *err)
{
    const json_t *fields = record->fields;
    const char *name = get_text(fields, "name");
    const char *provider = get_text(fields, "provider");
    const json_t *labels = get_member(fields, "labels");
    auto_json json_t *event =
        json_pack("{s:O?,s:s,s:s?,s:O?,s:s,s:O?,s:I}", "time", get_member(fields, "updated_at"),
                  "sandbox", record->id, "name", name, "owner", get_member(fields, "owner"),
                  "state", state_names[record->state], "reason", get_member(fields, "reason"),
                  "version", (json_int_t)version);
    auto_buffer struct buffer event_text = { 0 };
    auto_buffer struct buffer fields_text = { 0 };
    auto_buffer struct buffer labels_text = { 0 };
    if (!as_text(event, &event_text) || !as_text(fields, &fields_text) ||
        (labels && !as_text(labels, &labels_text)))
        return error_oom(err);
    struct qualified whole_name = record_name(record);
    struct phrase next = integer_format(version);
    struct phrase memory_bytes = integer_format(
        provider_name_is_local(provider)
            ? get_integer(get_member(fields, "spec"), "memory_bytes", DEFAULT_MEMORY_BYTES)
            : 0);
    auto_rows struct rows rows = { 0 };
    int r =
        link_run(link,
                 STATEMENT(is_new ? "INSERT INTO sandboxes " COLUMNS " VALUES " VALUES
                                    " ON CONFLICT (id) DO NOTHING RETURNING sequence"
                                  : "UPDATE sandboxes SET " COLUMNS " = " VALUES
                                    " WHERE id = $1 AND version = $6::bigint - 1",
                           record->id, name ? whole_name.text : NULL, state_names[record->state],
                           provider, get_text(fields, "owner"), next.text, record->held ? "t" : "f",
                           labels ? (char *)labels_text.data : "{}", (char *)fields_text.data,
                           get_text(fields, "node"), memory_bytes.text, (char *)event_text.data),
                 &rows, err);
    if (r > 0 && is_new)
        record->sequence = rows_integer(&rows, 0, 0);
    if (r > 0)
        record->version = version;
    return r == -EEXIST ? store_refuse_name(name, err) : r;
}

static int write_record(struct store *store, bool is_new, struct record *record,
                        struct cloche_error *err)
{
    AUTO(link_return_at) struct link *link = NULL;
    int r = link_take(links_of(store), &link, err);
    if (r == 0)
        r = postgres_write(link, is_new, record, is_new ? 1 : record->version + 1, err);
    if (r == 0 && is_new)
        return error_say(err, -EIO, "there is a sandbox %s already", record->id);
    return r == 0 || (r == -EDEADLK && !is_new) ? store_refuse_stale(record, err) : LESSER(r, 0);
}

static int insert(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    (void)durable;
    return write_record(store, true, record, err);
}

static int update(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    (void)durable;
    return write_record(store, false, record, err);
}

static int store_held(struct store *store, const struct record *record, struct cloche_error *err)
{
    struct phrase version = integer_format(record->version);
    int r = links_run(links_of(store),
                      STATEMENT("UPDATE sandboxes SET held = $3 WHERE id = $1 AND version = $2",
                                record->id, version.text, record->held ? "t" : "f"),
                      NULL, err);
    return LESSER(r, 0);
}

static int read_records(struct store *store, struct statement statement, struct record_list *out,
                        struct cloche_error *err)
{
    auto_rows struct rows rows = { 0 };
    int count = links_run(links_of(store), statement, &rows, err);
    if (count < 0)
        return count;
    AUTO(record_list_clear)
    struct record_list list = { calloc((size_t)count + 1, sizeof(struct record)), 0 };
    if (!list.items)
        return error_oom(err);
    for (int i = 0; i < count; i++) {
        const char *id = rows_text(&rows, i, 1);
        const char *fields = rows_text(&rows, i, 5);
        int state = text_index(state_names, rows_text(&rows, i, 2));
        struct record *record = &list.items[list.count++];
        *record = (struct record){ .state = (enum state)GREATER(state, 0),
                                   .version = rows_integer(&rows, i, 3),
                                   .sequence = rows_integer(&rows, i, 0),
                                   .held = *rows_text(&rows, i, 4) == 't',
                                   .fields = json_read(fields, strlen(fields)) };
        if (state < 0 || !record->fields ||
            text_format(record->id, sizeof(record->id), "%s", id) < 0)
            return error_say(err, -EIO, "the record of sandbox %s is damaged", id);
    }
    *out = list;
    list = (struct record_list){ 0 };
    return 0;
}

static int find(struct store *store, const char *key, bool or_removed, struct record *out,
                struct cloche_error *err)
{
    size_t digits = strspn(key, "0123456789abcdef");
    bool hex = digits && !key[digits];
    const struct {
        bool applies;
        const char *sql;
    } ways[] = {
        { hex && digits == SANDBOX_ID_LENGTH, RECORDS "WHERE id = $1" },
        { true, RECORDS "WHERE name = $1 AND state != 'removed'" },
        { hex && digits != SANDBOX_ID_LENGTH,
          RECORDS "WHERE id > $1 AND id < $1 || 'g' AND state != 'removed' LIMIT 2" },
        { or_removed,
          RECORDS "WHERE name = $1 AND state = 'removed' ORDER BY sequence + 0 DESC LIMIT 1" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(ways) && is_storable(key); i++) {
        AUTO(record_list_clear) struct record_list found = { 0 };
        if (ways[i].applies && read_records(store, STATEMENT(ways[i].sql, key), &found, err) < 0)
            return negative(err->code);
        if (found.count > 1)
            return store_refuse_key(key, true, err);
        if (found.count == 1) {
            *out = found.items[--found.count];
            return 0;
        }
    }
    return store_refuse_key(key, false, err);
}

/* The indexes leave the removed out, and the planner must be told in so many words. */
static void write_states(unsigned states, struct buffer *sql)
{
    if (!(states & 1U << STATE_REMOVED))
        buffer_add_text(sql, " AND state != 'removed'");
    const char *before = " AND state IN (";
    for (enum state state = 0; state < STATE_COUNT; state++) {
        if (states & 1U << state) {
            buffer_add_format(sql, "%s'%s'", before, state_names[state]);
            before = ", ";
        }
    }
    buffer_add_text(sql, states ? ")" : "");
}

static int list(struct store *store, const struct query *query, struct record_list *out,
                struct cloche_error *err)
{
    auto_buffer struct buffer sql = { 0 };
    auto_buffer struct buffer labels = { 0 };
    struct phrase before = integer_format(query->before ? query->before : INT64_MAX);
    struct phrase limit = integer_format((int64_t)LESSER(query->limit, INT32_MAX));
    bool labelled = json_object_size(query->labels) > 0;
    if (labelled && !as_text(query->labels, &labels))
        return error_oom(err);
    const char *const filters[][2] = { { "node =", query->node },
                                       { "owner =", query->owner },
                                       { "provider =", query->provider },
                                       { "labels @>", labelled ? (char *)labels.data : NULL } };
    const char *values[2 + ARRAY_SIZE(filters)] = { before.text, limit.text };
    int count = 2;
    buffer_add_text(&sql, RECORDS "WHERE sequence < $1");
    if (query->only_held)
        buffer_add_text(&sql, " AND held");
    else
        write_states(query->states, &sql);
    for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
        if (filters[i][1]) {
            values[count++] = filters[i][1];
            buffer_add_format(&sql, " AND %s $%d", filters[i][0], count);
        }
    }
    buffer_add_format(&sql, "%s ORDER BY sequence DESC LIMIT $2",
                      query->unowned && !query->owner ? " AND owner IS NULL" : "");
    return buffer_text(&sql)
               ? read_records(store, (struct statement){ (char *)sql.data, values, count, true },
                              out, err)
               : error_oom(err);
}

/* A part at a time, so that none outlasts the time that a statement has. */
static int purge(struct store *store, struct cloche_error *err)
{
    static const char sql[] = "DELETE FROM sandboxes WHERE sequence = ANY (ARRAY (SELECT sequence "
                              "FROM sandboxes WHERE state = 'removed' AND NOT held LIMIT 10000))";
    int total = 0;
    for (int r = 0; (r = links_run(links_of(store), (struct statement){ sql }, NULL, err));
         total += r)
        if (r < 0)
            return r;
    return total;
}

static int ask_fleet(struct store *store, enum fleet_question question, const json_t *args,
                     json_t **out, struct cloche_error *err)
{
    static const char *const functions[] = {
        [NODE_JOIN] = "SELECT node_join($1)",       [NODE_GET] = "SELECT node_get($1)",
        [NODE_LIST] = "SELECT node_list($1)",       [NODE_SET] = "SELECT node_set($1)",
        [NODE_REMOVE] = "SELECT node_remove($1)",   [NODE_BEAT] = "SELECT node_beat($1)",
        [FLEET_WATCH] = "SELECT fleet_watch($1)",   [FLEET_TIDY] = "SELECT fleet_tidy($1)",
        [SEAT_RESERVE] = "SELECT seat_reserve($1)", [SEAT_RELEASE] = "SELECT seat_release($1)",
        [LOCK_TAKE] = "SELECT lock_take($1)",       [LOCK_RELEASE] = "SELECT lock_release($1)",
    };
    auto_buffer struct buffer text = { 0 };
    auto_rows struct rows rows = { 0 };
    if (!as_text(args, &text))
        return error_oom(err);
    struct statement statement = STATEMENT(functions[question], (char *)text.data);
    statement.urgent = question == NODE_BEAT;
    if (links_run(links_of(store), statement, &rows, err) < 0)
        return negative(err->code);
    const char *answer = rows_text(&rows, 0, 0);
    *out = answer ? json_read(answer, strlen(answer)) : NULL;
    return answer && !*out ? error_oom(err) : 0;
}

static void set_timeout(struct store *store, int64_t timeout_ms)
{
    links_set_timeout(links_of(store), timeout_ms);
}

static void tidy(struct store *store)
{
    (void)store;
}

/* It always does. */
static int keep_events(struct store *store, struct cloche_error *err)
{
    (void)store, (void)err;
    return 0;
}

static void close_store(struct store *store)
{
    links_close(links_of(store));
    free(CONTAINER_OF(store, struct postgres_store, store));
}

int store_open_postgres(const char *url, struct store **out, struct cloche_error *err)
{
    static const struct store_methods methods = { insert,
                                                  update,
                                                  store_held,
                                                  find,
                                                  list,
                                                  purge,
                                                  tidy,
                                                  close_store,
                                                  postgres_put_note,
                                                  postgres_get_notes,
                                                  postgres_purge_notes,
                                                  keep_events,
                                                  postgres_get_events,
                                                  ask_fleet,
                                                  set_timeout };
    auto_free struct postgres_store *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    int r = links_open(url, postgres_migrations, &self->links, err);
    if (r < 0)
        return r;
    self->store.methods = &methods;
    *out = &take_ptr(&self)->store;
    return 0;
}
