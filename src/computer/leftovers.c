/* What is left of computers: those whose holder has gone, and the files of those that are no more.
 * A computer's note is written before its files and deleted after them. */
#include "base/fd.h"
#include "computer/internal.h"
#include "manager/fleet.h"

static bool is_id(const char *text)
{
    return text && strspn(text, "0123456789abcdef") == COMPUTER_ID_LENGTH;
}

static bool has_no_note(struct manager *manager, const char *kind, const char *key)
{
    auto_json json_t *note = NULL;
    struct cloche_error ignored;
    return note_read(manager, kind, key, &note, &ignored) == -ENOENT;
}

static bool is_abandoned(struct manager *manager, const json_t *note)
{
    const char *lease = get_text(get_member(note, "labels"), COMPUTER_LEASE_LABEL);
    const char *lock = get_text(get_member(note, "labels"), COMPUTER_LOCK_LABEL);
    auto_close int lock_fd = is_id(lock) ? lock_take(manager, lock) : -1;
    return lock_fd >= 0 || (lease && has_no_note(manager, KIND_LEASE, lease));
}

/* With no list of leaks, it removes them. */
static int find_abandoned(struct manager *manager, json_t *leaks, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(manager, KIND_COMPUTER, &all, err);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *note = json_array_get(all, i);
        if (!fleet_is_here(manager, note) || !is_abandoned(manager, note))
            continue;
        auto_json json_t *key = json_pack("{s:O}", "computer", get_member(note, "id"));
        auto_json json_t *removed = NULL;
        struct cloche_error error;
        int done = leaks ? leak_add(leaks, "computer", get_text(note, "id"),
                                    "its client has gone; 'cloche gc' removes it", &error)
                   : key ? task_computer_remove(&(struct call){ manager, "gc", -1 }, NULL, key,
                                                &removed, &error)
                         : error_oom(&error);
        if (done < 0 && !error_is(&error, "computer_not_found")) {
            *err = error;
            r = done;
        }
    }
    return r;
}

int computers_remove_abandoned(struct manager *manager, struct cloche_error *err)
{
    return find_abandoned(manager, NULL, err);
}

static int remove_volume(struct manager *manager, const char *stored, const char *name,
                         struct cloche_error *err)
{
    char owner[MAX_OWNER_BYTES + 1];
    snprintf(owner, sizeof(owner), "%.*s", (int)strcspn(stored, REALM_MARK), stored);
    auto_json json_t *key = json_pack("{s:s}", "name", name);
    auto_json json_t *removed = NULL;
    struct call call = { manager, "gc", -1, .realm = name == stored ? NULL : owner };
    return key ? task_volume_remove(&call, NULL, key, &removed, err) : error_oom(err);
}

static int audit_folder(struct manager *manager, bool volumes, bool collect, json_t *leaks,
                        struct cloche_error *err)
{
    auto_dir DIR *dir = dir_list(manager_home_fd(manager), volumes ? HOME_VOLUMES : HOME_SIGN_INS);
    int r = dir || errno == ENOENT ? 0 : error_errno(err, "list what computers have stored");
    for (struct dirent *entry = NULL; r == 0 && dir && (entry = dir_next(dir));) {
        const char *stored = entry->d_name;
        const char *name = strstr(stored, REALM_MARK) ? strstr(stored, REALM_MARK) + 1 : stored;
        const char *rest = volumes ? text_after(name, OWN_VOLUME_PREFIX) : stored;
        char id[COMPUTER_ID_LENGTH + 1];
        if (!is_id(rest) || rest[COMPUTER_ID_LENGTH] != (volumes ? '\0' : '.'))
            continue;
        snprintf(id, sizeof(id), "%.*s", COMPUTER_ID_LENGTH, rest);
        if (!has_no_note(manager, KIND_COMPUTER, id) || faccessat(dirfd(dir), stored, F_OK, 0) < 0)
            continue;
        struct cloche_error why;
        int left = !collect
                       ? error_say(&why, -EEXIST, "no computer owns it; 'cloche gc' removes it")
                   : volumes ? remove_volume(manager, stored, name, &why)
                   : unlinkat(dirfd(dir), stored, 0) < 0 ? error_errno(&why, "erase it")
                                                         : 0;
        if (left < 0 && left != -ENOENT)
            r = leak_add(leaks, volumes ? "volume" : "sign-ins", stored, why.message, err);
    }
    return r;
}

int computers_audit(struct manager *manager, bool collect, json_t *leaks, struct cloche_error *err)
{
    struct cloche_error error;
    if (!manager_home(manager) || store_require_notes(manager, &error) < 0)
        return 0;
    /* One computer that is stuck must not keep the rest from being cleared up. */
    if ((find_abandoned(manager, collect ? NULL : leaks, &error) < 0 ||
         (collect && computers_tend(manager, &error) < 0)) &&
        leak_add(leaks, "computer", "unfinished", error.message, err) < 0)
        return negative(err->code);
    int r = audit_folder(manager, true, collect, leaks, err);
    return r < 0 ? r : audit_folder(manager, false, collect, leaks, err);
}
