/* Leases: a group of sandboxes that is removed when its holder stops renewing. One that has lapsed
 * is kept until its sandboxes have gone, so a server that is killed meanwhile forgets none. */
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"

enum { MAX_LEASES_PER_OWNER = 10000, PURGE_INTERVAL_MS = 60000 };

static bool has_lapsed(const struct manager *manager, const json_t *lease)
{
    return get_flag(lease, "ended") ||
           fleet_lease_end_ms(manager, get_integer(lease, "expires_ms", 0),
                              get_integer(lease, "ttl_ms", 0)) <= clock_wall_ms();
}

static int describe(const json_t *lease, json_t **out, struct cloche_error *err)
{
    *out = json_pack("{s:O,s:O,s:O,s:o}", "id", json_object_get(lease, "id"), "owner",
                     json_object_get(lease, "owner"), "ttl_ms", json_object_get(lease, "ttl_ms"),
                     "expires_at", time_to_json(get_integer(lease, "expires_ms", 0)));
    return *out ? 0 : error_oom(err);
}

static int find(const struct call *call, const char *id, json_t **out, struct cloche_error *err)
{
    auto_json json_t *lease = NULL;
    int r = note_read(call->manager, KIND_LEASE, id, &lease, err);
    if (r < 0 && r != -ENOENT)
        return r;
    if (r == 0 && !has_lapsed(call->manager, lease) &&
        realm_equal(get_text(lease, "owner"), call->realm)) {
        *out = take_ptr(&lease);
        return 0;
    }
    error_typed(err, -ENOENT, "lease_not_found", "there is no lease '%s'; it may have lapsed", id);
    return negative(error_blame(err, "lease"));
}

int lease_check(const struct call *call, const char *id, struct cloche_error *err)
{
    auto_json json_t *lease = NULL;
    return id ? find(call, id, &lease, err) : 0;
}

/* A power cut that loses a renewal also ends with a start of the server, which renews them all. */
static int renew(struct manager *manager, json_t *lease, bool durable, struct cloche_error *err)
{
    int64_t expires_ms = clock_wall_ms() + get_integer(lease, "ttl_ms", 0);
    return set_integer(lease, "expires_ms", expires_ms) < 0
               ? error_oom(err)
               : note_write(manager,
                            (struct note){ KIND_LEASE, get_text(lease, "id"), lease, 0, durable },
                            err);
}

static int read_own(const struct call *call, json_t **out, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    auto_json json_t *own = json_array();
    int r = notes_read(call->manager, KIND_LEASE, &all, err);
    for (size_t i = 0; r == 0 && i < json_array_size(all); i++) {
        const json_t *lease = json_array_get(all, i);
        json_t *shown = NULL;
        if (!has_lapsed(call->manager, lease) &&
            realm_equal(get_text(lease, "owner"), call->realm) &&
            (describe(lease, &shown, err) < 0 || add_item(own, shown) < 0))
            return error_oom(err);
    }
    if (r == 0)
        *out = take_ptr(&own);
    return r;
}

MANAGER_TASK(task_lease_create)
{
    char id[SANDBOX_ID_LENGTH + 1];
    auto_json json_t *own = NULL;
    if (read_own(call, &own, err) < 0)
        return negative(err->code);
    if (json_array_size(own) >= MAX_LEASES_PER_OWNER)
        return error_typed(err, -EAGAIN, "quota_exceeded", "an owner may have %d leases; end some",
                           MAX_LEASES_PER_OWNER);
    auto_json json_t *lease = random_hex(id, sizeof(id)) < 0
                                  ? NULL
                                  : json_pack("{s:s,s:s?,s:O}", "id", id, "owner", call->realm,
                                              "ttl_ms", get_member(args, "ttl_ms"));
    int r = renew(call->manager, lease, true, err);
    return r < 0 ? r : describe(lease, out, err);
}

MANAGER_TASK(task_lease_list)
{
    auto_json json_t *own = NULL;
    int r = read_own(call, &own, err);
    return r == 0 && !(*out = json_pack("{s:O}", "items", own)) ? error_oom(err) : r;
}

MANAGER_TASK(task_lease_get)
{
    auto_json json_t *lease = NULL;
    int r = find(call, get_text(args, "lease"), &lease, err);
    return r < 0 ? r : describe(lease, out, err);
}

static int lock_and_find(const struct call *call, const char *id, struct shared_lock *lock,
                         json_t **out, struct cloche_error *err)
{
    return lease_check(call, id, err) < 0 || shared_lock_take(call, id, lock, err) < 0
               ? negative(err->code)
               : find(call, id, out, err);
}

MANAGER_TASK(task_lease_renew)
{
    auto_json json_t *lease = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (lock_and_find(call, get_text(args, "lease"), &lock, &lease, err) < 0)
        return negative(err->code);
    if (get_member(args, "ttl_ms") &&
        json_object_set(lease, "ttl_ms", get_member(args, "ttl_ms")) < 0)
        return error_oom(err);
    int r = renew(call->manager, lease, false, err);
    return r < 0 ? r : describe(lease, out, err);
}

struct members {
    const char *lease;
    struct manager *manager;
    bool hurried;
    json_t *awaited;
    json_t *afar;
};

static int add_member(const struct record *record, void *context)
{
    struct members *members = context;
    bool afar = members->hurried && !fleet_is_here(members->manager, record->fields);
    return text_equal(get_text(record->fields, "lease"), members->lease)
               ? add_item(afar ? members->afar : members->awaited,
                          json_pack("{s:s}", "id", record->id))
               : 0;
}

/* The order is in the record, for a node that is away to find. Waiting would hold up other leases.
 */
static int order_removals(const struct call *call, const json_t *sandboxes,
                          struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        auto_record struct record record = { 0 };
        struct order order = { "removed", .no_wait = true, .force = true };
        const char *id = get_text(json_array_get(sandboxes, i), "id");
        if ((manager_find(call, id, false, &record, err) < 0 ||
             manager_remove(call, &record, &order, err) < 0) &&
            !error_is(err, "sandbox_not_found"))
            return negative(err->code);
    }
    return 0;
}

/* With its lock. Whoever adds a sandbox meanwhile looks at the lease again afterwards. */
static int end(struct manager *manager, json_t *lease, bool hurried, struct cloche_error *err)
{
    const char *id = get_text(lease, "id");
    const char *owner = get_text(lease, "owner");
    auto_json json_t *sandboxes = json_array();
    auto_json json_t *afar = json_array();
    struct members members = { id, manager, hurried, sandboxes, afar };
    const struct call call = { manager, "lease", -1 };
    struct query own = { .owner = owner }; /* the operator's may hold anybody's */
    if (set_member(lease, "ended", json_true()) < 0)
        return error_oom(err);
    if (note_write(manager, (struct note){ KIND_LEASE, id, lease }, err) < 0 ||
        records_walk(manager, own, add_member, &members, err) < 0 ||
        order_removals(&call, afar, err) < 0 ||
        manager_remove_each(&call, sandboxes, true, NULL, err) < 0)
        return negative(err->code);
    return note_write(manager, (struct note){ KIND_LEASE, id }, err);
}

MANAGER_TASK(task_lease_remove)
{
    auto_json json_t *lease = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    return lock_and_find(call, get_text(args, "lease"), &lock, &lease, err) < 0 ||
                   end(call->manager, lease, false, err) < 0
               ? negative(err->code)
               : describe(lease, out, err);
}

static int end_if_lapsed(struct manager *manager, const char *id, struct cloche_error *err)
{
    auto_json json_t *lease = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    int r = shared_lock_take(&(struct call){ manager, NULL, -1 }, id, &lock, err);
    if (r == 0)
        r = note_read(manager, KIND_LEASE, id, &lease, err);
    return r == -ENOENT                           ? 0
           : r == 0 && has_lapsed(manager, lease) ? end(manager, lease, true, err)
                                                  : r;
}

int manager_tend(struct manager *manager, struct cloche_error *err)
{
    int leads = manager->fleet ? fleet_tend(manager, err) : 1;
    if (leads <= 0)
        return leads;
    auto_json json_t *all = NULL;
    int r = notes_read(manager, KIND_LEASE, &all, err);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (has_lapsed(manager, json_array_get(all, i)) &&
            end_if_lapsed(manager, get_text(json_array_get(all, i), "id"), err) < 0)
            r = negative(err->code);
    if (r < 0 || clock_now_ms() - manager->purged_ms < PURGE_INTERVAL_MS)
        return r;
    manager->purged_ms = clock_now_ms();
    return WITH_STORE(manager, err, purge_notes);
}

int leases_restart(struct manager *manager, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(manager, KIND_LEASE, &all, err);
    for (size_t i = 0; r == 0 && i < json_array_size(all); i++)
        r = renew(manager, json_array_get(all, i), false, err);
    return r;
}
