/* Which changes a diff or an apply is about. */
#include "base/path.h"
#include "base/text.h"
#include "disk/disk.h"

static const char *path_at(struct job *job, size_t index)
{
    return pool_text(&job->pool, json_array_get(get_member(job->args, "paths"), index));
}

static void show(const struct review *review, const struct difference *item, struct buffer *out)
{
    out->size = 0;
    buffer_add_format(out, "%s%s", review->prefix, item->path);
}

/* The job's paths are normal, and spelled as the changes are shown; "" is all. */
void choice_mark(struct review *review, json_t *matched)
{
    struct job *job = review->job;
    size_t count = json_array_size(get_member(job->args, "paths"));
    auto_buffer struct buffer shown = { 0 };
    for (size_t i = 0; count == 0 && i < review->count; i++)
        review->items[i].chosen = review->items[i].kind && !review->items[i].ignored;
    for (size_t index = 0; index < count; index++) {
        const char *path = path_at(job, index);
        for (size_t i = 0; path && i < review->count; i++) {
            struct difference *item = &review->items[i];
            show(review, item, &shown);
            const char *rest = !buffer_text(&shown) || !item->kind ? NULL
                               : *path ? path_below((char *)shown.data, path)
                                       : item->path;
            /* To name an ignored file is to ask for it. */
            if (!rest || (item->ignored && *rest))
                continue;
            item->chosen = true;
            if (!item->implied)
                json_array_set(matched, index, json_true());
        }
    }
}

int choice_check(const struct job *job, const json_t *matched, struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(matched); i++) {
        auto_pool struct pool pool = { 0 };
        const char *path = pool_text(&pool, json_array_get(matched, i));
        if (path && *path)
            return error_invalid(
                err, "paths", "the sandbox has no change at '%s'%s", path,
                get_flag(job->args, "ignored") ? "" : ", or only ignored ones (--ignored)");
    }
    return 0;
}

static int find_git_folder(struct review *review, const struct git *git, struct cloche_error *err)
{
    struct job *job = review->job;
    struct stat status;
    if (!*git->git_dir || (lstat(git->git_dir, &status) == 0 && S_ISDIR(status.st_mode)))
        return 0;
    auto_buffer struct buffer said = { 0 };
    int r = git_ask(git, GIT_ARGS("rev-parse", "--path-format=absolute", "--git-common-dir"), NULL,
                    &said, 0, err);
    if (r < 0)
        return r;
    said.size -= said.size > 0;
    const char *real =
        pool_take(&job->pool, buffer_text(&said) ? realpath((char *)said.data, NULL) : NULL);
    const char *workspace = pool_text(
        &job->pool, get_member(get_member(get_member(job->args, "image"), "workspace"), "path"));
    if (!real || !workspace)
        return error_errno(err, "find the workspace's repository");
    review->git_folder = path_below(real, workspace);
    return 0;
}

int choice_of_workspace(struct review *review, struct git *git, struct cloche_error *err)
{
    struct job *job = review->job;
    auto_json json_t *matched = json_copy(get_member(job->args, "paths"));
    review->prefix = "";
    if (job_gain_rights(job, NULL, err) < 0 || git_find(job, git, err) < 0 ||
        find_git_folder(review, git, err) < 0 || review_part(review, PART_WORKSPACE, err) < 0 ||
        (!get_flag(job->args, "ignored") && ignore_mark(review, git, err) < 0))
        return negative(err->code);
    choice_mark(review, matched);
    return choice_check(job, matched, err);
}

size_t choice_report(const struct review *review)
{
    auto_buffer struct buffer shown = { 0 };
    size_t ignored = 0;
    for (size_t i = 0; i < review->count; i++) {
        const struct difference *item = &review->items[i];
        ignored += item->ignored && !item->chosen && !item->implied && item->kind;
        if (!item->chosen || item->implied)
            continue;
        mode_t mode = item->kind == 'D' ? item->old_mode : item->mode;
        json_t *change = json_pack("{s:s,s:s}", "change",
                                   item->kind == 'A'   ? "added"
                                   : item->kind == 'M' ? "modified"
                                                       : "deleted",
                                   "type",
                                   S_ISDIR(mode)   ? "directory"
                                   : S_ISLNK(mode) ? "symlink"
                                                   : "file");
        show(review, item, &shown);
        job_report(review->job,
                   shown.failed || set_bytes(change, "path", shown.data, shown.size) < 0 ? NULL
                                                                                         : change);
    }
    return ignored;
}
