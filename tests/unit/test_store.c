#include "stores.h"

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

static const char *const steps[] = { "CREATE TABLE t(a int); INSERT INTO t VALUES(1)",
                                     "ALTER TABLE t ADD b int DEFAULT 2", "DROP TABLE t; not sql" };

static int open_at(int version, const char *query, struct cloche_error *err)
{
    return run_at((struct migrations){ steps, version }, query, err);
}

static void migrations_run_in_order_and_whole_or_not_at_all(void **state)
{
    struct cloche_error error;
    assert_ok(open_at(1, "SELECT a FROM t", &error));
    assert_int_equal(open_at(3, "SELECT 1", &error), -EIO);
    assert_int_equal(open_at(1, "SELECT b FROM t", &error), -EIO);
    assert_ok(open_at(2, "SELECT a, b FROM t", &error));
}

/* Nothing, on PostgreSQL. */
static void read_files(struct buffer *out)
{
    if (!POSTGRES)
        assert_ok(file_read(AT_FDCWD, "db", MIB, out) | file_read(AT_FDCWD, "db-wal", MIB, out));
}

static void a_newer_store_is_refused_untouched(void **state)
{
    struct cloche_error error;
    auto_buffer struct buffer before = { 0 };
    auto_buffer struct buffer after = { 0 };
    assert_ok(open_at(2, "SELECT 1", &error));
    read_files(&before);
    assert_int_equal(open_at(1, "SELECT 1", &error), -EOPNOTSUPP);
    assert_mentions(error.message, "upgrade Cloche");
    read_files(&after);
    assert_int_equal(before.size, after.size);
    assert_memory_equal(before.data, after.data, before.size);
    assert_ok(open_at(2, "SELECT a, b FROM t", &error));
}

static void a_record_of_format_1_is_still_there_in_the_newest(void **state)
{
    struct cloche_error error;
    assert_ok(run_at((struct migrations){ real_migrations().steps, 1 },
                     POSTGRES ? "INSERT INTO sandboxes VALUES (DEFAULT, '00000000000000aa', 'a', "
                                "'stopped', 'native', NULL, 7, false, '{}', '{\"name\":\"a\"}')"
                              : "INSERT INTO sandboxes VALUES (1, '00000000000000aa', 'a', "
                                "'stopped', 'native', NULL, 7, 0, '{\"name\":\"a\"}')",
                     &error));
    AUTO(close_store) struct store *store = open_store();
    auto_record struct record found = { 0 };
    assert_ok(find(store, "a", &found));
    assert_int_equal(found.version, 7);
    assert_ok(store->methods->update(store, &found, true, &error));
}

static void fields_come_back_as_they_were(void **state)
{
    static const char fields[] = "{\"z\":\"a\\u0000b\",\"a\":[1.5,null],\"name\":\"\xc3\xa9\"}";
    AUTO(close_store) struct store *store = open_store();
    auto_record struct record found = { 0 };
    auto_buffer struct buffer text = { 0 };
    assert_ok(add(store, "00000000000000aa", STATE_RUNNING, fields));
    assert_ok(find(store, "\xc3\xa9", &found));
    json_write(found.fields, &text);
    assert_string_equal(buffer_text(&text), fields);
    assert_int_equal(find(store, "\xff", &found), -ENOENT);
}

/* ends is the last letter of each id. */
static void expect_list(struct store *store, struct query query, const char *ends)
{
    struct cloche_error error;
    AUTO(record_list_clear) struct record_list list = { 0 };
    char found[16] = "";
    query.limit = query.limit ? query.limit : sizeof(found) - 1;
    assert_ok(store->methods->list(store, &query, &list, &error));
    for (size_t i = 0; i < list.count; i++)
        found[i] = list.items[i].id[SANDBOX_ID_LENGTH - 1];
    assert_string_equal(found, ends);
}

static void a_list_is_newest_first_and_has_what_every_filter_admits(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    auto_json json_t *labels = parse("{'job':'7','k':'v'}");
    auto_record struct record third = { 0 };
    struct cloche_error error;
    assert_ok(add(store, "0000000000000001", STATE_RUNNING,
                  "{'provider':'native','labels':{'job':'7','k':'v'}}"));
    assert_ok(add(store, "0000000000000002", STATE_STOPPED,
                  "{'provider':'vm','owner':'o','labels':{'job':'7'}}"));
    assert_ok(add(store, "0000000000000003", STATE_RUNNING, "{'provider':'native','owner':'o'}"));
    assert_ok(add(store, "0000000000000004", STATE_REMOVED, "{'labels':{'job':'7','k':'v'}}"));
    assert_ok(find(store, "0000000000000003", &third));
    expect_list(store, (struct query){ 0 }, "321");
    expect_list(store, (struct query){ .limit = 1, .before = third.sequence }, "2");
    expect_list(store, (struct query){ .states = 1U << STATE_STOPPED | 1U << STATE_REMOVED }, "42");
    expect_list(store, (struct query){ .owner = "o" }, "32");
    expect_list(store, (struct query){ .unowned = true }, "1");
    expect_list(store, (struct query){ .provider = "vm" }, "2");
    expect_list(store, (struct query){ .labels = labels }, "1");
    third.held = true;
    assert_ok(store->methods->store_held(store, &third, &error));
    expect_list(store, (struct query){ .only_held = true }, "3");
    assert_int_equal(store->methods->purge(store, &error), 1);
    expect_list(store, (struct query){ .states = 1U << STATE_REMOVED }, "");
}

/* states is the first letter of each event's. */
static void expect_events(struct store *store, struct event_query *query, const char *states)
{
    struct cloche_error error;
    auto_json json_t *events = NULL;
    char found[16] = "";
    assert_ok(store->methods->get_events(store, query, &events, &error));
    for (size_t i = 0; i < json_array_size(events); i++)
        found[i] = *get_text(json_array_get(events, i), "state");
    assert_string_equal(found, states);
}

static void each_change_of_state_is_one_event_and_a_cursor_misses_none(void **state)
{
    AUTO(close_store) struct store *store = open_store();
    auto_record struct record record = { 0 };
    struct cloche_error error;
    struct event_query all = { -1, true, .limit = 2 };
    assert_ok(store->methods->keep_events(store, &error));
    expect_events(store, &all, "");
    assert_ok(add(store, "0000000000000001", STATE_CREATING, "{'owner':'o'}"));
    assert_ok(add(store, "0000000000000002", STATE_PAUSED, "{}"));
    assert_ok(find(store, "0000000000000001", &record));
    assert_ok(store->methods->update(store, &record, true, &error));
    record.state = STATE_RUNNING;
    assert_ok(store->methods->update(store, &record, true, &error));
    expect_events(store, &all, "cp");
    expect_events(store, &all, "r");
    expect_events(store, &all, "");
    expect_events(store, &(struct event_query){ .owner = "o", .limit = 9 }, "cr");
    expect_events(store, &(struct event_query){ .limit = 9 }, "p");
    all.after++;
    assert_int_equal(store->methods->get_events(store, &all, &(json_t *){ NULL }, &error), -EINVAL);
}

RUN_TESTS(in_store(a_stale_version_changes_nothing),
          in_store(a_name_is_free_again_once_its_sandbox_is_removed),
          in_store(a_name_wins_over_a_prefix_and_a_prefix_must_be_unique),
          in_store(migrations_run_in_order_and_whole_or_not_at_all),
          in_store(a_newer_store_is_refused_untouched),
          in_store(a_record_of_format_1_is_still_there_in_the_newest),
          in_store(fields_come_back_as_they_were),
          in_store(a_list_is_newest_first_and_has_what_every_filter_admits),
          in_store(each_change_of_state_is_one_event_and_a_cursor_misses_none))
