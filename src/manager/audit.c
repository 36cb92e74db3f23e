/* Finding what is ours and has no owner, and collecting it. Looks only at this home's sandboxes. */
#include <fts.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"

/* Sets id and returns true if name starts with one. */
static bool read_id(const char *name, char id[SANDBOX_ID_LENGTH + 1])
{
    return name && strspn(name, "0123456789abcdef") == SANDBOX_ID_LENGTH &&
           text_format(id, SANDBOX_ID_LENGTH + 1, "%.*s", SANDBOX_ID_LENGTH, name) == 0;
}

int leak_add(json_t *leaks, const char *kind, const char *name, const char *message,
             struct cloche_error *err)
{
    char shown[1024];
    text_printable(shown, sizeof(shown), name, strlen(name));
    json_t *leak = json_pack("{s:s,s:s,s:s}", "kind", kind, "name", shown, "message", message);
    return add_item(leaks, leak) < 0 ? error_oom(err) : 0;
}

static int audit_entry(struct manager *manager, const char *name, bool collect, json_t *leaks,
                       struct cloche_error *err)
{
    char id[SANDBOX_ID_LENGTH + 1];
    if (!read_id(name, id))
        return leak_add(leaks, "folder", name, "Cloche did not make this; remove it", err);
    auto_close int lock_fd = lock_take(manager, id);
    if (lock_fd < 0 || faccessat(manager->site.sandboxes_fd, name, F_OK, 0) < 0)
        return 0;
    auto_record struct record record = { 0 };
    int r = WITH_STORE(manager, err, find, id, false, &record);
    if (r < 0 && r != -ENOENT)
        return r;
    if (r == 0 && fleet_is_here(manager, record.fields) &&
        (record.held || record.state != STATE_REMOVED))
        return 0;
    if (!collect)
        return leak_add(leaks, "folder", name, "no sandbox owns it; 'cloche gc' removes it", err);
    struct cloche_error error;
    struct target target = { &native_provider, &manager->site, "", -1, NO_DEADLINE };
    memcpy(target.id, id, sizeof(target.id));
    if (native_provider.release(&target, RELEASE_ALL, lock_fd, &error) < 0)
        return leak_add(leaks, "folder", name, error.message, err);
    return 0;
}

static int audit_folders(struct manager *manager, bool collect, json_t *leaks,
                         struct cloche_error *err)
{
    auto_dir DIR *dir = dir_list(manager->site.sandboxes_fd, ".");
    int r = dir ? 0 : error_errno(err, "list the sandboxes' folders");
    for (struct dirent *entry = NULL; r == 0 && (entry = dir_next(dir));)
        r = audit_entry(manager, entry->d_name, collect, leaks, err);
    return r;
}

/* Every process of a sandbox is in one of its cgroups, and its mounts go with its processes. */
static int audit_cgroups(struct manager *manager, json_t *leaks, struct cloche_error *err)
{
    int r = 0;
    FTS *walk = fts_open((char *[]){ "/sys/fs/cgroup", NULL },
                         FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    for (FTSENT *entry = NULL; r == 0 && walk && (entry = fts_read(walk));) {
        char id[SANDBOX_ID_LENGTH + 1];
        struct cloche_error ignored;
        if (entry->fts_info != FTS_D || !read_id(text_after(entry->fts_name, "cloche-"), id) ||
            strchr(entry->fts_name, '.'))
            continue;
        auto_record struct record record = { 0 };
        auto_close int lock_fd = lock_take(manager, id);
        if (lock_fd >= 0 && WITH_STORE(manager, &ignored, find, id, false, &record) == 0 &&
            !record.held && fleet_is_here(manager, record.fields) &&
            access(entry->fts_path, F_OK) == 0)
            r = leak_add(leaks, "cgroup", entry->fts_path, "its sandbox has ended; rmdir it", err);
    }
    if (walk)
        fts_close(walk);
    return r;
}

static int audit_home(struct manager *manager, bool collect, json_t *leaks,
                      struct cloche_error *err)
{
    int r = audit_folders(manager, collect, leaks, err);
    if (r < 0 || (r = audit_cgroups(manager, leaks, err)) < 0)
        return r;
    struct cloche_error error;
    if ((collect && manager->fleet && catalog_tend(manager, 0, &error) < 0) ||
        (collect && templates_prune(manager, &error) < 0) ||
        storage_collect(&(struct call){ manager, NULL, -1 }, COLLECT_GARBAGE, NULL, NULL, &error) <
            0)
        r = leak_add(leaks, "layers", HOME_LAYERS, error.message, err);
    if (collect)
        host_layer_prune(manager->site.home);
    return r;
}

int manager_audit(struct manager *manager, bool collect, json_t **out, struct cloche_error *err)
{
    auto_json json_t *leaks = json_array();
    int r = leaks ? records_sweep_all(manager, leaks, err) : error_oom(err);
    if (r == 0 && manager->site.home)
        r = audit_home(manager, collect, leaks, err);
    int purged = r == 0 && collect ? WITH_STORE(manager, err, purge) : r;
    if (purged < 0)
        return purged;
    *out = json_pack("{s:O,s:i}", "leaks", leaks, "purged_records", purged);
    return *out ? 0 : error_oom(err);
}
