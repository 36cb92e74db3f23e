/* Writing what the top layers of a view change as one new layer. */
#pragma once

#include "base/accounts.h"
#include "layers/changes.h"

/* The most that an image may hold, and what has been counted so far. */
struct quota {
    uint64_t bytes;
    uint64_t entries;
    uint64_t max_bytes; /* 0: no limit, on either */
    uint64_t max_entries;
};

#define MAX_BYTES_VARIABLE "CLOCHE_MAX_IMAGE_BYTES"
#define MAX_ENTRIES_VARIABLE "CLOCHE_MAX_IMAGE_ENTRIES"

/* Starts a count against the operator's limits. */
MUST_CHECK int quota_begin(struct quota *quota, struct cloche_error *err);
MUST_CHECK int quota_charge(struct quota *quota, uint64_t bytes, uint64_t entries,
                            struct cloche_error *err);

/* From the ids that files have to those that they are to get. */
struct owners {
    struct id_pair traded; /* in the topmost layer, these have changed places with root */
    bool borrows;          /* the last layer is a host's folder, whose owner is shown as user */
    struct id_pair user;
    bool single; /* no id but this process's own can be given */
};

struct id_pair owners_of(const struct owners *owners, const struct view *view,
                         const struct node *node);

struct copy {
    const struct view *view;
    size_t top_layers;
    struct owners owners;
    bool keeps_marks;    /* of a verbatim view, which is then a layer and not a plain tree */
    const char *only;    /* one name at the top to keep to, or NULL */
    struct quota *quota; /* is charged */
};

/* Makes the folder name in dir_fd. The result holds no redirect, and shares nothing with view. */
MUST_CHECK int copy_changes(const struct copy *copy, int dir_fd, const char *name,
                            struct cloche_error *err);

/* Copies size bytes into an empty file. Holes stay holes, and blocks are shared where they can be.
 */
MUST_CHECK int copy_contents(int from_fd, int to_fd, off_t size);
