/* Copying trees between the caller's disk and sandboxes. What a sandbox sends is hostile: it
 * chooses neither where the tree goes nor what it is called. */
#include "transfer/transfer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "files/files.h"
#include "provider/entry.h"

struct transfer {
    const struct call *call;
    struct location from;
    const json_t *access;
    struct sink to_sandbox;
    struct stream *destination;
};

static int open_tree(const struct transfer *self, struct location where, const char *name,
                     struct stream **out, struct cloche_error *err)
{
    auto_json json_t *args =
        json_pack("{s:s,s:o,s:o*}", "sandbox", where.sandbox, "path", text_to_json(where.path),
                  "name", name ? text_to_json(name) : NULL);
    if (!args ||
        copy_members(args, self->access,
                     (const char *const[]){ "root", "user", name ? "parents" : NULL, NULL }) < 0)
        return error_invalid(err, "sandbox", "there is no such sandbox");
    return ops_open(self->call, name ? "file.write_tree" : "file.read_tree", args, false, out, err);
}

static int read_sandbox(const struct transfer *self, struct sink *sink, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int r = open_tree(self, self->from, NULL, &stream, err);
    struct event event;
    while (r == 0 &&
           (r = stream_next(stream, &event, self->call->cancel_fd, NO_DEADLINE, err)) == 0 &&
           event.kind != EVENT_END) {
        auto_pool struct pool pool = { 0 };
        struct file_entry entry;
        if (event.kind == EVENT_DATA)
            r = sink->data(sink, event.chunk.data, event.chunk.size, err);
        else
            r = entry_from_json(event.json, &pool, &entry) < 0 ? error_oom(err)
                                                               : sink->entry(sink, &entry, err);
    }
    return r;
}

static int read_source(const struct transfer *self, struct sink *sink, struct cloche_error *err)
{
    if (self->from.sandbox)
        return read_sandbox(self, sink, err);
    char path[PATH_MAX];
    if (!realpath(self->from.path, path))
        return error_errno(err, "read '%s'", self->from.path);
    return tree_pack(AT_FDCWD, path, self->from.path, sink, err);
}

static int send_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    auto_json json_t *json = entry_to_json(entry);
    return json ? stream_control(CONTAINER_OF(sink, struct transfer, to_sandbox)->destination,
                                 "entry", json, err)
                : error_oom(err);
}

static int send_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    const struct transfer *self = CONTAINER_OF(sink, struct transfer, to_sandbox);
    return stream_write_all(self->destination, data, size, self->call->cancel_fd, err);
}

static int copy_in(struct transfer *self, struct location to, json_t **out,
                   struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int r = open_tree(self, to, self->from.path, &stream, err);
    self->destination = stream;
    if (r < 0 || read_source(self, &self->to_sandbox, err) < 0 || stream_end_input(stream, err) < 0)
        return negative(err->code);
    return stream_finish(stream, self->call->cancel_fd, out, err);
}

/* Returns the folder that the tree goes in, and sets its name there. */
static int open_destination(const struct transfer *self, const char *path, char name[NAME_MAX + 1])
{
    const char *last = path_last(path);
    auto_free char *parent = last == path ? strdup(".") : strndup(path, (size_t)(last - path));
    int r = !parent                             ? -ENOMEM
            : get_flag(self->access, "parents") ? dir_make_all(AT_FDCWD, parent, 0777)
            : *last                             ? 0
                                                : dir_make(AT_FDCWD, path, 0777);
    if (r < 0)
        return r;
    int fd = or_errno(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    r = fd >= 0 ? tree_name_of(self->from.path, name) : text_format(name, NAME_MAX + 1, "%s", last);
    if (r < 0)
        close_fd(&fd);
    return r < 0               ? r
           : fd >= 0 || !*last ? fd
                               : or_errno(open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

static int copy_out(const struct transfer *self, const char *path, json_t **out,
                    struct cloche_error *err)
{
    /* An earlier copy may have put it there. */
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return error_typed(
            err, -ELOOP, "invalid_path",
            "'%s' is a symlink; name what it leads to, or for a folder end it with /", path);
    char name[NAME_MAX + 1];
    auto_close int dir_fd = open_destination(self, path, name);
    if (dir_fd < 0)
        return error_set(err, dir_fd, "write '%s'", path);
    AUTO(unpacker_clear) struct unpacker unpacker;
    unpacker_init(&unpacker, dir_fd, name, path);
    if (read_source(self, &unpacker.sink, err) < 0 || unpacker_finish(&unpacker, err) < 0)
        return negative(err->code);
    const struct file_totals *totals = &unpacker.totals;
    auto_json json_t *result =
        json_pack("{s:I,s:I,s:I}", "entries", (json_int_t)totals->count, "bytes_written",
                  (json_int_t)totals->bytes, "skipped", (json_int_t)totals->skipped);
    if (set_bytes(result, "path", path, strlen(path)) < 0)
        return error_oom(err);
    *out = take_ptr(&result);
    return 0;
}

int transfer_copy(const struct call *call, struct location from, struct location to,
                  const json_t *access, json_t **out, struct cloche_error *err)
{
    if (!*from.path || !*to.path)
        return error_typed(err, -EINVAL, "invalid_path",
                           "a path is empty; use . for the working directory");
    struct transfer self = { call, from, access, { send_entry, send_data } };
    return to.sandbox ? copy_in(&self, to, out, err) : copy_out(&self, to.path, out, err);
}
