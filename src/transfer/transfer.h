/* Copying trees between the caller's disk and sandboxes. It lies above the operations, because the
 * caller's disk is not theirs to touch. */
#pragma once

#include "ops/ops.h"

struct location {
    const char *sandbox; /* NULL for the caller's disk */
    const char *path;
};

/* As cp -r: into `to` if that is a folder, and only the contents if `from` ends in "/.". access has
 * any of root, user and parents. Gives {path, entries, bytes_written, skipped}. */
MUST_CHECK int transfer_copy(const struct call *call, struct location from, struct location to,
                             const json_t *access, json_t **out, struct cloche_error *err);
