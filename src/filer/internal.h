/* Shared by the parts of the filer. */
#pragma once

#include "filer/filer.h"

/* Where a path leads. */
struct spot {
    char path[PATH_MAX];
    bool exists;
    struct file_entry entry; /* its strings last until the next step */
};

static inline bool spot_is(const struct spot *spot, enum file_type type)
{
    return spot->exists && spot->entry.type == type;
}

/* paths.c */
enum { FOLLOW_LAST = 1, MAKE_PARENTS = 2, MUST_EXIST = 4 };
MUST_CHECK int filer_open_root(struct filer *filer, struct cloche_error *err);
MUST_CHECK int filer_resolve(struct filer *filer, const char *path, unsigned how, struct spot *out,
                             struct cloche_error *err);
/* Where a copy of source_path goes: into path if that is a folder, else to path itself. */
MUST_CHECK int filer_resolve_destination(struct filer *filer, const char *path,
                                         const char *source_path, struct spot *out,
                                         struct cloche_error *err);
/* Looks at out's path, whose parents must be folders. */
MUST_CHECK int filer_look(struct filer *filer, struct spot *out, struct cloche_error *err);
/* below may be "". */
MUST_CHECK int path_join(const char *folder, const char *below, char out[PATH_MAX],
                         struct cloche_error *err);

#define FILER_HANDLER(name) int name(struct filer *filer, struct cloche_error *err)

/* queries.c */
/* Gives sink what is below a folder, in the order that init would. sink may take steps. */
MUST_CHECK int filer_walk(struct filer *filer, const char *path, uint64_t depth, struct sink *sink,
                          struct cloche_error *err);
FILER_HANDLER(filer_stat);
FILER_HANDLER(filer_list);
FILER_HANDLER(filer_read);
FILER_HANDLER(filer_pack);

/* contents.c */
/* Gathers a file's bytes into pieces that are worth a step. */
struct filling {
    struct sink sink;
    struct filer *filer;
    const char *path;
    struct buffer held;
};
struct filling filling_begin(struct filer *filer, const char *path);
MUST_CHECK int filling_end(struct filling *filling, const struct file_ending *ending,
                           struct cloche_error *err);
void filling_clear(struct filling *filling);
/* -EISDIR or -ENXIO, unless it is a regular file or missing. */
int spot_check_regular(const struct spot *spot);
FILER_HANDLER(filer_write);
FILER_HANDLER(filer_replace);

/* changes.c */
/* The request's other path, for a copy or a move of from. */
MUST_CHECK int filer_resolve_other(struct filer *filer, const struct spot *from, struct spot *to,
                                   struct cloche_error *err);
FILER_HANDLER(filer_mkdir);
FILER_HANDLER(filer_remove);
FILER_HANDLER(filer_move);
FILER_HANDLER(filer_change);

/* trees.c */
FILER_HANDLER(filer_copy);
FILER_HANDLER(filer_unpack);
