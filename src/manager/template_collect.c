/* Reclaiming what builds leave. A build keeps its steps and its archives while it runs, while it
 * has a tag, and while it is its template's last, so that one that failed can go on from there. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/templates.h"

static int mark(const json_t *template, json_t *kept)
{
    bool is_last = true;
    int r = 0;
    size_t i = 0;
    json_t *build = NULL;
    json_array_foreach(get_member(template, "builds"), i, build) {
        char log[BUILD_ID_LENGTH + sizeof(LOG_SUFFIX)];
        snprintf(log, sizeof(log), "%s" LOG_SUFFIX, get_text(build, "id"));
        r |= set_member(kept, log, json_true());
        if (is_last || !build_has_ended(build) || build_is_tagged(template, build))
            r |= json_object_update(kept, get_member(get_member(build, "own"), "keeps"));
        is_last &= !build_has_ended(build);
    }
    return r;
}

static int drop_steps(const struct manager *manager, const json_t *kept, struct cloche_error *err)
{
    auto_json json_t *steps = NULL;
    int r = shelf_list(manager->home_fd, HOME_STEPS, &steps, err);
    for (size_t i = 0; r == 0 && i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        struct shelf shelf = { manager->home_fd, HOME_STEPS, get_text(step, "owner") };
        if (!get_member(kept, qualify(shelf.realm, get_text(step, "name")).text))
            r = shelf_remove(shelf, get_text(step, "name"), err);
    }
    return r;
}

static void drop_files(int builds_fd, const json_t *kept)
{
    auto_dir DIR *dir = dir_list(builds_fd, ".");
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir));) {
        struct stat status;
        if (!get_member(kept, entry->d_name) &&
            (text_equal(strrchr(entry->d_name, '.'), LOG_SUFFIX) ||
             (fstatat(builds_fd, entry->d_name, &status, 0) == 0 &&
              clock_wall_ms() - status.st_mtime * 1000 > RESERVATION_MS)))
            unlinkat(builds_fd, entry->d_name, 0);
    }
}

int templates_prune(struct manager *manager, struct cloche_error *err)
{
    if (faccessat(manager->home_fd, HOME_BUILDS, F_OK, 0) < 0)
        return 0;
    auto_close int builds_fd = templates_lock(manager, err);
    auto_json json_t *all = NULL;
    auto_json json_t *kept = json_object();
    if (builds_fd < 0 || templates_read(manager, &all, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (mark(json_array_get(all, i), kept) < 0)
            return error_oom(err);
    drop_files(builds_fd, kept);
    return drop_steps(manager, kept, err);
}

int64_t templates_collect(const struct call *call)
{
    struct cloche_error ignored;
    int64_t freed_bytes = 0;
    if (templates_prune(call->manager, &ignored) == 0)
        BEST_EFFORT(storage_collect(call, COLLECT_GARBAGE, NULL, &freed_bytes, &ignored));
    return freed_bytes;
}
