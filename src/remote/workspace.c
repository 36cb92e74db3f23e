/* A workspace on the caller's disk. A copy goes to the server, and changes come back as a patch,
 * which git applies: it refuses one that no longer fits, or that leads through a symlink or into
 * .git. */
#include <fnmatch.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "files/files.h"
#include "model/home.h"
#include "model/spec.h"
#include "provider/entry.h"
#include "remote/remote.h"

/* "INODE PATH", so that no other folder, and no other machine's, is taken for it. */
#define ORIGIN_LABEL "cloche.workspace"

struct sender {
    struct walk walk;
    struct sink sink;
    const json_t *excluded;
    int fd;
};

static int write_frame(const struct sender *self, uint32_t type, const void *data, size_t size,
                       struct cloche_error *err)
{
    auto_buffer struct buffer frame = { 0 };
    frame_encode(type, &(struct iovec){ (void *)data, size }, 1, &frame);
    int r = frame.failed ? -ENOMEM : write_all(self->fd, frame.data, frame.size);
    return r < 0 ? error_set(err, r, "write the workspace to TMPDIR") : 0;
}

static int write_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct sender *self = CONTAINER_OF(sink, struct sender, sink);
    struct file_entry placed = *entry;
    placed.path = self->walk.path;
    auto_json json_t *json = entry_to_json(&placed);
    auto_buffer struct buffer text = { 0 };
    json_write(json, &text);
    return text.failed ? error_oom(err) : write_frame(self, RPC_ITEM, text.data, text.size, err);
}

static int write_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return write_frame(CONTAINER_OF(sink, struct sender, sink), REMOTE_INPUT, data, size, err);
}

/* What is excluded is not even read. */
static int visit(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                 struct cloche_error *err)
{
    struct sender *self = CONTAINER_OF(walk, struct sender, walk);
    for (size_t i = 0; walk->depth && i < json_array_size(self->excluded); i++)
        if (glob_matches(json_string_value(json_array_get(self->excluded, i)), walk->path))
            return WALK_SKIP;
    if (!S_ISDIR(status->st_mode))
        return tree_pack(dir_fd, name, walk->path, &self->sink, err);
    struct file_entry entry;
    entry_from_status(dir_fd, name, status, (char[PATH_MAX]){ "" }, &entry);
    return write_entry(&self->sink, &entry, err);
}

static json_t *origin_of(const char *path)
{
    struct stat status;
    return stat(path, &status) < 0
               ? NULL
               : json_sprintf("%llu %s", (unsigned long long)status.st_ino, path);
}

int workspace_send(struct task *task, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *given = pool_text(&pool, get_member(task->args, "workspace"));
    char path[PATH_MAX];
    if (!given || text_after(given, UPLOAD_PREFIX))
        return 0;
    auto_close int top_fd =
        realpath(given, path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (top_fd < 0) {
        error_errno(err, "workspace: '%s'", given);
        return negative(error_blame(err, "workspace"));
    }
    if (workspace_anchor_globs(get_member(task->args, "exclude"), path) < 0)
        return error_oom(err);
    auto_close int fd = scratch_open(err);
    struct sender sender = {
        { visit, given }, { write_entry, write_data }, get_member(task->args, "exclude"), fd
    };
    auto_json json_t *none = json_object();
    auto_json json_t *upload = NULL;
    struct trip trip = trip_for(task->line, ops_find("workspace.upload"), none, task->cancel_fd);
    trip.body_type = FRAMES_TYPE;
    trip.body_fd = fd;
    if (fd < 0 || walk_tree(&sender.walk, AT_FDCWD, path, err) < 0 ||
        write_frame(&sender, REMOTE_END_INPUT, NULL, 0, err) < 0 ||
        trip_call(&trip, &upload, err) < 0)
        return negative(err->code);
    if (set_member(member_or_new(task->args, "labels", json_object), ORIGIN_LABEL,
                   origin_of(path)) < 0)
        return error_invalid(err, "workspace", "workspace: a server needs its path to be UTF-8");
    return json_object_set(task->args, "workspace", get_member(upload, "workspace")) < 0
               ? error_oom(err)
               : 0;
}

/* No patch can hold an empty folder. */
static int apply_folders(const char *folder, const json_t *changes, struct cloche_error *err)
{
    auto_close int top_fd = dir_open(AT_FDCWD, folder);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        auto_buffer struct buffer bytes = { 0 };
        if (!text_equal(get_text(change, "type"), "directory") ||
            get_bytes(change, "path", &bytes) < 0 || !buffer_text(&bytes))
            continue;
        const char *path = (char *)bytes.data;
        char enclosed[PATH_MAX];
        if (text_format(enclosed, sizeof(enclosed), "/%s/", path) < 0 ||
            strcasestr(enclosed, "/.git/") || strstr(enclosed, "/../"))
            continue;
        bool deleted = text_equal(get_text(change, "change"), "deleted");
        auto_close int fd = open_parent_beneath(top_fd, path, deleted ? 0 : 0777);
        if (deleted) /* unless the caller has put something in it */
            unlinkat(fd, path_last(path), AT_REMOVEDIR);
        int r = deleted ? 0 : fd < 0 ? fd : dir_make(fd, path_last(path), 0777);
        if (r < 0)
            return error_set(err, r, "make the folder '%s'", path);
    }
    return 0;
}

static int apply_files(struct task *task, const char *folder, struct cloche_error *err)
{
    auto_json json_t *diff = NULL;
    auto_buffer struct buffer patch = { 0 };
    json_t *args = schema_select(ops_find("sandbox.diff")->fields, task->args);
    set_member(args, "patch", json_true());
    if (line_call(task->line, task->cancel_fd, "sandbox.diff", args, &diff, err) < 0)
        return negative(err->code);
    auto_close int fd = scratch_open(err);
    int r = fd < 0 ? fd : get_bytes(diff, "patch", &patch);
    if (r < 0 || (r = write_all(fd, patch.data, patch.size)) < 0)
        return fd < 0 ? fd : error_set(err, r, "write the patch to TMPDIR");
    if (patch.size == 0 ||
        GIT(folder, err, "apply", "--whitespace=nowarn", path_for_child(fd).text) == 0)
        return apply_folders(folder, get_member(diff, "items"), err);
    /* An earlier apply may have got this far and no further. */
    struct cloche_error why = *err;
    if (GIT(folder, err, "apply", "--reverse", "--check", path_for_child(fd).text) == 0)
        return apply_folders(folder, get_member(diff, "items"), err);
    return error_typed(err, -EBUSY, "conflict",
                       "nothing was applied; 'cloche cp' copies a file over yours: %s",
                       why.message);
}

static int bring_commits(struct task *task, const char *folder, const json_t *sandbox,
                         json_t *result, struct cloche_error *err)
{
    char path[PATH_MAX];
    if (text_format(path, sizeof(path), "%s/.git", folder) < 0 || access(path, F_OK) < 0)
        return add_item(member_or_new(result, "warnings", json_array),
                        json_string("the sandbox has a repository, and your folder is not the top "
                                    "of one; take its commits with --bundle FILE")) < 0
                   ? error_oom(err)
                   : 0;
    auto_close int fd = scratch_open(err);
    auto_json json_t *args = json_pack("{s:O,s:b,s:s}", "sandbox", get_member(sandbox, "id"),
                                       "only_commits", true, "bundle", "-");
    auto_json json_t *bundled = NULL;
    if (fd < 0 || archive_receive(task, args, fd, &bundled, err) < 0)
        return negative(err->code);
    const char *name =
        get_text(sandbox, "name") ? get_text(sandbox, "name") : get_text(sandbox, "id");
    auto_json json_t *branch = get_member(task->args, "branch")
                                   ? json_incref(get_member(task->args, "branch"))
                                   : json_sprintf("cloche/%s", name);
    return get_member(bundled, "bundle")
               ? commits_fetch(folder, json_string_value(branch), fd, result, err)
               : 0;
}

/* The server's copy gets the same changes, so that the next diff starts from them. */
static int apply_here(struct task *task, const char *folder, const json_t *sandbox, json_t **out,
                      struct cloche_error *err)
{
    if (!get_flag(task->args, "only_commits") && apply_files(task, folder, err) < 0)
        return negative(err->code);
    if (get_member(task->args, "bundle"))
        return archive_save(task, "bundle", out, err);
    if (task_call(task, out, err) < 0)
        return negative(err->code);
    json_object_del(*out, "warnings");
    return get_flag(*out, "git_changed") && !json_array_size(get_member(task->args, "paths"))
               ? bring_commits(task, folder, sandbox, *out, err)
               : 0;
}

static const char *origin_label(const json_t *sandbox)
{
    const char *origin = get_text(get_member(sandbox, "labels"), ORIGIN_LABEL);
    return origin && strchr(origin, '/') ? origin : NULL;
}

/* A path may start with the folder's own, which the server does not know. */
static int read_sandbox(struct task *task, json_t **out, struct cloche_error *err)
{
    json_t *key = json_pack("{s:O}", "sandbox", get_member(task->args, "sandbox"));
    if (line_call(task->line, task->cancel_fd, "sandbox.get", key, out, err) < 0)
        return negative(err->code);
    const char *origin = get_flag(task->args, "whole_root") ? NULL : origin_label(*out);
    json_t *paths = get_member(task->args, "paths");
    for (size_t i = 0; origin && i < json_array_size(paths); i++) {
        auto_pool struct pool pool = { 0 };
        const char *path = pool_text(&pool, json_array_get(paths, i));
        const char *below = path && *path == '/' ? path_below(path, strchr(origin, '/')) : NULL;
        if (below && json_array_set_new(paths, i, text_to_json(*below ? below : ".")) < 0)
            return error_oom(err);
    }
    return 0;
}

int workspace_diff(struct task *task, json_t **out, struct cloche_error *err)
{
    auto_json json_t *sandbox = NULL;
    int r = get_member(task->args, "paths") ? read_sandbox(task, &sandbox, err) : 0;
    return r < 0 ? r : task_call(task, out, err);
}

/* To apply there would change the server's copy, and nothing of the caller's. */
static bool is_upload(const json_t *sandbox)
{
    const char *path = get_text(get_member(sandbox, "spec"), "workspace");
    return path && fnmatch("*/" HOME_UPLOADS "/*/" PART_ROOT, path, 0) == 0;
}

int workspace_apply(struct task *task, json_t **out, struct cloche_error *err)
{
    auto_json json_t *key = json_pack("{s:O}", "sandbox", get_member(task->args, "sandbox"));
    auto_json json_t *sandbox = NULL;
    if (read_sandbox(task, &sandbox, err) < 0)
        return negative(err->code);
    const char *origin = origin_label(sandbox);
    if (!origin && is_upload(sandbox) &&
        !(get_flag(task->args, "only_commits") && get_member(task->args, "bundle")))
        return error_say(
            err, -EOPNOTSUPP,
            "the sandbox does not say which folder of yours its workspace came from; "
            "use 'cloche diff --patch' and 'git apply', or --only-commits --bundle FILE");
    if (!origin)
        return get_member(task->args, "bundle") ? archive_save(task, "bundle", out, err)
                                                : task_call(task, out, err);
    const char *folder = strchr(origin, '/');
    auto_json json_t *here = origin_of(folder);
    if (!text_equal(json_string_value(here), origin))
        return error_say(err, -ENOENT,
                         "its workspace came from '%s', which is not on this machine or has been "
                         "replaced; use 'cloche diff --patch'",
                         folder);
    if (get_flag(task->args, "force"))
        return error_say(
            err, -EOPNOTSUPP,
            "through a server, apply cannot force; 'cloche cp' copies a file over yours");
    /* So that both copies get the same. */
    struct cloche_error ignored;
    bool paused = text_equal(get_text(sandbox, "state"), "running") &&
                  line_call(task->line, -1, "sandbox.pause", json_incref(key), NULL, &ignored) == 0;
    int r = apply_here(task, folder, sandbox, out, err);
    if (paused)
        BEST_EFFORT(line_call(task->line, -1, "sandbox.resume", json_incref(key), NULL, &ignored));
    return r;
}
