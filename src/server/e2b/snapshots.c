/* Snapshots. They are the core's own, and their ids are made of their names. */
#include "base/random.h"
#include "server/e2b/internal.h"

/* Of one that its maker has given none. */
#define NAMELESS "e2b-"
enum { NAMELESS_DIGITS = 20 };

static json_t *describe(const struct parley *self, const json_t *snapshot)
{
    const char *name = get_text(snapshot, "name");
    const char *digits = text_after(name, NAMELESS);
    const char *team = self->visit->call.realm ? self->visit->call.realm : "cloche";
    if (digits && strlen(digits) == NAMELESS_DIGITS && !digits[strspn(digits, "0123456789abcdef")])
        return json_pack("{s:s+,s:[]}", "snapshotID", name, ":default", "names");
    return json_pack("{s:s+++,s:[s++]}", "snapshotID", team, "/", name, ":default", "names", team,
                     "/", name);
}

static PARLEY_HANDLER(create)
{
    char nameless[sizeof(NAMELESS) + NAMELESS_DIGITS] = NAMELESS;
    const char *given = get_text(self->body, "name");
    const char *name = given ? snapshot_name_of(self, given) : nameless;
    if (!name)
        return error_invalid(err, "name",
                             "name: use letters, digits and any of _ . -, and no tag but default");
    int r = random_hex(nameless + strlen(NAMELESS), NAMELESS_DIGITS + 1);
    if (r < 0 || sandbox_find(self, err) < 0)
        return r < 0 ? error_set(err, r, "name the snapshot") : negative(err->code);
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -ENOENT, "sandbox_not_found",
                           "the sandbox is paused; connect to it first");
    const json_t *memory = get_member(self->body, "memory");
    json_t *made = parley_ask(self, "snapshot.create",
                              json_pack("{s:s,s:s,s:b,s:b,s:b}", "sandbox", sandbox_id(self),
                                        "name", name, "replace", true, "memory",
                                        json_is_true(memory), "disk_only", json_is_false(memory)),
                              err);
    return made ? parley_answer(self, 201, describe(self, made), err) : negative(err->code);
}

static PARLEY_HANDLER(list)
{
    const char *sandbox = parley_query(self, "sandboxID");
    const char *given = parley_query(self, "name");
    const char *name = given ? snapshot_name_of(self, given) : NULL;
    json_t *all = parley_ask(self, "snapshot.list", json_object(), err);
    auto_json json_t *items = json_array();
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(all, "items"), i, each)
        if ((!sandbox || text_equal(get_text(each, "sandbox"), sandbox)) &&
            (!given || text_equal(get_text(each, "name"), name)) &&
            add_item(items, json_pack("[s+,o]", get_text(each, "created_at"),
                                      get_text(each, "name"), describe(self, each))) < 0)
            return error_oom(err);
    return all ? answer_page(self, items, true, err) : negative(err->code);
}

PARLEY_HANDLER(snapshot_remove)
{
    const char *id = get_text(self->parts, "id");
    const char *name = id ? snapshot_name_of(self, id) : NULL;
    if (!name)
        return error_typed(err, -ENOENT, "snapshot_not_found", "there is no such snapshot");
    return parley_ask(self, "snapshot.remove", json_pack("{s:s}", "snapshot", name), err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}

const struct dialect_route snapshot_routes[] = {
    { "POST /sandboxes/{id}/snapshots", "e2b.snapshot.create", create },
    { "GET /snapshots", "e2b.snapshot.list", list },
    { 0 },
};
