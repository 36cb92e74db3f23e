/* File requests that change nothing. What the steps say may be hostile. */
#include "base/path.h"
#include "base/text.h"
#include "filer/internal.h"

#define MAX_LISTING_BYTES (256 * MIB)
/* Of a file that says it is empty, as those in /proc do. */
#define MAX_UNSIZED_BYTES (16 * MIB)

struct gathering {
    struct sink sink;
    struct buffer encoded;
    struct buffer ends; /* of size_t */
};

static int gather(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct gathering *self = CONTAINER_OF(sink, struct gathering, sink);
    if (!tree_path_is_plain(entry->path))
        return error_say(err, -EBADMSG, "the listing holds the path '%s'", entry->path);
    file_entry_encode(entry, &self->encoded);
    buffer_add(&self->ends, &self->encoded.size, sizeof(size_t));
    if (self->encoded.size > MAX_LISTING_BYTES)
        return error_say(err, -E2BIG, "the listing takes more than 256 MiB; ask for a part of it");
    return self->encoded.failed || self->ends.failed ? error_oom(err) : 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare(((const struct file_entry *)a)->path, ((const struct file_entry *)b)->path);
}

static void gathering_clear(struct gathering *self)
{
    buffer_clear(&self->encoded);
    buffer_clear(&self->ends);
}

int filer_walk(struct filer *filer, const char *path, uint64_t depth, struct sink *sink,
               struct cloche_error *err)
{
    AUTO(gathering_clear) struct gathering all = { { gather } };
    int r = filer->steps->list(filer, path, LESSER(depth, MAX_WALK_DEPTH), &all.sink, err);
    size_t count = all.ends.size / sizeof(size_t);
    auto_free struct file_entry *entries = calloc(count + 1, sizeof(*entries));
    if (r < 0 || !entries)
        return r < 0 ? r : error_oom(err);
    const size_t *ends = (const size_t *)(void *)all.ends.data;
    for (size_t i = 0, start = 0; i < count; start = ends[i++])
        if (file_entry_decode(&(struct reader){ all.encoded.data + start, ends[i] - start },
                              &entries[i]) < 0)
            return error_set(err, -ENAMETOOLONG, "list '%s'", path);
    qsort(entries, count, sizeof(*entries), by_path);
    for (size_t i = 0; r == 0 && i < count; i++)
        r = sink->entry(sink, &entries[i], err);
    return r;
}

FILER_HANDLER(filer_stat)
{
    struct spot spot;
    unsigned how = MUST_EXIST | (filer->request->flags & FILE_FOLLOW ? FOLLOW_LAST : 0);
    int r = filer_resolve(filer, filer->request->path, how, &spot, err);
    return r < 0 ? r : filer->out->entry(filer->out, &spot.entry, err);
}

/* Takes the entries below spot. */
struct visitor {
    struct sink sink;
    struct filer *filer;
    struct spot spot;
};

static int list_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct visitor *self = CONTAINER_OF(sink, struct visitor, sink);
    struct filer *filer = self->filer;
    if (filer->request->verb == FILE_FIND && !glob_matches(filer->request->other, entry->path))
        return 0;
    char path[PATH_MAX];
    struct file_entry whole = *entry;
    whole.path = path;
    int r = path_join(self->spot.path, entry->path, path, err);
    return r < 0 ? r : filer->out->entry(filer->out, &whole, err);
}

FILER_HANDLER(filer_list)
{
    const struct file_request *request = filer->request;
    struct visitor visitor = { { list_entry }, filer };
    if (filer_resolve(filer, request->path, FOLLOW_LAST | MUST_EXIST, &visitor.spot, err) < 0)
        return negative(err->code);
    if (!spot_is(&visitor.spot, TYPE_DIRECTORY))
        return error_set(err, -ENOTDIR, "list '%s'", request->path);
    return filer_walk(filer, visitor.spot.path, request->length, &visitor.sink, err);
}

FILER_HANDLER(filer_read)
{
    const struct file_request *request = filer->request;
    struct spot spot;
    if (filer_resolve(filer, request->path, FOLLOW_LAST | MUST_EXIST, &spot, err) < 0)
        return negative(err->code);
    if (spot_check_regular(&spot) < 0)
        return error_set(err, spot_check_regular(&spot), "read '%s'", request->path);
    return filer->steps->read(filer, spot.path, request->offset, request->length, filer->out, err);
}

static int pack_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct visitor *self = CONTAINER_OF(sink, struct visitor, sink);
    struct filer *filer = self->filer;
    char path[PATH_MAX];
    if (path_join(self->spot.path, entry->path, path, err) < 0 ||
        filer->out->entry(filer->out, entry, err) < 0)
        return negative(err->code);
    return entry->type == TYPE_FILE
               ? filer->steps->read(filer, path, 0, entry->size ? entry->size : MAX_UNSIZED_BYTES,
                                    filer->out, err)
               : 0;
}

FILER_HANDLER(filer_pack)
{
    struct visitor visitor = { { pack_entry }, filer };
    if (filer_resolve(filer, filer->request->path, FOLLOW_LAST | MUST_EXIST, &visitor.spot, err) <
        0)
        return negative(err->code);
    visitor.spot.entry.path = "";
    int r = pack_entry(&visitor.sink, &visitor.spot.entry, err);
    return r == 0 && spot_is(&visitor.spot, TYPE_DIRECTORY)
               ? filer_walk(filer, visitor.spot.path, UINT64_MAX, &visitor.sink, err)
               : r;
}
