#include "base/clock.h"
#include "stores.h"

enum { HOUR_MS = 3600000 };

static void put(struct store *store, const char *kind, const char *key, const char *value,
                int64_t expires_ms)
{
    struct cloche_error error;
    auto_json json_t *json = value ? parse(value) : NULL;
    assert_ok(
        store->methods->put_note(store, &(struct note){ kind, key, json, expires_ms }, &error));
}

static void expect(struct store *store, const char *kind, const char *key, const char *values)
{
    struct cloche_error error;
    auto_json json_t *found = NULL;
    auto_buffer struct buffer text = { 0 };
    assert_ok(store->methods->get_notes(store, kind, key, &found, &error));
    json_write(found, &text);
    assert_string_equal(buffer_text(&text), values);
}

static void run_sql(const char *sql)
{
    struct cloche_error error;
    assert_ok(run_at(real_migrations(), sql, &error));
}

static void a_note_is_found_by_its_kind_and_key(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    put(store, "key", "b", "1", 0);
    put(store, "key", "a", "{'x':[2]}", 0);
    put(store, "lease", "b", "3", 0);
    AUTO(close_store) struct store *other = open_store();
    expect(other, "key", "b", "[1]");
    expect(other, "lease", "b", "[3]");
    expect(other, "key", NULL, "[1,{\"x\":[2]}]");
    expect(other, "quota", NULL, "[]");
    expect(other, "key", "' OR 1 --", "[]");
}

static void a_note_is_replaced_or_deleted_alone(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    put(store, "key", "a", "1", 0);
    put(store, "key", "b", "2", 0);
    put(store, "lease", "a", "3", 0);
    put(store, "key", "a", "4", 0);
    expect(store, "key", "a", "[4]");
    put(store, "key", "a", NULL, 0);
    put(store, "key", "absent", NULL, 0);
    expect(store, "key", NULL, "[2]");
    expect(store, "lease", NULL, "[3]");
}

static void an_expired_note_is_hidden_and_then_purged(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    struct cloche_error error;
    put(store, "key", "never", "1", 0);
    put(store, "key", "later", "2", clock_wall_ms() + HOUR_MS);
    put(store, "key", "past", "3", clock_wall_ms() - HOUR_MS);
    put(store, "key", "renewed", "4", clock_wall_ms() - HOUR_MS);
    put(store, "key", "renewed", "5", 0);
    expect(store, "key", "past", "[]");
    expect(store, "key", NULL, "[1,2,5]");
    assert_ok(store->methods->purge_notes(store, &error));
    run_sql("UPDATE notes SET expires_ms = NULL"); /* shows any that was only hidden */
    expect(store, "key", NULL, "[1,2,5]");
}

static void a_damaged_note_is_an_error(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    struct cloche_error error;
    json_t *found = NULL;
    run_sql("INSERT INTO notes VALUES('quota', 'a', '{', NULL)");
    assert_int_equal(store->methods->get_notes(store, "quota", "a", &found, &error), -EIO);
    assert_mentions(error.message, "damaged quota");
    assert_null(found);
}

RUN_TESTS(in_store(a_note_is_found_by_its_kind_and_key),
          in_store(a_note_is_replaced_or_deleted_alone),
          in_store(an_expired_note_is_hidden_and_then_purged), in_store(a_damaged_note_is_an_error))
