/* Fetching a sandbox's commits from a bundle, which is hostile, into branches of the host's. */
#include "base/text.h"
#include "disk/disk.h"
#include "model/branches.h"

#define BUNDLE "/dev/fd/3"

/* A repository without commits has no HEAD, and so nothing to lose. */
static bool follows_head(const struct git *git, const json_t *branch)
{
    enum { NO_HEAD = 128 };
    auto_buffer struct buffer said = { 0 };
    struct cloche_error ignored;
    int status =
        git_ask(git, GIT_ARGS("merge-base", "--is-ancestor", "HEAD", get_text(branch, "commit")),
                NULL, &said, NO_HEAD, &ignored);
    return status == 0 || status == NO_HEAD;
}

JOB(job_fetch)
{
    struct git git;
    auto_buffer struct buffer heads = { 0 };
    if (git_find(job, &git, err) < 0 ||
        git_ask(&git, GIT_ARGS("bundle", "list-heads", BUNDLE), NULL, &heads, 0, err) < 0)
        return negative(err->code);
    AUTO(fetch_plan_clear) struct fetch_plan plan = { 0 };
    if (fetch_plan_make(&plan, BUNDLE, buffer_text(&heads), get_text(job->args, "branch"), err) < 0)
        return negative(err->code);
    json_t *branches = plan.branches;
    auto_buffer struct buffer said = { 0 };
    if (json_array_size(branches) && git_ask(&git, plan.words, NULL, &said, 0, err) < 0)
        return strstr(err->message, "non-fast-forward")
                   ? error_say(err, -EEXIST,
                               "the branch %s, or one beside it, has other commits; choose a new "
                               "one with --branch",
                               get_text(job->args, "branch"))
                   : negative(err->code);
    for (size_t i = 0; i < json_array_size(branches); i++) {
        json_t *each = json_array_get(branches, i);
        if (get_flag(each, "head") &&
            set_member(each, "fast_forward", json_boolean(follows_head(&git, each))) < 0)
            return error_oom(err);
    }
    *out = json_incref(branches);
    return 0;
}
