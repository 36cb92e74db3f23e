/* What a node may do to the record of a sandbox that is not its own: say that it is lost, and have
 * it removed. The record stays held, so the sandbox's node makes it true whenever it next can. */
#include <signal.h>

#include "base/text.h"
#include "manager/member.h"

enum { PAGE = 256, FENCE_TIMEOUT_MS = 10000 };

int record_refuse_elsewhere(const struct record *record, struct cloche_error *err)
{
    const char *node = get_text(record->fields, "node");
    return node
               ? error_say(err, -EBUSY,
                           "sandbox %s is on the node '%s'; set CLOCHE_URL to reach it through any "
                           "node",
                           record->id, node)
               : error_say(err, -EBUSY, "sandbox %s is on its way to another node; ask again",
                           record->id);
}

void record_fence(const struct provider *provider, const struct target *target)
{
    struct target hurried = *target;
    struct cloche_error ignored;
    auto_json json_t *order =
        json_pack("{s:s,s:s,s:i}", "reason", "killed", "by", "fleet", "grace_ms", 0);
    auto_json json_t *status = NULL;
    hurried.deadline = deadline_after(FENCE_TIMEOUT_MS);
    BEST_EFFORT(provider->call(&hurried, "stop", order, &status, &ignored));
}

/* Takes over message. */
static int end_from_afar(struct manager *manager, struct record *record, enum state state,
                         const char *reason, const char *by, json_t *message,
                         struct cloche_error *err)
{
    auto_json json_t *changes =
        json_pack("{s:s,s:s?,s:o?,s:o,s:i,s:i,s:b}", "reason", reason, "stopped_by", by, "message",
                  message, "stopped_at", time_to_json(clock_wall_ms()), "exit_code", 128 + SIGKILL,
                  "signal", SIGKILL, STRAY, true);
    return changes ? record_move(manager, record, state, changes, err) : error_oom(err);
}

static int mark_lost(struct manager *manager, struct record *record, struct cloche_error *err)
{
    return end_from_afar(
        manager, record, record_is_ephemeral(record) ? STATE_REMOVED : STATE_CRASHED, NODE_LOST,
        NODE_LOST, json_sprintf("its node, '%s', was lost", get_text(record->fields, "node")), err);
}

/* Returns 1 if it is lost or removed. */
static int is_lost(struct manager *manager, const char *node, struct node_address *address,
                   struct cloche_error *err)
{
    int r = node_find(manager, node, address, err);
    return r < 0 && error_is(err, NODE_LOST) ? 1 : r;
}

/* The node is looked at after its records are, so none is of a time after its return. */
int records_mark_lost(struct manager *manager, const char *node, int64_t deadline,
                      struct cloche_error *err)
{
    struct query live = { .states = LIVE_STATES, .limit = PAGE, .node = node };
    for (struct node_address address;;) {
        AUTO(record_list_clear) struct record_list page = { 0 };
        int r = WITH_STORE(manager, err, list, &live, &page);
        if (r < 0 || page.count == 0 || (r = is_lost(manager, node, &address, err)) <= 0)
            return r;
        for (size_t i = 0; i < page.count; i++) {
            if (deadline_left_ms(deadline) == 0)
                return 1;
            if ((r = mark_lost(manager, &page.items[i], err)) < 0 && r != -ESTALE)
                return r;
        }
    }
}

/* For one that no node will be asked about now. */
static int write_off(struct manager *manager, struct record *record, struct cloche_error *err)
{
    auto_json json_t *parcel = json_incref(get_member(record->fields, PARCEL));
    int r = state_is_live(record->state) ? mark_lost(manager, record, err) : 0;
    if (r == 0 && record->state < STATE_REMOVING)
        r = record_move(manager, record, STATE_REMOVING, NULL, err);
    record->held = get_text(record->fields, "node");
    if (r == 0 && record->state != STATE_REMOVED)
        r = record_move(manager, record, STATE_REMOVED, NULL, err);
    if (r == 0)
        parcel_drop(manager, json_string_value(parcel));
    return r;
}

int records_abandon(const struct call *call, const char *node, struct cloche_error *err)
{
    struct query all = { .limit = PAGE, .node = node };
    for (;;) {
        AUTO(record_list_clear) struct record_list page = { 0 };
        int r = WITH_STORE(call->manager, err, list, &all, &page);
        if (r < 0 || page.count == 0)
            return r;
        for (size_t i = 0; i < page.count; i++)
            if ((r = write_off(call->manager, &page.items[i], err)) < 0 && r != -ESTALE)
                return r;
    }
}

static int order_removal(const struct call *call, struct record *record, const struct order *order,
                         struct cloche_error *err)
{
    return state_is_live(record->state)
               ? end_from_afar(call->manager, record, STATE_REMOVING, order->reason, call->caller,
                               NULL, err)
               : record_move(call->manager, record, STATE_REMOVING, NULL, err);
}

/* The node would find the record within a beat anyway. */
static void remind(const struct call *call, const struct record *record)
{
    enum { PATIENCE_MS = 1000 };
    struct cloche_error ignored;
    struct call own = call_of_our_own(call);
    own.deadline = deadline_after(PATIENCE_MS);
    BEST_EFFORT(node_ask(&own, get_text(record->fields, "node"), "settle",
                         json_pack("{s:s}", "sandbox", record->id), NULL, &ignored));
}

MANAGER_CHANGE(manager_remove_elsewhere)
{
    struct backoff backoff = patience(call);
    bool reminded = false;
    while (record->state != STATE_REMOVED && !fleet_is_here(call->manager, record->fields)) {
        const char *node = get_text(record->fields, "node");
        if (state_is_live(record->state) && !order->force)
            return record_refuse_live(record, err);
        struct node_address address = { 0 };
        int r = node ? is_lost(call->manager, node, &address, err) : 1;
        if (r > 0)
            r = write_off(call->manager, record, err);
        else if (r == 0 && record->state < STATE_REMOVING)
            r = order_removal(call, record, order, err);
        /* A node that has never had a server sees to it when it is next used. */
        if (r == 0 && (order->no_wait || !*address.url || record->state == STATE_REMOVED))
            return 0;
        if (r == 0 && !reminded)
            remind(call, record);
        reminded |= r == 0;
        if (r == 0 || r == -ESTALE)
            r = record_wait_a_little(call, record, &backoff, err);
        if (r < 0)
            return error_is(err, "sandbox_not_found") ? 0 : r;
    }
    return 0;
}

MANAGER_TASK(task_settle)
{
    const char *id = get_text(args, "sandbox");
    if (manager_find(call, id ? id : "", false, record, err) < 0 ||
        (record->state >= STATE_REMOVING && fleet_is_here(call->manager, record->fields) &&
         manager_remove(call, record, &(struct order){ "removed" }, err) < 0))
        return negative(err->code);
    return (*out = json_object()) ? 0 : error_oom(err);
}
