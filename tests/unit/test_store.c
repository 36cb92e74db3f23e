#include "store/database.h"
#include "store/store.h"
#include "unit.h"

static void close_store(struct store **store)
{
    (*store)->methods->close(*store);
}

static struct store *open_store(void)
{
    struct store *store = NULL;
    struct cloche_error error;
    assert_ok(store_open_sqlite("db", &store, &error));
    return store;
}

static int add(struct store *store, const char *id, enum state state, const char *fields)
{
    struct cloche_error error;
    auto_record struct record record = { .state = state, .fields = parse(fields) };
    assert_ok(text_format(record.id, sizeof(record.id), "%s", id));
    return store->methods->insert(store, &record, false, &error);
}

static int find(struct store *store, const char *key, struct record *out)
{
    struct cloche_error error;
    record_clear(out);
    return store->methods->find(store, key, false, out, &error);
}

static void a_stale_version_changes_nothing(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    auto_record struct record first = { 0 };
    auto_record struct record second = { 0 };
    struct cloche_error error;
    assert_ok(add(store, "00000000000000aa", STATE_RUNNING, "{'name':'a'}"));
    assert_ok(find(store, "a", &first));
    assert_ok(find(store, "a", &second));
    first.state = STATE_STOPPED;
    second.state = STATE_PAUSED;
    assert_ok(store->methods->update(store, &first, true, &error));
    assert_int_equal(store->methods->update(store, &second, true, &error), -ESTALE);
    assert_ok(find(store, "a", &second));
    assert_int_equal(second.state, STATE_STOPPED);
    assert_int_equal(second.version, 2);
}

static void a_name_is_free_again_once_its_sandbox_is_removed(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    assert_ok(add(store, "0000000000000001", STATE_REMOVED, "{'name':'a'}"));
    assert_ok(add(store, "0000000000000002", STATE_STOPPED, "{'name':'a'}"));
    assert_int_equal(add(store, "0000000000000003", STATE_RUNNING, "{'name':'a'}"), -EEXIST);
}

static void a_name_wins_over_a_prefix_and_a_prefix_must_be_unique(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    auto_record struct record found = { 0 };
    assert_ok(add(store, "abc0000000000001", STATE_RUNNING, "{}"));
    assert_ok(add(store, "abd0000000000002", STATE_RUNNING, "{'name':'abc'}"));
    assert_ok(find(store, "abc", &found));
    assert_string_equal(found.id, "abd0000000000002");
    assert_ok(find(store, "abc0", &found));
    assert_string_equal(found.id, "abc0000000000001");
    assert_int_equal(find(store, "ab", &found), -EINVAL);
    assert_int_equal(find(store, "' OR 1 --", &found), -ENOENT);
}

static const char *const steps[] = { "CREATE TABLE t(a); INSERT INTO t VALUES(1)",
                                     "ALTER TABLE t ADD b DEFAULT 2", "DROP TABLE t; not sql" };

static int open_at(int version, const char *query, struct cloche_error *err)
{
    sqlite3 *db = NULL;
    int r = database_open("db", (struct migrations){ steps, version }, &db, err);
    if (r == 0)
        r = database_run(db, query, err);
    sqlite3_close(db);
    return r;
}

static void migrations_run_in_order_and_whole_or_not_at_all(void **state)
{
    struct cloche_error error;
    assert_ok(open_at(1, "SELECT a FROM t", &error));
    assert_int_equal(open_at(3, "", &error), -EIO);
    assert_int_equal(open_at(1, "SELECT b FROM t", &error), -EIO);
    assert_ok(open_at(2, "SELECT a, b FROM t", &error));
}

static void a_newer_store_is_refused_untouched(void **state)
{
    struct cloche_error error;
    auto_buffer struct buffer before = { 0 };
    auto_buffer struct buffer after = { 0 };
    assert_ok(open_at(2, "", &error));
    assert_ok(file_read(AT_FDCWD, "db", MIB, &before) |
              file_read(AT_FDCWD, "db-wal", MIB, &before));
    assert_int_equal(open_at(1, "", &error), -EOPNOTSUPP);
    assert_mentions(error.message, "upgrade Cloche");
    assert_ok(file_read(AT_FDCWD, "db", MIB, &after) | file_read(AT_FDCWD, "db-wal", MIB, &after));
    assert_int_equal(before.size, after.size);
    assert_memory_equal(before.data, after.data, before.size);
}

RUN_TESTS(in_scratch(a_stale_version_changes_nothing),
          in_scratch(a_name_is_free_again_once_its_sandbox_is_removed),
          in_scratch(a_name_wins_over_a_prefix_and_a_prefix_must_be_unique),
          in_scratch(migrations_run_in_order_and_whole_or_not_at_all),
          in_scratch(a_newer_store_is_refused_untouched))
