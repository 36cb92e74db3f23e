/* File requests that give a file new contents, all at once or not at all. */
#include <stdio.h>

#include "base/path.h"
#include "filer/internal.h"

#define PIECE_BYTES (4 * MIB)

static int put(struct filling *self, const struct file_ending *ending, struct cloche_error *err)
{
    struct span data = { self->held.data, self->held.size };
    self->held.size = 0;
    return self->held.failed ? error_oom(err)
                             : self->filer->steps->put(self->filer, self->path, data, ending, err);
}

static int fill(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct filling *self = CONTAINER_OF(sink, struct filling, sink);
    buffer_add(&self->held, data, size);
    self->filer->totals.bytes += size;
    return self->held.size < PIECE_BYTES ? 0 : put(self, NULL, err);
}

struct filling filling_begin(struct filer *filer, const char *path)
{
    return (struct filling){ { .data = fill }, filer, path };
}

int filling_end(struct filling *filling, const struct file_ending *ending, struct cloche_error *err)
{
    return put(filling, ending, err);
}

void filling_clear(struct filling *filling)
{
    buffer_clear(&filling->held);
}

int spot_check_regular(const struct spot *spot)
{
    return !spot->exists || spot_is(spot, TYPE_FILE) ? 0
           : spot_is(spot, TYPE_DIRECTORY)           ? -EISDIR
                                                     : -ENXIO;
}

static int find_file(struct filer *filer, unsigned how, struct spot *out, struct cloche_error *err)
{
    const char *path = filer->request->path;
    int r = *path_last(path) ? 0 : -EISDIR;
    if (r == 0 && filer_resolve(filer, path, FOLLOW_LAST | how, out, err) < 0)
        return negative(err->code);
    r = r < 0 ? r : spot_check_regular(out);
    return r < 0 ? error_set(err, r, "write '%s'", path) : 0;
}

/* A file that exists keeps its mode and owner, unless others are asked for. */
static int commit(struct filling *filling, const struct spot *old, struct cloche_error *err)
{
    const struct file_request *request = filling->filer->request;
    char ids[32];
    snprintf(ids, sizeof(ids), "%u:%u", old->entry.uid, old->entry.gid);
    bool takes_over = old->exists && !*request->owner;
    struct file_ending ending = { .mode = request->flags & FILE_HAS_MODE ? request->mode
                                          : old->exists                  ? old->entry.mode & 0777
                                                                         : 0644,
                                  .owner = takes_over ? ids : request->owner,
                                  .takes_over = takes_over };
    return filling_end(filling, &ending, err);
}

FILER_HANDLER(filer_write)
{
    struct spot spot = { 0 };
    AUTO(filling_clear) struct filling filling = filling_begin(filer, spot.path);
    if (find_file(filer, filer->request->flags & FILE_PARENTS ? MAKE_PARENTS : 0, &spot, err) < 0 ||
        filer->steps->receive(filer, &filling.sink, err) < 0)
        return negative(err->code);
    return commit(&filling, &spot, err);
}

struct piece {
    struct sink sink;
    struct buffer bytes;
};

static int keep_piece(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct buffer *bytes = &CONTAINER_OF(sink, struct piece, sink)->bytes;
    buffer_add(bytes, data, size);
    return bytes->failed || bytes->size > PIECE_BYTES ? error_oom(err) : 0;
}

/* A step cannot begin while another is under way, so reading and writing take turns. */
static int pour(struct filer *filer, const char *path, struct sink *sink, struct cloche_error *err)
{
    struct piece piece = { { .data = keep_piece } };
    int r = 0;
    for (uint64_t offset = 0; r == 0 && (offset == 0 || piece.bytes.size == PIECE_BYTES);
         offset += PIECE_BYTES) {
        piece.bytes.size = 0;
        r = filer->steps->read(filer, path, offset, PIECE_BYTES, &piece.sink, err);
        if (r == 0 && piece.bytes.size > 0)
            r = sink->data(sink, piece.bytes.data, piece.bytes.size, err);
    }
    buffer_clear(&piece.bytes);
    return r;
}

FILER_HANDLER(filer_replace)
{
    struct spot spot = { 0 };
    AUTO(filling_clear) struct filling filling = filling_begin(filer, spot.path);
    AUTO(replacer_clear) struct replacer replacer = { 0 };
    if (replacer_init(&replacer, filer->request, &filling.sink, err) < 0 ||
        find_file(filer, MUST_EXIST, &spot, err) < 0 ||
        pour(filer, spot.path, &replacer.sink, err) < 0 || replacer_finish(&replacer, err) < 0)
        return negative(err->code);
    filer->totals.count = replacer.count;
    if (replacer.count > 0)
        return commit(&filling, &spot, err);
    filer->totals.bytes = 0;
    return 0;
}
