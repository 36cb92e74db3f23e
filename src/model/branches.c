#include "model/branches.h"

#include <stdio.h>

#include "base/text.h"

#define OURS "cloche/"
#define HEADS "refs/heads/"

/* Gives {REF: COMMIT}. A colon or a star could steer a refspec; git checks the rest. */
static json_t *read_heads(char *lines)
{
    json_t *heads = json_object();
    for (char *name = NULL; (name = strsep(&lines, "\n")) && *name && lines;) {
        const char *commit = strsep(&name, " ");
        if (name && utf8_is_valid(name, strlen(name)) && !strpbrk(name, ":* ") &&
            !commit[strspn(commit, "0123456789abcdef")] && set_text(heads, name, commit) < 0) {
            json_decref(heads);
            return NULL;
        }
    }
    return heads;
}

int fetch_plan_make(struct fetch_plan *out, const char *bundle, char *heads, const char *branch,
                    struct cloche_error *err)
{
    const char *const fixed[] = { "fetch",
                                  "--atomic",
                                  "--no-tags",
                                  "--no-prune",
                                  "--no-write-fetch-head",
                                  "--no-recurse-submodules",
                                  "--no-auto-gc",
                                  bundle };
    memcpy((void *)out->words, (const void *)fixed, sizeof(fixed));
    const char **refspecs = out->words + ARRAY_SIZE(fixed);
    auto_json json_t *commits = heads && branch ? read_heads(heads) : NULL;
    if (!commits || !(out->branches = json_array()))
        return error_oom(err);
    const char *name = NULL;
    json_t *commit = NULL;
    json_object_foreach(commits, name, commit) {
        bool is_head = text_equal(name, "HEAD");
        const char *other = text_equal(name, "refs/stash") ? "stash" : text_after(name, HEADS);
        if (!is_head && (!other || json_equal(commit, get_member(commits, "HEAD"))))
            continue;
        if (json_array_size(out->branches) == MAX_BRANCHES)
            return error_say(
                err, -E2BIG,
                "the sandbox has more than %d new branches; take them with --bundle FILE",
                MAX_BRANCHES);
        auto_json json_t *local =
            is_head ? json_string(branch)
                    : json_sprintf("%s%s-%s", text_after(branch, OURS) ? "" : OURS, branch, other);
        char *refspec = NULL;
        if (!local || asprintf(&refspec, "%s:" HEADS "%s", name, json_string_value(local)) < 0 ||
            !(*refspecs++ = pool_take(&out->pool, refspec)) ||
            add_item(out->branches, json_pack("{s:O,s:O,s:b}", "name", local, "commit", commit,
                                              "head", is_head)) < 0)
            return error_oom(err);
    }
    return 0;
}

void fetch_plan_clear(struct fetch_plan *plan)
{
    json_decref(plan->branches);
    pool_clear(&plan->pool);
}
