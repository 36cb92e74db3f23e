/* Whose sandboxes a caller sees. Another's is as if it were not there. */
#include "base/text.h"
#include "manager/member.h"

static bool record_is_visible(const struct call *call, const struct record *record)
{
    const struct principal *principal = call->principal;
    return !principal ||
           (realm_equal(get_text(record->fields, "owner"), principal_realm(principal)) &&
            (!*principal->sandbox || text_equal(principal->sandbox, record->id)));
}

/* The store would also take a name for the start of anybody's id. */
static int find_exactly(const struct call *call, const char *key, bool or_removed,
                        struct record *out, struct cloche_error *err)
{
    auto_record struct record found = { 0 };
    int r = WITH_STORE(call->manager, err, find, key, or_removed, &found);
    if (r == -EINVAL ||
        (r == 0 && !(record_is_visible(call, &found) &&
                     (text_equal(found.id, key) || text_equal(record_name(&found).text, key)))))
        return -ENOENT;
    if (r == 0) {
        *out = found;
        found.fields = NULL;
    }
    return r;
}

struct prefix_search {
    const struct call *call;
    const char *key;
    char id[SANDBOX_ID_LENGTH + 1];
};

/* Ends the search at a second match. */
static int match_prefix(const struct record *record, void *context)
{
    struct prefix_search *search = context;
    if (!text_after(record->id, search->key) || !record_is_visible(search->call, record))
        return 0;
    bool second = *search->id;
    memcpy(search->id, record->id, sizeof(search->id));
    return second;
}

static int find_by_prefix(const struct call *call, const char *key, struct record *out,
                          struct cloche_error *err)
{
    struct prefix_search search = { call, key };
    if (strlen(key) >= SANDBOX_ID_LENGTH || key[strspn(key, "0123456789abcdef")])
        return -ENOENT;
    int r = records_each_visible(call, match_prefix, &search, err);
    return r > 0        ? store_refuse_key(key, true, err)
           : r < 0      ? r
           : *search.id ? find_exactly(call, search.id, false, out, err)
                        : -ENOENT;
}

static int find_visible(const struct call *call, const char *key, bool or_removed,
                        struct record *out, struct cloche_error *err)
{
    struct qualified own = qualify(call->realm, key);
    int r = find_exactly(call, key, false, out, err);
    if (r == -ENOENT && call->realm)
        r = find_exactly(call, own.text, false, out, err);
    if (r == -ENOENT)
        r = find_by_prefix(call, key, out, err);
    if (r == -ENOENT && or_removed)
        r = find_exactly(call, own.text, true, out, err);
    return r == -ENOENT ? store_refuse_key(key, false, err) : r;
}

int manager_find(const struct call *call, const char *key, bool or_removed, struct record *out,
                 struct cloche_error *err)
{
    int r = call->principal ? find_visible(call, key, or_removed, out, err)
                            : WITH_STORE(call->manager, err, find, key, or_removed, out);
    return r < 0 ? r : record_probe(call, out, err);
}

int manager_peek(struct manager *manager, const char *id, json_t **out, struct cloche_error *err)
{
    const struct call call = { manager, NULL, -1 };
    auto_record struct record record = { 0 };
    int r =
        strlen(id) == SANDBOX_ID_LENGTH ? find_exactly(&call, id, false, &record, err) : -ENOENT;
    if (r == -ENOENT || (r == 0 && !text_equal(record.id, id)))
        return store_refuse_key(id, false, err);
    if (r < 0 || record_probe(&call, &record, err) < 0)
        return negative(err->code);
    return (*out = record_to_json(&record)) ? 0 : error_oom(err);
}

bool principal_admit_stranger(struct principal *principal, const json_t *sandbox, uint16_t port)
{
    const char *owner = get_text(sandbox, "owner");
    struct principal stranger = { principal->service, principal->origin, .expires_ms = LASTING_MS,
                                  .port = port };
    if (!principal->service->grants.public_ports ||
        !get_flag(get_member(get_member(sandbox, "spec"), "ingress"), "public") ||
        text_format(stranger.owner, sizeof(stranger.owner), "%s", owner ? owner : "") < 0 ||
        text_format(stranger.sandbox, sizeof(stranger.sandbox), "%s", get_text(sandbox, "id")) < 0)
        return false;
    *principal = stranger;
    return true;
}

int records_walk(struct manager *manager, struct query query,
                 int (*visit)(const struct record *record, void *context), void *context,
                 struct cloche_error *err)
{
    enum { FIRST_PAGE = 8, LARGEST_PAGE = 512 };
    query.states = query.states ? query.states : (1U << STATE_REMOVING) - 1;
    for (query.limit = FIRST_PAGE;; query.limit = LARGEST_PAGE) {
        AUTO(record_list_clear) struct record_list page = { 0 };
        int r = WITH_STORE(manager, err, list, &query, &page);
        for (size_t i = 0; r == 0 && i < page.count; i++)
            if ((r = visit(&page.items[i], context)) < 0)
                return error_oom(err);
        if (r != 0 || page.count < query.limit)
            return r;
        query.before = page.items[page.count - 1].sequence;
    }
}

int records_each(struct manager *manager, int (*visit)(const struct record *record, void *context),
                 void *context, struct cloche_error *err)
{
    return records_walk(manager, (struct query){ .node = manager_node(manager) }, visit, context,
                        err);
}

int records_each_visible(const struct call *call,
                         int (*visit)(const struct record *record, void *context), void *context,
                         struct cloche_error *err)
{
    struct query query = { .owner = call->principal ? call->realm : NULL,
                           .unowned = call->principal && !call->realm };
    return records_walk(call->manager, query, visit, context, err);
}
