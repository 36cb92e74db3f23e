/* Where a fleet's volumes are. Each is a folder of one node, and a note that describes it. The
 * note of a node that has been removed counts for nothing. */
#include "base/text.h"
#include "manager/member.h"

static struct qualified kind_of(const struct call *call)
{
    return qualify(call->realm, HOME_VOLUMES);
}

/* Returns 1 if its node is still one. known remembers that. */
static int still_exists(struct manager *manager, const json_t *note, json_t *known,
                        struct cloche_error *err)
{
    const char *node = get_text(note, "node");
    if (fleet_is_here(manager, note) || get_member(known, node))
        return !json_is_false(get_member(known, node));
    int r = node_find(manager, node, &(struct node_address){ 0 }, err);
    if (r < 0 && !error_is(err, NODE_LOST))
        return r;
    return set_member(known, node, json_boolean(r != -ENODEV)) < 0 ? error_oom(err) : r != -ENODEV;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(get_text(*(json_t *const *)a, "name"), get_text(*(json_t *const *)b, "name"));
}

int volumes_recall(const struct call *call, const char *name, json_t *all, struct cloche_error *err)
{
    auto_json json_t *notes = NULL;
    auto_json json_t *known = json_object();
    int r = WITH_STORE(call->manager, err, get_notes, kind_of(call).text, name, &notes);
    if (r == 0 && json_sort(notes, by_name) < 0)
        return error_oom(err);
    for (size_t i = 0; r >= 0 && i < json_array_size(notes); i++) {
        json_t *note = json_array_get(notes, i);
        if ((r = still_exists(call->manager, note, known, err)) > 0 &&
            json_object_set(all, qualify(call->realm, get_text(note, "name")).text, note) < 0)
            return error_oom(err);
    }
    return LESSER(r, 0);
}

int volume_claim(const struct call *call, const char *name, struct shared_lock *lock,
                 struct cloche_error *err)
{
    struct qualified folder = qualify(call->realm, name);
    auto_json json_t *all = json_object();
    if (shared_lock_take(call, hmac_sha256_hex(HOME_VOLUMES, folder.text).text, lock, err) < 0 ||
        volumes_recall(call, name, all, err) < 0)
        return negative(err->code);
    const json_t *note = get_member(all, folder.text);
    return note && !fleet_is_here(call->manager, note)
               ? error_say(err, -EBUSY, "the volume '%s' is on the node '%s'", name,
                           get_text(note, "node"))
               : 0;
}

int volume_note(const struct call *call, const char *name, const json_t *volume,
                struct cloche_error *err)
{
    auto_json json_t *note = json_copy((json_t *)volume);
    if (volume && set_text(note, "node", manager_node(call->manager)) < 0)
        return error_oom(err);
    return note_write(call->manager, (struct note){ kind_of(call).text, name, note }, err);
}

/* Two can be mounted together only on one node, so an owner's tend to gather. */
static int choose_node(const struct call *call, struct node_name *out, struct cloche_error *err)
{
    auto_json json_t *notes = NULL;
    auto_json json_t *answer = NULL;
    if (notes_read(call->manager, kind_of(call).text, &notes, err) < 0 ||
        fleet_ask(call->manager, SEAT_RESERVE,
                  json_pack("{s:i,s:s,s:[O*]}", "memory_bytes", 0, "here",
                            manager_node(call->manager), "preferred",
                            get_member(json_array_get(notes, json_array_size(notes) - 1), "node")),
                  &answer, err) < 0)
        return negative(err->code);
    *out = node_named(get_text(answer, "node"));
    return *out->text ? 0
                      : error_typed(err, -EAGAIN, "capacity_exceeded",
                                    "every node is draining or does not answer; try again later");
}

int volume_locate(const struct call *call, const char *key, bool making, struct node_name *out,
                  struct cloche_error *err)
{
    auto_json json_t *volume = NULL;
    int r = volume_look_up(call, key, &volume, err);
    *out = node_named(get_text(volume, "node"));
    return r != -ENOENT                                    ? r
           : making && call->detour && !call->detour->hops ? choose_node(call, out, err)
                                                           : 0;
}
