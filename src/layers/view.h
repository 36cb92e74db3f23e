/* Reading a pile of overlay layers as the kernel would show it, without mounting it. The layers are
 * hostile, and may be changing: nothing here follows a symlink or enters another mount. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "image/catalog.h"

struct view {
    int fds[MAX_LAYERS]; /* topmost first; only that one can hold renamed folders */
    size_t count;
    bool by_root;         /* which decides how the kernel marks them */
    bool verbatim;        /* whiteouts and opaque folders are entries like any other */
    const json_t *hidden; /* globs for what is taken to be absent from the last layer */
};

/* Adds the folder at path as the next layer down. With optional, a missing one adds nothing. */
MUST_CHECK int view_add(struct view *view, int dir_fd, const char *path, bool optional,
                        struct cloche_error *err);
/* Adds part of each layer of a stack that has it, from the first up to but without the last. */
MUST_CHECK int view_add_layers(struct view *view, int home_fd, const json_t *stack,
                               const char *part, size_t first, size_t last,
                               struct cloche_error *err);
void view_close(struct view *view);
#define auto_view AUTO(view_close)

/* Whether any of the globs matches. */
bool globs_match(const json_t *globs, const char *path);

/* The name of the kernel's attribute "origin" or the like, in these layers. */
struct mark {
    char name[32];
};

struct mark overlay_mark(const struct view *view, const char *what);
bool overlay_is_mark(const char *attribute);

/* One folder of a view. */
struct folder {
    const struct view *view;
    struct folder_part {
        int fd;
        size_t layer;
    } * parts;
    size_t count;
    char *lower_path; /* what the layers under the topmost call it */
    size_t cut_at;    /* the first layer that keeps out what has this path further down */
};

/* What a name in a folder stands for. */
struct node {
    bool exists;
    size_t layer;
    int dir_fd; /* borrowed from the folder */
    struct stat status;
};

/* The top of the view of the layers from first on. */
MUST_CHECK int folder_top(const struct view *view, size_t first, struct folder *out);
MUST_CHECK int folder_find(const struct folder *folder, const char *name, struct node *out);
/* The result has no parts if name is not a folder. */
MUST_CHECK int folder_enter(const struct folder *folder, const char *name, struct folder *out);
void folder_close(struct folder *folder);
#define auto_folder AUTO(folder_close)

/* Opens a regular file for reading, following symlinks as they would be followed inside. */
MUST_CHECK int view_open_file(const struct view *view, const char *path);
