/* The names on a shelf, be they of images, snapshots or builds. */
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"

bool shelf_shows_realm(const struct call *call, const char *shelf, const char *realm)
{
    return realm_equal(realm, call->realm) ||
           (!realm && text_equal(shelf, HOME_IMAGES) && call->principal &&
            call->principal->service->grants.shared_images);
}

int entries_visible(const struct call *call, const char *shelf, json_t **out,
                    struct cloche_error *err)
{
    int r = shelf_list(call->manager->home_fd, shelf, out, err);
    for (size_t i = r < 0 ? 0 : json_array_size(*out); i-- > 0;)
        if (!shelf_shows_realm(call, shelf, get_text(json_array_get(*out, i), "owner")))
            json_array_remove(*out, i);
    if (r == 0)
        r = entries_merge(call->manager, shelf_of(call, shelf), *out, err);
    if (r == 0 && call->realm && shelf_shows_realm(call, shelf, NULL))
        r = entries_merge(call->manager, (struct shelf){ call->manager->home_fd, shelf }, *out,
                          err);
    return r;
}

struct shelf shelf_of_entry(const struct call *call, const char *folder, const json_t *entry)
{
    return (struct shelf){ call->manager->home_fd, folder, get_text(entry, "owner") };
}

int image_of_entry(const struct work *work, struct shelf shelf, const char *name, json_t **out,
                   struct cloche_error *err)
{
    auto_json json_t *entry = NULL;
    auto_json json_t *image = NULL;
    if (entry_read(work->call->manager, shelf, name, &entry, err) < 0 ||
        entry_stack(work, shelf.folder, entry, &image, err) < 0 ||
        grants_check_stack(work->call, image, err) < 0)
        return negative(err->code);
    shelf_touch(shelf, name);
    *out = take_ptr(&image);
    return 0;
}

int entry_add(const struct work *work, const char *shelf, const char *name, json_t *made,
              json_t *extra, bool replace, struct cloche_error *err)
{
    auto_json json_t *taken = extra;
    auto_json json_t *entry = json_pack("{s:s,s:s*,s:o}", "name", name, "owner", work->call->realm,
                                        "created_at", time_to_json(clock_wall_ms()));
    json_object_del(made, "name");
    if (json_object_update(entry, made) < 0 || json_object_update(entry, extra) < 0 ||
        json_object_update(made, entry) < 0)
        return error_oom(err);
    return shelf_add(&work->lease, shelf_of(work->call, shelf), entry, replace, err);
}

int entries_list(const struct call *call, const char *shelf, json_t **out, struct cloche_error *err)
{
    auto_json json_t *items = NULL;
    int r = entries_visible(call, shelf, &items, err);
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

static int add_user(const struct record *record, void *entry)
{
    return text_equal(get_text(record->fields, "image_id"), get_text(entry, "id"))
               ? add_item(get_member(entry, "sandboxes"), json_string(record->id))
               : 0;
}

int entry_describe_stack(const struct manager *manager, json_t *entry, struct cloche_error *err)
{
    static const char *const shown[] = { "base",    "env",        "shell", "user",
                                         "workdir", "entrypoint", "cmd",   NULL };
    auto_json json_t *stack = NULL;
    if (stack_read(manager->home_fd, get_text(entry, "id"), &stack, err) < 0)
        return negative(err->code);
    int r = copy_members(entry, stack, shown) | set_member(entry, "sandboxes", json_array()) |
            set_member(entry, "layers", json_array());
    if (get_member(stack, "workspace"))
        r |=
            json_object_set(entry, "workspace", get_member(get_member(stack, "workspace"), "path"));
    if (get_member(stack, "memory"))
        r |= set_member(entry, "memory_spec",
                        json_copy(get_member(get_member(stack, "memory"), "spec")));
    json_object_del(get_member(entry, "memory_spec"), "main");
    const json_t *layers = get_member(stack, "layers");
    for (size_t i = json_array_size(layers); i-- > 0;) {
        auto_json json_t *facts =
            facts_read(manager->home_fd, HOME_LAYERS, json_string_value(json_array_get(layers, i)),
                       LAYER_FACTS);
        r |= add_item(get_member(entry, "layers"),
                      json_pack("{s:O?,s:O?}", "diff_id", get_member(facts, "diff_id"),
                                "size_bytes", get_member(facts, "size_bytes")));
    }
    return r < 0 ? error_oom(err) : 0;
}

int entry_describe(const struct call *call, const char *shelf, json_t *entry,
                   struct cloche_error *err)
{
    struct manager *manager = call->manager;
    int r = get_member(entry, "node") ? entry_recall(manager, shelf, entry, err)
                                      : entry_describe_stack(manager, entry, err);
    if (r == 0)
        r = records_sweep_all(manager, NULL, err);
    return r < 0 ? r : records_each_visible(call, add_user, entry, err);
}

int entry_remove(const struct call *call, const char *shelf, json_t *entry, json_t **out,
                 struct cloche_error *err)
{
    int64_t freed = 0;
    if (!realm_equal(get_text(entry, "owner"), call->realm))
        return error_typed(err, -EACCES, "forbidden", "the image '%s' is the operator's",
                           get_text(entry, "name"));
    if (text_equal(shelf, HOME_IMAGES))
        entry_note_held(call->manager, entry, false);
    if (entry_withdraw(call, shelf_of(call, shelf), get_text(entry, "name"), err) < 0 ||
        records_sweep_all(call->manager, NULL, err) < 0 ||
        storage_collect(call, COLLECT_GARBAGE, NULL, &freed, err) < 0)
        return negative(err->code);
    *out = json_pack("{s:O,s:O,s:I}", "name", get_member(entry, "name"), "id",
                     get_member(entry, "id"), "freed_bytes", (json_int_t)freed);
    return *out ? 0 : error_oom(err);
}

int entry_export(const struct call *call, const char *shelf, const json_t *entry,
                 const json_t *args, json_t **out, struct cloche_error *err)
{
    const char *name = get_text(entry, "name");
    auto_work struct work work = NO_WORK;
    auto_json json_t *image = NULL;
    if (grants_check_output(call, args, "path", err) < 0 || work_open(call, &work, err) < 0 ||
        image_of_entry(&work, shelf_of_entry(call, shelf, entry), name, &image, err) < 0)
        return negative(err->code);
    bool tagged = text_equal(shelf, HOME_IMAGES) && image_kind_of(name, NULL) == IMAGE_NAMED &&
                  !strchr(name, '@');
    int r = work_run(&work,
                     (struct errand){ IMAGE_PROGRAM, "export",
                                      json_pack("{s:O,s:O,s:s*,s:b}", "image", image, "path",
                                                get_member(args, "path"), "name",
                                                tagged ? name : NULL, "stdio", true) },
                     out, err);
    return r < 0 ? error_wrap(err, r, "export '%s'", name) : 0;
}
