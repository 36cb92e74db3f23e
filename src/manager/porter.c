/* A volume's files, without a sandbox of the caller's. Those files are hostile, so the host never
 * opens one: each operation gets a porter, a sandbox that holds that volume and nothing else, runs
 * no program, and ends with the operation. Ids then mean what they do in any sandbox. */
#include <sys/file.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "manager/storage.h"
#include "model/units.h"

#define MOUNT_POINT "/volume"
/* No key can be this owner's, so no server shows a porter. */
#define PORTERS_OWNER REALM_MARK "volume"
#define PORTERS_USER "user"
enum { PORTERS_PER_OWNER = 32, TIDYING_MS = 2000 };

struct porter {
    struct filter filter;
    struct call call;
    struct record record;
    int turn_fd;
    json_t *path;  /* as it was given */
    bool from_top; /* its entries' paths start at the porter's root */
    size_t unchecked_bytes;
};

static struct porter *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct porter, filter.stream);
}

static void dismiss(struct porter *self, int64_t grace_ms)
{
    struct cloche_error ignored;
    self->call.cancel_fd = -1;
    if (self->record.fields && *self->record.id)
        BEST_EFFORT(manager_stop(&self->call, &self->record,
                                 &(struct order){ "finished", grace_ms }, &ignored));
    record_clear(&self->record);
    close_fd(&self->turn_fd);
}

static int hide_mount_point(json_t *entry)
{
    auto_buffer struct buffer path = { 0 };
    if (!get_member(entry, "path"))
        return 0;
    if (get_bytes(entry, "path", &path) < 0 || !buffer_text(&path))
        return -ENOMEM;
    const char *below = path_below((char *)path.data, MOUNT_POINT);
    if (!below)
        return 0;
    return *below ? set_bytes(entry, "path", below - 1, strlen(below) + 1)
                  : set_text(entry, "path", "/") |
                        (get_member(entry, "name") ? set_text(entry, "name", "") : 0);
}

static int restate(const struct porter *self, const struct event *event)
{
    auto_buffer struct buffer path = { 0 };
    if (event->kind == EVENT_DATA || (event->kind == EVENT_ITEM && !self->from_top))
        return 0;
    if (get_member(event->json, "type"))
        return hide_mount_point(event->json) |
               hide_mount_point(get_member(event->json, "resolved"));
    int r = bytes_from_json(self->path, &path);
    return r < 0 ? r : set_bytes(event->json, "path", path.data, path.size);
}

/* Whoever has the result may remove the volume at once. */
static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct porter *self = self_of(stream);
    int r = stream_read(self->filter.inner, event, err);
    if (r < 0 || (r > 0 && event->kind == EVENT_END))
        dismiss(self, 0);
    return r > 0 && restate(self, event) < 0 ? error_oom(err) : r;
}

static int count(struct porter *self, size_t bytes, struct cloche_error *err)
{
    return home_count_written(self->call.manager, &self->unchecked_bytes, bytes, err);
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    ssize_t taken = filter_write(stream, data, size, err);
    return taken > 0 && count(self_of(stream), (size_t)taken, err) < 0 ? negative(err->code)
                                                                       : taken;
}

/* An entry takes a block, even with no data. */
static int begin_entry(struct stream *stream, const char *verb, const json_t *args,
                       struct cloche_error *err)
{
    int r = count(self_of(stream), 4 * KIB, err);
    return r < 0 ? r : filter_control(stream, verb, args, err);
}

static void close_stream(struct stream *stream)
{
    struct porter *self = self_of(stream);
    stream_close(self->filter.inner);
    dismiss(self, TIDYING_MS); /* for a write to take back what it has begun */
    json_decref(self->path);
    free(self);
}

/* Porters count against no quota, so an owner's take turns. Returns a lock. */
static int await_turn(const struct call *call, struct cloche_error *err)
{
    struct backoff backoff = patience(call);
    do {
        for (int turn = 0; turn < PORTERS_PER_OWNER; turn++) {
            char name[MAX_OWNER_BYTES + 32];
            snprintf(name, sizeof(name), "porter %d %s", turn, call->realm ? call->realm : "");
            struct hash_hex id = sha256_hex(name, strlen(name));
            id.text[SANDBOX_ID_LENGTH] = '\0';
            int fd = lock_take(call->manager, id.text);
            if (fd != -EAGAIN)
                return fd < 0 ? error_set(err, fd, "take a turn at the volume") : fd;
        }
        if (call_check(call, err) < 0)
            return negative(err->code);
    } while (backoff_pause(&backoff));
    return error_say(err, -EAGAIN, "%d operations on volumes' files are under way; try again later",
                     PORTERS_PER_OWNER);
}

/* Under the catalog's lock, the volume that was found is the one that is mounted. */
static int hire(struct porter *self, const struct call *call, const char *key, bool reading,
                struct cloche_error *err)
{
    auto_json json_t *volume = NULL;
    auto_json json_t *image = image_of_nothing();
    if ((self->turn_fd = await_turn(call, err)) < 0)
        return self->turn_fd;
    auto_close int lock_fd = catalog_lock(call->manager->home_fd, LOCK_SH, err);
    if (lock_fd < 0 || volume_look_up(call, key, &volume, err) < 0)
        return negative(err->code);
    auto_json json_t *spec =
        json_pack("{s:s,s:s,s:b,s:s,s:b,s:{s:s},s:[{s:s,s:s,s:s,s:b}]}", "provider", "native",
                  "owner", PORTERS_OWNER, "ephemeral", true, "user", PORTERS_USER, "add_user", true,
                  "network", "mode", "none", "mounts", "type", "volume", "source",
                  qualify(call->realm, get_text(volume, "name")).text, "target", MOUNT_POINT,
                  "read_only", reading);
    int r = spec && image ? manager_create(&self->call, &(struct creation){ spec, .image = image },
                                           &self->record, err)
                          : error_oom(err);
    if (r != -ENOENT)
        return r;
    /* That would be taken for a missing file. */
    struct cloche_error cause = *err;
    return error_say(err, -EIO, "reach the volume '%s': %s", key, cause.message);
}

/* A volume has no user but the one whose folder it is. Where there is only one id, that one can do
 * all that root could. */
static int choose_user(struct porter *self, json_t *args, struct cloche_error *err)
{
    const char *asked = get_text(args, "user");
    if (asked && !text_equal(asked, "root"))
        return 0;
    auto_json json_t *top = json_pack("{s:s,s:s*}", "path", MOUNT_POINT, "user", asked);
    auto_json json_t *entry = NULL;
    auto_stream struct stream *stream = NULL;
    if (manager_open_stream(&self->call, &self->record, NEED_AWAKE, "file.stat", top, &stream,
                            err) < 0 ||
        stream_finish(stream, self->call.cancel_fd, &entry, err) < 0)
        return asked && text_equal(err->field, "user") ? json_object_del(args, "user")
                                                       : negative(err->code);
    return !asked && set_member(args, "user",
                                json_sprintf("%lld:%lld", (long long)get_integer(entry, "uid", 0),
                                             (long long)get_integer(entry, "gid", 0))) < 0
               ? error_oom(err)
               : 0;
}

/* An absolute path starts at the volume's top. A relative one is how errors should show it. */
static int rebase(json_t *args, const char *key, bool as_relative)
{
    auto_pool struct pool pool = { 0 };
    auto_buffer struct buffer moved = { 0 };
    const char *path = pool_text(&pool, get_member(args, key));
    if (!path || *path != '/')
        return pool.failed ? -ENOMEM : 0;
    path += strspn(path, "/");
    buffer_add_format(&moved, "%s%s", !as_relative ? MOUNT_POINT "/" : *path ? "" : ".", path);
    return moved.failed ? -ENOMEM : set_member(args, key, bytes_to_json(moved.data, moved.size));
}

static int confine(json_t *args)
{
    bool whole = !get_member(args, "root");
    return rebase(args, "path", whole) | rebase(args, "to", whole) |
           (whole ? set_text(args, "root", MOUNT_POINT) : rebase(args, "root", false));
}

static bool is_among(const char *verb, const char *verbs)
{
    return text_has_word(verbs, " ", text_after(verb, "file."));
}

int volume_open_files(const struct call *call, const char *key, const char *verb, bool reading,
                      const json_t *given, struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = {
        read_event, filter_readiness, write_input, filter_end_input, begin_entry, close_stream
    };
    /* These could fill the disk unseen, or never end. */
    if (is_among(verb, "copy replace watch"))
        return error_say(err, -EOPNOTSUPP, "%s needs a sandbox; mount the volume in one", verb);
    if (manager_require_home(call->manager, "a volume", err) < 0 ||
        (is_among(verb, "write write_tree mkdir") && home_check_room(call->manager, err) < 0))
        return negative(err->code);
    struct porter *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct porter){ .filter.stream.methods = &methods,
                             .call = call_of_our_own(call),
                             .turn_fd = -1,
                             .path = json_incref(get_member(given, "path")),
                             .from_top = !is_among(verb, "read_tree") };
    self->call.realm = NULL;
    auto_stream struct stream *stream = &self->filter.stream;
    auto_json json_t *args = json_copy((json_t *)given);
    if (!args || confine(args) < 0)
        return error_oom(err);
    if (hire(self, call, key, reading, err) < 0 || choose_user(self, args, err) < 0 ||
        manager_open_stream(&self->call, &self->record, NEED_AWAKE, verb, args, &self->filter.inner,
                            err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}
