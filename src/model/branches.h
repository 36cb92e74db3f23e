/* Which of the user's branches get a sandbox's commits. They come in a bundle, which is hostile. */
#pragma once

#include "model/json.h"

/* For every git that we run on a user's repository. */
#define GIT_SAFE_SETTINGS \
    "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "fetch.fsckObjects=true"

enum { MAX_BRANCHES = 100, MAX_FETCH_WORDS = MAX_BRANCHES + 16 };

/* Starts zeroed. */
struct fetch_plan {
    const char *words[MAX_FETCH_WORDS]; /* git's arguments, to run if there are any branches */
    json_t *branches;                   /* [{name, commit, head}] */
    struct pool pool;
};

/* heads has a line "COMMIT REF" for each, as a bundle's header does, and is changed. HEAD goes to
 * branch. Each other head that differs from it goes to cloche/BRANCH-NAME, so that the sandbox
 * cannot pick one of the user's. */
MUST_CHECK int fetch_plan_make(struct fetch_plan *out, const char *bundle, char *heads,
                               const char *branch, struct cloche_error *err);
void fetch_plan_clear(struct fetch_plan *plan);
