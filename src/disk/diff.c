/* Saying what a sandbox has changed. */
#include <stdio.h>

#include "base/text.h"
#include "disk/disk.h"

JOB(job_changed)
{
    AUTO(review_clear) struct review review = { job, .prefix = "", .first_only = true };
    if (job_gain_rights(job, NULL, err) < 0 || review_part(&review, PART_WORKSPACE, err) < 0 ||
        loan_check(err) < 0)
        return negative(err->code);
    bool changed = review.git_changed || review.nested_git_changed;
    for (size_t i = 0; i < review.count; i++)
        changed |= review.items[i].kind && !review.items[i].implied;
    *out = json_boolean(changed);
    return 0;
}

static int diff_part(struct job *job, const char *part, json_t *matched, struct cloche_error *err)
{
    char prefix[24];
    snprintf(prefix, sizeof(prefix), text_equal(part, PART_ROOT) ? "/" : "/%s/", part);
    AUTO(review_clear) struct review review = { job, .prefix = prefix };
    int r = review_part(&review, part, err);
    if (r < 0)
        return r;
    choice_mark(&review, matched);
    choice_report(&review);
    return get_flag(job->args, "patch") ? patch_write(&review, err) : 0;
}

static int diff_root(struct job *job, struct cloche_error *err)
{
    auto_json json_t *matched = json_copy(get_member(job->args, "paths"));
    int r = job_gain_rights(job, get_member(job->args, "image"), err);
    if (r == 0)
        r = diff_part(job, PART_ROOT, matched, err);
    for (size_t i = 0; r == 0 && host_folders[i]; i++)
        r = diff_part(job, host_folders[i], matched, err);
    return r < 0 ? r : choice_check(job, matched, err);
}

JOB(job_diff)
{
    AUTO(review_clear) struct review review = { job };
    struct git git;
    size_t ignored = 0;
    int r = 0;
    if (get_flag(job->args, "whole_root")) {
        r = diff_root(job, err);
    } else if ((r = choice_of_workspace(&review, &git, err)) == 0) {
        ignored = choice_report(&review);
        r = get_flag(job->args, "patch") ? patch_write(&review, err) : 0;
    }
    if (loan_check(err) < 0 || r < 0)
        return negative(err->code);
    *out = json_pack("{s:I,s:b,s:b}", "ignored_count", (json_int_t)ignored, "git_changed",
                     review.git_changed, "nested_git_changed", review.nested_git_changed);
    return *out ? 0 : error_oom(err);
}
