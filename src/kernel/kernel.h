/* Preparing the kernel that virtual machines boot. Trusts the caller's disk. */
#pragma once

#include "job/job.h"

/* kernel.c: makes VM_KERNEL in the lease, and gives {release, modules}. */
JOB(job_kernel);

/* package.c */
/* Has apt put the distribution's package in the working directory, at path. */
MUST_CHECK int package_fetch(const char *path, struct cloche_error *err);
/* Takes its kernel out to image_path, and its modules into the folder modules_path. */
MUST_CHECK int package_unpack(const char *path, const char *image_path, const char *modules_path,
                              struct cloche_error *err);

/* modules.c: writes those that a guest uses, and those that they need, as a cpio archive. folder
 * may be NULL, and one that it lacks is taken to be built in. Their names are added to taken. */
MUST_CHECK int modules_pack(const char *folder, const char *archive_path, json_t *taken,
                            struct cloche_error *err);
