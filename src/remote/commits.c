/* Fetching a sandbox's commits from a bundle, which is hostile, into the caller's repository. */
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "remote/remote.h"

#define OURS "cloche/"
enum { MAX_BRANCHES = 100, MAX_HEADER_BYTES = 1 << 20, MAX_GIT_WORDS = MAX_BRANCHES + 32 };

/* A repository above the folder would take a patch's paths for its own. */
int run_git(const char *folder, const char *const *args, struct cloche_error *err)
{
    char ceiling[PATH_MAX + 32];
    snprintf(ceiling, sizeof(ceiling), "GIT_CEILING_DIRECTORIES=%.*s",
             (int)(path_last(folder) - folder), folder);
    const char *argv[MAX_GIT_WORDS] = { "env",
                                        "-uGIT_DIR",
                                        "-uGIT_WORK_TREE",
                                        ceiling,
                                        "git",
                                        "-C",
                                        folder,
                                        "-c",
                                        "safe.bareRepository=explicit",
                                        "-c",
                                        "core.hooksPath=/dev/null",
                                        "-c",
                                        "fetch.fsckObjects=true" };
    size_t count = 0;
    while (argv[count])
        count++;
    while (*args)
        argv[count++] = *args++;
    return process_run(argv, err);
}

struct fd_path path_for_child(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/%d/fd/%d", getpid(), fd);
    return path;
}

/* Gives {REF: COMMIT}. A colon or a star could steer a refspec; git checks the rest. */
static json_t *read_heads(int bundle_fd)
{
    auto_free char *header = calloc(1, MAX_HEADER_BYTES + 1);
    if (!header || pread(bundle_fd, header, MAX_HEADER_BYTES, 0) < 0)
        return NULL;
    json_t *heads = json_object();
    for (char *rest = header, *name = NULL; (name = strsep(&rest, "\n")) && *name && rest;) {
        const char *commit = strsep(&name, " ");
        if (name && !strpbrk(name, ":* ") && !commit[strspn(commit, "0123456789abcdef")])
            set_text(heads, name, commit);
    }
    return heads;
}

/* As on this machine: HEAD goes to the branch, and each other head that differs from it to
 * cloche/BRANCH-NAME, so that the sandbox cannot pick one of the user's. */
static int plan_branches(json_t *heads, const char *branch, struct pool *pool,
                         const char **refspecs, json_t *branches)
{
    const char *name = NULL;
    json_t *commit = NULL;
    json_object_foreach(heads, name, commit) {
        bool is_head = text_equal(name, "HEAD");
        const char *other =
            text_equal(name, "refs/stash") ? "stash" : text_after(name, "refs/heads/");
        if (!is_head && (!other || json_equal(commit, get_member(heads, "HEAD"))))
            continue;
        if (json_array_size(branches) == MAX_BRANCHES)
            return -E2BIG;
        auto_json json_t *local =
            is_head ? json_string(branch)
                    : json_sprintf("%s%s-%s", text_after(branch, OURS) ? "" : OURS, branch, other);
        char *refspec = NULL;
        if (!local || asprintf(&refspec, "%s:refs/heads/%s", name, json_string_value(local)) < 0 ||
            !(*refspecs++ = pool_take(pool, refspec)) ||
            add_item(branches, json_pack("{s:O,s:O,s:b}", "name", local, "commit", commit, "head",
                                         is_head)) < 0)
            return -ENOMEM;
    }
    return 0;
}

int commits_fetch(const char *folder, const char *branch, int bundle_fd, json_t *result,
                  struct cloche_error *err)
{
    enum { FIXED = 8 };
    struct fd_path bundle = path_for_child(bundle_fd);
    const char *args[FIXED + MAX_BRANCHES + 1] = { "fetch",
                                                   "--quiet",
                                                   "--atomic",
                                                   "--no-tags",
                                                   "--no-prune",
                                                   "--no-write-fetch-head",
                                                   "--no-recurse-submodules",
                                                   bundle.text };
    auto_pool struct pool pool = { 0 };
    auto_json json_t *heads = read_heads(bundle_fd);
    auto_json json_t *branches = json_array();
    int r = heads && branch ? plan_branches(heads, branch, &pool, args + FIXED, branches) : -ENOMEM;
    if (r == -E2BIG)
        return error_say(err, r,
                         "the sandbox has more than %d new branches; take them with --bundle FILE",
                         MAX_BRANCHES);
    if (r < 0)
        return error_oom(err);
    if (args[FIXED] && run_git(folder, args, err) < 0)
        return error_advise(err, "any files were applied, but not the commits; choose a new branch "
                                 "with --branch, or take them with --bundle FILE");
    for (size_t i = 0; i < json_array_size(branches); i++) {
        json_t *each = json_array_get(branches, i);
        if (get_flag(each, "head"))
            r |= set_member(each, "fast_forward",
                            json_boolean(GIT(folder, err, "merge-base", "--is-ancestor", "HEAD",
                                             get_text(each, "commit")) == 0 ||
                                         GIT(folder, err, "rev-parse", "--verify", "HEAD") < 0));
    }
    return r < 0 || json_object_set(result, "branches", branches) < 0 ? error_oom(err) : 0;
}
