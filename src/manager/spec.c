/* From a spec as it was asked for to one that means the same at every later start. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "manager/storage.h"
#include "model/setting.h"
#include "model/spec.h"

/* Stored without symlinks, so that a later start can refuse any that have appeared. */
static int resolve_source(const char *home, json_t *owner, const char *key, const char *field,
                          struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *source = pool_text(&pool, get_member(owner, key));
    char path[PATH_MAX];
    if (!source)
        return error_oom(err);
    if (!realpath(source, path))
        return error_invalid(err, field, "cannot mount '%s': %s; %s", source, strerror(errno),
                             errno == ENOENT ? "create it first, or correct the path"
                                             : "choose a path that you can reach");
    if (path_below(path, home))
        return error_invalid(err, field,
                             "cannot mount '%s': it is Cloche's own state; choose another folder",
                             source);
    struct stat status;
    bool workspace = text_equal(field, "workspace");
    if (workspace && (stat(path, &status) < 0 || !S_ISDIR(status.st_mode)))
        return error_invalid(
            err, field, "cannot use '%s' as a workspace: it is not a folder; give one", source);
    if (workspace && path_below(home, path))
        return error_invalid(err, field,
                             "cannot use '%s' as a workspace: it holds Cloche's own state, %s; "
                             "choose a folder further down, or move CLOCHE_HOME",
                             source, home);
    return set_member(owner, key, text_to_json(path)) < 0 ? error_oom(err) : 0;
}

int workspace_anchor_globs(json_t *globs, const char *folder)
{
    for (size_t i = 0; i < json_array_size(globs); i++) {
        const char *glob = json_string_value(json_array_get(globs, i));
        for (const char *end = glob; *glob == '/' && (end = strchr(end + 1, '/'));) {
            auto_free char *start = strndup(glob, (size_t)(end - glob));
            auto_free char *real = start ? realpath(start, NULL) : NULL;
            if (!text_equal(real, folder) || !end[strspn(end, "./")])
                continue;
            if (json_array_set_new(globs, i, json_sprintf(".%s", end)) < 0)
                return -ENOMEM;
            break;
        }
    }
    return 0;
}

static int anchor_excludes(json_t *spec)
{
    auto_pool struct pool pool = { 0 };
    const char *workspace = pool_text(&pool, get_member(spec, "workspace"));
    return pool.failed ? -ENOMEM
           : workspace ? workspace_anchor_globs(get_member(spec, "exclude"), workspace)
                       : 0;
}

static int resolve_workspace(const struct call *call, json_t *spec, struct cloche_error *err)
{
    const char *given = get_text(spec, "workspace");
    const char *upload = given && call->principal ? text_after(given, UPLOAD_PREFIX) : NULL;
    char path[PATH_MAX];
    if (!upload)
        return resolve_source(call->manager->site.home, spec, "workspace", "workspace", err);
    int r = upload_locate(call, upload, path, err);
    return r == 0 && set_member(spec, "workspace", text_to_json(path)) < 0 ? error_oom(err) : r;
}

/* Through no symlink, so that it lands where it was allowed to. What goes wrong shows when the
 * source is resolved. */
static void make_source(const char *home, const json_t *mount)
{
    auto_pool struct pool pool = { 0 };
    const char *source = pool_text(&pool, get_member(mount, "source"));
    char path[PATH_MAX];
    if (!source || *source != '/' || path_normalize(source, path, sizeof(path)) < 0 ||
        path_below(path, home))
        return;
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    auto_close int fd = open("/", flags);
    for (char *rest = path + 1; rest && fd >= 0;) {
        const char *name = strsep(&rest, "/");
        auto_close int parent_fd = take_fd(&fd);
        BEST_EFFORT(mkdirat(parent_fd, name, 0755));
        fd = openat(parent_fd, name, flags);
    }
}

static int resolve_bind(const char *home, json_t *mount, struct cloche_error *err)
{
    if (get_flag(mount, "create"))
        make_source(home, mount);
    json_object_del(mount, "create");
    return resolve_source(home, mount, "source", "mounts", err);
}

static int resolve_sources(const struct call *call, json_t *spec, struct cloche_error *err)
{
    const char *home = call->manager->site.home;
    int r = get_member(spec, "workspace") ? resolve_workspace(call, spec, err) : 0;
    if (r == 0 && anchor_excludes(spec) < 0)
        return error_oom(err);
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; r == 0 && i < json_array_size(mounts); i++)
        if (text_equal(get_text(json_array_get(mounts, i), "type"), "bind"))
            r = resolve_bind(home, json_array_get(mounts, i), err);
    return r;
}

static int apply_settings(json_t *spec, struct cloche_error *err)
{
    int64_t disk_bytes = 0;
    int r =
        get_member(spec, "disk_bytes") ? 0 : setting_read("CLOCHE_DEFAULT_DISK", &disk_bytes, err);
    if (r < 0 || disk_bytes == 0)
        return r;
    r = set_integer(spec, "disk_bytes", disk_bytes) < 0 ? error_oom(err)
                                                        : schema_check(spec_fields, spec, err);
    return r < 0 ? error_wrap(err, r, "CLOCHE_DEFAULT_DISK") : 0;
}

int workspace_inherit(json_t *spec, const json_t *image, struct cloche_error *err)
{
    const json_t *workspace = get_member(image, "workspace");
    json_t *path = get_member(workspace, "path");
    if (!workspace)
        return 0;
    auto_pool struct pool pool = { 0 };
    if (get_member(spec, "workspace") && !json_equal(get_member(spec, "workspace"), path))
        return error_invalid(
            err, "workspace",
            "the snapshot holds changes to the workspace '%s', and so cannot have another",
            pool_text(&pool, path));
    int r = json_object_set(spec, "workspace", path);
    const json_t *hidden = get_member(workspace, "exclude");
    for (size_t i = 0; i < json_array_size(hidden); i++) {
        json_t *own = member_or_new(spec, "exclude", json_array);
        size_t at = 0;
        while (at < json_array_size(own) &&
               !json_equal(json_array_get(own, at), json_array_get(hidden, i)))
            at++;
        r |= at < json_array_size(own) ? 0 : json_array_append(own, json_array_get(hidden, i));
    }
    return r < 0 ? error_oom(err) : 0;
}

/* Rounded up, so that no file that was written before counts as newer. */
json_t *workspace_birth(const json_t *spec, const json_t *image)
{
    const json_t *inherited = get_member(image, "workspace");
    if (inherited)
        return json_pack("{s:O,s:O}", "created_at", get_member(inherited, "created_at"), "inode",
                         get_member(inherited, "inode"));
    auto_pool struct pool pool = { 0 };
    const char *path = pool_text(&pool, get_member(spec, "workspace"));
    struct stat status = { 0 };
    if (path)
        stat(path, &status);
    return path ? json_pack("{s:o,s:I}", "created_at", time_to_json(clock_wall_ms() + 1), "inode",
                            (json_int_t)status.st_ino)
                : json_null();
}

/* Commands start in the project's folder, or else in the root. */
static int map_project(json_t *spec, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *root = pool_text(&pool, get_member(spec, "via_root"));
    const char *project = pool_text(&pool, get_member(spec, "project"));
    char path[PATH_MAX] = "";
    if (project && !realpath(project, path))
        return error_invalid(err, "project", "project: cannot use '%s': %s", project,
                             strerror(errno));
    auto_buffer struct buffer joined = { 0 };
    buffer_add_format(&joined, "%s/%s", root ? root : DEFAULT_WORKDIR, path_last(path));
    char workdir[PATH_MAX];
    if (pool.failed || !buffer_text(&joined))
        return error_oom(err);
    if (path_normalize(buffer_text(&joined), workdir, sizeof(workdir)) < 0)
        return error_invalid(err, "via_root", "via_root: it is too long, or holds '..'");
    auto_json json_t *defaults = json_pack("{s:o}", "workdir", text_to_json(workdir));
    return (project && set_member(spec, "project", text_to_json(path)) < 0) ||
                   json_object_update_missing(spec, defaults) < 0
               ? error_oom(err)
               : 0;
}

static int settle_elsewhere(const struct provider *provider, json_t *spec, json_t **image,
                            struct cloche_error *err)
{
    if (provider_admit_spec(provider, spec, err) < 0 || spec_check(spec, err) < 0 ||
        (get_member(spec, "via") && map_project(spec, err) < 0))
        return negative(err->code);
    *image = image_of_nothing();
    return *image ? 0 : error_oom(err);
}

int spec_settle(const struct provider *provider, json_t *spec, struct work *work, json_t *warnings,
                json_t **image, struct cloche_error *err)
{
    if (!provider->local)
        return settle_elsewhere(provider, spec, image, err);
    auto_pool struct pool pool = { 0 };
    const char *reference = pool_text(&pool, get_member(spec, "image"));
    if (provider_admit_spec(provider, spec, err) < 0)
        return negative(err->code);
    if (!reference)
        return error_invalid(err, "image", "image: is required");
    /* What is wrong anyway is said before a long pull. A snapshot may yet bring a workspace. */
    bool snapshot = image_kind_of(reference, NULL) == IMAGE_SNAPSHOT;
    if (apply_settings(spec, err) < 0 || (!snapshot && spec_check(spec, err) < 0) ||
        resolve_sources(work->call, spec, err) < 0 ||
        (!*image && image_resolve(spec, work, warnings, image, err) < 0) ||
        workspace_inherit(spec, *image, err) < 0 ||
        memory_inherit(spec, *image, true, warnings, err) < 0 ||
        (snapshot && spec_check(spec, err) < 0))
        return negative(err->code);
    bool in_workspace = get_member(spec, "workspace") && !get_member(*image, "workspace");
    auto_json json_t *defaults =
        json_pack("{s:O*,s:O*}", "user", get_member(*image, "user"), "workdir",
                  in_workspace ? NULL : get_member(*image, "workdir"));
    return json_object_update_missing(spec, defaults) < 0 ? error_oom(err) : 0;
}

int command_complete(const json_t *spec, const json_t *image, json_t *command)
{
    if (!command || get_member(command, "script"))
        return 0;
    json_t *own = get_member(spec, "entrypoint");
    json_t *entrypoint = own ? own : get_member(image, "entrypoint");
    json_t *rest = get_member(command, "argv") ? get_member(command, "argv")
                   : own                       ? NULL
                                               : get_member(image, "cmd");
    auto_json json_t *argv = json_array();
    if (!argv || (entrypoint && json_array_extend(argv, entrypoint) < 0) ||
        (rest && json_array_extend(argv, rest) < 0))
        return -ENOMEM;
    return json_array_size(argv) ? set_member(command, "argv", take_ptr(&argv)) : 0;
}
