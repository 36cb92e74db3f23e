/* The names of images and snapshots: a file each, whose time says when it was last used. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "image/catalog.h"
#include "model/realm.h"

#define DRAFT "entry"
enum { SPELLED_BYTES = 200 };

struct place {
    char path[32 + NAME_MAX];
    const char *file;
};

/* The hash tells apart the names that are spelled alike. */
static void locate(struct shelf shelf, const char *name, struct place *place)
{
    struct qualified prefix = qualify(shelf.realm, "");
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (int part = 0; part < 2; part++)
        for (const char *letter = part ? name : prefix.text; *letter; letter++)
            hash = (hash ^ (uint8_t)*letter) * UINT64_C(0x100000001b3);
    snprintf(place->path, sizeof(place->path), "%s/%.*s%.*s.%016" PRIx64, shelf.folder,
             MAX_OWNER_BYTES + 1, prefix.text, SPELLED_BYTES - (int)strlen(prefix.text), name,
             hash);
    char *file = place->path + strlen(shelf.folder) + 1;
    for (char *slash = file; (slash = strchr(slash, '/'));)
        *slash = '+';
    place->file = file;
}

static json_t *read_entry(int home_fd, const char *shelf, const char *file)
{
    auto_json json_t *entry = facts_read(home_fd, shelf, file, NULL);
    char path[PATH_MAX];
    struct stat status;
    if (!entry || text_format(path, sizeof(path), "%s/%s", shelf, file) < 0 ||
        fstatat(home_fd, path, &status, 0) < 0)
        return NULL;
    errno = EBADMSG;
    int64_t used_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
    return get_text(entry, "name") && get_text(entry, "id") &&
                   set_member(entry, "last_used_at", time_to_json(GREATER(used_ms, 1))) == 0
               ? take_ptr(&entry)
               : NULL;
}

int shelf_say_missing(const char *shelf, const char *name, struct cloche_error *err)
{
    if (text_equal(shelf, HOME_SNAPSHOTS))
        return error_typed(err, -ENOENT, "snapshot_not_found",
                           "there is no snapshot '%s'; 'cloche snapshot ls' lists them", name);
    return error_typed(err, -ENOENT, "image_not_found",
                       "there is no image '%s' here; 'cloche image ls' lists them", name);
}

int shelf_read(struct shelf shelf, const char *name, json_t **out, struct cloche_error *err)
{
    struct place place;
    locate(shelf, name, &place);
    auto_json json_t *entry = read_entry(shelf.home_fd, shelf.folder, place.file);
    if (!entry && errno != ENOENT)
        return error_errno(err, "read %s in CLOCHE_HOME", place.path);
    if (!text_equal(get_text(entry, "name"), name) ||
        !realm_equal(get_text(entry, "owner"), shelf.realm))
        return shelf_say_missing(shelf.folder, name, err);
    *out = take_ptr(&entry);
    return 0;
}

int shelf_by_last_use(const void *a, const void *b)
{
    return strcmp(get_text(*(json_t *const *)b, "last_used_at"),
                  get_text(*(json_t *const *)a, "last_used_at"));
}

int shelf_list(int home_fd, const char *folder, json_t **out, struct cloche_error *err)
{
    auto_json json_t *found = json_array();
    auto_buffer struct buffer order = { 0 };
    auto_dir DIR *dir = dir_list(home_fd, folder);
    if (!dir && errno != ENOENT)
        return error_errno(err, "list the %s in CLOCHE_HOME", folder);
    for (struct dirent *file = NULL; dir && (file = dir_next(dir));) {
        json_t *entry = read_entry(home_fd, folder, file->d_name);
        if (!entry && errno == ENOENT)
            continue;
        if (!entry) {
            error_errno(err, "read %s/%s in CLOCHE_HOME", folder, file->d_name);
            return error_advise(err, "restore it, or delete it");
        }
        buffer_add(&order, &entry, sizeof(entry));
        order.failed |= add_item(found, entry) < 0;
    }
    if (!found || order.failed)
        return error_oom(err);
    json_t **entries = (json_t **)(void *)order.data;
    if (entries)
        qsort(entries, json_array_size(found), sizeof(*entries), shelf_by_last_use);
    auto_json json_t *sorted = json_array();
    for (size_t i = 0; entries && i < json_array_size(found); i++)
        if (json_array_append(sorted, entries[i]) < 0)
            return error_oom(err);
    *out = take_ptr(&sorted);
    return *out ? 0 : error_oom(err);
}

int shelf_refuse(const char *name, struct cloche_error *err)
{
    error_say(err, -EEXIST, "a snapshot called '%s' exists; use --replace, or choose another name",
              name);
    return negative(error_blame(err, "name"));
}

int shelf_add(const struct lease *lease, struct shelf shelf, const json_t *entry, bool replace,
              struct cloche_error *err)
{
    const char *name = get_text(entry, "name");
    struct place place;
    locate(shelf, name, &place);
    int r = facts_write(lease->fd, DRAFT, entry);
    if (r == 0)
        r = or_errno(syncfs(lease->fd));
    if (r == 0)
        r = or_errno(renameat2(lease->fd, DRAFT, lease->home_fd, place.path,
                               replace ? 0 : RENAME_NOREPLACE));
    if (r == 0)
        r = path_sync(lease->home_fd, shelf.folder);
    if (r == -EEXIST)
        return shelf_refuse(name, err);
    return r < 0 ? error_set(err, r, "save '%s' in CLOCHE_HOME", name) : 0;
}

int shelf_remove(struct shelf shelf, const char *name, struct cloche_error *err)
{
    struct place place;
    locate(shelf, name, &place);
    /* Synced before its layers go, or a power cut could bring back a name without them. */
    int r = unlinkat(shelf.home_fd, place.path, 0) < 0 ? negative(-errno)
                                                       : path_sync(shelf.home_fd, shelf.folder);
    if (r == -ENOENT)
        return shelf_say_missing(shelf.folder, name, err);
    return r < 0 ? error_set(err, r, "remove '%s'", name) : 0;
}

void shelf_touch(struct shelf shelf, const char *name)
{
    struct place place;
    locate(shelf, name, &place);
    utimensat(shelf.home_fd, place.path, NULL, 0);
}
