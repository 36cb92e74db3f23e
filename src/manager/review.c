/* Reviewing what a sandbox has changed, and keeping it. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "manager/storage.h"
#include "model/spec.h"

#define MAX_PATCH_BYTES (512 * MIB)
#define MAX_BUNDLE_BYTES (8 * GIB)
enum { BUNDLE_TIMEOUT_MS = 30 * 60 * 1000, NO_COMMITS = 3 };

/* The sandbox's repository can run any program, so it is only ever read inside another sandbox. */
static const char bundle_script[] =
    "command -v git >/dev/null || { echo 'git is not under /usr' >&2; exit 1; }\n"
    "cat >/tmp/known\n"
    "git() { command git --git-dir=.git \"$@\"; }\n"
    "git rev-parse --git-dir >/dev/null || exit 3\n"
    "set -- --ignore-missing --branches HEAD refs/stash --stdin\n"
    "new=$(git rev-list --max-count=1 \"$@\" </tmp/known) || exit\n"
    "[ -n \"$new\" ] || exit 3\n"
    "git bundle create --quiet - \"$@\" </tmp/known";

static const char *workspace_of(const struct record *record, struct pool *pool)
{
    return pool_text(pool, get_member(get_member(record->fields, "spec"), "workspace"));
}

/* As the changes are shown: from the top of the workspace, or else absolute. */
static int add_path(json_t *paths, const char *given, const char *workspace,
                    struct cloche_error *err)
{
    char whole[PATH_MAX];
    char normal[PATH_MAX];
    if (text_format(whole, sizeof(whole), "/%s", given) < 0 ||
        path_normalize(whole, normal, sizeof(normal)) < 0)
        return error_invalid(err, "paths",
                             "'%s' holds '..'; give the path as 'cloche diff' shows it", given);
    const char *path = !workspace                      ? normal + text_equal(normal, "/")
                       : *given != '/'                 ? normal + 1
                       : path_below(normal, workspace) ? path_below(normal, workspace)
                                                       : path_below(normal, DEFAULT_WORKDIR);
    if (!path)
        return error_invalid(
            err, "paths", "'%s' is outside the workspace; give the path as 'cloche diff' shows it",
            given);
    return add_item(paths, text_to_json(path)) < 0 ? error_oom(err) : 0;
}

static int add_paths(json_t *terms, const struct record *record, const json_t *args,
                     struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *workspace = get_flag(terms, "whole_root") ? NULL : workspace_of(record, &pool);
    const json_t *paths = get_member(args, "paths");
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(paths); i++) {
        const char *given = pool_text(&pool, json_array_get(paths, i));
        r = given ? add_path(member_or_new(terms, "paths", json_array), given, workspace, err)
                  : error_oom(err);
    }
    /* Mount points are no work of the sandbox's. */
    struct spec_mount mounts[MAX_MOUNTS];
    size_t count =
        mounts_read(get_member(get_member(record->fields, "spec"), "mounts"), &pool, mounts);
    json_t *skipped = member_or_new(terms, "skipped", json_array);
    for (size_t i = 0; !pool.failed && i <= count; i++) {
        const char *target = i < count ? mounts[i].target : GUEST_FOLDER;
        target = workspace ? path_below(target, DEFAULT_WORKDIR) : target;
        pool.failed = target && add_item(skipped, text_to_json(target)) < 0;
    }
    return r == 0 && pool.failed ? error_oom(err) : r;
}

static int review(const struct work *work, struct record *record, const json_t *args,
                  struct errand errand, json_t **out, struct cloche_error *err)
{
    static const char *const passed[] = { "patch",        "ignored",    "force",
                                          "only_commits", "whole_root", NULL };
    auto_loan struct loan loan = NO_LOAN;
    if (disk_borrow(work, record, "if-possible", false, &loan, err) < 0)
        return negative(err->code);
    if (copy_members(loan.terms, args, passed) < 0 ||
        (!get_member(get_member(record->fields, "spec"), "workspace") &&
         set_member(loan.terms, "whole_root", json_true()) < 0))
        return error_oom(err);
    const char *workspace = get_text(get_member(record->fields, "spec"), "workspace");
    bool foreign = work->call->principal || *upload_find(work->call->manager, workspace).text;
    if (set_member(loan.terms, "foreign_repository", json_boolean(foreign)) < 0)
        return error_oom(err);
    int r = add_paths(loan.terms, record, args, err);
    errand.args = r < 0 ? NULL : json_incref(loan.terms);
    errand.loan = &loan;
    return r < 0 ? r : work_run(work, errand, out, err);
}

MANAGER_TASK(task_diff)
{
    auto_work struct work work = NO_WORK;
    auto_json json_t *items = json_array();
    auto_json json_t *result = NULL;
    auto_close int patch_fd = memfd_create("patch", MFD_CLOEXEC);
    if (patch_fd < 0)
        return error_errno(err, "make room for a patch");
    if (disk_check_able(call, record, args, err) < 0 || work_open(call, &work, err) < 0 ||
        review(&work, record, args,
               (struct errand){ DISK_PROGRAM, "diff", .file_fd = patch_fd, .items = items },
               &result, err) < 0)
        return negative(err->code);
    auto_buffer struct buffer patch = { 0 };
    int r = lseek(patch_fd, 0, SEEK_SET) < 0 ? negative(-errno)
                                             : read_all(patch_fd, MAX_PATCH_BYTES, &patch);
    if (r < 0)
        return error_set(err, r, "read the patch");
    if (json_object_set(result, "items", items) < 0 ||
        (get_flag(args, "patch") && set_bytes(result, "patch", patch.data, patch.size) < 0))
        return error_oom(err);
    *out = take_ptr(&result);
    return 0;
}

/* Returns the exit code. */
static int drain_bundle(const struct call *call, struct stream *stream, int bundle_fd,
                        struct cloche_error *err)
{
    auto_buffer struct buffer said = { 0 };
    uint64_t size = 0;
    for (struct event event;;) {
        int r = stream_next(stream, &event, call->cancel_fd, NO_DEADLINE, err);
        if (r < 0)
            return r;
        int code = event.kind == EVENT_END ? (int)get_integer(event.json, "exit_code", 1) : 0;
        if (event.kind == EVENT_END && (code == 0 || code == NO_COMMITS))
            return code;
        if (event.kind == EVENT_END)
            return error_say(err, -EIO, "git cannot read the sandbox's repository: %.400s",
                             get_text(event.json, "message") ? get_text(event.json, "message")
                             : buffer_text(&said)            ? (char *)said.data
                                                             : "");
        if (event.kind == EVENT_DATA && event.chunk.source == SOURCE_STDERR && said.size < KIB)
            buffer_add(&said, event.chunk.data, event.chunk.size);
        if (event.kind != EVENT_DATA || event.chunk.source != SOURCE_STDOUT)
            continue;
        size += event.chunk.size;
        r = size > MAX_BUNDLE_BYTES ? -EFBIG
                                    : write_all(bundle_fd, event.chunk.data, event.chunk.size);
        if (r < 0)
            return error_set(err, r, "write the bundle");
    }
}

/* Returns 0 with a bundle of what the host does not know, or NO_COMMITS. */
static int make_bundle(const struct work *work, struct record *record, json_t *known, int bundle_fd,
                       json_t **made, struct cloche_error *err)
{
    struct call own = call_of_our_own(work->call);
    const struct call *call = &own;
    struct manager *manager = call->manager;
    auto_json json_t *image = NULL;
    if (disk_capture(work, record, (struct capture){ ".git" }, made, err) < 0 ||
        image_of_id(manager->site.home, manager->home_fd, get_text(*made, "id"), &image, err) < 0)
        return negative(err->code);
    const json_t *workspace = get_member(image, "workspace");
    auto_json json_t *spec =
        json_pack("{s:s,s:s,s:b,s:s,s:{s:s},s:O,s:o}", "image", "host", "provider", "native",
                  "ephemeral", true, "security", "restricted", "network", "mode", "none",
                  "workspace", get_member(workspace, "path"), "user",
                  json_sprintf("%d:%d", (int)get_integer(workspace, "uid", 0),
                               (int)get_integer(workspace, "gid", 0)));
    if (workspace_inherit(spec, image, err) < 0)
        return negative(err->code);
    auto_json json_t *command =
        json_pack("{s:s,s:O*,s:i,s:b}", "script", bundle_script, "stdin", known, "timeout_ms",
                  BUNDLE_TIMEOUT_MS, "foreground", true);
    auto_record struct record reader = { 0 };
    auto_stream struct stream *stream = NULL;
    int r = spec && command
                ? manager_create(call, &(struct creation){ spec, command, &stream, .image = image },
                                 &reader, err)
                : error_oom(err);
    if (r < 0)
        return r;
    r = drain_bundle(call, stream, bundle_fd, err);
    stream_close(take_ptr(&stream));
    struct cloche_error ignored;
    BEST_EFFORT(
        manager_remove(call, &reader, &(struct order){ "finished", .force = true }, &ignored));
    return r;
}

static int save_bundle(const struct call *call, int bundle_fd, const json_t *path, json_t *result,
                       struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *name = pool_text(&pool, path);
    auto_close int fd = call->archive_fd ? or_errno(fcntl(call->archive_fd, F_DUPFD_CLOEXEC, 0))
                        : name
                            ? or_errno(open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666))
                            : -ENOMEM;
    ssize_t r = LESSER(fd, 0);
    for (off_t at = 0; r >= 0 && (r = sendfile(fd, bundle_fd, &at, GIB)) > 0;)
        continue;
    if (r < 0)
        return error_set(err, fd < 0 ? fd : -errno, "write '%s'", name);
    return json_object_set(result, "bundle", (json_t *)path) < 0 ? error_oom(err) : 0;
}

static int bring_commits(struct work *work, struct record *record, const json_t *args,
                         json_t *result, struct cloche_error *err)
{
    /* git may run as the workspace's owner, and opens this anew. */
    auto_close int bundle_fd = openat(work->lease.fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (bundle_fd < 0 || fchmod(bundle_fd, 0644) < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    auto_json json_t *made = NULL;
    json_t *branches = NULL;
    int r = make_bundle(work, record, get_member(result, "known"), bundle_fd, &made, err);
    const char *name = get_text(record->fields, "name");
    json_t *branch = get_member(args, "branch");
    if (r == 0 && get_member(args, "bundle"))
        r = save_bundle(work->call, bundle_fd, get_member(args, "bundle"), result, err);
    else if (r == 0)
        r = work_run(
            work,
            (struct errand){
                DISK_PROGRAM, "fetch",
                json_pack("{s:{s:{s:O}},s:o}", "image", "workspace", "path",
                          get_member(get_member(record->fields, "spec"), "workspace"), "branch",
                          branch ? json_incref(branch)
                                 : json_sprintf("cloche/%s", name ? name : record->id)),
                .file_fd = bundle_fd },
            &branches, err);
    if (branches)
        set_member(result, "branches", branches);
    work_close(work);
    storage_release(work->call, get_text(made, "id"), NULL);
    return LESSER(r, 0);
}

MANAGER_TASK(task_apply)
{
    if (disk_check_able(call, record, args, err) < 0)
        return negative(err->code);
    if (!get_member(get_member(record->fields, "spec"), "workspace"))
        return error_invalid(
            err, "sandbox",
            "the sandbox has no workspace to apply changes to; 'cloche cp' copies files out");
    if (grants_check_output(call, args, "bundle", err) < 0 ||
        grants_check_workspace(call, get_member(get_member(record->fields, "spec"), "workspace"),
                               get_flag(args, "only_commits") ? FOLDER_READ : FOLDER_WRITE,
                               err) < 0)
        return negative(err->code);
    auto_work struct work work = NO_WORK;
    auto_json json_t *items = json_array();
    auto_json json_t *result = NULL;
    if (work_open(call, &work, err) < 0 ||
        review(&work, record, args, (struct errand){ DISK_PROGRAM, "apply", .items = items },
               &result, err) < 0)
        return negative(err->code);
    int r = json_object_set(result, "items", items) | set_member(result, "branches", json_array());
    bool wanted = get_flag(result, "git_changed") &&
                  (json_array_size(get_member(args, "paths")) == 0 || get_member(args, "bundle"));
    bool possible = get_member(result, "known") || get_member(args, "bundle");
    if (wanted && !possible)
        r |= add_item(member_or_new(result, "warnings", json_array),
                      json_string("the sandbox has a repository, and the host's folder is not the "
                                  "top of one; take its commits with --bundle FILE"));
    if (r < 0)
        return error_oom(err);
    if (wanted && possible && bring_commits(&work, record, args, result, err) < 0)
        return json_array_size(items)
                   ? error_wrap(err, err->code, "the files were applied, but not the commits")
                   : negative(err->code);
    json_object_del(result, "known");
    *out = take_ptr(&result);
    return 0;
}

/* If in doubt, it is kept. */
int manager_settle_run(const struct call *call, struct record *record, struct cloche_error *err)
{
    if (record->state >= STATE_REMOVING)
        return 0;
    auto_work struct work work = NO_WORK;
    auto_json json_t *changed = NULL;
    if (work_open(call, &work, err) == 0)
        BEST_EFFORT(
            review(&work, record, NULL, (struct errand){ DISK_PROGRAM, "changed" }, &changed, err));
    if (json_is_false(changed))
        return manager_remove(call, record, &(struct order){ "finished", .force = true }, err);
    record->fleeting = false;
    int r = 0;
    while ((r = record_move(call->manager, record, record->state, NULL, err)) == -ESTALE &&
           (r = record_reload(call->manager, record, err)) == 0)
        continue;
    return r < 0 ? r : 1;
}
