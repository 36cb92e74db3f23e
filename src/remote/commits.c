/* Fetching a sandbox's commits from a bundle, which is hostile, into the caller's repository. */
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "model/branches.h"
#include "remote/remote.h"

enum { MAX_HEADER_BYTES = 1 << 20, MAX_GIT_WORDS = MAX_FETCH_WORDS + 16 };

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
                                        GIT_SAFE_SETTINGS };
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

int commits_fetch(const char *folder, const char *branch, int bundle_fd, json_t *result,
                  struct cloche_error *err)
{
    struct fd_path bundle = path_for_child(bundle_fd);
    auto_free char *header = calloc(1, MAX_HEADER_BYTES + 1);
    if (!header || pread(bundle_fd, header, MAX_HEADER_BYTES, 0) < 0)
        return error_errno(err, "read the sandbox's commits");
    AUTO(fetch_plan_clear) struct fetch_plan plan = { 0 };
    int r = fetch_plan_make(&plan, bundle.text, header, branch, err);
    if (r < 0)
        return r;
    json_t *branches = plan.branches;
    if (json_array_size(branches) && run_git(folder, plan.words, err) < 0)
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
