/* Making a tree from entries, which the caller sends or a copy finds. It gets files, folders and
 * symlinks, with no set-id bit, and nothing is written through a symlink. */
#include "base/path.h"
#include "base/text.h"
#include "filer/internal.h"
#include "model/json.h"

enum { PLAIN_BITS = 0777, OPEN_BITS = 0700 };

struct planter {
    struct sink sink;
    struct filer *filer;
    const char *source; /* the top of the tree that is copied, or NULL */
    struct spot top;
    struct spot spot; /* of the entry in hand */
    json_t *made;     /* by path: a new folder's mode, or else null */
    struct filling filling;
    struct file_ending ending;
    bool in_file;
};

static int finish_file(struct planter *self, struct cloche_error *err)
{
    bool in_file = self->in_file;
    self->in_file = false;
    return in_file ? filling_end(&self->filling, &self->ending, err) : 0;
}

/* What is in a new folder is known without asking. */
static int look(struct planter *self, struct cloche_error *err)
{
    const char *path = self->spot.path;
    size_t parent_length = (size_t)(path_last(path) - path) - 1;
    self->spot.exists = false;
    return json_is_integer(json_object_getn(self->made, path, parent_length)) &&
                   !json_object_get(self->made, path)
               ? 0
               : filer_look(self->filer, &self->spot, err);
}

static int make(struct planter *self, const struct file_entry *entry, struct cloche_error *err)
{
    struct filer *filer = self->filer;
    const struct spot *spot = &self->spot;
    bool folder = entry->type == TYPE_DIRECTORY;
    /* The caller would take a link at the top for the folder that it asked for. */
    int r = entry->type == TYPE_SYMLINK && !*entry->path ? -ELOOP
            : spot_is(spot, TYPE_OTHER)                  ? -EEXIST
            : spot->exists && folder != spot_is(spot, TYPE_DIRECTORY)
                ? (folder ? -ENOTDIR : -EISDIR)
                : 0;
    if (r < 0 || (folder && spot->exists))
        return r < 0 ? error_set(err, r, "write '%s'", spot->path) : 0;
    if (json_object_set_new_nocheck(self->made, spot->path,
                                    folder ? json_integer(entry->mode & PLAIN_BITS) : json_null()))
        return error_oom(err);
    if (spot->exists && (entry->type == TYPE_SYMLINK || spot_is(spot, TYPE_SYMLINK)) &&
        filer->steps->remove(filer, spot->path, err) < 0)
        return negative(err->code);
    struct file_entry wanted = { spot->path, entry->target, "", .type = entry->type,
                                 .mode = (entry->mode & PLAIN_BITS) | OPEN_BITS };
    self->in_file = entry->type == TYPE_FILE;
    self->ending = (struct file_ending){ .mode = entry->mode & PLAIN_BITS,
                                         .owner = "",
                                         .modified_ms = entry->modified_ms };
    return self->in_file ? 0 : filer->steps->make(filer, &wanted, err);
}

static int on_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct planter *self = CONTAINER_OF(sink, struct planter, sink);
    struct file_totals *totals = &self->filer->totals;
    if (finish_file(self, err) < 0)
        return negative(err->code);
    if (*entry->path && !tree_path_is_plain(entry->path))
        return error_set(err, -EBADMSG, "write '%s'", entry->path);
    if (entry->type == TYPE_OTHER && !*entry->path)
        return error_say(err, -EINVAL,
                         "the source is a device, pipe or socket, which is not copied");
    if (entry->type == TYPE_OTHER) {
        totals->skipped++;
        return 0;
    }
    totals->count++;
    if (path_join(self->top.path, entry->path, self->spot.path, err) < 0 || look(self, err) < 0 ||
        make(self, entry, err) < 0)
        return negative(err->code);
    char source[PATH_MAX];
    if (!self->source || !self->in_file)
        return 0;
    totals->bytes += entry->size;
    self->ending.source = source;
    int r = path_join(self->source, entry->path, source, err);
    r = r < 0 ? r : finish_file(self, err);
    self->ending.source = NULL;
    return r;
}

static int on_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct planter *self = CONTAINER_OF(sink, struct planter, sink);
    return self->in_file ? self->filling.sink.data(&self->filling.sink, data, size, err)
                         : error_set(err, -EBADMSG, "write '%s'", self->spot.path);
}

/* Folders whose own modes would have kept their files out get them now, the deepest first. */
static int finish(struct planter *self, struct cloche_error *err)
{
    auto_buffer struct buffer closed = { 0 };
    const char *path = NULL;
    json_t *mode = NULL;
    json_object_foreach(self->made, path, mode)
        if (json_is_integer(mode) && (json_integer_value(mode) & OPEN_BITS) != OPEN_BITS)
            buffer_add(&closed, (const void *)&path, sizeof(path));
    int r = closed.failed ? error_oom(err) : finish_file(self, err);
    for (size_t i = closed.size / sizeof(path); r == 0 && i-- > 0;) {
        path = ((const char **)(void *)closed.data)[i];
        r = self->filer->steps->change(self->filer, path, (int)get_integer(self->made, path, 0), "",
                                       false, err);
    }
    return r;
}

static void planter_begin(struct planter *self, struct filer *filer)
{
    *self = (struct planter){ { on_entry, on_data }, filer, .made = json_object() };
    self->filling = filling_begin(filer, self->spot.path);
}

static void planter_clear(struct planter *self)
{
    json_decref(self->made);
    filling_clear(&self->filling);
}

FILER_HANDLER(filer_copy)
{
    AUTO(planter_clear) struct planter planter;
    planter_begin(&planter, filer);
    struct spot from;
    planter.source = from.path;
    if (filer_resolve(filer, filer->request->path, FOLLOW_LAST | MUST_EXIST, &from, err) < 0 ||
        filer_resolve_other(filer, &from, &planter.top, err) < 0)
        return negative(err->code);
    from.entry.path = "";
    if (on_entry(&planter.sink, &from.entry, err) < 0 ||
        (spot_is(&from, TYPE_DIRECTORY) &&
         filer_walk(filer, from.path, UINT64_MAX, &planter.sink, err) < 0))
        return negative(err->code);
    return finish(&planter, err);
}

FILER_HANDLER(filer_unpack)
{
    AUTO(planter_clear) struct planter planter;
    planter_begin(&planter, filer);
    const struct file_request *request = filer->request;
    if (filer_resolve_destination(filer, request->path, request->other, &planter.top, err) < 0 ||
        filer->steps->receive(filer, &planter.sink, err) < 0)
        return negative(err->code);
    return finish(&planter, err);
}
