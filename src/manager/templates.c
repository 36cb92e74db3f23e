/* Templates and their tags: finding, changing and removing them. */
#include "manager/templates.h"

#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"

int templates_lock(const struct manager *manager, struct cloche_error *err)
{
    int r = dir_make(manager->home_fd, HOME_STEPS, 0700);
    if (r == 0)
        r = dir_make(manager->home_fd, HOME_BUILDS, 0700);
    if (r == 0)
        r = dir_lock(manager->home_fd, HOME_BUILDS, LOCK_EX);
    return r < 0 ? error_set(err, r, "open the templates in CLOCHE_HOME") : r;
}

int templates_read(struct manager *manager, json_t **out, struct cloche_error *err)
{
    int r = notes_read(manager, KIND_TEMPLATE, out, err);
    for (size_t i = 0; r == 0 && i < json_array_size(*out); i++)
        builds_reconcile(manager, json_array_get(*out, i));
    return r;
}

static int read_one(const struct call *call, const char *name, json_t **out,
                    struct cloche_error *err)
{
    int r = strstr(name, REALM_MARK) ? -ENOENT
                                     : note_read(call->manager, KIND_TEMPLATE,
                                                 qualify(call->realm, name).text, out, err);
    return r == -ENOENT
               ? error_typed(err, r, "template_not_found",
                             "there is no template '%s'; 'cloche template ls' lists them", name)
               : r;
}

void template_release(struct held_template *held)
{
    close_fd(&held->lock_fd);
    json_decref(take_ptr(&held->json));
}

int template_hold(const struct call *call, const char *name, bool or_new, struct held_template *out,
                  struct cloche_error *err)
{
    auto_close int lock_fd = templates_lock(call->manager, err);
    json_t *template = NULL;
    int r = lock_fd < 0 ? lock_fd : read_one(call, name, &template, err);
    if (r < 0 && (r != -ENOENT || !or_new || lock_fd < 0))
        return r;
    if (r < 0)
        template = json_pack("{s:s,s:s*,s:o,s:i,s:{},s:[]}", "name", name, "owner", call->realm,
                             "created_at", time_to_json(clock_wall_ms()), "build_count", 0, "tags",
                             "builds");
    if (!template)
        return error_oom(err);
    builds_reconcile(call->manager, template);
    *out = (struct held_template){ call->manager, take_fd(&lock_fd), template };
    return 0;
}

static int write_note(const struct held_template *held, const json_t *value,
                      struct cloche_error *err)
{
    struct qualified key = qualify(get_text(held->json, "owner"), get_text(held->json, "name"));
    return note_write(held->manager,
                      (struct note){ KIND_TEMPLATE, key.text, value, .durable = true }, err);
}

int template_save(const struct held_template *held, struct cloche_error *err)
{
    return set_member(held->json, "updated_at", time_to_json(clock_wall_ms())) < 0
               ? error_oom(err)
               : write_note(held, held->json, err);
}

/* Borrowed; NULL is a failure. A build's id will do for as long as it has a tag, and so a disk. */
static json_t *tagged_build(const json_t *template, const char *tag, struct cloche_error *err)
{
    const char *id = get_text(get_member(get_member(template, "tags"), tag), "build");
    json_t *build = build_in(template, id ? id : tag);
    if (build && build_is_tagged(template, build))
        return build;
    error_typed(err, -ENOENT, "template_not_found",
                "the template '%s' has no finished build with the tag '%s'",
                get_text(template, "name"), tag);
    return NULL;
}

int template_find_build(const struct call *call, const char *reference, json_t **out,
                        struct cloche_error *err)
{
    const char *colon = strchr(reference, ':');
    auto_free char *name = strndup(reference, strcspn(reference, ":"));
    auto_json json_t *template = NULL;
    int r = name ? read_one(call, name, &template, err) : error_oom(err);
    json_t *build = r < 0 ? NULL : tagged_build(template, colon ? colon + 1 : DEFAULT_TAG, err);
    if (!build)
        return negative(err->code);
    *out = json_incref(build);
    return 0;
}

int template_set_tags(json_t *template, const json_t *build, const json_t *tags,
                      struct cloche_error *err)
{
    auto_json json_t *all = json_copy(get_member(template, "tags"));
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (set_member(all, json_string_value(json_array_get(tags, i)),
                       json_pack("{s:O,s:o}", "build", get_member(build, "id"), "created_at",
                                 time_to_json(clock_wall_ms()))) < 0)
            return error_oom(err);
    if (json_object_size(all) > MAX_TAGS)
        return error_invalid(err, "tags", "tags: a template has up to %d; remove some", MAX_TAGS);
    return json_object_set(template, "tags", all) < 0 ? error_oom(err) : 0;
}

static int describe(const json_t *template, json_t **out, struct cloche_error *err)
{
    auto_json json_t *shown = json_copy((json_t *)template);
    auto_json json_t *builds = json_array();
    int r = json_object_set(shown, "builds", builds);
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(template, "builds"), i, each)
        r |= add_item(builds, build_describe(each));
    if (r < 0)
        return error_oom(err);
    *out = take_ptr(&shown);
    return 0;
}

MANAGER_TASK(task_template_get)
{
    auto_template struct held_template held = NO_TEMPLATE;
    int r = template_hold(call, get_text(args, "template"), false, &held, err);
    return r < 0 ? r : describe(held.json, out, err);
}

MANAGER_TASK(task_template_list)
{
    auto_close int lock_fd = templates_lock(call->manager, err);
    auto_json json_t *all = NULL;
    auto_json json_t *items = json_array();
    if (lock_fd < 0 || templates_read(call->manager, &all, err) < 0)
        return negative(err->code);
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(all, i, each) {
        json_t *shown = NULL;
        if (realm_equal(get_text(each, "owner"), call->realm) &&
            (describe(each, &shown, err) < 0 || add_item(items, shown) < 0))
            return error_oom(err);
    }
    *out = json_pack("{s:O}", "items", items);
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_template_remove)
{
    auto_template struct held_template held = NO_TEMPLATE;
    if (template_hold(call, get_text(args, "template"), false, &held, err) < 0 ||
        write_note(&held, NULL, err) < 0)
        return negative(err->code);
    auto_json json_t *builds = json_incref(get_member(held.json, "builds"));
    template_release(&held);
    for (size_t i = 0; i < json_array_size(builds); i++)
        parcel_drop(call->manager, get_text(get_member(json_array_get(builds, i), "own"), PARCEL));
    *out = json_pack("{s:O,s:I}", "name", get_member(args, "template"), "freed_bytes",
                     (json_int_t)templates_collect(call));
    return *out ? 0 : error_oom(err);
}

/* A build that has lost its last tag no longer needs its disk. */
static int save_tags(const struct call *call, struct held_template *held, json_t **out,
                     struct cloche_error *err)
{
    if (template_save(held, err) < 0 || describe(held->json, out, err) < 0)
        return negative(err->code);
    template_release(held);
    templates_collect(call);
    return 0;
}

MANAGER_TASK(task_template_tag)
{
    auto_template struct held_template held = NO_TEMPLATE;
    const char *from = get_text(args, "source");
    const json_t *build = NULL;
    if (template_hold(call, get_text(args, "template"), false, &held, err) < 0 ||
        !(build = tagged_build(held.json, from ? from : DEFAULT_TAG, err)) ||
        template_set_tags(held.json, build, get_member(args, "tags"), err) < 0)
        return negative(err->code);
    return save_tags(call, &held, out, err);
}

MANAGER_TASK(task_template_untag)
{
    auto_template struct held_template held = NO_TEMPLATE;
    if (template_hold(call, get_text(args, "template"), false, &held, err) < 0)
        return negative(err->code);
    size_t i = 0;
    json_t *tag = NULL;
    json_array_foreach(get_member(args, "tags"), i, tag)
        if (json_object_del(get_member(held.json, "tags"), json_string_value(tag)) < 0)
            return error_typed(err, -ENOENT, "template_not_found",
                               "the template '%s' has no tag '%s'", get_text(args, "template"),
                               json_string_value(tag));
    return save_tags(call, &held, out, err);
}
