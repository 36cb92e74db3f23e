/* Removing the layers that nothing leads to, and evicting images. If anything that could lead to a
 * layer cannot be read, nothing is removed. */
#include <stdio.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"
#include "model/setting.h"

#define TRASH_SUFFIX ".trash"
#define BUDGET_VARIABLE "CLOCHE_IMAGE_CACHE"

int storage_trash(const struct manager *manager, const char *folder, const char *name)
{
    char from[PATH_MAX];
    char to[64];
    char random[17];
    int r = random_hex(random, sizeof(random));
    snprintf(to, sizeof(to), HOME_WORK "/%s" TRASH_SUFFIX, random);
    if (r == 0)
        r = text_format(from, sizeof(from), "%s/%s", folder, name);
    return r < 0 ? r : or_errno(renameat(manager->home_fd, from, manager->home_fd, to));
}

int storage_empty_trash(const struct call *call, struct cloche_error *err)
{
    auto_dir DIR *work = dir_list(call->manager->home_fd, HOME_WORK);
    int r = 0;
    for (struct dirent *entry = NULL; work && (entry = dir_next(work));) {
        if (!text_equal(strchr(entry->d_name, '.'), TRASH_SUFFIX))
            continue;
        auto_close int lock_fd = dir_lock(dirfd(work), entry->d_name, LOCK_EX | LOCK_NB);
        if (lock_fd != -EWOULDBLOCK && work_discard(call, entry->d_name, err) < 0)
            r = negative(err->code);
    }
    return r;
}

struct collector {
    struct manager *manager;
    const char *realm;
    json_t *needed; /* the ids of the stacks that must stay, and the keys that leases want */
    json_t *uses;   /* by id or key, how many reasons there are to keep it */
    int64_t cached_bytes;
};

static void collector_clear(struct collector *self)
{
    json_decref(self->needed);
    json_decref(self->uses);
}

static int need(struct collector *self, const char *key)
{
    return key && *key ? set_member(self->needed, key, json_true()) : 0;
}

static int use_upload(struct collector *self, const char *workspace)
{
    struct upload_id id = upload_find(self->manager, workspace);
    return *id.text ? set_integer(self->uses, id.text, 1) : 0;
}

static int need_by_record(const struct record *record, void *self)
{
    return need(self, get_text(record->fields, "image_id")) |
           use_upload(self, get_text(get_member(record->fields, "spec"), "workspace"));
}

/* A lease that nobody holds is garbage itself. */
static int need_by_leases(struct collector *self, struct cloche_error *err)
{
    auto_dir DIR *work = dir_list(self->manager->home_fd, HOME_WORK);
    int r = work ? 0 : negative(-errno);
    for (struct dirent *entry = NULL; work && r == 0 && (entry = dir_next(work));) {
        auto_close int fd =
            strchr(entry->d_name, '.') ? -ENOENT : dir_open(dirfd(work), entry->d_name);
        auto_buffer struct buffer wants = { 0 };
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            r = storage_trash(self->manager, HOME_WORK, entry->d_name);
        else
            r = fd < 0 ? fd : file_read(fd, LEASE_WANTS, GIB, &wants);
        r = r == -ENOENT || r == -ENOTDIR ? 0 : r;
        for (char *rest = buffer_text(&wants); r == 0 && rest;)
            r = need(self, strsep(&rest, "\n"));
    }
    return r < 0 ? error_set(err, r, "read what is at work in CLOCHE_HOME") : 0;
}

static int64_t size_of_layer(const struct collector *self, const char *key)
{
    auto_json json_t *facts = facts_read(self->manager->home_fd, HOME_LAYERS, key, LAYER_FACTS);
    return get_integer(facts, "size_bytes", 0);
}

/* Adds step to the uses of a stack and its layers. With sized, cached_bytes follows. Its origin is
 * added to origins, if that is set. */
static int count_uses(struct collector *self, const char *id, int step, json_t *uses, bool sized,
                      json_t *origins, struct cloche_error *err)
{
    auto_json json_t *stack = NULL;
    int r = stack_read(self->manager->home_fd, id, &stack, err);
    if (r < 0 && r != -ENOENT)
        return r;
    r = set_integer(uses, id, get_integer(uses, id, 0) + step);
    r |= use_upload(self, get_text(get_member(stack, "workspace"), "path"));
    if (origins && get_text(stack, "origin"))
        r |= set_member(origins, get_text(stack, "origin"), json_true());
    const json_t *layers = get_member(stack, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *key = json_string_value(json_array_get(layers, i));
        int64_t before = get_integer(uses, key, 0);
        r |= set_integer(uses, key, before + step);
        if (sized && (before == 0 || before + step == 0))
            self->cached_bytes += step * size_of_layer(self, key);
    }
    return r < 0 ? error_oom(err) : 0;
}

/* Afterwards needed also has the images that those stacks were made from. */
static int mark_needed(struct collector *self, struct cloche_error *err)
{
    auto_json json_t *snapshots = NULL;
    auto_json json_t *steps = NULL;
    auto_json json_t *origins = json_object();
    if (need_by_leases(self, err) < 0 ||
        records_each(self->manager, need_by_record, self, err) < 0 ||
        shelf_list(self->manager->home_fd, HOME_SNAPSHOTS, &snapshots, err) < 0 ||
        shelf_list(self->manager->home_fd, HOME_STEPS, &steps, err) < 0)
        return negative(err->code);
    if (json_array_extend(snapshots, steps) < 0)
        return error_oom(err);
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        if (need(self, get_text(json_array_get(snapshots, i), "id")) < 0)
            return error_oom(err);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(self->needed, key, value)
        if (count_uses(self, key, 1, self->uses, false, origins, err) < 0)
            return negative(err->code);
    return json_object_update(self->needed, origins) < 0 ? error_oom(err) : 0;
}

static int read_budget(const struct collector *self, int64_t *budget, struct cloche_error *err)
{
    struct statfs status;
    if (fstatfs(self->manager->home_fd, &status) < 0)
        return error_errno(err, "measure CLOCHE_HOME");
    *budget = ((int64_t)status.f_bavail * status.f_bsize + self->cached_bytes) / 2;
    int r = setting_read(BUDGET_VARIABLE, budget, err);
    *budget = *budget || !getenv(BUDGET_VARIABLE) ? *budget : INT64_MAX;
    return r;
}

static int mark_images(struct collector *self, enum collection what, json_t *evicted,
                       struct cloche_error *err)
{
    auto_json json_t *images = NULL;
    auto_json json_t *cached = json_object();
    bool sized = what == COLLECT_OVER_BUDGET;
    int r = shelf_list(self->manager->home_fd, HOME_IMAGES, &images, err);
    for (size_t i = 0; r == 0 && i < json_array_size(images); i++)
        r = count_uses(self, get_text(json_array_get(images, i), "id"), 1, cached, sized, NULL,
                       err);
    int64_t budget = what == COLLECT_UNUSED ? -1 : INT64_MAX;
    if (r == 0 && sized)
        r = read_budget(self, &budget, err);
    for (size_t i = json_array_size(images); r == 0 && i-- > 0 && self->cached_bytes > budget;) {
        const json_t *entry = json_array_get(images, i);
        struct shelf shelf = { self->manager->home_fd, HOME_IMAGES, get_text(entry, "owner") };
        bool own = realm_equal(shelf.realm, self->realm);
        bool only_copy = get_member(entry, "node") && !get_member(entry, PARCEL);
        if (get_flag(entry, "keep") || only_copy ||
            get_member(self->needed, get_text(entry, "id")) || (what == COLLECT_UNUSED && !own))
            continue;
        entry_note_held(self->manager, entry, false);
        r = shelf_remove(shelf, get_text(entry, "name"), err);
        if (r == 0)
            r = count_uses(self, get_text(entry, "id"), -1, cached, sized, NULL, err);
        if (r == 0 && evicted && own)
            json_array_append(evicted, get_member(entry, "name"));
    }
    const char *key = NULL;
    json_t *count = NULL;
    json_object_foreach(cached, key, count)
        if (r == 0 && json_integer_value(count) > 0 && set_integer(self->uses, key, 1) < 0)
            r = error_oom(err);
    return r;
}

static int sweep(const struct collector *self, const char *folder, int64_t *freed_bytes,
                 struct cloche_error *err)
{
    auto_dir DIR *dir = dir_list(self->manager->home_fd, folder);
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir));) {
        char key[sizeof(HOME_DOWNLOADS) + KEY_SIZE];
        snprintf(key, sizeof(key), "%s%.*s",
                 text_equal(folder, HOME_DOWNLOADS) ? HOME_DOWNLOADS "/" : "", DIGEST_HEX_LENGTH,
                 entry->d_name);
        if (json_object_get(self->uses, key) ||
            (text_equal(folder, HOME_UPLOADS) && upload_is_awaited(dirfd(dir), entry->d_name)))
            continue;
        if (freed_bytes && text_equal(folder, HOME_LAYERS))
            *freed_bytes += size_of_layer(self, entry->d_name);
        int r = unlinkat(dirfd(dir), entry->d_name, 0) == 0
                    ? 0
                    : storage_trash(self->manager, folder, entry->d_name);
        if (r < 0)
            return error_set(err, r, "remove %s/%s in CLOCHE_HOME", folder, entry->d_name);
    }
    return 0;
}

int storage_collect(const struct call *call, enum collection what, json_t *evicted,
                    int64_t *freed_bytes, struct cloche_error *err)
{
    AUTO(collector_clear)
    struct collector self = { call->manager, call->realm, json_object(), json_object() };
    if (faccessat(call->manager->home_fd, HOME_STACKS, F_OK, 0) < 0)
        return 0;
    auto_close int lock_fd = catalog_lock(call->manager->home_fd, LOCK_EX, err);
    if (lock_fd < 0 || mark_needed(&self, err) < 0 || mark_images(&self, what, evicted, err) < 0 ||
        sweep(&self, HOME_STACKS, NULL, err) < 0 ||
        sweep(&self, HOME_LAYERS, freed_bytes, err) < 0 ||
        sweep(&self, HOME_DOWNLOADS, NULL, err) < 0 || sweep(&self, HOME_UPLOADS, NULL, err) < 0)
        return negative(err->code);
    /* A layer that a power cut brings back must come back whole. */
    BEST_EFFORT(path_sync(call->manager->home_fd, HOME_LAYERS));
    close_fd(&lock_fd);
    return storage_empty_trash(call, err);
}

static int has_stack(const struct record *record, void *id)
{
    return text_equal(get_text(record->fields, "image_id"), id);
}

/* Most often its name, or a sibling, still has it, which is quick to see. */
void storage_release(const struct call *call, const char *id, const char *reference)
{
    struct cloche_error ignored;
    auto_json json_t *entry = NULL;
    const char *name = reference;
    auto_json json_t *build = NULL;
    if (reference && image_kind_of(reference, &name) == IMAGE_TEMPLATE &&
        template_find_build(call, name, &build, &ignored) == 0 &&
        text_equal(get_text(build, "image_id"), id))
        return;
    bool snapshot = reference && image_kind_of(reference, &name) == IMAGE_SNAPSHOT;
    struct shelf shelf = shelf_of(call, snapshot ? HOME_SNAPSHOTS : HOME_IMAGES);
    if (id && reference && shelf_read(shelf, snapshot ? name : reference, &entry, &ignored) < 0 &&
        take_ptr(&shelf.realm))
        BEST_EFFORT(shelf_read(shelf, reference, &entry, &ignored));
    if (id && !text_equal(get_text(entry, "id"), id) &&
        records_each(call->manager, has_stack, (void *)id, &ignored) == 0)
        BEST_EFFORT(storage_collect(call, COLLECT_GARBAGE, NULL, NULL, &ignored));
}

void storage_release_record(struct manager *manager, const struct record *record)
{
    struct cloche_error ignored;
    const json_t *spec = get_member(record->fields, "spec");
    struct call call = { manager, NULL, -1, .realm = get_text(record->fields, "realm") };
    volumes_release(&call, spec);
    if (*upload_find(manager, get_text(spec, "workspace")).text)
        BEST_EFFORT(storage_collect(&call, COLLECT_GARBAGE, NULL, NULL, &ignored));
    else
        storage_release(&call, get_text(record->fields, "image_id"), get_text(spec, "image"));
}
