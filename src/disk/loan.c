/* The disk that a keeper has lent. */
#include <poll.h>

#include "base/fd.h"
#include "disk/disk.h"

int loan_view(struct job *job, const char *part, size_t first_below, struct view *view,
              size_t *top_layers, struct cloche_error *err)
{
    int r = view_add(view, JOB_FD_DISK, part, true, err);
    return r < 0 || view->count == 0 ? r
                                     : job_view(job, get_member(job->args, "image"), part,
                                                first_below, view, top_layers, err);
}

struct owners loan_owners(const struct job *job, const char *part)
{
    struct owners owners = job_owners(job, get_member(job->args, "image"), part);
    owners.traded = (struct id_pair){ (uint32_t)get_integer(job->args, "traded_uid", 0),
                                      (uint32_t)get_integer(job->args, "traded_gid", 0) };
    return owners;
}

int loan_check(struct cloche_error *err)
{
    if (fd_wait(JOB_FD_LOAN, POLLIN, -1, 0) == -ETIMEDOUT)
        return 0;
    return error_say(err, -EBUSY,
                     "the sandbox was stopped, started or removed meanwhile; try again");
}
