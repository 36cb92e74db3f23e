/* From a file request to its handler. */
#include "filer/internal.h"

static int (*const handlers[FILE_VERB_COUNT])(struct filer *filer, struct cloche_error *err) = {
    [FILE_READ] = filer_read,     [FILE_WRITE] = filer_write,   [FILE_STAT] = filer_stat,
    [FILE_LIST] = filer_list,     [FILE_FIND] = filer_list,     [FILE_MKDIR] = filer_mkdir,
    [FILE_REMOVE] = filer_remove, [FILE_COPY] = filer_copy,     [FILE_MOVE] = filer_move,
    [FILE_CHMOD] = filer_change,  [FILE_CHOWN] = filer_change,  [FILE_REPLACE] = filer_replace,
    [FILE_PACK] = filer_pack,     [FILE_UNPACK] = filer_unpack,
};

int filer_serve(struct filer *filer, struct cloche_error *err)
{
    if (!handlers[filer->request->verb])
        return error_say(err, -EOPNOTSUPP, "files cannot be watched here");
    int r = filer_open_root(filer, err);
    return r < 0 ? r : handlers[filer->request->verb](filer, err);
}
