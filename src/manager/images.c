/* Images: finding, pulling, importing, exporting and removing them. */
#include <stdio.h>

#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"

enum { MIN_ID_DIGITS = 12 };

/* By its name; else by the digest that it was pulled under, or the start of its id. */
int image_find(const struct call *call, const char *text, json_t **out, struct cloche_error *err)
{
    struct reference reference;
    bool is_source = image_kind_of(text, NULL) != IMAGE_NAMED;
    if (!is_source && reference_parse(text, &reference, err) < 0)
        return negative(err->code);
    const char *name = is_source ? text : reference.name;
    int r = entry_read(call->manager, shelf_of(call, HOME_IMAGES), name, out, err);
    if (r == -ENOENT && call->realm && shelf_shows_realm(call, HOME_IMAGES, NULL))
        r = entry_read(call->manager, shelf_of_entry(call, HOME_IMAGES, NULL), name, out, err);
    const char *id = text_after(text, SHA256_PREFIX) ? text + strlen(SHA256_PREFIX) : text;
    bool by_id = strlen(id) >= MIN_ID_DIGITS && !id[strspn(id, "0123456789abcdef")];
    auto_json json_t *all = NULL;
    if (r != -ENOENT || is_source || (!by_id && !*reference.digest) ||
        entries_visible(call, HOME_IMAGES, &all, err) < 0)
        return r < 0 ? negative(err->code) : 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *entry = json_array_get(all, i);
        if (by_id ? text_after(get_text(entry, "id"), id) != NULL
                  : text_equal(get_text(entry, "digest"), reference.digest)) {
            *out = json_incref(entry);
            return 0;
        }
    }
    return r;
}

int image_of_record(const struct manager *manager, const struct record *record, json_t **out,
                    struct cloche_error *err)
{
    const char *id = get_text(record->fields, "image_id");
    auto_pool struct pool pool = { 0 };
    const char *reference =
        pool_text(&pool, get_member(get_member(record->fields, "spec"), "image"));
    if (id || !reference)
        return id ? image_of_id(manager->site.home, manager->home_fd, id, out, err)
                  : error_oom(err);
    /* It was stored without symlinks, and a sandbox with a bind can have put one there since. */
    const char *folder = text_after(reference, "rootfs:");
    auto_close int fd =
        folder ? or_errno(sys_openat2(AT_FDCWD, folder, O_PATH | O_CLOEXEC, RESOLVE_NO_SYMLINKS))
               : -1;
    if (fd == -ELOOP)
        return error_invalid(err, "image", "cannot use '%s': it has become a symlink; put it back",
                             reference);
    auto_json json_t *image = NULL;
    int r = image_of_base(manager->site.home, reference, &image, err);
    if (r == 0 && set_member(image, "base", text_to_json(reference)) < 0)
        return error_oom(err);
    if (r == 0)
        *out = take_ptr(&image);
    return r;
}

/* What a failed job leaves goes at once, unless trying again could use it. */
static int clear_up_after(struct work *work, int code)
{
    struct cloche_error ignored;
    work_close(work);
    if (code != -EHOSTUNREACH && code != -EAGAIN && code != -ECANCELED && code != -ETIMEDOUT)
        BEST_EFFORT(storage_collect(work->call, COLLECT_GARBAGE, NULL, NULL, &ignored));
    return code;
}

enum { FOR_KEEPS = 1, FOR_THE_FLEET = 2 };

/* An image that was to be kept, or was the fleet's, stays so when its name moves on. */
static int shelve(struct work *work, const char *name, unsigned purpose, json_t *made,
                  json_t *warnings, struct cloche_error *err)
{
    struct manager *manager = work->call->manager;
    struct cloche_error error;
    auto_json json_t *old = NULL;
    auto_json json_t *evicted = json_array();
    BEST_EFFORT(entry_read(manager, shelf_of(work->call, HOME_IMAGES), name, &old, &error));
    json_t *extra = json_pack("{s:b,s:O?}", "keep", purpose & FOR_KEEPS || get_flag(old, "keep"),
                              "digest", get_member(made, "digest"));
    int r = purpose & FOR_THE_FLEET || get_member(old, "node")
                ? entry_publish(work, HOME_IMAGES, name, made, extra, true, warnings, err)
                : entry_add(work, HOME_IMAGES, name, made, extra, true, err);
    if (r < 0)
        return clear_up_after(work, r);
    entry_note_held(manager, made, true);
    /* Its downloads are no longer wanted, and it is itself. */
    struct work narrower = NO_WORK;
    if (work_open(work->call, &narrower, &error) == 0 &&
        lease_want(&narrower.lease, get_text(made, "id"), &error) == 0) {
        struct work wider = *work;
        *work = narrower;
        narrower = wider;
    }
    work_close(&narrower);
    if (records_sweep_all(manager, NULL, &error) < 0 ||
        storage_collect(work->call, COLLECT_OVER_BUDGET, evicted, NULL, &error) < 0)
        add_item(warnings, json_string(error.message));
    for (size_t i = 0; i < json_array_size(evicted); i++)
        add_item(warnings,
                 json_sprintf("the image '%s' was evicted, to stay within CLOCHE_IMAGE_CACHE",
                              json_string_value(json_array_get(evicted, i))));
    return 0;
}

static int pull(struct work *work, const char *text, unsigned purpose, json_t *warnings,
                json_t **out, struct cloche_error *err)
{
    const struct call *call = work->call;
    struct reference reference;
    if (image_kind_of(text, NULL) != IMAGE_NAMED)
        return error_invalid(err, "image",
                             "'%s' is not in a registry; give a name such as python:3.12", text);
    if (reference_parse(text, &reference, err) < 0 ||
        grants_check_registry(call, reference.registry, err) < 0 ||
        parcels_guard(call, &reference, err) < 0 || work_open(call, work, err) < 0)
        return negative(err->code);
    bool anonymous =
        call->principal && call->realm && !call->principal->service->grants.registry_credentials;
    int r = work_run(work,
                     (struct errand){ IMAGE_PROGRAM, "pull",
                                      json_pack("{s:s,s:b,s:O*}", "name", reference.name,
                                                "anonymous", anonymous, "login", call->login) },
                     out, err);
    return r < 0 ? error_wrap(err, clear_up_after(work, r), "pull '%s'", reference.name)
                 : shelve(work, reference.name, purpose, *out, warnings, err);
}

int source_import(struct work *work, const json_t *source, bool snapshot, json_t **out,
                  struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *text = pool_text(&pool, source);
    if (!text || work_open(work->call, work, err) < 0)
        return text ? negative(err->code) : error_oom(err);
    if (image_kind_of(text, NULL) <= IMAGE_SNAPSHOT)
        return error_invalid(err, "source",
                             "cannot import '%s'; give oci:DIR, oci-archive:FILE, "
                             "docker-archive:FILE, rootfs:DIR, or - for stdin",
                             text);
    if (grants_check_import(work->call, text, err) < 0)
        return negative(err->code);
    int r = work_run(work,
                     (struct errand){ IMAGE_PROGRAM, "import",
                                      json_pack("{s:O,s:b,s:b}", "source", source, "snapshot",
                                                snapshot, "stdio", true) },
                     out, err);
    return r < 0 ? error_wrap(err, clear_up_after(work, r), "import '%s'", text) : 0;
}

/* It is cached under a name that means the same from any working directory. */
static int import_source(struct work *work, const char *text, json_t *warnings, json_t **out,
                         struct cloche_error *err)
{
    const char *path = NULL;
    image_kind_of(text, &path);
    auto_free char *here = *path == '/' || text_equal(path, "-") ? NULL : getcwd(NULL, 0);
    char name[2 * PATH_MAX];
    char shown[2 * PATH_MAX];
    snprintf(name, sizeof(name), "%.*s%s%s%s", (int)(path - text), text, here ? here : "",
             here ? "/" : "", path);
    text_printable(shown, sizeof(shown), name, strlen(name));
    auto_json json_t *source = text_to_json(text);
    int r = source_import(work, source, false, out, err);
    return r < 0 ? r : shelve(work, shown, 0, *out, warnings, err);
}

static int find_or_pull(struct work *work, const char *text, const char *policy, json_t *warnings,
                        json_t **out, struct cloche_error *err)
{
    int r = text_equal(policy, "always") ? -ENOENT : image_find(work->call, text, out, err);
    if (r == -ENOENT && text_equal(policy, "never"))
        return error_advise(err, "pull it, or leave out --pull never");
    return r == -ENOENT ? pull(work, text, 0, warnings, out, err) : r;
}

int image_resolve(json_t *spec, struct work *work, json_t *warnings, json_t **out,
                  struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *text = pool_text(&pool, get_member(spec, "image"));
    const char *rest = NULL;
    if (!text)
        return error_oom(err);
    enum image_kind kind = image_kind_of(text, &rest);
    if (grants_check_source(work->call, text, "image", err) < 0)
        return negative(err->code);
    if (kind == IMAGE_TEMPLATE)
        return template_resolve(work, rest, out, err);
    if (kind == IMAGE_SNAPSHOT)
        return image_of_entry(work, shelf_of(work->call, HOME_SNAPSHOTS), rest, out, err);
    auto_json json_t *entry = NULL;
    bool is_base = kind == IMAGE_HOST || kind == IMAGE_ROOTFS;
    int r = is_base ? image_of_base(work->call->manager->site.home, text, out, err)
            : kind == IMAGE_NAMED
                ? find_or_pull(work, text, get_text(spec, "pull"), warnings, &entry, err)
                : import_source(work, text, warnings, &entry, err);
    if (r == 0 && !is_base)
        r = image_of_entry(work, shelf_of_entry(work->call, HOME_IMAGES, entry),
                           get_text(entry, "name"), out, err);
    return r == 0 && json_object_set(spec, "image",
                                     is_base ? get_member(*out, "base")
                                             : get_member(entry, "name")) < 0
               ? error_oom(err)
               : r;
}

static int answer(json_t *entry, json_t *warnings, json_t **out, struct cloche_error *err)
{
    if (json_array_size(warnings) && json_object_set(entry, "warnings", warnings) < 0)
        return error_oom(err);
    *out = json_incref(entry);
    return 0;
}

MANAGER_TASK(task_image_pull)
{
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *warnings = json_array();
    auto_json json_t *entry = NULL;
    /* Without a registry of the fleet's, each node does better to pull it for itself. */
    unsigned purpose = (get_flag(args, "keep") ? FOR_KEEPS : 0) |
                       (stack_can_travel(call->manager, NULL) ? FOR_THE_FLEET : 0);
    int r = pull(&work, get_text(args, "image"), purpose, warnings, &entry, err);
    return r < 0 ? r : answer(entry, warnings, out, err);
}

static int parse_name(const char *text, struct reference *out, struct cloche_error *err)
{
    if (!text)
        return error_invalid(err, "name", "the source gives the image no name; give one after it");
    int r = image_kind_of(text, NULL) == IMAGE_NAMED
                ? reference_parse(text, out, err)
                : error_say(err, -EINVAL,
                            "'%s' means something else to Cloche; choose another name", text);
    /* The digest would be taken on trust. */
    if (r == 0 && *out->digest)
        r = error_say(err, -EINVAL,
                      "only a pull can give an image a digest; choose a name with a tag");
    return r < 0 ? negative(error_blame(err, "name")) : 0;
}

MANAGER_TASK(task_image_import)
{
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *warnings = json_array();
    auto_json json_t *entry = NULL;
    struct reference reference;
    const char *name = get_text(args, "name");
    if ((name && parse_name(name, &reference, err) < 0) ||
        source_import(&work, get_member(args, "source"), false, &entry, err) < 0)
        return negative(err->code);
    int r = name ? 0 : parse_name(get_text(entry, "name"), &reference, err);
    if (r < 0)
        return clear_up_after(&work, r);
    r = shelve(&work, reference.name, FOR_THE_FLEET | (get_flag(args, "keep") ? FOR_KEEPS : 0),
               entry, warnings, err);
    return r < 0 ? r : answer(entry, warnings, out, err);
}

MANAGER_TASK(task_image_list)
{
    return entries_list(call, HOME_IMAGES, out, err);
}

MANAGER_TASK(task_image_get)
{
    auto_json json_t *entry = NULL;
    if (image_find(call, get_text(args, "image"), &entry, err) < 0 ||
        entry_describe(call, HOME_IMAGES, entry, err) < 0)
        return negative(err->code);
    return answer(entry, NULL, out, err);
}

MANAGER_TASK(task_image_remove)
{
    auto_json json_t *entry = NULL;
    bool force = get_flag(args, "force");
    if (image_find(call, get_text(args, "image"), &entry, err) < 0 ||
        (!force && entry_describe(call, HOME_IMAGES, entry, err) < 0))
        return negative(err->code);
    const char *user = json_string_value(json_array_get(get_member(entry, "sandboxes"), 0));
    if (user)
        return error_say(
            err, -EBUSY,
            "the image '%s' is in use by sandbox %s; remove that first, or drop only the name (-f)",
            get_text(entry, "name"), user);
    return entry_remove(call, HOME_IMAGES, entry, out, err);
}

MANAGER_TASK(task_image_prune)
{
    auto_json json_t *removed = json_array();
    int64_t freed = 0;
    if (records_sweep_all(call->manager, NULL, err) < 0 ||
        storage_collect(call, COLLECT_UNUSED, removed, &freed, err) < 0)
        return negative(err->code);
    *out = json_pack("{s:O,s:I}", "removed", removed, "freed_bytes", (json_int_t)freed);
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_image_export)
{
    auto_json json_t *entry = NULL;
    int r = image_find(call, get_text(args, "image"), &entry, err);
    return r < 0 ? r : entry_export(call, HOME_IMAGES, entry, args, out, err);
}
