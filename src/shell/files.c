/* The worker behind one file request: the filer's steps, as steps of remote.sh. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "filer/filer.h"
#include "shell/shell.h"

#define MAX_NOTES_BYTES (128 * MIB)
enum { NOTE_OVERHEAD_BYTES = 128 };

struct worker {
    struct filer filer;
    struct file_server server;
    struct transport transport;
    bool drafting;

    /* What a step has said of files so far. */
    struct listener listener;
    json_t *notes; /* by name: a symlink's target, or null for a file that cannot be written */
    uint64_t notes_bytes;
    struct buffer link;
    struct sink *entries;    /* takes each one, if it is set */
    struct buffer described; /* the last one's text, which entry points into */
    struct buffer target;
    struct file_entry entry;
    uint64_t names_taken;
};

struct number {
    char text[24];
};

static struct number decimal(uint64_t value)
{
    struct number number;
    snprintf(number.text, sizeof(number.text), "%" PRIu64, value);
    return number;
}

/* With five digits, GNU chmod also clears a folder's set-id bits. */
static struct number octal(uint32_t mode)
{
    struct number number;
    snprintf(number.text, sizeof(number.text), "%05o", mode);
    return number;
}

static struct worker *self_of(struct filer *filer)
{
    return CONTAINER_OF(filer, struct worker, filer);
}

/* The text is MODE/SIZE/UID/GID/TIME/OWNER/GROUP/NAME. */
static int read_entry(struct worker *self, const struct buffer *text)
{
    enum { MODE, SIZE, UID, GID, TIME, OWNER, GROUP, FIELD_COUNT };
    self->described.size = self->target.size = 0;
    buffer_add(&self->described, text->data, text->size);
    char *rest = buffer_text(&self->described);
    const char *fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = strsep(&rest, "/");
    if (!rest)
        return -EBADMSG;
    const json_t *note = json_object_get(self->notes, rest);
    buffer_add(&self->target, json_string_value(note), json_string_length(note));
    uint32_t mode = (uint32_t)strtoul(fields[MODE], NULL, 16);
    bool link = S_ISLNK(mode);
    self->entry = (struct file_entry){
        text_after(rest, "./") ? rest + 2 : rest,
        buffer_text(&self->target),
        text_equal(fields[OWNER], "UNKNOWN") ? fields[UID] : fields[OWNER],
        text_equal(fields[GROUP], "UNKNOWN") ? fields[GID] : fields[GROUP],
        S_ISREG(mode)   ? TYPE_FILE
        : S_ISDIR(mode) ? TYPE_DIRECTORY
        : link          ? TYPE_SYMLINK
                        : TYPE_OTHER,
        .mode = mode & ALLPERMS,
        .uid = (uint32_t)strtoul(fields[UID], NULL, 10),
        .gid = (uint32_t)strtoul(fields[GID], NULL, 10),
        .read_only = !link && (note || !(mode & 0222)),
        .size = strtoull(fields[SIZE], NULL, 10) & INT64_MAX,
        .modified_ms = (int64_t)(strtoull(fields[TIME], NULL, 10) % (UINT64_C(1) << 37)) * 1000,
    };
    return self->entry.target ? 0 : -ENOMEM;
}

static int hear(struct listener *listener, char letter, const char *line, struct buffer *text,
                struct cloche_error *err)
{
    struct worker *self = CONTAINER_OF(listener, struct worker, listener);
    if (text->size > 0)
        text->data[--text->size] = '\0'; /* its newline */
    self->notes_bytes += letter == 'E' ? 0 : text->size + NOTE_OVERHEAD_BYTES;
    int r = text->size > 2 * (size_t)PATH_MAX || self->notes_bytes > MAX_NOTES_BYTES ? -E2BIG : 0;
    if (r == 0 && letter == 'N') {
        r = text_to_u64(line, PATH_MAX, &self->names_taken);
    } else if (r == 0 && letter == 'L') {
        self->link.size = 0;
        buffer_add(&self->link, text->data, text->size);
    } else if (r == 0 && letter == 'T' && buffer_text(&self->link)) {
        r = json_object_set_new_nocheck(self->notes, buffer_text(&self->link),
                                        json_stringn_nocheck((char *)text->data, text->size));
    } else if (r == 0 && letter == 'R') {
        r = json_object_set_new_nocheck(self->notes, (char *)text->data, json_null());
    } else if (r == 0 && letter == 'E' && (r = read_entry(self, text)) == 0 && self->entries) {
        return self->entries->entry(self->entries, &self->entry, err);
    }
    return r < 0 ? error_say(err, -EBADMSG, "the machine's description of a file cannot be read")
                 : 0;
}

static int await(struct worker *self, const char *action, const char *path,
                 struct cloche_error *err)
{
    char doing[300];
    snprintf(doing, sizeof(doing), "%s '%.250s'", action, path);
    int r = step_await(&self->transport, &self->listener, doing, NO_DEADLINE, err);
    json_object_clear(self->notes);
    self->notes_bytes = 0;
    self->listener.sink = self->entries = NULL;
    return r;
}

static int take(struct filer *filer, const char *action, struct step step, struct cloche_error *err)
{
    step_send(&self_of(filer)->transport, step);
    return await(self_of(filer), action, step.values[0], err);
}

static int reach(struct filer *filer, const char *path, size_t *length, struct file_entry *out,
                 struct cloche_error *err)
{
    struct worker *self = self_of(filer);
    const char *base = text_equal(filer->base, "/") ? "" : filer->base;
    self->entry.path = NULL;
    self->names_taken = 0;
    step_send(&self->transport, (struct step){ "reach", { base, path_below(path, filer->base) } });
    int r = await(self, "look at", path, err);
    if (r < 0)
        return r == -ENOENT ? err->code = -EIO : r;
    *length = strlen(base);
    for (uint64_t i = 0; i < self->names_taken && path[*length]; i++)
        *length += 1 + strcspn(path + *length + 1, "/");
    *length = GREATER(*length, 1);
    if (*length == 1 && path[1])
        return error_say(err, -EBADMSG, "the machine's description of a file cannot be read");
    *out = self->entry;
    if (*length == strlen(filer->base) && (!out->path || out->type != TYPE_DIRECTORY))
        return error_say(err, -ENOTDIR, "the root '%s' is no longer a folder", filer->base);
    /* That would have the filer ask again for ever. */
    if (out->path && out->type == TYPE_DIRECTORY && path[*length])
        return error_say(err, -EBUSY, "'%s' is being changed; try again", path);
    return out->path ? 0 : -ENOENT;
}

static int list(struct filer *filer, const char *path, uint64_t depth, struct sink *sink,
                struct cloche_error *err)
{
    enum file_verb verb = filer->request->verb;
    self_of(filer)->entries = sink;
    return take(filer, "list",
                (struct step){ "list",
                               { path, decimal(depth).text,
                                 verb == FILE_LIST || verb == FILE_FIND ? "" : "all" } },
                err);
}

static int read_file(struct filer *filer, const char *path, uint64_t offset, uint64_t length,
                     struct sink *sink, struct cloche_error *err)
{
    if (length == 0 || offset >= INT64_MAX)
        return 0;
    self_of(filer)->listener.sink = sink;
    struct number limit = decimal(length);
    return take(
        filer, "read",
        (struct step){ "read",
                       { path, decimal(offset + 1).text, length >= INT64_MAX ? "" : limit.text } },
        err);
}

static int put(struct filer *filer, const char *path, struct span data,
               const struct file_ending *ending, struct cloche_error *err)
{
    struct worker *self = self_of(filer);
    struct transport *transport = &self->transport;
    size_t steps = 1;
    if (!self->drafting) {
        char random[13];
        char draft[PATH_MAX + sizeof(DRAFT_PREFIX) + sizeof(random)];
        if (random_hex(random, sizeof(random)) < 0)
            return error_errno(err, "name a draft");
        snprintf(draft, sizeof(draft), "%.*s" DRAFT_PREFIX "%s", (int)(path_last(path) - path),
                 path, random);
        step_send(transport, (struct step){ "draft", { draft } });
        steps++;
    }
    self->drafting = !ending;
    step_send(transport, ending && ending->source
                             ? (struct step){ "copy", { ending->source } }
                             : (struct step){ "add", { decimal(data.size).text } });
    buffer_add(&transport->unsent, data.data, data.size);
    int r = 0;
    while (r == 0 && steps-- > 0)
        r = await(self, "write", path, err);
    if (r == 0 && transport->unsent.size > 0)
        return error_say(err, -EBADMSG, "the machine has answered for bytes that it has not taken");
    if (r < 0 || !ending)
        return r;
    struct number time = decimal((uint64_t)ending->modified_ms / 1000);
    return take(filer, "write",
                (struct step){ "commit",
                               { path, octal(ending->mode).text, ending->owner,
                                 ending->takes_over ? "old" : "",
                                 ending->modified_ms > 0 ? time.text : "" } },
                err);
}

static int make(struct filer *filer, const struct file_entry *entry, struct cloche_error *err)
{
    struct number mode = octal(entry->mode);
    return take(filer, "make",
                entry->type == TYPE_SYMLINK
                    ? (struct step){ "link", { entry->path, entry->target } }
                    : (struct step){ "mkdir", { entry->path, mode.text, entry->owner } },
                err);
}

static int remove_tree(struct filer *filer, const char *path, struct cloche_error *err)
{
    return take(filer, "remove", (struct step){ "remove", { path } }, err);
}

static int rename_tree(struct filer *filer, const char *from, const char *to,
                       struct cloche_error *err)
{
    return take(filer, "move", (struct step){ "rename", { from, to } }, err);
}

static int change(struct filer *filer, const char *path, int mode, const char *owner,
                  bool recursive, struct cloche_error *err)
{
    struct number bits = octal((uint32_t)mode);
    return take(filer, "change",
                (struct step){ mode < 0 ? "chown" : "chmod",
                               { path, mode < 0 ? owner : bits.text, recursive ? "all" : "" } },
                err);
}

static int receive(struct filer *filer, struct sink *sink, struct cloche_error *err)
{
    return file_server_receive(&self_of(filer)->server, sink, err);
}

static int carry_out(struct worker *self, struct shell *shell, struct pool *pool,
                     struct cloche_error *err)
{
    struct file_request *request = &self->server.request;
    /* A ping asks for the root of all, from nowhere. */
    request->path = *request->cwd ? machine_path(shell, request->path, pool) : shell->root;
    request->root = machine_path(shell, request->root, pool);
    request->cwd = machine_path(shell, request->cwd, pool);
    if (request->verb == FILE_COPY || request->verb == FILE_MOVE)
        request->other = machine_path(shell, request->other, pool);
    /* Edits take turns, or one would undo another. */
    if (request->verb == FILE_REPLACE)
        fcntl(shell->turn_fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK });
    int r = transport_open(shell, "serve", NULL, -1, &self->transport, err);
    return r < 0 ? r : filer_serve(&self->filer, err);
}

void files_serve(struct shell *shell, int stream_fd)
{
    static const struct filer_steps steps = { reach,       list,        read_file, put,    make,
                                              remove_tree, rename_tree, change,    receive };
    struct worker self = { .transport = NO_TRANSPORT,
                           .listener = { hear },
                           .notes = json_object() };
    self.filer = (struct filer){ &steps, &self.server.request, shell->root, &self.server.to_host };
    auto_pool struct pool pool = { 0 };
    struct cloche_error error;
    int r = file_server_begin(&self.server, stream_fd, shell->cancel_fd, &error);
    if (r == 0)
        r = carry_out(&self, shell, &pool, &error);
    /* Its end is what removes a draft, and that must be over before the answer. */
    if (r < 0 || self.drafting)
        transport_close(&self.transport);
    file_server_end(&self.server, r < 0 ? NULL : &self.filer.totals, &error);
    transport_close(&self.transport);
}
