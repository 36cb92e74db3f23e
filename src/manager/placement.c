/* Choosing a node. A sandbox is live only with a seat, and seat_reserve() in the store gives one
 * only where the node has room and the owner has quota, so nothing here needs a lock. */
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"
#include "model/mounts.h"
#include "model/units.h"

/* What seat_reserve() takes, with the quota of an owner who comes through a server. */
static json_t *request_for(struct manager *manager, const json_t *owner, const json_t *spec,
                           const char *id, struct cloche_error *err)
{
    auto_json json_t *request = admission_share(manager, owner, spec);
    auto_json json_t *quota = NULL;
    if (quota_read(manager, manager->admission ? json_string_value(owner) : NULL, &quota, err) < 0)
        return NULL;
    if (json_object_update_missing(request, quota) < 0 || set_text(request, "id", id) < 0 ||
        set_text(request, "here", manager_node(manager)) < 0) {
        error_oom(err);
        return NULL;
    }
    return take_ptr(&request);
}

static int keep_here(const struct manager *manager, json_t *request, bool starting)
{
    return set_text(request, "only", manager_node(manager)) |
           set_member(request, "starting", json_boolean(starting));
}

/* -EAGAIN with capacity_exceeded is what a wait could mend. */
static int explain(struct manager *manager, const json_t *request, const json_t *answer,
                   struct cloche_error *err)
{
    int64_t memory_bytes = get_integer(request, "memory_bytes", 0);
    const char *only = get_text(request, "only");
    if (get_flag(answer, "over_quota"))
        return negative(quota_check(request,
                                    (struct load){ get_integer(answer, "sandboxes", 0),
                                                   get_integer(answer, "memory_bytes", 0) },
                                    memory_bytes, err));
    if (memory_bytes > get_integer(answer, "largest_bytes", INT64_MAX))
        return error_invalid(err, "memory_bytes", "memory_bytes: no node has room for more than %s",
                             size_format((uint64_t)get_integer(answer, "largest_bytes", 0)).text);
    bool open = get_integer(answer, "open", 0) > 0;
    if (only && !open && node_find(manager, only, &(struct node_address){ 0 }, err) < 0)
        return negative(err->code);
    if (only)
        return error_typed(err, -EAGAIN, "capacity_exceeded",
                           "it can only be on the node '%s', which %s; try again later", only,
                           open ? "is full" : "is draining or does not answer");
    return error_typed(err, -EAGAIN, "capacity_exceeded", "%s; try again later",
                       open ? "the fleet is full" : "every node is draining or does not answer");
}

static int reserve_now(struct manager *manager, const json_t *request, struct placement *out,
                       struct cloche_error *err)
{
    auto_json json_t *answer = NULL;
    do {
        json_decref(take_ptr(&answer));
        if (fleet_ask(manager, SEAT_RESERVE, json_incref((json_t *)request), &answer, err) < 0)
            return negative(err->code);
    } while (json_object_size(answer) == 0);
    if (!get_text(answer, "node"))
        return explain(manager, request, answer, err);
    const char *id = get_text(request, "id");
    out->node = node_named(get_text(answer, "node"));
    snprintf(out->seat, sizeof(out->seat), "%s", id ? id : "");
    return 0;
}

static bool is_shortage(int r, const struct cloche_error *err)
{
    return r < 0 && error_is(err, "capacity_exceeded");
}

struct waiter {
    json_t *request;
    TAILQ_ENTRY(waiter) link;
};

static bool agree(const struct waiter *one, const struct waiter *other, const char *key)
{
    const char *text = get_text(one->request, key);
    return text ? text_equal(text, get_text(other->request, key)) : !get_text(other->request, key);
}

/* Of those who wait for the same nodes only the first asks the store for room. What an owner has
 * waiting counts against its quota, so that it cannot fill the queue. */
static int take_turn(struct manager *manager, struct waiter *self, bool first_time,
                     struct placement *out, struct cloche_error *err)
{
    struct load own = { 0 };
    bool behind = false;
    pthread_mutex_lock(&manager->fleet->queue_mutex);
    for (const struct waiter *each = TAILQ_FIRST(&manager->fleet->queue); each != self;
         each = TAILQ_NEXT(each, link)) {
        behind |= agree(each, self, "only");
        if (agree(each, self, "owner")) {
            own.sandboxes++;
            own.memory_bytes += get_integer(each->request, "memory_bytes", 0);
        }
    }
    pthread_mutex_unlock(&manager->fleet->queue_mutex);
    if (behind && !first_time)
        return error_typed(err, -EAGAIN, "capacity_exceeded",
                           "the fleet is full: others have waited longer; try again later");
    auto_json json_t *request =
        json_pack("{s:b,s:I,s:I}", "behind", behind, "queued", (json_int_t)own.sandboxes,
                  "queued_bytes", (json_int_t)own.memory_bytes);
    return json_object_update(request, self->request) < 0 ? error_oom(err)
                                                          : reserve_now(manager, request, out, err);
}

static int wait_in_line(const struct call *call, json_t *request, struct placement *out,
                        struct cloche_error *err)
{
    struct fleet *fleet = call->manager->fleet;
    AUTO(bell_leave) struct listener listener = { 0 };
    struct waiter self = { request };
    struct cloche_error ignored;
    int64_t deadline = clock_now_ms() + fleet->capacity.queue_timeout_ms;
    pthread_mutex_lock(&fleet->queue_mutex);
    TAILQ_INSERT_TAIL(&fleet->queue, &self, link);
    bool waits = ++fleet->waiting <= fleet->capacity.queue_length;
    pthread_mutex_unlock(&fleet->queue_mutex);
    waits = waits && bell_listen(call->manager, &listener, &ignored) == 0;
    int r = take_turn(call->manager, &self, true, out, err);
    while (waits && is_shortage(r, err) && deadline_left_ms(deadline) > 0)
        r = bell_await(&listener, call->cancel_fd, deadline) == -ECANCELED
                ? error_set(err, -ECANCELED, "wait for room")
                : take_turn(call->manager, &self, false, out, err);
    pthread_mutex_lock(&fleet->queue_mutex);
    TAILQ_REMOVE(&fleet->queue, &self, link);
    fleet->waiting--;
    pthread_mutex_unlock(&fleet->queue_mutex);
    if (waits)
        bell_ring(call->manager);
    return r;
}

/* One that is starting mostly has its seat already. */
static int reserve(const struct call *call, json_t *request, struct placement *out,
                   struct cloche_error *err)
{
    if (call->manager->fleet->waiting > 0 && !get_flag(request, "starting"))
        return wait_in_line(call, request, out, err);
    int r = reserve_now(call->manager, request, out, err);
    return is_shortage(r, err) ? wait_in_line(call, request, out, err) : r;
}

static json_t *request_of(struct manager *manager, const struct record *record, const char *id,
                          struct cloche_error *err)
{
    return request_for(manager, get_member(record->fields, "owner"),
                       get_member(record->fields, "spec"), id, err);
}

int seat_take(const struct call *call, const struct record *record, struct cloche_error *err)
{
    auto_json json_t *request = request_of(call->manager, record, record->id, err);
    if (!request || keep_here(call->manager, request, true) < 0)
        return request ? error_oom(err) : negative(err->code);
    return reserve(call, request, &(struct placement){ 0 }, err);
}

int seat_check_replacement(struct manager *manager, const struct record *record,
                           const struct record *old, struct cloche_error *err)
{
    auto_json json_t *request = request_of(manager, record, NULL, err);
    if (!request || keep_here(manager, request, true) < 0 ||
        set_text(request, "leaving", old->id) < 0)
        return request ? error_oom(err) : negative(err->code);
    return reserve_now(manager, request, &(struct placement){ 0 }, err);
}

void seat_release(struct manager *manager, const char *id)
{
    struct cloche_error ignored; /* it expires */
    BEST_EFFORT(fleet_ask(manager, SEAT_RELEASE, json_pack("{s:s}", "id", id), NULL, &ignored));
    bell_ring(manager);
}

/* what is the field that ties it to node, if that is not "". */
static int tie(struct node_name *only, struct node_name node, const char *what,
               struct cloche_error *err)
{
    if (*node.text && *only->text && !text_equal(node.text, only->text)) {
        error_say(err, -EBUSY, "%s: that is on the node '%s', and the rest on '%s'", what,
                  node.text, only->text);
        return negative(error_blame(err, what));
    }
    *only = *node.text ? node : *only;
    return 0;
}

static int add_ties(const struct call *call, const json_t *spec, json_t *request,
                    struct cloche_error *err)
{
    const json_t *mounts = get_member(spec, "mounts");
    struct node_name only = { 0 };
    struct node_name node = { 0 };
    image_find_nodes(call, spec, member_or_new(request, "preferred", json_array), &only);
    upload_find_node(call->manager, get_text(spec, "workspace"), &node);
    int r = tie(&only, node, "workspace", err);
    for (size_t i = 0; r == 0 && i < json_array_size(mounts); i++) {
        const char *volume = mount_volume_name(json_array_get(mounts, i));
        if (volume && (r = volume_locate(call, volume, false, &node, err)) == 0)
            r = tie(&only, node, "mounts", err);
    }
    return r == 0 && *only.text && set_text(request, "only", only.text) < 0 ? error_oom(err) : r;
}

/* One that takes another's place takes its room too, if nothing ties it elsewhere. Returns 1 if it
 * does not need a seat until then. */
static int follow_replaced(const struct call *call, const json_t *args, json_t *request,
                           struct cloche_error *err)
{
    const char *name = get_flag(args, "replace") ? get_text(args, "name") : NULL;
    auto_record struct record old = { 0 };
    auto_json json_t *node = NULL;
    if (!name || manager_find(call, name, false, &old, err) < 0 || !state_is_live(old.state))
        return 0;
    if (fleet_ask(call->manager, NODE_GET, json_pack("{s:s}", "node", get_text(old.fields, "node")),
                  &node, err) < 0)
        return negative(err->code);
    bool follows = !get_member(request, "only") && text_equal(get_text(node, "state"), "ready");
    return set_text(request, "leaving", old.id) < 0 || set_text(request, "id", NULL) < 0 ||
                   (follows && set_text(request, "only", get_text(node, "name")) < 0)
               ? error_oom(err)
               : 1;
}

int fleet_place(const struct call *call, const json_t *args, bool seated, struct placement *out,
                struct cloche_error *err)
{
    struct manager *manager = call->manager;
    char id[SANDBOX_ID_LENGTH + 1];
    /* The node that sent it here has chosen, and a start checks the seat in any case. */
    if (*call->detour->seat) {
        *out = (struct placement){ manager->fleet->node };
        memcpy(out->seat, call->detour->seat, sizeof(out->seat));
        *call->detour->seat = '\0';
        return 0;
    }
    int r = call->chosen_id ? text_format(id, sizeof(id), "%s", call->chosen_id)
                            : random_hex(id, sizeof(id));
    if (r < 0)
        return error_set(err, r, "prepare a sandbox");
    auto_json json_t *owner = call->realm ? json_string(call->realm) : NULL;
    /* A computer may be made without being started, and so is over no quota yet. */
    auto_json json_t *request =
        request_for(manager, seated ? owner : NULL, args, seated ? id : NULL, err);
    if (!request || add_ties(call, args, request, err) < 0 ||
        follow_replaced(call, args, request, err) < 0 || reserve(call, request, out, err) < 0)
        return negative(err->code);
    memcpy(out->seat, id, sizeof(out->seat));
    return 0;
}

int seat_for_child(const struct call *call, const json_t *args, const json_t *holders,
                   struct placement *out, struct cloche_error *err)
{
    char id[SANDBOX_ID_LENGTH + 1];
    int r = random_hex(id, sizeof(id));
    if (r < 0)
        return error_set(err, r, "prepare a sandbox");
    auto_json json_t *request =
        request_for(call->manager, get_member(args, "owner"), args, id, err);
    if (!request || (holders ? json_object_set(request, "preferred", (json_t *)holders)
                             : keep_here(call->manager, request, false)) < 0)
        return request ? error_oom(err) : negative(err->code);
    return reserve(call, request, out, err);
}

/* It stays if it can. */
static int place_stopped(const struct call *call, struct record *record, json_t *request,
                         struct placement *out, struct cloche_error *err)
{
    auto_json json_t *staying = json_copy(request);
    if (keep_here(call->manager, staying, false) < 0)
        return error_oom(err);
    int r = reserve_now(call->manager, staying, out, err);
    if (!is_shortage(r, err))
        return r;
    if (!record_can_travel(call, record))
        return 0;
    if (set_member(request, "preferred", json_pack("[s]", manager_node(call->manager))) < 0)
        return error_oom(err);
    r = reserve(call, request, out, err);
    if (r < 0 || text_equal(out->node.text, manager_node(call->manager)))
        return r;
    /* If the registry is away, it takes its chance here. A drain may also have been quicker. */
    return record_park(call, record, err) == 0 ? 0 : record_reload(call->manager, record, err);
}

int fleet_place_again(const struct call *call, struct record *record, bool starting,
                      struct placement *out, struct cloche_error *err)
{
    struct manager *manager = call->manager;
    bool parked = !get_text(record->fields, "node");
    *out = (struct placement){ manager->fleet->node };
    bool chooses = call->detour && (starting || manager->fleet->draining);
    auto_json json_t *request = !chooses   ? NULL
                                : starting ? request_of(manager, record, record->id, err)
                                           : request_for(manager, NULL, NULL, NULL, err);
    if (chooses && (!request || (parked ? reserve(call, request, out, err)
                                        : place_stopped(call, record, request, out, err)) < 0))
        return negative(err->code);
    return parked && text_equal(out->node.text, manager_node(manager))
               ? record_unpark(call, record, err)
               : 0;
}
