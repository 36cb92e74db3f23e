/* Starting other programs, safely even from a host with threads. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Starts argv[0], looked up in PATH, in a session of its own and with default signal handling.
 * It gets fds[i] as descriptor i, /dev/null where that is -1, and no other; and env, but for
 * the login to a fleet's store. */
MUST_CHECK int process_spawn(const char *const *argv, char *const *env, const int *fds,
                             size_t count, pid_t *pid);

/* Runs a helper to its end. If it fails, err has what it printed. -ENOENT if there is none. */
MUST_CHECK int process_run(const char *const *argv, struct cloche_error *err);
