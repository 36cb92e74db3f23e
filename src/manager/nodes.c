/* The nodes of a fleet: finding them, asking things of them, and an operator's orders. */
#include "base/text.h"
#include "manager/member.h"

const char *manager_node(const struct manager *manager)
{
    return manager->fleet ? manager->fleet->node.text : NULL;
}

bool fleet_is_here(const struct manager *manager, const json_t *thing)
{
    return !manager->fleet || text_equal(get_text(thing, "node"), manager_node(manager));
}

int fleet_ask(struct manager *manager, enum fleet_question question, json_t *args, json_t **out,
              struct cloche_error *err)
{
    auto_json json_t *taken = args;
    auto_json json_t *ignored = NULL;
    return WITH_STORE(manager, err, ask_fleet, question, taken, out ? out : &ignored);
}

static json_t *about(const char *name)
{
    return json_pack("{s:s}", "node", name);
}

int node_find(struct manager *manager, const char *name, struct node_address *out,
              struct cloche_error *err)
{
    auto_json json_t *node = NULL;
    if (fleet_ask(manager, NODE_GET, about(name), &node, err) < 0)
        return negative(err->code);
    if (!node)
        return error_typed(err, -ENODEV, NODE_LOST, "its node, '%s', has been removed", name);
    if (text_equal(get_text(node, "state"), "lost"))
        return error_typed(err, -EHOSTDOWN, NODE_LOST,
                           "its node, '%s', is lost: nothing has been heard from it since %s", name,
                           get_text(node, "seen_at"));
    const char *url = get_text(node, "url");
    const char *certificate = get_text(node, "certificate");
    *out = (struct node_address){ node_named(name) };
    snprintf(out->url, sizeof(out->url), "%s", url ? url : "");
    snprintf(out->certificate, sizeof(out->certificate), "%s", certificate ? certificate : "");
    return 0;
}

static json_t *describe_principal(const struct principal *principal)
{
    return json_pack("{s:s,s:s,s:s,s:I,s:s,s:i,s:b,s:b}", "origin", principal->origin, "owner",
                     principal->owner, "key", principal->key_id, "expires_ms",
                     (json_int_t)principal->expires_ms, "sandbox", principal->sandbox, "port",
                     principal->port, "manages", principal->manages, "runs_code",
                     principal->runs_code);
}

static void copy_text(char *out, size_t size, const json_t *from, const char *key)
{
    snprintf(out, size, "%s", get_text(from, key) ? get_text(from, key) : "");
}

void node_read_caller(const json_t *message, struct principal *principal, struct call *call)
{
    const json_t *said = get_member(message, "principal");
    *principal = (struct principal){ principal->service,
                                     get_text(said, "origin") ? get_text(said, "origin") : "",
                                     .expires_ms = get_integer(said, "expires_ms", 0),
                                     .port = (uint16_t)get_integer(said, "port", 0),
                                     .manages = get_flag(said, "manages"),
                                     .runs_code = get_flag(said, "runs_code") };
    copy_text(principal->owner, sizeof(principal->owner), said, "owner");
    copy_text(principal->key_id, sizeof(principal->key_id), said, "key");
    copy_text(principal->sandbox, sizeof(principal->sandbox), said, "sandbox");
    call->principal = said ? principal : NULL;
    call->caller = get_text(message, "caller");
    call->realm = get_text(message, "realm");
    call->seat = get_text(message, "seat");
}

int node_ask(const struct call *call, const char *name, const char *verb, json_t *args,
             json_t **out, struct cloche_error *err)
{
    const struct principal *principal = call->principal;
    struct peers *peers = call->manager->fleet->presence.peers;
    auto_json json_t *ignored = NULL;
    auto_json json_t *message =
        json_pack("{s:s,s:o,s:s*,s:s*,s:s*}", "verb", verb, "args", args, "caller", call->caller,
                  "realm", call->realm, "seat", call->seat);
    if (!message ||
        (principal && set_member(message, "principal", describe_principal(principal)) < 0))
        return error_oom(err);
    struct node_address address;
    if (node_find(call->manager, name, &address, err) < 0)
        return negative(err->code);
    if (!peers || (principal && principal->pass.kind))
        return error_say(err, -EOPNOTSUPP,
                         "that is on the node '%s'; set CLOCHE_URL to reach it through any node",
                         name);
    return peers->ask(peers, &address, message, call, out ? out : &ignored, err);
}

static json_t *lock_named(const struct manager *manager, const char *key)
{
    return json_pack("{s:s,s:s}", "key", key, "node", manager_node(manager));
}

/* Returns 1 if it has it. */
int fleet_take_lock(const struct call *call, const char *key, struct cloche_error *err)
{
    auto_json json_t *taken = NULL;
    int r = fleet_ask(call->manager, LOCK_TAKE, lock_named(call->manager, key), &taken, err);
    return r < 0 ? r : json_is_true(taken);
}

/* If this fails, a later beat does it. */
void fleet_drop_lock(struct manager *manager, const char *key)
{
    struct cloche_error ignored;
    BEST_EFFORT(fleet_ask(manager, LOCK_RELEASE, lock_named(manager, key), NULL, &ignored));
}

MANAGER_TASK(task_node_list)
{
    auto_json json_t *nodes = call->manager->fleet ? NULL : json_array();
    if (call->manager->fleet && fleet_ask(call->manager, NODE_LIST, json_object(), &nodes, err) < 0)
        return negative(err->code);
    return (*out = json_pack("{s:O}", "items", nodes)) ? 0 : error_oom(err);
}

static int ask_about(const struct call *call, enum fleet_question question, const json_t *args,
                     json_t *draining, json_t **out, struct cloche_error *err)
{
    const char *name = get_text(args, "node");
    json_t *node = NULL;
    if (call->manager->fleet &&
        fleet_ask(call->manager, question,
                  json_pack("{s:s,s:O*}", "node", name, "draining", draining), &node, err) < 0)
        return negative(err->code);
    if (!node)
        return error_typed(err, -ENOENT, "node_not_found",
                           "there is no node '%s'; 'cloche node ls' lists them", name);
    *out = node;
    return 0;
}

MANAGER_TASK(task_node_drain)
{
    return ask_about(call, NODE_SET, args, json_true(), out, err);
}

MANAGER_TASK(task_node_resume)
{
    return ask_about(call, NODE_SET, args, json_false(), out, err);
}

MANAGER_TASK(task_node_remove)
{
    const char *name = get_text(args, "node");
    auto_json json_t *node = NULL;
    if (ask_about(call, NODE_GET, args, NULL, &node, err) < 0)
        return negative(err->code);
    const char *state = get_text(node, "state");
    if (!text_equal(state, "lost") &&
        !(text_equal(state, "stopped") && get_integer(node, "sandboxes", 0) == 0))
        return error_say(err, -EBUSY,
                         "the node '%s' is %s, and has %lld live sandboxes; drain it and stop its "
                         "server, or wait until it is lost",
                         name, state, (long long)get_integer(node, "sandboxes", 0));
    int r = records_abandon(call, name, err);
    return r < 0 ? r : ask_about(call, NODE_REMOVE, args, NULL, out, err);
}
