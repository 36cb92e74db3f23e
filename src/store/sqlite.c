/* The store on SQLite. Values reach SQL only as bound parameters. */
#include "base/text.h"
#include "store/database.h"
#include "store/notes.h"
#include "store/search.h"

/* Every process that opens the database alone reads the whole log, so it is kept short. */
enum { TIDY_AT_PAGES = 150, CHECKPOINT_AT_PAGES = 400 };

enum statement {
    INSERT,
    UPDATE,
    SET_HELD,
    DROP_LABELS,
    ADD_LABEL,
    FIND_ID,
    FIND_NAME,
    FIND_PREFIX,
    FIND_OLD_NAME,
    LIST_HELD,
    COUNT
};

static const char *const statements[COUNT] = {
    [INSERT] = "INSERT INTO sandboxes VALUES(NULL, ?1, ?2, ?3, ?4, ?5, ?6 + 1, ?7, ?8)",
    [UPDATE] = "UPDATE sandboxes SET name = ?2, state = ?3, provider = ?4, owner = ?5,"
               " version = ?6 + 1, held = ?7, fields = ?8 WHERE id = ?1 AND version = ?6",
    [SET_HELD] = "UPDATE sandboxes SET held = ?3 WHERE id = ?1 AND version = ?2",
    [DROP_LABELS] = "DELETE FROM labels WHERE sequence = ?1",
    [ADD_LABEL] = "INSERT INTO labels VALUES(?1, ?2, ?3, ?4)",
    [FIND_ID] = RECORDS "WHERE id = ?1",
    [FIND_NAME] = RECORDS "WHERE name = ?1 AND state != 'removed'",
    [FIND_PREFIX] = RECORDS "WHERE id > ?1 AND id < ?1 || 'g' AND state != 'removed' LIMIT 2",
    [FIND_OLD_NAME] = RECORDS
    "INDEXED BY by_old_name WHERE name = ?1 AND state = 'removed' ORDER BY sequence DESC LIMIT 1",
    [LIST_HELD] = RECORDS "WHERE held AND sequence < ?1 ORDER BY sequence DESC LIMIT ?2",
};

struct sqlite_store {
    struct store store;
    sqlite3 *db;
    sqlite3_stmt *prepared[COUNT];
    int durable; /* as last set, or -1 */
    int log_pages;
};

static struct sqlite_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct sqlite_store, store);
}

static void reset(sqlite3_stmt **statement)
{
    sqlite3_reset(*statement);
}

static sqlite3_stmt *prepare(struct sqlite_store *self, enum statement which)
{
    if (!self->prepared[which])
        sqlite3_prepare_v2(self->db, statements[which], -1, &self->prepared[which], NULL);
    return self->prepared[which];
}

/* Without a sync, a commit can be lost to a power cut, but the database stays whole. */
static int set_durable(struct sqlite_store *self, bool durable, struct cloche_error *err)
{
    if (self->durable == durable)
        return 0;
    self->durable = -1;
    int r = database_run(self->db,
                         durable ? "PRAGMA synchronous=FULL" : "PRAGMA synchronous=NORMAL", err);
    if (r == 0)
        self->durable = durable;
    return r;
}

static int write_row(struct sqlite_store *self, enum statement which, struct record *record,
                     struct cloche_error *err)
{
    auto_buffer struct buffer fields = { 0 };
    json_write(record->fields, &fields);
    int r = buffer_text(&fields) ? 0 : error_oom(err);
    if (r < 0)
        return r;
    AUTO(reset) sqlite3_stmt *statement = prepare(self, which);
    if (!statement)
        return database_error(self->db, err);
    const char *name = get_text(record->fields, "name");
    bind_text(statement, 1, record->id);
    struct qualified whole_name = record_name(record);
    bind_text(statement, 2, name ? whole_name.text : NULL);
    bind_text(statement, 3, state_names[record->state]);
    bind_text(statement, 4, get_text(record->fields, "provider"));
    bind_text(statement, 5, get_text(record->fields, "owner"));
    sqlite3_bind_int64(statement, 6, record->version);
    sqlite3_bind_int(statement, 7, record->held);
    bind_text(statement, 8, (char *)fields.data);
    r = sqlite3_step(statement);
    if (r == SQLITE_CONSTRAINT_UNIQUE && name)
        return store_refuse_name(name, err);
    if (r != SQLITE_DONE)
        return database_error(self->db, err);
    if (sqlite3_changes(self->db) == 0)
        return store_refuse_stale(record, err);
    if (which == INSERT)
        record->sequence = sqlite3_last_insert_rowid(self->db);
    return 0;
}

/* With no key, drops them all. */
static int write_label(struct sqlite_store *self, const struct record *record, const char *key,
                       const char *value, struct cloche_error *err)
{
    AUTO(reset) sqlite3_stmt *statement = prepare(self, key ? ADD_LABEL : DROP_LABELS);
    if (!statement)
        return database_error(self->db, err);
    sqlite3_bind_int64(statement, 1, record->sequence);
    if (key) {
        bind_text(statement, 2, key);
        bind_text(statement, 3, value);
        bind_text(statement, 4, state_names[record->state]);
    }
    return sqlite3_step(statement) == SQLITE_DONE ? 0 : database_error(self->db, err);
}

/* Labels repeat the state, so that a search never wades through the removed. */
static int write_labelled(struct sqlite_store *self, enum statement which, struct record *record,
                          struct cloche_error *err)
{
    int r = database_run(self->db, "BEGIN IMMEDIATE", err);
    if (r == 0)
        r = write_row(self, which, record, err);
    if (r == 0)
        r = write_label(self, record, NULL, NULL, err);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(record->fields, "labels"), key, value)
        r = r < 0 ? r : write_label(self, record, key, json_string_value(value), err);
    if (r == 0)
        r = database_run(self->db, "COMMIT", err);
    if (r < 0)
        sqlite3_exec(self->db, "ROLLBACK", NULL, NULL, NULL);
    return r;
}

static int write_record(struct sqlite_store *self, enum statement which, struct record *record,
                        bool durable, struct cloche_error *err)
{
    bool labelled = json_object_size(get_member(record->fields, "labels")) > 0;
    int r = set_durable(self, durable, err);
    if (r == 0)
        r = labelled || record->labelled ? write_labelled(self, which, record, err)
                                         : write_row(self, which, record, err);
    if (r == 0) {
        record->version++;
        record->labelled = labelled;
    }
    return r;
}

static int insert(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    record->version = 0;
    return write_record(self_of(store), INSERT, record, durable, err);
}

static int update(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    return write_record(self_of(store), UPDATE, record, durable, err);
}

static int store_held(struct store *store, const struct record *record, struct cloche_error *err)
{
    struct sqlite_store *self = self_of(store);
    int r = set_durable(self, false, err);
    if (r < 0)
        return r;
    AUTO(reset) sqlite3_stmt *statement = prepare(self, SET_HELD);
    if (!statement)
        return database_error(self->db, err);
    bind_text(statement, 1, record->id);
    sqlite3_bind_int64(statement, 2, record->version);
    sqlite3_bind_int(statement, 3, record->held);
    return sqlite3_step(statement) == SQLITE_DONE ? 0 : database_error(self->db, err);
}

int record_from_row(sqlite3_stmt *row, struct record *out, struct cloche_error *err)
{
    const char *id = (const char *)sqlite3_column_text(row, 1);
    int state = text_index(state_names, (const char *)sqlite3_column_text(row, 2));
    const void *fields = sqlite3_column_blob(row, 5);
    struct record record = { .sequence = sqlite3_column_int64(row, 0),
                             .version = sqlite3_column_int64(row, 3),
                             .held = sqlite3_column_int(row, 4) };
    if (!id || state < 0 || text_format(record.id, sizeof(record.id), "%s", id) < 0 ||
        !(record.fields = json_read(fields, (size_t)sqlite3_column_bytes(row, 5))))
        return error_say(err, -EIO, "the record of sandbox %s is damaged", id ? id : "");
    record.state = (enum state)state;
    record.labelled = json_object_size(get_member(record.fields, "labels")) > 0;
    *out = record;
    return 0;
}

static int read_rows(sqlite3_stmt *statement, size_t limit, struct record_list *out,
                     struct cloche_error *err)
{
    AUTO(record_list_clear) struct record_list list = { calloc(limit, sizeof(struct record)), 0 };
    if (!list.items)
        return error_oom(err);
    int step = SQLITE_DONE;
    while (list.count < limit && (step = sqlite3_step(statement)) == SQLITE_ROW) {
        int r = record_from_row(statement, &list.items[list.count], err);
        if (r < 0)
            return r;
        list.count++;
    }
    if (step != SQLITE_DONE && step != SQLITE_ROW)
        return database_error(sqlite3_db_handle(statement), err);
    *out = list;
    list = (struct record_list){ 0 };
    return 0;
}

static int find(struct store *store, const char *key, bool or_removed, struct record *out,
                struct cloche_error *err)
{
    struct sqlite_store *self = self_of(store);
    size_t digits = strspn(key, "0123456789abcdef");
    for (enum statement which = FIND_ID; which <= (or_removed ? FIND_OLD_NAME : FIND_PREFIX);
         which++) {
        if (which != FIND_NAME && which != FIND_OLD_NAME &&
            (!digits || key[digits] || (which == FIND_ID) != (digits == SANDBOX_ID_LENGTH)))
            continue;
        AUTO(reset) sqlite3_stmt *statement = prepare(self, which);
        if (!statement)
            return database_error(self->db, err);
        bind_text(statement, 1, key);
        AUTO(record_list_clear) struct record_list found = { 0 };
        int r = read_rows(statement, 2, &found, err);
        if (r < 0)
            return r;
        if (found.count > 1)
            return store_refuse_key(key, true, err);
        if (found.count == 1) {
            *out = found.items[--found.count];
            return 0;
        }
    }
    return store_refuse_key(key, false, err);
}

static int list(struct store *store, const struct query *query, struct record_list *out,
                struct cloche_error *err)
{
    struct sqlite_store *self = self_of(store);
    auto_statement sqlite3_stmt *search = query->only_held ? NULL : search_prepare(self->db, query);
    AUTO(reset) sqlite3_stmt *statement = query->only_held ? prepare(self, LIST_HELD) : search;
    if (!statement)
        return database_error(self->db, err);
    sqlite3_bind_int64(statement, 1, query->before ? query->before : INT64_MAX);
    sqlite3_bind_int64(statement, 2, (int64_t)query->limit);
    return read_rows(statement, query->limit, out, err);
}

static int purge(struct store *store, struct cloche_error *err)
{
    sqlite3 *db = self_of(store)->db;
    int r = database_run(db,
                         "BEGIN IMMEDIATE;"
                         "DELETE FROM labels WHERE sequence IN (SELECT sequence FROM sandboxes "
                         "WHERE state = 'removed' AND NOT held);"
                         "DELETE FROM sandboxes WHERE state = 'removed' AND NOT held; COMMIT",
                         err);
    if (r < 0)
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return r < 0 ? r : sqlite3_changes(db);
}

static void checkpoint_at(struct sqlite_store *self, int pages)
{
    if (self->log_pages < pages)
        return;
    sqlite3_wal_checkpoint_v2(self->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    self->log_pages = 0;
}

static int on_commit(void *self, sqlite3 *db, const char *name, int log_pages)
{
    (void)db;
    (void)name;
    ((struct sqlite_store *)self)->log_pages = log_pages;
    checkpoint_at(self, CHECKPOINT_AT_PAGES);
    return SQLITE_OK;
}

static void tidy(struct store *store)
{
    checkpoint_at(self_of(store), TIDY_AT_PAGES);
}

static int put_note(struct store *store, const struct note *note, struct cloche_error *err)
{
    int r = set_durable(self_of(store), note->durable, err);
    return r < 0 ? r : notes_put(self_of(store)->db, note, err);
}

static int get_notes(struct store *store, const char *kind, const char *key, json_t **out,
                     struct cloche_error *err)
{
    return notes_get(self_of(store)->db, kind, key, out, err);
}

static int purge_notes(struct store *store, struct cloche_error *err)
{
    return notes_purge(self_of(store)->db, err);
}

static int keep_events(struct store *store, struct cloche_error *err)
{
    return events_keep(self_of(store)->db, err);
}

static int get_events(struct store *store, struct event_query *query, json_t **out,
                      struct cloche_error *err)
{
    return events_get(self_of(store)->db, query, out, err);
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = self_of(store);
    for (size_t i = 0; i < COUNT; i++)
        sqlite3_finalize(self->prepared[i]);
    sqlite3_close(self->db);
    free(self);
}

int store_open_sqlite(const char *path, struct store **out, struct cloche_error *err)
{
    static const struct store_methods methods = { insert,    update,    store_held,  find,
                                                  list,      purge,     tidy,        close_store,
                                                  put_note,  get_notes, purge_notes, keep_events,
                                                  get_events };
    auto_free struct sqlite_store *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    int r = database_open(path, sqlite_migrations, &self->db, err);
    if (r < 0)
        return r;
    self->store.methods = &methods;
    self->durable = -1;
    sqlite3_wal_hook(self->db, on_commit, self);
    *out = &take_ptr(&self)->store;
    return 0;
}
