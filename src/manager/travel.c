/* Sandboxes that go to other nodes: those at rest, and the children of a fork. One change to a
 * record takes it from a node, and one gives it to the next, so no two nodes ever have it. */
#include "base/text.h"
#include "manager/member.h"
#include "model/secrets.h"

static bool has_only_tmpfs(const json_t *mounts)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (!text_equal(get_text(json_array_get(mounts, i), "type"), "tmpfs"))
            return false;
    return true;
}

bool record_can_travel(const struct call *call, struct record *record)
{
    const json_t *spec = get_member(record->fields, "spec");
    const char *provider = get_text(spec, "provider");
    auto_json json_t *image = NULL;
    auto_json json_t *secrets = NULL;
    struct cloche_error ignored;
    if (!provider_name_is_local(provider) || get_member(record->fields, "computer") ||
        get_member(spec, "workspace") || spec_intercepts(spec) ||
        !has_only_tmpfs(get_member(spec, "mounts")) ||
        image_of_record(call->manager, record, &image, &ignored) < 0)
        return false;
    json_object_del(image, "memory");
    /* The password of its proxy, if it has one, is in no record. */
    return stack_can_travel(call->manager, image) &&
           manager_call(call, record, NEED_NOTHING, "secrets", NULL, &secrets, &ignored) == 0 &&
           !get_member(secrets, "proxy") && !json_object_size(get_member(secrets, "proxies"));
}

/* The same for as long as its disk is, which only a sandbox that runs can write to, and as nothing
 * new ties it here. */
static json_t *disk_stamp(const struct record *record)
{
    json_t *stamp = json_object();
    copy_members(
        stamp, record->fields,
        (const char *const[]){ "node", "started_at", "stopped_at", "rollbacks", "spec", NULL });
    return stamp;
}

static int check_unchanged(const struct record *record, const json_t *stamp,
                           struct cloche_error *err)
{
    auto_json json_t *now = disk_stamp(record);
    return record_is_at_rest(record) && json_equal(now, stamp)
               ? 0
               : error_say(err, -EBUSY, "sandbox %s was changed as it was being moved; ask again",
                           record->id);
}

static int let_go(const struct call *call, struct record *record, const json_t *stamp,
                  json_t *parcel, struct cloche_error *err)
{
    auto_close int lock_fd = -1;
    for (struct backoff backoff = patience(call); (lock_fd = record_claim(call, record, err)) < 0;)
        if (lock_fd != -EAGAIN || record_wait_a_little(call, record, &backoff, err) < 0 ||
            check_unchanged(record, stamp, err) < 0)
            return negative(err->code);
    struct target target = target_of(call, record);
    auto_json json_t *changes = json_pack("{s:n,s:O,s:n}", "node", PARCEL, parcel, STRAY);
    record->held = false;
    if (!changes || check_unchanged(record, stamp, err) < 0 ||
        record_move(call->manager, record, record->state, changes, err) < 0)
        return changes ? negative(err->code) : error_oom(err);
    struct cloche_error ignored; /* 'cloche gc' removes it */
    BEST_EFFORT(target.provider->release(&target, RELEASE_ALL, lock_fd, &ignored));
    return 0;
}

int record_park(const struct call *call, struct record *record, struct cloche_error *err)
{
    struct manager *manager = call->manager;
    struct call own = call_of_our_own(call);
    auto_work struct work work = NO_WORK;
    auto_json json_t *stamp = disk_stamp(record);
    auto_json json_t *made = NULL;
    auto_json json_t *image = NULL;
    auto_json json_t *parcel = NULL;
    int r = check_unchanged(record, stamp, err) < 0 || work_open(&own, &work, err) < 0 ||
                    disk_capture(&work, record, (struct capture){ 0 }, &made, err) < 0 ||
                    image_of_id(manager->site.home, manager->home_fd, get_text(made, "id"), &image,
                                err) < 0 ||
                    parcel_send(&work, image, &parcel, err) < 0
                ? negative(err->code)
                : let_go(&own, record, stamp, parcel, err);
    /* A change whose answer was lost may have been made. */
    if (r < 0 && r != -ENOTCONN)
        parcel_drop(manager, json_string_value(parcel));
    work_close(&work);
    storage_release(&own, get_text(made, "id"), NULL);
    return r;
}

static int adopt(const struct call *call, struct record *record, const json_t *image,
                 struct cloche_error *err)
{
    struct target target = target_of(call, record);
    auto_close int lock_fd = lock_take(call->manager, record->id);
    auto_json json_t *changes =
        json_pack("{s:s,s:n,s:O,s:I}", "node", manager_node(call->manager), PARCEL, "image_id",
                  get_member(image, "id"), "rollbacks",
                  (json_int_t)get_integer(record->fields, "rollbacks", 0) + 1);
    int64_t version = record->version;
    if (lock_fd < 0 || !changes)
        return error_set(err, lock_fd < 0 ? lock_fd : -ENOMEM, "lock sandbox %s", record->id);
    /* Only if it is parked still is a folder here one that an earlier stay has left. */
    int r = record_reload(call->manager, record, err);
    if (r == 0 && record->version != version)
        return store_refuse_stale(record, err);
    if (r == 0)
        r = target.provider->release(&target, RELEASE_ALL, lock_fd, err);
    return r < 0 ? r : record_move(call->manager, record, record->state, changes, err);
}

int record_unpark(const struct call *call, struct record *record, struct cloche_error *err)
{
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *parcel = json_incref(get_member(record->fields, PARCEL));
    auto_json json_t *image = NULL;
    if (!target_of(call, record).provider || !json_is_string(parcel) || !record_is_at_rest(record))
        return record_refuse(record, err);
    struct cloche_error failure;
    int fetched = parcel_fetch(&work, json_string_value(parcel), &image, &failure);
    /* Another may be quicker, and then also deletes the parcel. */
    for (struct backoff backoff = patience(call);;) {
        int r = record_wait_a_little(call, record, &backoff, err);
        if (r < 0 || !json_equal(parcel, get_member(record->fields, PARCEL)))
            return r;
        if (!record_is_at_rest(record))
            return record_refuse(record, err);
        r = fetched < 0 ? negative((*err = failure).code) : adopt(call, record, image, err);
        if (r == 0)
            parcel_drop(call->manager, json_string_value(parcel));
        if (fetched < 0 || (r != -EAGAIN && r != -ESTALE))
            return r;
    }
}

static int make_here(const struct call *call, const struct creation *creation, json_t **out,
                     struct cloche_error *err)
{
    auto_record struct record child = { 0 };
    int r = manager_create(call, creation, &child, err);
    return r == 0 && !(*out = record_to_json(&child)) ? error_oom(err) : r;
}

static int make_elsewhere(const struct call *call, struct brood *brood,
                          const struct creation *creation, const char *node, json_t **out,
                          struct cloche_error *err)
{
    if (node_ask(call, node, "child",
                 json_pack("{s:O,s:O,s:s}", "arguments", creation->args, PARCEL, brood->parcel,
                           "parent", creation->forked_from),
                 out, err) < 0)
        return negative(err->code);
    return add_item(brood->holders, json_string(node)) < 0 ? error_oom(err) : 0;
}

/* If the registry is away, the children stay here. */
static int place_child(const struct call *call, struct brood *brood,
                       const struct creation *creation, struct placement *out,
                       struct cloche_error *err)
{
    const char *here = manager_node(call->manager);
    if (brood->can_travel && !brood->holders && !(brood->holders = json_pack("[s]", here)))
        return error_oom(err);
    int r =
        seat_for_child(call, creation->args, brood->can_travel ? brood->holders : NULL, out, err);
    if (r < 0 || text_equal(out->node.text, here) || brood->parcel ||
        parcel_send(brood->work, creation->image, &brood->parcel, err) == 0)
        return r;
    add_item(brood->warnings, json_sprintf("the copies stay on one node: %s", err->message));
    seat_release(call->manager, out->seat);
    brood->can_travel = false;
    return seat_for_child(call, creation->args, NULL, out, err);
}

int brood_add(const struct call *call, struct brood *brood, const struct creation *creation,
              json_t *items, struct cloche_error *err)
{
    const char *here = manager_node(call->manager);
    struct placement placement = { 0 };
    struct call seated = *call;
    json_t *child = NULL;
    if (here && call->principal) {
        if (place_child(call, brood, creation, &placement, err) < 0)
            return negative(err->code);
        seated.seat = placement.seat;
    }
    int r = !seated.seat || text_equal(placement.node.text, here)
                ? make_here(&seated, creation, &child, err)
                : make_elsewhere(&seated, brood, creation, placement.node.text, &child, err);
    if (r < 0 && seated.seat) {
        seat_release(call->manager, seated.seat);
        add_item(items, json_pack("{s:s}", "id", seated.seat));
    }
    return child && add_item(items, child) < 0 ? error_oom(err) : r;
}

void brood_clear(struct brood *brood)
{
    parcel_drop(brood->work->call->manager, json_string_value(brood->parcel));
    json_decref(brood->parcel);
    json_decref(brood->holders);
}

MANAGER_TASK(task_adopt_child)
{
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *image = NULL;
    if (!get_text(args, PARCEL) || !get_member(args, "arguments"))
        return error_say(err, -EINVAL, "a child needs a parcel and arguments");
    int r = parcel_fetch(&work, get_text(args, PARCEL), &image, err);
    return r < 0 ? r
                 : make_here(call,
                             &(struct creation){ get_member(args, "arguments"), .image = image,
                                                 .forked_from = get_text(args, "parent") },
                             out, err);
}
