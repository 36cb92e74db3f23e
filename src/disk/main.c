/* cloche-disk. */
#include "base/fd.h"
#include "base/tree.h"
#include "disk/disk.h"

/* For files of subordinate ids, and folders that their owner may not change. */
static JOB(job_remove)
{
    (void)out;
    const char *name = get_text(job->args, "name");
    auto_close int work_fd = dir_open(job->lease.home_fd, HOME_WORK);
    if (job_gain_rights(job, NULL, err) < 0)
        return negative(err->code);
    int r = tree_remove(work_fd, name);
    return r < 0 ? error_set(err, r, "remove " HOME_WORK "/%s in CLOCHE_HOME", name) : 0;
}

int main(void)
{
    static const struct job_verb verbs[] = {
        { "capture", job_capture },
        { "changed", job_changed },
        { "diff", job_diff },
        { "apply", job_apply },
        { "fetch", job_fetch },
        { "remove", job_remove },
        { 0 },
    };
    _exit(job_main(verbs));
}
