/* A caller's folder, sent to a server to be a workspace there. Every entry of it is hostile. It
 * stays for as long as a sandbox or a snapshot has it. */
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "files/files.h"
#include "manager/member.h"
#include "model/setting.h"
#include "model/spec.h"
#include "provider/entry.h"

#define DRAFT "upload"
#define FACTS "upload.json"
#define AWAITED "awaited" /* a file that is there until a sandbox has it */
enum { AWAITED_SECONDS = 3600, ENTRY_COST_BYTES = 4096 };

/* How long a fleet knows which node has one. */
enum { FOUND_FOR_MS = 7 * 86400000 };

struct upload {
    struct stream stream;
    struct call call;
    struct work work;
    int fd;
    struct unpacker unpacker;
    size_t unchecked_bytes;
    json_t *result;
};

static struct upload *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct upload, stream);
}

int home_check_room(const struct manager *manager, struct cloche_error *err)
{
    int64_t reserve_bytes = DEFAULT_RESERVE_BYTES;
    struct statfs status;
    if (setting_read("CLOCHE_DISK_RESERVE", &reserve_bytes, err) < 0)
        return negative(err->code);
    if (fstatfs(manager->home_fd, &status) < 0)
        return error_errno(err, "measure CLOCHE_HOME");
    /* On a small disk, the reserve would be all of it. */
    reserve_bytes = LESSER(reserve_bytes, (int64_t)status.f_blocks * status.f_bsize / 10);
    return (int64_t)status.f_bavail * status.f_bsize > reserve_bytes
               ? 0
               : error_say(err, -ENOSPC, "the server's disk has no room for that");
}

int home_count_written(const struct manager *manager, size_t *unchecked, size_t bytes,
                       struct cloche_error *err)
{
    if ((*unchecked += bytes) < MIB)
        return 0;
    *unchecked = 0;
    return home_check_room(manager, err);
}

int manager_open_scratch(struct manager *manager, struct cloche_error *err)
{
    int fd = openat(manager->home_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "write to CLOCHE_HOME") : fd;
}

static int count(struct upload *self, size_t bytes, struct cloche_error *err)
{
    return self->result
               ? error_say(err, -EPIPE, "the upload has ended")
               : home_count_written(self->call.manager, &self->unchecked_bytes, bytes, err);
}

static ssize_t write_data(struct stream *stream, const void *data, size_t size,
                          struct cloche_error *err)
{
    struct upload *self = self_of(stream);
    struct sink *sink = &self->unpacker.sink;
    return count(self, size, err) < 0 || sink->data(sink, data, size, err) < 0 ? negative(err->code)
                                                                               : (ssize_t)size;
}

static int begin_entry(struct stream *stream, const char *verb, const json_t *args,
                       struct cloche_error *err)
{
    struct upload *self = self_of(stream);
    auto_pool struct pool pool = { 0 };
    struct file_entry entry;
    if (!text_equal(verb, "entry") || entry_from_json(args, &pool, &entry) < 0 ||
        (!*entry.path && entry.type != TYPE_DIRECTORY))
        return error_say(err, -EINVAL, "a workspace is a folder, sent as its entries");
    int r = count(self, ENTRY_COST_BYTES, err);
    return r < 0 ? r : self->unpacker.sink.entry(&self->unpacker.sink, &entry, err);
}

/* syncfs takes no O_PATH descriptor. */
static int sync_disk(int path_fd)
{
    auto_close int fd = dir_open(path_fd, ".");
    return fd < 0 ? fd : or_errno(syncfs(fd));
}

static int publish(struct stream *stream, struct cloche_error *err)
{
    struct upload *self = self_of(stream);
    if (count(self, 0, err) < 0 || unpacker_finish(&self->unpacker, err) < 0)
        return negative(err->code);
    char id[SANDBOX_ID_LENGTH + 1];
    auto_json json_t *facts = json_pack("{s:s?}", "owner", self->call.realm);
    int r = random_hex(id, sizeof(id));
    if (r < 0 || (r = dir_make(self->fd, PART_ROOT, 0755)) < 0 ||
        (r = facts_write(self->fd, FACTS, facts)) < 0 ||
        (r = file_create(self->fd, AWAITED, 0600, "", 0)) < 0 ||
        (r = dir_make(self->call.manager->home_fd, HOME_UPLOADS, 0700)) < 0 ||
        (r = sync_disk(self->fd)) < 0 ||
        (r = lease_publish(&self->work.lease, DRAFT, HOME_UPLOADS, id)) < 0)
        return error_set(err, r, "write to CLOCHE_HOME");
    const char *node = manager_node(self->call.manager);
    auto_json json_t *where = json_string(node);
    if (node && note_write(self->call.manager,
                           (struct note){ HOME_UPLOADS, id, where, clock_wall_ms() + FOUND_FOR_MS },
                           err) < 0)
        return negative(err->code);
    self->result = json_pack("{s:s+,s:I}", "workspace", UPLOAD_PREFIX, id, "bytes_written",
                             (json_int_t)self->unpacker.totals.bytes);
    return self->result ? 0 : error_oom(err);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    (void)err;
    *event = (struct event){ EVENT_END, .json = self_of(stream)->result };
    return event->json != NULL;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)stream;
    (void)writing;
    return (struct pollfd){ .fd = -1 };
}

static void close_stream(struct stream *stream)
{
    struct upload *self = self_of(stream);
    unpacker_clear(&self->unpacker);
    close_fd(&self->fd);
    work_close(&self->work);
    json_decref(self->result);
    free(self);
}

int manager_receive_workspace(const struct call *call, struct stream **out,
                              struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness,   write_data,
                                                   publish,    begin_entry, close_stream };
    struct upload *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct upload){ { &methods }, *call, NO_WORK, -1 };
    auto_stream struct stream *stream = &self->stream;
    int r = work_open(&self->call, &self->work, err);
    if (r == 0 && (r = self->fd = open_parent_beneath(self->work.lease.fd, DRAFT "/", 0700)) < 0)
        error_set(err, r, "write to CLOCHE_HOME");
    unpacker_init(&self->unpacker, self->fd, PART_ROOT, "workspace");
    if (r >= 0)
        *out = take_ptr(&stream);
    return LESSER(r, 0);
}

int upload_locate(const struct call *call, const char *id, char path[PATH_MAX],
                  struct cloche_error *err)
{
    const struct manager *manager = call->manager;
    auto_json json_t *facts = id[strspn(id, "0123456789abcdef")]
                                  ? NULL
                                  : facts_read(manager->home_fd, HOME_UPLOADS, id, FACTS);
    if (!facts || !realm_equal(get_text(facts, "owner"), call->realm) ||
        text_format(path, PATH_MAX, "%s/" HOME_UPLOADS "/%s/" PART_ROOT, manager->site.home, id) <
            0)
        return error_invalid(err, "workspace", "workspace: there is no such upload; send it again");
    return 0;
}

struct upload_id upload_find(const struct manager *manager, const char *workspace)
{
    struct upload_id id = { "" };
    const char *below =
        workspace && manager->site.home ? path_below(workspace, manager->site.home) : NULL;
    const char *rest = below ? text_after(below, HOME_UPLOADS "/") : NULL;
    snprintf(id.text, sizeof(id.text), "%s", rest ? rest : "");
    return id;
}

void upload_mark_used(const struct manager *manager, const char *workspace)
{
    char path[64];
    struct upload_id id = upload_find(manager, workspace);
    snprintf(path, sizeof(path), HOME_UPLOADS "/%s/" AWAITED, id.text);
    if (*id.text)
        unlinkat(manager->home_fd, path, 0);
}

bool upload_is_awaited(int uploads_fd, const char *id)
{
    char path[PATH_MAX];
    struct stat status;
    return text_format(path, sizeof(path), "%s/" AWAITED, id) == 0 &&
           fstatat(uploads_fd, path, &status, 0) == 0 &&
           clock_wall_ms() / 1000 - status.st_mtime < AWAITED_SECONDS;
}

void upload_find_node(struct manager *manager, const char *workspace, struct node_name *out)
{
    const char *id = workspace ? text_after(workspace, UPLOAD_PREFIX) : NULL;
    auto_json json_t *node = NULL;
    struct cloche_error ignored;
    if (id)
        BEST_EFFORT(note_read(manager, HOME_UPLOADS, id, &node, &ignored));
    *out = node_named(json_string_value(node));
}
