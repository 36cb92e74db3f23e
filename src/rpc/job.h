/* How the manager starts cloche-image and cloche-disk, which do one job each time. The request and
 * its answer are as with a keeper; an ITEM is progress, or a part of the result. */
#pragma once

#include "rpc/rpc.h"

enum {
    JOB_FD_CHANNEL = 3,
    JOB_FD_LIFELINE, /* a pipe; the job ends when its other end is closed */
    JOB_FD_LEASE,
    JOB_FD_DISK,      /* a sandbox's upper layers */
    JOB_FD_WORKSPACE, /* its mounted workspace */
    JOB_FD_LOAN,      /* becomes readable when the two before are no longer lent */
    JOB_FD_FILE,      /* a patch or a bundle */
    JOB_FD_COUNT,
};
