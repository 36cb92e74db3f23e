/* libcloche: sandboxes for AI agents.
 *
 * Errors: a function that can fail returns 0 or a negative errno, and describes a failure in err,
 * which may be NULL. Outputs are written on success only.
 * Threads: any function may be called from any thread, on the same handle too, except that a handle
 * is freed only once nobody else uses it, and a stream has one reader at a time.
 * Options: each may be NULL for the defaults. Make one with its CLOCHE_*_OPTIONS() macro.
 *
 * The library installs no signal handler and changes no state of the process. Do not use a handle
 * in a child after fork(); open a new client there. */
#ifndef CLOCHE_H
#define CLOCHE_H

#include "cloche/client.h"
#include "cloche/files.h"
#include "cloche/process.h"
#include "cloche/provider.h"
#include "cloche/sandbox.h"
#include "cloche/store.h"

#endif
