/* What a template's id names: a built template, a snapshot or a local image. Nothing is pulled. */
#include "model/spec.h"
#include "server/e2b/internal.h"

/* E2B's own, which 'host' stands in for until something else has the name. */
#define STOCK_TEMPLATES "base code-interpreter-v1 desktop"
#define DEFAULT_TAG "default"

const char *snapshot_name_of(struct parley *self, const char *id)
{
    const char *start = strrchr(id, '/') ? strrchr(id, '/') + 1 : id;
    size_t length = strcspn(start, ":");
    struct cloche_error ignored;
    json_t *name = parley_keep(self, json_stringn(start, length));
    bool valid =
        name && length > 0 && length <= MAX_NAME_BYTES && check_name(NULL, name, &ignored) == 0;
    return valid && (!start[length] || text_equal(start + length, ":" DEFAULT_TAG))
               ? json_string_value(name)
               : NULL;
}

/* A snapshot of one of this door's sandboxes has its user and its working directory already. */
static json_t *describe(struct parley *self, const char *id, json_t *image, const json_t *snapshot,
                        struct cloche_error *err)
{
    const char *own = get_text(snapshot, "user");
    const char *user = own ? own : E2B_USER;
    bool keeps_workdir = get_member(snapshot, "workdir") || get_member(snapshot, "workspace");
    json_t *source =
        parley_keep(self, json_pack("{s:s,s:s,s:b,s:{s:o,s:s,s:s,s:b,s:b,s:s*}}", "id", id, "alias",
                                    id, "fresh", !own, "spec", "image", image, "pull", "never",
                                    "user", user, "add_user", text_equal(user, E2B_USER), "sudo",
                                    true, "workdir", own || keeps_workdir ? NULL : E2B_HOME));
    if (!source)
        error_oom(err);
    return source;
}

static bool is_missing(const struct cloche_error *err)
{
    return err->code == -ENOENT || err->code == -EINVAL;
}

/* Kept; NULL is a failure. */
static json_t *find_built(struct parley *self, const char *id, struct cloche_error *err)
{
    const json_t *parts = template_read_name(self, id, "tag", err);
    const char *name = get_text(parts, "template");
    const char *tag = get_text(parts, "tag") ? get_text(parts, "tag") : DEFAULT_TAG;
    const json_t *template =
        parts ? parley_ask(self, "template.get", json_pack("{s:s}", "template", name), err) : NULL;
    if (!template)
        return NULL;
    if (!text_equal(get_text(template_tagged(template, tag), "state"), "ready")) {
        error_typed(err, -ENOENT, "template_not_found", "template '%s' not found", id);
        return NULL;
    }
    json_t *source = parley_keep(
        self, json_pack("{s:s,s:s,s:{s:o,s:b}}", "id", name, "alias", name, "spec", "image",
                        json_sprintf("template:%s:%s", name, tag), "sudo", true));
    if (!source)
        error_oom(err);
    return source;
}

json_t *source_find(struct parley *self, const char *template_id, struct cloche_error *err)
{
    json_t *built = find_built(self, template_id, err);
    if (built || !is_missing(err))
        return built;
    const char *name = snapshot_name_of(self, template_id);
    json_t *found =
        name ? parley_ask(self, "snapshot.get", json_pack("{s:s}", "snapshot", name), err) : NULL;
    if (found)
        return describe(self, template_id, json_sprintf("snapshot:%s", name), found, err);
    if (name && !is_missing(err))
        return NULL;
    found = parley_ask(self, "image.get", json_pack("{s:s}", "image", template_id), err);
    if (found)
        return describe(self, template_id, json_incref(get_member(found, "name")), NULL, err);
    if (!is_missing(err))
        return NULL;
    bool is_host =
        text_equal(template_id, "host") || (name && text_has_word(STOCK_TEMPLATES, " ", name));
    if (is_host && self->visit->server->service.grants.host_image)
        return describe(self, template_id, json_string("host"), NULL, err);
    error_typed(err, -ENOENT, "template_not_found",
                "template '%s' not found: build it, or give a snapshot or an image that name%s",
                template_id, is_host ? "; or start the server with --allow host-image" : "");
    return NULL;
}
