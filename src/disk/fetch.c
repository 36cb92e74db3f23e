/* Fetching a sandbox's commits from a bundle, which is hostile, into branches of the host's. */
#include <stdio.h>

#include "base/text.h"
#include "disk/disk.h"

#define BUNDLE "/dev/fd/3"
#define OURS "cloche/"
#define HEADS "refs/heads/"
enum { MAX_BRANCHES = 100 };

/* A colon could steer a refspec; git checks the rest. */
static bool is_plain(const char *name)
{
    return utf8_is_valid(name, strlen(name)) && !strpbrk(name, ":* ");
}

/* HEAD goes to the branch. Each other head that differs from it goes to cloche/BRANCH-NAME, so that
 * the sandbox cannot pick one of the user's. */
static int plan_branches(struct job *job, char *heads, const char **refspecs, json_t *branches)
{
    const char *branch = get_text(job->args, "branch");
    const char *head = strstr(heads, " HEAD\n");
    while (head && head > heads && head[-1] != '\n')
        head--;
    int r = 0;
    for (char *rest = heads, *name = NULL; r == 0 && (name = strsep(&rest, "\n")) && *name;) {
        const char *commit = strsep(&name, " ");
        bool is_head = text_equal(name, "HEAD");
        const char *other = text_equal(name, "refs/stash") ? "stash"
                            : name                         ? text_after(name, HEADS)
                                                           : NULL;
        if (!name || !is_plain(name) || commit[strspn(commit, "0123456789abcdef")] ||
            (!is_head && (!other || (head && strncmp(head, commit, strlen(commit)) == 0))))
            continue;
        size_t count = json_array_size(branches);
        if (count == MAX_BRANCHES)
            return -E2BIG;
        json_t *local =
            is_head ? json_string(branch)
                    : json_sprintf("%s%s-%s", text_after(branch, OURS) ? "" : OURS, branch, other);
        char *refspec = NULL;
        r = !local || asprintf(&refspec, "%s:" HEADS "%s", name, json_string_value(local)) < 0
                ? -ENOMEM
                : add_item(branches, json_pack("{s:o,s:s,s:b}", "name", local, "commit", commit,
                                               "head", is_head));
        refspecs[count] = r == 0 ? pool_take(&job->pool, refspec) : NULL;
    }
    return job->pool.failed ? -ENOMEM : r;
}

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
    enum { FIXED = 8 };
    const char *args[FIXED + MAX_BRANCHES + 1] = {
        "fetch",
        "--atomic",
        "--no-tags",
        "--no-prune",
        "--no-write-fetch-head",
        "--no-recurse-submodules",
        "--no-auto-gc",
        BUNDLE,
    };
    auto_json json_t *branches = json_array();
    int r = buffer_text(&heads) ? plan_branches(job, (char *)heads.data, args + FIXED, branches)
                                : -ENOMEM;
    if (r == -E2BIG)
        return error_say(err, r,
                         "the sandbox has more than %d new branches; take them with --bundle FILE",
                         MAX_BRANCHES);
    if (r < 0)
        return error_oom(err);
    auto_buffer struct buffer said = { 0 };
    if (args[FIXED] && git_ask(&git, args, NULL, &said, 0, err) < 0)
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
    *out = take_ptr(&branches);
    return 0;
}
