/* A node's server says that it is there, and hears what it has to do. One of them, the leader, also
 * finds those that have fallen silent. Two that both take themselves for it do no harm. */
#include <stdatomic.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"

enum {
    LONGEST_BEAT_MS = 1000,
    BEATS_UNTIL_LOST = 8,
    CATALOGUE_BEATS = 60,
    SHORTEST_TIMEOUT_MS = 2000
};

int64_t fleet_beat_ms(const struct manager *manager)
{
    return LESSER(manager->fleet->presence.lost_after_ms / BEATS_UNTIL_LOST, LONGEST_BEAT_MS);
}

static json_t *describe(const struct manager *manager)
{
    const struct fleet *fleet = manager->fleet;
    const struct presence *presence = &fleet->presence;
    const char *certificate = presence->address.certificate;
    return json_pack(
        "{s:s,s:s,s:s,s:s?,s:s,s:I,s:I,s:b,s:I,s:I}", "node", fleet->node.text, "home", fleet->home,
        "url", presence->address.url, "certificate", *certificate ? certificate : NULL, "version",
        presence->version, "beat_ms", (json_int_t)fleet_beat_ms(manager), "lost_after_ms",
        (json_int_t)presence->lost_after_ms, "short_of_memory", machine_is_short(&fleet->capacity),
        "max_sandboxes", (json_int_t)fleet->capacity.sandboxes, "max_memory_bytes",
        (json_int_t)fleet->capacity.memory_bytes);
}

/* Those that a process of this node died with, or could not give back. */
static void drop_idle_locks(struct manager *manager, const json_t *keys)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        auto_close int fd = lock_take(manager, key);
        if (fd >= 0)
            fleet_drop_lock(manager, key);
    }
}

/* What there is no time for waits for the next beat, which must not be late. */
static int lead(struct manager *manager, struct cloche_error *err)
{
    int64_t deadline = deadline_after(fleet_beat_ms(manager));
    auto_json json_t *lost = NULL;
    int r = fleet_ask(manager, FLEET_WATCH, json_object(), &lost, err);
    for (size_t i = 0; r == 0 && i < json_array_size(lost); i++)
        r = records_mark_lost(manager, json_string_value(json_array_get(lost, i)), deadline, err);
    return r < 0 ? r : fleet_ask(manager, FLEET_TIDY, json_object(), NULL, err);
}

int fleet_beat(struct manager *manager, struct cloche_error *err)
{
    struct fleet *fleet = manager->fleet;
    auto_json json_t *said = NULL;
    pthread_mutex_lock(&fleet->beat_mutex);
    bool left = fleet->left;
    int64_t asked_ms = clock_now_ms();
    int r = left ? 0 : fleet_ask(manager, NODE_BEAT, describe(manager), &said, err);
    pthread_mutex_unlock(&fleet->beat_mutex);
    fleet->leads = get_flag(said, "leads");
    /* What keepers have said meanwhile has not been written down. */
    fleet->unswept |= r < 0;
    fleet->ending |= get_flag(said, "ending");
    if (r < 0 || left)
        return r;
    if (!said) {
        fleet->member_until_ms = 0;
        return fleet_check_member(manager, err);
    }
    fleet_confirm_member(fleet, asked_ms);
    if (get_member(said, "resumed_ms_ago"))
        fleet->resumed_ms = clock_wall_ms() - get_integer(said, "resumed_ms_ago", 0);
    fleet->heard_ms = clock_now_ms();
    fleet->draining = get_flag(said, "draining");
    fleet->lost = get_flag(said, "lost");
    drop_idle_locks(manager, get_member(said, "locks"));
    return fleet->leads ? lead(manager, err) : 0;
}

int64_t fleet_lease_end_ms(const struct manager *manager, int64_t expires_ms, int64_t ttl_ms)
{
    const struct fleet *fleet = manager->fleet;
    if (!fleet)
        return expires_ms;
    bool in_touch = clock_now_ms() - fleet->heard_ms < 3 * fleet_beat_ms(manager);
    return GREATER(expires_ms, (in_touch ? fleet->resumed_ms : clock_wall_ms()) + ttl_ms);
}

/* Whoever was told that a sandbox is lost may have done its work again, so none of them goes on. */
static int rejoin(struct manager *manager, struct cloche_error *err)
{
    const char *node = manager_node(manager);
    if (records_mark_lost(manager, node, NO_DEADLINE, err) < 0 ||
        records_sweep_all(manager, NULL, err) < 0)
        return negative(err->code);
    manager->fleet->unswept = true;
    return fleet_ask(manager, NODE_SET, json_pack("{s:s,s:b}", "node", node, "lost", false), NULL,
                     err);
}

static int add_id(const struct record *record, void *ids)
{
    return add_item(ids, json_string(record->id));
}

/* Looking at a record is what makes it true. */
static int finish_removals(struct manager *manager, struct cloche_error *err)
{
    struct query ordered = { .states = 1U << STATE_REMOVING, .node = manager_node(manager) };
    auto_json json_t *ids = json_array();
    int r = records_walk(manager, ordered, add_id, ids, err);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        auto_record struct record record = { 0 };
        struct cloche_error ignored; /* the next beat finds it again */
        BEST_EFFORT(manager_find(&(struct call){ manager, NULL, -1 },
                                 json_string_value(json_array_get(ids, i)), false, &record,
                                 &ignored));
    }
    return r;
}

int fleet_tend(struct manager *manager, struct cloche_error *err)
{
    struct fleet *fleet = manager->fleet;
    int r = atomic_exchange(&fleet->lost, false)      ? rejoin(manager, err)
            : atomic_exchange(&fleet->unswept, false) ? records_sweep_all(manager, NULL, err)
            : atomic_exchange(&fleet->ending, false)  ? finish_removals(manager, err)
                                                      : 0;
    fleet->unswept |= r < 0;
    return r < 0 ? r : fleet->leads;
}

int fleet_serve(struct manager *manager, const struct presence *presence, struct cloche_error *err)
{
    manager->fleet->presence = *presence;
    manager->store->methods->set_timeout(manager->store,
                                         GREATER(presence->lost_after_ms / 4, SHORTEST_TIMEOUT_MS));
    return fleet_beat(manager, err) < 0 || fleet_tend(manager, err) < 0 ? negative(err->code) : 0;
}

void fleet_kill_all(struct manager *manager)
{
    auto_dir DIR *dir = dir_list(manager->site.sandboxes_fd, ".");
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir));) {
        struct target target = { &native_provider, &manager->site, "", -1, NO_DEADLINE };
        if (text_format(target.id, sizeof(target.id), "%s", entry->d_name) == 0)
            record_fence(&native_provider, &target);
    }
}

void fleet_leave(struct manager *manager)
{
    struct fleet *fleet = manager->fleet;
    struct cloche_error ignored;
    pthread_mutex_lock(&fleet->beat_mutex);
    fleet->left = true;
    BEST_EFFORT(fleet_ask(manager, NODE_SET,
                          json_pack("{s:s,s:b}", "node", fleet->node.text, "serving", false), NULL,
                          &ignored));
    pthread_mutex_unlock(&fleet->beat_mutex);
}

/* So that the machine can go, and its stopped sandboxes still start. */
static int park_all(struct manager *manager, struct cloche_error *err)
{
    const struct call call = { manager, "drain", -1 };
    struct query at_rest = { .states =
                                 1U << STATE_STOPPED | 1U << STATE_CRASHED | 1U << STATE_FAILED,
                             .node = manager_node(manager) };
    auto_json json_t *ids = json_array();
    int r = records_walk(manager, at_rest, add_id, ids, err);
    for (size_t i = 0; i < json_array_size(ids) && manager->fleet->draining; i++) {
        auto_record struct record record = { 0 };
        struct cloche_error error;
        if (manager_find(&call, json_string_value(json_array_get(ids, i)), false, &record,
                         &error) == 0 &&
            record_can_travel(&call, &record) && record_park(&call, &record, &error) < 0) {
            *err = error;
            r = error_wrap(err, error.code, "park sandbox %s", record.id);
        }
    }
    return r;
}

int fleet_do_chores(struct manager *manager, struct cloche_error *err)
{
    struct fleet *fleet = manager->fleet;
    int r = fleet->draining && *fleet->registry ? park_all(manager, err) : 0;
    if (fleet->catalogued_ms &&
        clock_now_ms() - fleet->catalogued_ms < CATALOGUE_BEATS * fleet_beat_ms(manager))
        return r;
    fleet->catalogued_ms = clock_now_ms();
    if (fleet->leads && *fleet->registry)
        parcels_drop_again(manager);
    return catalog_tend(manager, PUSH_UNSENT, err) < 0 ? negative(err->code) : r;
}
