/* The store on a caller's own three functions. Trusts their pointers, and none of their data. */
#include "base/text.h"
#include "cloche/store.h"
#include "store/store.h"

_Static_assert(sizeof(struct cloche_record) == 48 && sizeof(struct cloche_record_filter) == 32 &&
                   sizeof(struct cloche_store) == 40,
               "public layouts");

struct custom_store {
    struct store store;
    struct cloche_store theirs;
};

struct search {
    bool (*wants)(const struct search *search, const struct record *record);
    const char *key;
    const struct query *query;
    size_t limit;
    struct buffer found; /* of struct record */
    int64_t revision;    /* of the last */
    bool damaged;
};

static const struct cloche_store *theirs_of(struct store *store)
{
    return &CONTAINER_OF(store, struct custom_store, store)->theirs;
}

static int explain(int code, const struct cloche_error *said, struct cloche_error *err)
{
    return *said->message
               ? error_say(err, -EIO, "the store: %.500s", said->message)
               : error_wrap(err, error_say(err, -EIO, "%s", strerror(-code)), "the store");
}

static bool visit(void *argument, const struct cloche_record *stored)
{
    struct search *search = argument;
    auto_json json_t *data = stored->data ? json_read(stored->data, strlen(stored->data)) : NULL;
    int state = text_index(state_names, get_text(data, "state"));
    auto_record struct record record = { .state = (enum state)GREATER(state, 0),
                                         .version = get_integer(data, "version", 0),
                                         .sequence = stored->sequence,
                                         .held = stored->active,
                                         .fields = json_incref(get_member(data, "fields")) };
    search->damaged = state < 0 || !json_is_object(record.fields) || !stored->id ||
                      text_format(record.id, sizeof(record.id), "%s", stored->id) < 0;
    if (search->damaged || (search->wants && !search->wants(search, &record)))
        return !search->damaged;
    buffer_add(&search->found, &record, sizeof(record));
    record.fields = search->found.failed ? record.fields : NULL;
    search->revision = stored->revision;
    return search->found.size / sizeof(record) < search->limit;
}

static int scan(struct store *store, struct cloche_record_filter filter, struct search *search,
                struct record_list *out, struct cloche_error *err)
{
    struct cloche_error said = { 0 };
    int r = theirs_of(store)->scan(theirs_of(store)->context, &filter, visit, search, &said);
    *out = (struct record_list){ (struct record *)(void *)search->found.data,
                                 search->found.size / sizeof(struct record) };
    r = r < 0                  ? explain(r, &said, err)
        : search->found.failed ? error_oom(err)
        : search->damaged      ? error_say(err, -EIO, "the store has a damaged record")
                               : 0;
    if (r < 0)
        record_list_clear(out);
    return r;
}

static int put(struct store *store, struct record *record, int64_t version, int64_t revision,
               struct cloche_error *err)
{
    auto_json json_t *data = json_pack("{s:s,s:I,s:O}", "state", state_names[record->state],
                                       "version", (json_int_t)version, "fields", record->fields);
    auto_buffer struct buffer text = { 0 };
    json_write(data, &text);
    struct qualified whole_name = record_name(record);
    const char *name = record->state == STATE_REMOVED || !*whole_name.text ? NULL : whole_name.text;
    struct cloche_record stored = { record->id,       name,        buffer_text(&text), revision,
                                    record->sequence, record->held };
    struct cloche_error said = { 0 };
    int r = data && stored.data ? theirs_of(store)->put(theirs_of(store)->context, &stored, &said)
                                : -ENOMEM;
    if (r < 0)
        return r == -EEXIST && name ? store_refuse_name(name, err)
               : r == -ESTALE       ? store_refuse_stale(record, err)
                                    : explain(r, &said, err);
    record->sequence = stored.sequence;
    record->version = version;
    return 0;
}

static int insert(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    (void)durable;
    return put(store, record, 1, 1, err);
}

/* The revision also counts changes to held alone, which leave the version as it is. */
static int replace(struct store *store, struct record *record, int64_t version,
                   struct cloche_error *err)
{
    AUTO(record_list_clear) struct record_list now = { 0 };
    struct search search = { .limit = 1 };
    if (scan(store, (struct cloche_record_filter){ record->id }, &search, &now, err) < 0)
        return negative(err->code);
    return now.count && now.items[0].version == record->version
               ? put(store, record, version, search.revision + 1, err)
               : store_refuse_stale(record, err);
}

static int update(struct store *store, struct record *record, bool durable,
                  struct cloche_error *err)
{
    (void)durable;
    return replace(store, record, record->version + 1, err);
}

static int store_held(struct store *store, const struct record *record, struct cloche_error *err)
{
    struct record copy = *record;
    int r = replace(store, &copy, record->version, err);
    return r == -ESTALE ? 0 : r;
}

static bool has_prefix(const struct search *search, const struct record *record)
{
    return record->state != STATE_REMOVED && text_after(record->id, search->key);
}

static bool had_name(const struct search *search, const struct record *record)
{
    return text_equal(record_name(record).text, search->key);
}

static int find(struct store *store, const char *key, bool or_removed, struct record *out,
                struct cloche_error *err)
{
    const struct {
        bool applies;
        struct cloche_record_filter filter;
        struct search search;
    } ways[] = {
        { true, { key }, { .limit = 1 } },
        { true, { .name = key }, { .limit = 1 } },
        { !key[strspn(key, "0123456789abcdef")], { 0 }, { has_prefix, key, .limit = 2 } },
        { or_removed, { 0 }, { had_name, key, .limit = 1 } },
    };
    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        AUTO(record_list_clear) struct record_list found = { 0 };
        struct search search = ways[i].search;
        if (ways[i].applies && scan(store, ways[i].filter, &search, &found, err) < 0)
            return negative(err->code);
        if (found.count == 1) {
            *out = found.items[--found.count];
            return 0;
        }
        if (found.count > 1)
            return store_refuse_key(key, true, err);
    }
    return store_refuse_key(key, false, err);
}

static bool matches(const struct search *search, const struct record *record)
{
    const struct query *query = search->query;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)query->labels, key, value)
        if (!json_equal(value, get_member(get_member(record->fields, "labels"), key)))
            return false;
    return (query->states ? query->states & 1U << record->state : record->state != STATE_REMOVED) &&
           (!query->provider ||
            text_equal(get_text(record->fields, "provider"), query->provider)) &&
           (!query->owner || text_equal(get_text(record->fields, "owner"), query->owner));
}

static int list(struct store *store, const struct query *query, struct record_list *out,
                struct cloche_error *err)
{
    return scan(store,
                (struct cloche_record_filter){ .below_sequence = query->before,
                                               .only_active = query->only_held },
                &(struct search){ query->only_held ? NULL : matches, .query = query,
                                  .limit = query->limit },
                out, err);
}

static int purge(struct store *store, struct cloche_error *err)
{
    AUTO(record_list_clear) struct record_list removed = { 0 };
    if (list(store, &(struct query){ .states = 1U << STATE_REMOVED, .limit = SIZE_MAX }, &removed,
             err) < 0)
        return negative(err->code);
    int count = 0;
    for (size_t i = 0; i < removed.count; i++) {
        struct cloche_error said = { 0 };
        int r = removed.items[i].held ? 0
                                      : theirs_of(store)->erase(theirs_of(store)->context,
                                                                removed.items[i].id, &said);
        if (r < 0)
            return explain(r, &said, err);
        count += !removed.items[i].held;
    }
    return count;
}

static void tidy(struct store *store)
{
    (void)store;
}

static void close_store(struct store *store)
{
    free(CONTAINER_OF(store, struct custom_store, store));
}

int store_open_custom(const struct cloche_store *theirs, struct store **out,
                      struct cloche_error *err)
{
    static const struct store_methods methods = { insert, update, store_held, find,
                                                  list,   purge,  tidy,       close_store };
    if (!theirs->put || !theirs->scan || !theirs->erase)
        return error_invalid(err, "store", "a store needs put, scan and erase");
    struct custom_store *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct custom_store){ { &methods }, *theirs };
    *out = &self->store;
    return 0;
}
