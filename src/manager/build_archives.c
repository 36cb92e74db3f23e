/* The archives that builds copy files from. They are hostile, and are only ever stored here: it is
 * a build's sandbox that unpacks one. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/templates.h"

struct reception {
    struct stream stream;
    struct manager *manager;
    struct qualified name;
    int fd;
    size_t unchecked_bytes;
    json_t *result;
    bool ended;
};

struct qualified build_archive_name(const char *realm, const char *hash)
{
    char file[256];
    snprintf(file, sizeof(file), "%s.tar", hash);
    return qualify(realm, file);
}

int build_archive_open(const struct call *call, const char *hash, struct cloche_error *err)
{
    auto_close int builds_fd = templates_lock(call->manager, err);
    if (builds_fd < 0)
        return builds_fd;
    int fd = openat(builds_fd, build_archive_name(call->realm, hash).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT
                   ? error_say(err, -ENOENT, "the archive '%s' has not been uploaded", hash)
                   : error_errno(err, "open the archive '%s'", hash);
    /* Whoever is told that it is here may rely on that for a while. */
    futimens(fd, NULL);
    return fd;
}

MANAGER_TASK(task_template_archive)
{
    auto_close int fd = build_archive_open(call, get_text(args, "hash"), err);
    if (fd < 0 && fd != -ENOENT)
        return fd;
    *out = json_pack("{s:O,s:b}", "hash", get_member(args, "hash"), "present", fd >= 0);
    return *out ? 0 : error_oom(err);
}

static struct reception *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct reception, stream);
}

static ssize_t write_data(struct stream *stream, const void *data, size_t size,
                          struct cloche_error *err)
{
    struct reception *self = self_of(stream);
    if (self->ended)
        return error_say(err, -EPIPE, "the upload has ended");
    if (home_count_written(self->manager, &self->unchecked_bytes, size, err) < 0)
        return negative(err->code);
    int r = write_all(self->fd, data, size);
    return r < 0 ? error_set(err, r, "keep the archive") : (ssize_t)size;
}

static int publish(struct stream *stream, struct cloche_error *err)
{
    struct reception *self = self_of(stream);
    if (fsync(self->fd) < 0)
        return error_errno(err, "keep the archive");
    auto_close int builds_fd = templates_lock(self->manager, err);
    if (builds_fd < 0)
        return builds_fd;
    unlinkat(builds_fd, self->name.text, 0);
    if (linkat(AT_FDCWD, fd_path(self->fd, "").text, builds_fd, self->name.text,
               AT_SYMLINK_FOLLOW) < 0)
        return error_errno(err, "keep the archive");
    self->ended = true;
    return 0;
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    (void)err;
    *event = (struct event){ EVENT_END, .json = self_of(stream)->result };
    return self_of(stream)->ended;
}

static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)stream;
    (void)writing;
    return (struct pollfd){ .fd = -1 };
}

static void close_stream(struct stream *stream)
{
    struct reception *self = self_of(stream);
    close_fd(&self->fd);
    json_decref(self->result);
    free(self);
}

int build_archive_receive(const struct call *call, const char *hash, struct stream **out,
                          struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, readiness, write_data, publish,
                                                   .close = close_stream };
    if (manager_require_home(call->manager, "template.upload", err) < 0 ||
        home_check_room(call->manager, err) < 0)
        return negative(err->code);
    auto_close int fd = manager_open_scratch(call->manager, err);
    auto_json json_t *result = json_pack("{s:s,s:b}", "hash", hash, "present", true);
    struct reception *self = fd >= 0 && result ? malloc(sizeof(*self)) : NULL;
    if (!self)
        return fd < 0 ? fd : error_oom(err);
    *self = (struct reception){ { &methods },
                                call->manager,
                                build_archive_name(call->realm, hash),
                                take_fd(&fd),
                                .result = take_ptr(&result) };
    *out = &self->stream;
    return 0;
}
