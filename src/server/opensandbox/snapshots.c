/* Snapshots. One's id here is its name to the core, and its name here, which need not be unique,
 * is a label. */
#include "base/random.h"
#include "model/spec.h"
#include "server/opensandbox/internal.h"

#define NAME_LABEL "opensandbox.name"

static const char *name_of(const json_t *snapshot)
{
    const char *name = get_text(get_member(snapshot, "labels"), NAME_LABEL);
    return !name ? get_text(snapshot, "name") : *name ? name : NULL;
}

static json_t *describe(const json_t *snapshot)
{
    const char *sandbox = get_text(snapshot, "sandbox");
    json_t *created = get_member(snapshot, "created_at");
    return json_pack("{s:O,s:s,s:s*,s:{s:s,s:O},s:O}", "id", get_member(snapshot, "name"),
                     "sandboxId", sandbox ? sandbox : "", "name", name_of(snapshot), "status",
                     "state", "Ready", "lastTransitionAt", created, "createdAt", created);
}

PARLEY_HANDLER(osb_snapshot_create)
{
    static const struct field fields[] = { { "name", .type = FIELD_TEXT, .max = MAX_LABEL_BYTES },
                                           { 0 } };
    const char *state = sandbox_state_word(self->sandbox);
    char digits[17];
    if (schema_check(fields, self->body, err) < 0)
        return negative(err->code);
    if (!text_equal(state, "Running"))
        return error_typed(err, -EBUSY, "SNAPSHOT::INVALID_SOURCE_STATE",
                           "the sandbox is %s, not Running", state);
    int r = random_hex(digits, sizeof(digits));
    if (r < 0)
        return error_set(err, r, "name the snapshot");
    const char *name = get_text(self->body, "name");
    const json_t *made =
        ask_sandbox(self, "snapshot.create",
                    json_pack("{s:s+,s:b,s:{s:s}}", "name", "snap-", digits, "disk_only", true,
                              "labels", NAME_LABEL, name ? name : ""),
                    err);
    if (!made || parley_answer(self, 202, describe(made), err) < 0)
        return negative(err->code);
    http_add_header(self->visit->exchange, "Location", "/v1/snapshots/%s", get_text(made, "name"));
    return 0;
}

static bool passes(const struct parley *self, const char *filter, const char *value)
{
    return !get_member(self->query, filter) || text_equal(parley_query(self, filter), value);
}

PARLEY_HANDLER(osb_snapshot_list)
{
    const json_t *listed = parley_ask(self, "snapshot.list", json_object(), err);
    auto_json json_t *all = json_array();
    size_t i = 0;
    json_t *snapshot = NULL;
    json_array_foreach(items_of(listed), i, snapshot) {
        if (!passes(self, "sandboxId", get_text(snapshot, "sandbox")) ||
            !passes(self, "name", name_of(snapshot)))
            continue;
        /* They come by their last use, which is nearly the order of their making. */
        size_t at = json_array_size(all);
        while (at > 0 && strcmp(get_text(json_array_get(all, at - 1), "createdAt"),
                                get_text(snapshot, "created_at")) < 0)
            at--;
        if (json_array_insert_new(all, at, describe(snapshot)) < 0)
            return error_oom(err);
    }
    return listed ? page_answer(self, all, err) : negative(err->code);
}

PARLEY_HANDLER(osb_snapshot_get)
{
    const json_t *snapshot = parley_ask(self, "snapshot.get", json_incref(self->parts), err);
    return snapshot ? parley_answer(self, 200, describe(snapshot), err) : negative(err->code);
}

PARLEY_HANDLER(osb_snapshot_delete)
{
    return parley_ask(self, "snapshot.remove", json_incref(self->parts), err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}
