/* Templates and their tags. They are the core's own, and their ids are their names. */
#include <sys/sysinfo.h>

#include "model/spec.h"
#include "server/e2b/internal.h"

static const char *team_of(const struct parley *self)
{
    return self->visit->call.realm ? self->visit->call.realm : "cloche";
}

json_t *template_read_name(struct parley *self, const char *given, const char *tag_key,
                           struct cloche_error *err)
{
    const char *after_team = given ? text_after(given, team_of(self)) : NULL;
    const char *name = after_team && *after_team == '/' ? after_team + 1 : given;
    const char *colon = name && tag_key ? strchr(name, ':') : NULL;
    json_t *args =
        parley_keep(self, json_pack("{s:s%,s:s*}", "template", name,
                                    colon  ? (size_t)(colon - name)
                                    : name ? strlen(name)
                                           : 0,
                                    tag_key ? tag_key : "tag", colon ? colon + 1 : NULL));
    if (args && strlen(get_text(args, "template")) <= MAX_NAME_BYTES &&
        check_name(NULL, get_member(args, "template"), err) == 0)
        return args;
    error_invalid(err, "name", "a template's name has up to %d letters, digits and any of _ . -",
                  MAX_NAME_BYTES);
    return NULL;
}

json_t *template_fetch(struct parley *self, struct cloche_error *err)
{
    json_t *args = template_read_name(self, get_text(self->parts, "id"), NULL, err);
    if (args)
        return parley_ask(self, "template.get", json_incref(args), err);
    error_typed(err, -ENOENT, "template_not_found", "there is no such template");
    return NULL;
}

json_t *template_view_names(const struct parley *self, const char *name)
{
    return json_pack("{s:s,s:[s++],s:[s],s:b}", "templateID", name, "names", team_of(self), "/",
                     name, "aliases", name, "public", false);
}

json_t *template_tagged(const json_t *template, const char *tag)
{
    const char *id = get_text(get_member(get_member(template, "tags"), tag), "build");
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(template, "builds"), i, each)
        if (text_equal(get_text(each, "id"), id ? id : tag))
            return each;
    return NULL;
}

const char *template_view_status(const json_t *build)
{
    const char *state = get_text(build, "state");
    return text_equal(state, "failed") ? "error" : state;
}

static json_t *view_build(const json_t *build)
{
    double cpus = json_number_value(get_member(build, "cpus"));
    return json_pack(
        "{s:O,s:s,s:O,s:O,s:O*,s:i,s:I,s:s}", "buildID", get_member(build, "id"), "status",
        template_view_status(build), "createdAt", get_member(build, "created_at"), "updatedAt",
        get_member(build, "updated_at"), "finishedAt", get_member(build, "finished_at"), "cpuCount",
        cpus > 0 ? (int)(cpus + 0.999) : get_nprocs(), "memoryMB",
        (json_int_t)(get_integer(build, "memory_bytes", DEFAULT_MEMORY_BYTES) / (int64_t)MIB),
        "envdVersion", ENVD_VERSION);
}

/* With the members of both a list's item and getInfo. */
static json_t *view_template(const struct parley *self, const json_t *template)
{
    const json_t *usual = template_tagged(template, "default");
    const json_t *shown = usual ? usual : json_array_get(get_member(template, "builds"), 0);
    auto_json json_t *view = view_build(shown);
    json_object_del(view, "status");
    json_object_del(view, "finishedAt");
    int r = json_object_update_new(view, template_view_names(self, get_text(template, "name"))) |
            json_object_update_new(
                view, json_pack("{s:s,s:O,s:O,s:O,s:o*,s:n,s:n,s:i,s:i,s:b}", "buildStatus",
                                template_view_status(shown), "createdAt",
                                get_member(template, "created_at"), "updatedAt",
                                get_member(template, "updated_at"), "buildCount",
                                get_member(template, "build_count"), "defaultBuild",
                                usual ? view_build(usual) : NULL, "createdBy", "lastSpawnedAt",
                                "spawnCount", 0, "diskSizeMB", 0, "isDefault", false));
    return r < 0 ? NULL : take_ptr(&view);
}

static PARLEY_HANDLER(list)
{
    json_t *all = parley_ask(self, "template.list", json_object(), err);
    auto_json json_t *items = json_array();
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(all, "items"), i, each)
        if (add_item(items, json_pack("[s+,o]", get_text(each, "created_at"),
                                      get_text(each, "name"), view_template(self, each))) < 0)
            return error_oom(err);
    return all ? answer_page(self, items, true, err) : negative(err->code);
}

static PARLEY_HANDLER(describe)
{
    const json_t *template = template_fetch(self, err);
    return template ? parley_answer(self, 200, view_template(self, template), err)
                    : negative(err->code);
}

/* Those that it has now. *wanted is set if filter, a list with commas, has one of them. */
static json_t *tags_of(const json_t *template, const json_t *build, const char *filter,
                       bool *wanted)
{
    json_t *tags = json_array();
    const char *name = NULL;
    json_t *tag = NULL;
    json_object_foreach(get_member(template, "tags"), name, tag)
        if (json_equal(get_member(tag, "build"), get_member(build, "id"))) {
            add_item(tags, json_string(name));
            *wanted |= filter && text_has_word(filter, ",", name);
        }
    return tags;
}

static PARLEY_HANDLER(list_builds)
{
    const json_t *template = template_fetch(self, err);
    const char *statuses = parley_query(self, "statuses");
    const char *filter = parley_query(self, "tags");
    auto_json json_t *items = json_array();
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(template, "builds"), i, each) {
        bool wanted = !filter;
        auto_json json_t *view = view_build(each);
        if (set_member(view, "tags", tags_of(template, each, filter, &wanted)) < 0 ||
            (wanted && (!statuses || text_has_word(statuses, ",", template_view_status(each))) &&
             add_item(items, json_pack("[s+,O]", get_text(each, "created_at"), get_text(each, "id"),
                                       view)) < 0))
            return error_oom(err);
    }
    return template ? answer_page(self, items, true, err) : negative(err->code);
}

/* Whatever a sandbox could be made of exists too. */
static PARLEY_HANDLER(look_up_alias)
{
    const char *id = get_text(self->parts, "id");
    const json_t *template = template_fetch(self, err);
    if (!template && (err->code != -ENOENT || !id || !source_find(self, id, err)))
        return negative(err->code);
    return parley_answer(self, 200,
                         json_pack("{s:s,s:b}", "templateID",
                                   template ? get_text(template, "name") : id, "public", false),
                         err);
}

static PARLEY_HANDLER(list_tags)
{
    const json_t *template = template_fetch(self, err);
    auto_json json_t *items = json_array();
    const char *name = NULL;
    json_t *tag = NULL;
    json_object_foreach(get_member(template, "tags"), name, tag)
        if (add_item(items,
                     json_pack("{s:s,s:O,s:O}", "tag", name, "buildID", get_member(tag, "build"),
                               "createdAt", get_member(tag, "created_at"))) < 0)
            return error_oom(err);
    return template ? parley_answer(self, 200, take_ptr(&items), err) : negative(err->code);
}

/* Kept; NULL is a failure. */
static json_t *change_tags(struct parley *self, const char *operation, json_t *args,
                           struct cloche_error *err)
{
    json_t *tags = get_member(self->body, "tags");
    if (args && json_array_size(tags) == 0)
        error_invalid(err, "tags", "tags: give at least one");
    else if (args && json_object_set(args, "tags", tags) < 0)
        error_oom(err);
    else if (args)
        return parley_ask(self, operation, json_incref(args), err);
    return NULL;
}

static PARLEY_HANDLER(add_tags)
{
    json_t *args = template_read_name(self, get_text(self->body, "target"), "source", err);
    const json_t *template = change_tags(self, "template.tag", args, err);
    if (!template)
        return negative(err->code);
    json_t *tags = get_member(args, "tags");
    const json_t *build = template_tagged(template, json_string_value(json_array_get(tags, 0)));
    return parley_answer(
        self, 201, json_pack("{s:O,s:O}", "buildID", get_member(build, "id"), "tags", tags), err);
}

static PARLEY_HANDLER(remove_tags)
{
    json_t *args = template_read_name(self, get_text(self->body, "name"), NULL, err);
    return change_tags(self, "template.untag", args, err) ? parley_acknowledge(self, 204)
                                                          : negative(err->code);
}

/* A snapshot's id has a tag, so it is never taken for the template of its name. */
static PARLEY_HANDLER(remove_template)
{
    const json_t *template = template_fetch(self, err);
    if (!template)
        return err->code == -ENOENT ? snapshot_remove(self, err) : negative(err->code);
    return parley_ask(self, "template.remove",
                      json_pack("{s:O}", "template", get_member(template, "name")), err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}

const struct dialect_route template_routes[] = {
    { "GET /templates", "e2b.template.list", list },
    { "GET /v2/templates", "e2b.template.list", list },
    { "GET /v2/templates/{id}", "e2b.template.get", describe },
    { "GET /templates/aliases/{id}", "e2b.template.alias", look_up_alias },
    { "GET /templates/{id}/builds", "e2b.template.builds", list_builds },
    { "GET /templates/{id}/tags", "e2b.template.tags", list_tags },
    { "POST /templates/tags", "e2b.template.tag", add_tags },
    { "DELETE /templates/tags", "e2b.template.untag", remove_tags },
    { "DELETE /templates/{id}", "e2b.template.remove", remove_template },
    { 0 },
};
