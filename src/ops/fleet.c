/* Which node an operation is done on. The door that it came through has the request sent there
 * whole, before anything has been done for it; so the doors know nothing of nodes, and the other
 * node takes the caller's own credential. Only what comes of a request that cannot go any more, as
 * the sandboxes of a batch do, is asked of the other node by this one. */
#include "manager/fleet.h"
#include "base/text.h"
#include "ops/handlers.h"

enum { MAX_HOPS = 4 };

const struct field node_fields[] = {
    { "node", "Its name.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_NODE_BYTES },
    { 0 },
};

static bool is_among(const struct request *request, const char *names)
{
    return text_has_word(names, " ", request->operation->name);
}

static void aim(struct placement *out, const char *node)
{
    snprintf(out->node.text, sizeof(out->node.text), "%s", node ? node : "");
}

/* If its node cannot be asked, the record or the note says all that there is to say. */
static int aim_if_able(const struct call *call, const char *node, struct placement *out,
                       struct cloche_error *err)
{
    struct node_address address;
    int r = call->detour && node ? node_find(call->manager, node, &address, err) : 0;
    aim(out, r == 0 && call->detour && node && *address.url ? node : NULL);
    return r < 0 && !error_is(err, "node_lost") ? r : 0;
}

static int locate_record(const struct call *call, struct record *record, bool starting,
                         struct placement *out, struct cloche_error *err)
{
    if ((!get_text(record->fields, "node") ||
         (starting && fleet_is_here(call->manager, record->fields))) &&
        fleet_place_again(call, record, starting, out, err) < 0)
        return negative(err->code);
    if (get_text(record->fields, "node"))
        aim(out, get_text(record->fields, "node"));
    return 0;
}

static int locate_sandbox(const struct request *request, struct placement *out,
                          struct cloche_error *err)
{
    const struct call *call = request->call;
    struct record *record = request->record;
    int r = request_find_sandbox(request, err);
    if (r < 0 || record->state == STATE_REMOVED)
        return r;
    const char *node = get_text(record->fields, "node");
    bool here = fleet_is_here(call->manager, record->fields);
    bool at_rest = state_is_at_rest(record->state);
    if (!here && (is_among(request, "sandbox.get sandbox.remove") ||
                  (at_rest && is_among(request, "sandbox.stop sandbox.kill sandbox.wait"))))
        return aim_if_able(call, node, out, err);
    return locate_record(call, record, at_rest && is_among(request, "sandbox.start"), out, err);
}

static int locate_computer(const struct request *request, struct placement *out,
                           struct cloche_error *err)
{
    const struct call *call = request->call;
    const char *key = get_text(request->args, "computer");
    auto_json json_t *note = NULL;
    if (!key && call->principal && *call->principal->pass.computer)
        key = call->principal->pass.computer;
    if (!key || computer_read(call, key, &note, err) < 0)
        return key ? negative(err->code) : 0;
    const char *node = get_text(note, "node");
    if (fleet_is_here(call->manager, note))
        return 0;
    if (is_among(request, "computer.get"))
        return aim_if_able(call, node, out, err);
    /* Nothing is left of it but notes. */
    if (is_among(request, "computer.remove") &&
        node_find(call->manager, node, &(struct node_address){ 0 }, err) == -ENODEV)
        return 0;
    aim(out, node);
    return 0;
}

static int locate_entry(const struct request *request, struct placement *out)
{
    const char *snapshot = get_text(request->args, "snapshot");
    auto_json json_t *image = snapshot ? json_sprintf("snapshot:%s", snapshot)
                                       : json_incref(get_member(request->args, "image"));
    entry_locate(request->call, json_string_value(image), &out->node);
    return 0;
}

/* out's node stays "" for one that any node can do. */
static int locate(const struct request *request, struct placement *out, struct cloche_error *err)
{
    const struct operation *operation = request->operation;
    const struct call *call = request->call;
    if (request_volume(request))
        return volume_locate(call, request_volume(request), false, &out->node, err);
    if (operation->scope == SCOPE_SANDBOX)
        return locate_sandbox(request, out, err);
    if (operation->scope >= SCOPE_COMPUTER)
        return locate_computer(request, out, err);
    if (is_among(request, "volume.create volume.remove"))
        return volume_locate(call, get_text(request->args, "name"),
                             is_among(request, "volume.create"), &out->node, err);
    if (is_among(request, "image.export snapshot.export"))
        return locate_entry(request, out);
    if (text_after(operation->name, "template.") &&
        !is_among(request, "template.get template.list"))
        return builder_locate(call, &out->node, err);
    return call->detour && (operation->starts || is_among(request, "computer.create"))
               ? fleet_place(call, request->args, operation->starts, out, err)
               : 0;
}

static bool is_here(const struct call *call, const struct placement *placement)
{
    return !*placement->node.text || text_equal(placement->node.text, manager_node(call->manager));
}

/* A caller sees this only if its request was too far along to go. */
static int say_sent(const struct detour *detour, struct cloche_error *err)
{
    return error_typed(err, -EREMOTE, "unavailable", "that is now on the node '%s'; ask again",
                       detour->to.name.text);
}

static int send_call(const struct call *call, const struct placement *to, struct cloche_error *err)
{
    struct detour *detour = call->detour;
    struct node_address address;
    if (node_find(call->manager, to->node.text, &address, err) < 0)
        return negative(err->code);
    if (!*address.url)
        return error_say(err, -EBUSY,
                         "that is on the node '%s', which has no server; start one there",
                         to->node.text);
    if (!detour || detour->committed)
        return error_say(err, -EBUSY, "that is on the node '%s'; %s", to->node.text,
                         call->principal ? "ask for it by itself"
                                         : "set CLOCHE_URL to reach it through any node");
    if (detour->hops >= MAX_HOPS)
        return error_say(
            err, -EBUSY,
            "the request needs what is on several nodes at once, such as '%s' and '%s'",
            manager_node(call->manager), to->node.text);
    detour->to = address;
    if (*to->seat)
        memcpy(detour->seat, to->seat, sizeof(detour->seat));
    return say_sent(detour, err);
}

static int perform_elsewhere(const struct request *request, const struct placement *to,
                             struct answer answer, struct cloche_error *err)
{
    const struct call *call = request->call;
    if (!call->detour || !call->detour->committed || !answer.result)
        return send_call(call, to, err);
    return node_ask(call, to->node.text, "operation",
                    json_pack("{s:s,s:O}", "name", request->operation->name, "args", request->args),
                    answer.result, err);
}

int fleet_perform(const struct request *request, struct answer answer, struct cloche_error *err)
{
    struct call call = *request->call;
    struct request placed = *request;
    struct placement placement = { 0 };
    placed.call = &call;
    if (call.detour && *call.detour->to.name.text)
        return say_sent(call.detour, err);
    int r = locate(&placed, &placement, err);
    if (*placement.seat && request->operation->starts)
        call.seat = placement.seat;
    if (r == 0)
        r = is_here(&call, &placement) ? request_perform_here(&placed, answer, err)
                                       : perform_elsewhere(&placed, &placement, answer, err);
    /* The other node may have made it, and nobody would know. */
    if (r == -EHOSTUNREACH && call.seat && is_among(request, "sandbox.create")) {
        auto_json json_t *doubted = json_pack("[{s:s}]", "id", call.seat);
        manager_take_back(&call, doubted);
    }
    if (r < 0 && r != -EREMOTE && *placement.seat)
        seat_release(call.manager, placement.seat);
    if (r >= 0 && call.detour && !request->operation->replayable)
        call.detour->committed = true;
    return r;
}

int fleet_send_ahead(const struct request *request, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    struct request trial = *request;
    struct placement placement = { 0 };
    trial.record = &record;
    return request->operation->scope == SCOPE_SANDBOX && locate(&trial, &placement, err) == 0 &&
                   !is_here(request->call, &placement) &&
                   send_call(request->call, &placement, err) == -EREMOTE
               ? -EREMOTE
               : 0;
}

int fleet_reach(const struct call *call, struct record *record, struct cloche_error *err)
{
    struct placement placement = { 0 };
    if (fleet_is_here(call->manager, record->fields))
        return 0;
    if (record->state == STATE_REMOVED)
        return error_say(err, -ESRCH, "sandbox %s is removed", record->id);
    int r = locate_record(call, record, false, &placement, err);
    return r < 0 || is_here(call, &placement) ? r : send_call(call, &placement, err);
}

void ops_visit_next_node(const struct call *call, const json_t *things)
{
    struct placement next = { 0 };
    struct cloche_error ignored;
    const char *here = manager_node(call->manager);
    for (size_t i = 0; here && i < json_array_size(things); i++) {
        const char *node = get_text(json_array_get(things, i), "node");
        if (node && (call->detour->hops ? strcmp(node, here) > 0 : !text_equal(node, here)) &&
            (!*next.node.text || strcmp(node, next.node.text) < 0))
            aim(&next, node);
    }
    if (*next.node.text)
        BEST_EFFORT(send_call(call, &next, &ignored));
}

static MANAGER_TASK(task_operation)
{
    const char *name = get_text(args, "name");
    return name && call->principal
               ? ops_call(call, name, get_member(args, "args"), out, err)
               : error_say(err, -EINVAL, "an operation needs a name and a caller");
}

int ops_answer_node(struct manager *manager, const struct service *service, const json_t *message,
                    int cancel_fd, json_t **out, struct cloche_error *err)
{
    static const struct {
        const char *name;
        MANAGER_TASK((*task));
    } verbs[] = { { "operation", task_operation },
                  { "child", task_adopt_child },
                  { "settle", task_settle },
                  { "secrets", task_tell_secrets } };
    struct principal principal = { service };
    struct call call = { manager, NULL, cancel_fd };
    auto_record struct record record = { 0 };
    node_read_caller(message, &principal, &call);
    if (call.principal && manager_reauthenticate(manager, call.principal, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
        if (text_equal(verbs[i].name, get_text(message, "verb")))
            return verbs[i].task(&call, &record, get_member(message, "args"), out, err);
    return error_say(err, -EOPNOTSUPP, "the node '%s' does not know that verb; upgrade it",
                     manager_node(manager));
}
