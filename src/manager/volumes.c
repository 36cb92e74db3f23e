/* Volumes: named folders that outlive sandboxes. One is in use while any sandbox's spec has it. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"
#include "model/mounts.h"
#include "model/spec.h"

/* An id tells a volume from a later one of its name. It is as long as a sandbox's, and never one.
 */
#define ID_PREFIX "vol_"
enum { ID_DIGITS = SANDBOX_ID_LENGTH - (sizeof(ID_PREFIX) - 1) };

#define DRAFT "volume"

static int write_draft(int work_fd, json_t *labels)
{
    char digits[ID_DIGITS + 1] = "";
    int r = random_hex(digits, sizeof(digits));
    auto_json json_t *facts = json_pack("{s:s+,s:o,s:o}", "id", ID_PREFIX, digits, "created_at",
                                        time_to_json(clock_wall_ms()), "labels",
                                        labels ? json_incref(labels) : json_object());
    if (r == 0)
        r = or_errno(mkdirat(work_fd, DRAFT, 0700));
    if (r == 0)
        r = or_errno(mkdirat(work_fd, DRAFT "/" VOLUME_DATA, 0755));
    if (r == 0) /* whatever the caller's umask */
        r = or_errno(fchmodat(work_fd, DRAFT "/" VOLUME_DATA, 0755, 0));
    if (r == 0)
        r = facts_write(work_fd, DRAFT "/" VOLUME_FACTS, facts);
    if (r == 0)
        r = path_sync(work_fd, DRAFT "/" VOLUME_FACTS);
    return r < 0 ? r : path_sync(work_fd, DRAFT);
}

/* Returns 1 if it has made it. */
static int make_folder(const struct call *call, const char *name, json_t *labels,
                       struct cloche_error *err)
{
    auto_close int volumes_fd = dir_open(call->manager->home_fd, HOME_VOLUMES);
    auto_close int old_fd = volumes_fd < 0 ? -1 : dir_open(volumes_fd, name);
    if (old_fd >= 0 && faccessat(old_fd, VOLUME_DATA, F_OK, 0) == 0)
        return 0;
    /* It gets its name when it is whole. */
    auto_work struct work work = NO_WORK;
    if (work_open(call, &work, err) < 0)
        return error_wrap(err, negative(err->code), "make the volume '%s'", name);
    int r = volumes_fd < 0 ? volumes_fd : write_draft(work.lease.fd, labels);
    if (r == 0)
        r = or_errno(renameat(work.lease.fd, DRAFT, volumes_fd, name));
    if (r == -ENOTEMPTY || r == -EEXIST)
        return 0;
    if (r == 0)
        r = path_sync(volumes_fd, ".");
    return r < 0 ? error_set(err, r, "make the volume '%s'", name) : 1;
}

static int describe_folder(const struct call *call, const char *name, json_t *all,
                           struct cloche_error *err);

/* The same, and a fleet is told of it. */
static int make(const struct call *call, const char *name, json_t *labels, struct cloche_error *err)
{
    struct qualified folder = qualify(call->realm, name);
    if (!call->manager->fleet)
        return make_folder(call, folder.text, labels, err);
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    auto_json json_t *all = json_object();
    int made = volume_claim(call, name, &lock, err);
    if (made == 0)
        made = make_folder(call, folder.text, labels, err);
    return made < 0 || describe_folder(call, name, all, err) < 0 ||
                   volume_note(call, name, get_member(all, folder.text), err) < 0
               ? negative(err->code)
               : made;
}

/* For a volume that is called as its folder is, as a porter's is. */
static int make_by_folder(struct manager *manager, const char *folder, struct cloche_error *err)
{
    const char *mark = strstr(folder, REALM_MARK);
    auto_free char *realm = mark ? strndup(folder, (size_t)(mark - folder)) : NULL;
    return mark && !realm ? error_oom(err)
                          : make(&(struct call){ manager, NULL, -1, .realm = realm },
                                 mark ? mark + 1 : folder, NULL, err);
}

int volumes_publish(struct manager *manager, json_t *warnings, struct cloche_error *err)
{
    auto_dir DIR *dir = dir_list(manager->home_fd, HOME_VOLUMES);
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir));) {
        int r = make_by_folder(manager, entry->d_name, err);
        if (r == -EBUSY)
            add_item(warnings, json_sprintf("%s; this home's is left in " HOME_VOLUMES "/%s",
                                            err->message, entry->d_name));
        else if (r < 0)
            return r;
    }
    return 0;
}

bool spec_has_volumes(const json_t *spec)
{
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (mount_volume_name(json_array_get(mounts, i)))
            return true;
    return false;
}

json_t *volumes_qualify(const struct record *record)
{
    json_t *stored = get_member(record->fields, "spec");
    const char *realm = get_text(record->fields, "realm");
    if (!realm || !spec_has_volumes(stored))
        return json_incref(stored);
    auto_json json_t *spec = json_deep_copy(stored);
    size_t i = 0;
    json_t *mount = NULL;
    json_array_foreach(get_member(spec, "mounts"), i, mount)
        if (mount_volume_name(mount) &&
            set_text(mount, "source", qualify(realm, mount_volume_name(mount)).text) < 0)
            return NULL;
    return take_ptr(&spec);
}

int volumes_ensure(struct manager *manager, const struct record *record, json_t *warnings,
                   struct cloche_error *err)
{
    const json_t *mounts = get_member(get_member(record->fields, "spec"), "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *name = mount_volume_name(json_array_get(mounts, i));
        int r = name ? make_by_folder(manager,
                                      qualify(get_text(record->fields, "realm"), name).text, err)
                     : 0;
        if (r < 0)
            return r;
        if (r > 0 && !manager->admission && access(name, F_OK) == 0)
            add_item(warnings,
                     json_sprintf("'%s' is a new, empty volume; for the folder here, write ./%s",
                                  name, name));
    }
    return 0;
}

/* An older version stored none. */
static json_t *id_of(const char *folder, const json_t *facts)
{
    if (get_text(facts, "id"))
        return json_incref(get_member(facts, "id"));
    const char *birth = get_text(facts, "created_at");
    return json_sprintf(ID_PREFIX "%.*s", ID_DIGITS,
                        hmac_sha256_hex(folder, birth ? birth : "").text);
}

static int refuse_absent(const char *key, struct cloche_error *err)
{
    return error_typed(err, -ENOENT, "volume_not_found",
                       "there is no volume '%s'; 'cloche volume ls' lists them", key);
}

/* Adds the volume to all, an object by the name of its folder. */
static int describe_folder(const struct call *call, const char *name, json_t *all,
                           struct cloche_error *err)
{
    const struct manager *manager = call->manager;
    struct qualified folder = qualify(call->realm, name);
    char path[PATH_MAX];
    if (text_format(path, sizeof(path), "%s/" HOME_VOLUMES "/%s/" VOLUME_DATA, manager->site.home,
                    folder.text) < 0 ||
        access(path, F_OK) < 0)
        return refuse_absent(name, err);
    auto_json json_t *facts = facts_read(manager->home_fd, HOME_VOLUMES, folder.text, VOLUME_FACTS);
    json_t *labels = get_member(facts, "labels");
    json_t *volume = json_pack(
        "{s:o,s:s,s:s*,s:O?,s:o,s:o,s:[]}", "id", id_of(folder.text, facts), "name", name, "owner",
        call->realm, "created_at", get_member(facts, "created_at"), "labels",
        labels ? json_incref(labels) : json_object(), "path", text_to_json(path), "sandboxes");
    return set_member(all, folder.text, volume) < 0 ? error_oom(err) : 0;
}

static int describe(const struct call *call, const char *name, json_t *all,
                    struct cloche_error *err)
{
    return call->manager->fleet ? volumes_recall(call, name, all, err)
                                : describe_folder(call, name, all, err);
}

static int add_user(const struct record *record, void *all)
{
    const json_t *mounts = get_member(get_member(record->fields, "spec"), "mounts");
    int r = 0;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *name = mount_volume_name(json_array_get(mounts, i));
        struct qualified folder = qualify(get_text(record->fields, "realm"), name ? name : "");
        json_t *users = get_member(get_member(all, folder.text), "sandboxes");
        if (users &&
            !text_equal(json_string_value(json_array_get(users, json_array_size(users) - 1)),
                        record->id))
            r |= add_item(users, json_string(record->id));
    }
    return r;
}

static int is_named(const struct dirent *entry)
{
    return *entry->d_name != '.';
}

static int describe_all(const struct call *call, json_t *all, struct cloche_error *err)
{
    if (call->manager->fleet)
        return volumes_recall(call, NULL, all, err);
    auto_free struct dirent **entries = NULL;
    int count = scandirat(call->manager->home_fd, HOME_VOLUMES, &entries, is_named, versionsort);
    int r = count < 0 && errno != ENOENT ? error_errno(err, "list the volumes") : 0;
    for (int i = 0; i < count; i++) {
        const char *own = text_after(entries[i]->d_name, qualify(call->realm, "").text);
        if (r == 0 && own && !strstr(own, REALM_MARK) && describe(call, own, all, err) == -ENOMEM)
            r = -ENOMEM;
        free(entries[i]);
    }
    return r;
}

int volume_look_up(const struct call *call, const char *key, json_t **out, struct cloche_error *err)
{
    auto_json json_t *all = json_object();
    auto_json json_t *text = json_string(key);
    if (!text || strlen(key) > MAX_NAME_BYTES || check_name(NULL, text, err) < 0)
        return refuse_absent(key, err);
    int r =
        text_after(key, ID_PREFIX) ? describe_all(call, all, err) : describe(call, key, all, err);
    if (r < 0)
        return r;
    json_t *found = get_member(all, qualify(call->realm, key).text);
    const char *folder = NULL;
    json_t *each = NULL;
    json_object_foreach(all, folder, each)
        if (text_equal(get_text(each, "id"), key))
            found = each;
    const char *only = call->principal ? call->principal->sandbox : "";
    if (!found || (*only && !text_equal(only, get_text(found, "id"))))
        return refuse_absent(key, err);
    *out = json_incref(found);
    return 0;
}

static int find(const struct call *call, const char *key, json_t **out, struct cloche_error *err)
{
    auto_json json_t *volume = NULL;
    if (volume_look_up(call, key, &volume, err) < 0)
        return negative(err->code);
    auto_json json_t *all =
        json_pack("{s:O}", qualify(call->realm, get_text(volume, "name")).text, volume);
    struct query beside = { .node = get_text(volume, "node") };
    int r = all ? records_walk(call->manager, beside, add_user, all, err) : error_oom(err);
    if (r == 0)
        *out = take_ptr(&volume);
    return r;
}

MANAGER_TASK(task_volume_get)
{
    int r = records_sweep_all(call->manager, NULL, err);
    return r < 0 ? r : find(call, get_text(args, "name"), out, err);
}

MANAGER_TASK(task_volume_create)
{
    const char *name = get_text(args, "name");
    auto_close int lock_fd = catalog_lock(call->manager->home_fd, LOCK_SH, err);
    int r = lock_fd < 0 ? lock_fd : make(call, name, get_member(args, "labels"), err);
    if (r == 0 && get_flag(args, "exclusive"))
        return error_say(err, -EEXIST, "the volume '%s' already exists", name);
    return r < 0 ? r : find(call, name, out, err);
}

MANAGER_TASK(task_volume_list)
{
    struct manager *manager = call->manager;
    auto_json json_t *all = json_object();
    int r = describe_all(call, all, err);
    if (r < 0 || records_sweep_all(manager, NULL, err) < 0 ||
        records_walk(manager, (struct query){ .owner = manager->fleet ? call->realm : NULL },
                     add_user, all, err) < 0)
        return negative(err->code);
    auto_json json_t *items = json_array();
    const char *name = NULL;
    json_t *volume = NULL;
    json_object_foreach(all, name, volume)
        r |= json_array_append(items, volume);
    return r < 0 || !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : 0;
}

static int remove_unused(const struct call *call, const char *key, json_t **out,
                         struct cloche_error *err)
{
    struct manager *manager = call->manager;
    auto_json json_t *volume = NULL;
    auto_close int lock_fd = catalog_lock(manager->home_fd, LOCK_EX, err);
    if (lock_fd < 0 || find(call, key, &volume, err) < 0)
        return negative(err->code);
    const char *name = get_text(volume, "name");
    const char *user = json_string_value(json_array_get(get_member(volume, "sandboxes"), 0));
    if (user)
        return error_say(err, -EBUSY, "the volume '%s' is in use by sandbox %s; remove that first",
                         name, user);
    if (!fleet_is_here(manager, volume))
        return error_say(err, -EBUSY, "the volume '%s' is on the node '%s'", name,
                         get_text(volume, "node"));
    int r = storage_trash(manager, HOME_VOLUMES, qualify(call->realm, name).text);
    /* A removal that was cut short has left only the note. */
    if (manager->fleet && (r == 0 || r == -ENOENT) && (r = volume_note(call, name, NULL, err)) < 0)
        return r;
    close_fd(&lock_fd);
    r = r < 0 ? error_set(err, r, "remove the volume '%s'", name) : storage_empty_trash(call, err);
    if (r == 0)
        *out = take_ptr(&volume);
    return r;
}

MANAGER_TASK(task_volume_remove)
{
    int r = records_sweep_all(call->manager, NULL, err);
    return r < 0 ? r : remove_unused(call, get_text(args, "name"), out, err);
}

void volumes_release(const struct call *call, const json_t *spec)
{
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        auto_json json_t *removed = NULL;
        struct cloche_error ignored;
        if (get_flag(mount, "ephemeral"))
            BEST_EFFORT(remove_unused(call, mount_volume_name(mount), &removed, &ignored));
    }
}
