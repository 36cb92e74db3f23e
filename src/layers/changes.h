/* Walking what the top layers of a view change, at a cost that follows from those layers alone. */
#pragma once

#include "files/files.h"
#include "layers/view.h"

/* A path that the top layers touch. The two sides may still be alike. */
struct change {
    const char *path; /* from the top of the view */
    const char *name;
    const char *lower_folder; /* where after's folder is in the layers under the topmost */
    struct node before;
    struct node after;
};

struct changes {
    /* Called for a folder before what is in it, in the order of the names' bytes. Returns 0,
     * WALK_SKIP to stay out of it, or a negative errno to end the walk. */
    int (*visit)(struct changes *walk, const struct change *change, struct cloche_error *err);
    /* Called, if set, after what is in a folder. */
    int (*leave)(struct changes *walk, const struct change *change, struct cloche_error *err);
    /* Called, if set, with both sides of each folder, the top too, before its names are visited. */
    void (*enter)(struct changes *walk, const struct folder *before, const struct folder *after);
    const struct view *view;
    size_t top_layers; /* before is the view without them */
    char path[PATH_MAX];
    unsigned depth;
};

MUST_CHECK int changes_walk(struct changes *walk, struct cloche_error *err);

static inline bool node_is_folder(const struct node *node)
{
    return node->exists && S_ISDIR(node->status.st_mode);
}

/* Whether the kernel, or an earlier capture, marked after as a copy of a file further down. */
bool change_was_copied_up(const struct view *view, const struct change *change);

/* The first path under which a walk has met each file that has several. */
struct links {
    void *root;
};

/* Returns that path, or NULL if this is the first. */
const char *links_first_path(struct links *links, const struct stat *status, const char *path);
void links_clear(struct links *links);

/* Calls each for the extended attributes of name that belong to the file and not to an overlay or
 * the host; or with all, for every one. Stops at a failure. */
MUST_CHECK int attributes_each(int dir_fd, const char *name, bool all,
                               int (*each)(void *context, const char *key, const void *value,
                                           size_t size),
                               void *context);
bool attribute_is_portable(const char *key);
