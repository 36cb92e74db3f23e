/* A session's commands and files. Its folder is the root of those, and is never named. */
#include "base/path.h"
#include "computer/internal.h"

#define SHELL_CONTEXT "session"
enum { DELIVERY_PATIENCE_MS = 1000 };

static int enter(struct session *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    struct cloche_error ignored;
    int r = session_enter(self, call, args, NEEDS_SHELL, err);
    /* The shell works whatever has become of the browser. */
    self->computer.call.deadline = deadline_after(DELIVERY_PATIENCE_MS);
    if (r == 0 && !get_flag(self->note, "blind") && !control_holder(self))
        BEST_EFFORT(downloads_deliver(self, NULL, &ignored));
    self->computer.call.deadline = call->deadline;
    return r;
}

int session_exec(const struct call *call, const json_t *args, const json_t *command,
                 struct stream **out, struct cloche_error *err)
{
    SESSION(self);
    if (enter(&self, call, args, err) < 0)
        return negative(err->code);
    auto_json json_t *whole = json_deep_copy(command);
    auto_json json_t *env =
        json_pack("{s:s,s:s,s:s}", "HOME", self.folder.text, "TMPDIR",
                  shell_folder(&self, "/tmp").text, "CLOCHE_FOLDER", shell_folder(&self, "").text);
    auto_pool struct pool pool = { 0 };
    const char *cwd = pool_text(&pool, get_member(command, "cwd"));
    auto_buffer struct buffer place = { 0 };
    buffer_add_format(&place, "%s%s%s", cwd && *cwd == '/' ? "" : self.folder.text,
                      cwd && *cwd != '/' ? "/" : "", cwd ? cwd : "");
    /* As "start", and not "cwd", it gives way to where the shell last was. */
    int r = set_text(whole, "user", self.user.text) | set_member(whole, "foreground", json_true()) |
            set_member(whole, cwd ? "cwd" : "start", bytes_to_json(place.data, place.size)) |
            json_object_update_missing(member_or_new(whole, "env", json_object), env);
    if (get_member(whole, "script") && !get_member(whole, "context"))
        r |= set_text(whole, "context", SHELL_CONTEXT);
    return r < 0 || place.failed ? error_oom(err)
                                 : inside_open(&self.computer, "exec", take_ptr(&whole), out, err);
}

json_t *session_file_arguments(const struct session *self, json_t *more)
{
    auto_json json_t *args = more;
    return set_text(args, "user", self->user.text) < 0 ||
                   set_text(args, "root", self->folder.text) < 0
               ? NULL
               : take_ptr(&args);
}

int session_check_path(const json_t *path, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *text = pool_text(&pool, path);
    if (!text || *text != '/')
        return 0;
    error_typed(err, -EINVAL, "invalid_path",
                "'%.200s' is absolute; give a path within the session's folder", text);
    return negative(error_blame(err, "path"));
}

struct veil {
    struct filter filter;
    struct phrase folder;
};

static int hide(const struct veil *self, json_t *entry, const char *key)
{
    auto_buffer struct buffer path = { 0 };
    if (!get_member(entry, key) || get_bytes(entry, key, &path) < 0 || !buffer_text(&path))
        return path.failed ? -ENOMEM : 0;
    const char *below = *path.data == '/' ? path_below((char *)path.data, self->folder.text) : NULL;
    if (!below)
        return 0;
    return *below
               ? set_bytes(entry, key, below, strlen(below))
               : set_text(entry, key, ".") | (text_equal(key, "path") && get_member(entry, "name")
                                                  ? set_text(entry, "name", ".")
                                                  : 0);
}

int session_veil_error(struct cloche_error *err)
{
    if (error_is(err, "invalid_path") && strstr(err->message, SESSIONS_ROOT))
        error_typed(err, -EINVAL, "invalid_path", "the path leads outside the session's folder");
    for (char *found = NULL; (found = strstr(err->message, SESSIONS_ROOT "/"));) {
        const char *rest = found + strlen(SESSIONS_ROOT "/");
        rest += strspn(rest, "0123456789");
        *found = '.';
        memmove(found + 1, rest, strlen(rest) + 1);
    }
    return negative(err->code);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    const struct veil *self = CONTAINER_OF(stream, struct veil, filter.stream);
    int r = stream_read(self->filter.inner, event, err);
    if (r > 0 && event->kind != EVENT_DATA &&
        (hide(self, event->json, "path") < 0 || hide(self, event->json, "target") < 0))
        return error_oom(err);
    return r < 0 ? session_veil_error(err) : r;
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    ssize_t taken = filter_write(stream, data, size, err);
    return taken < 0 ? session_veil_error(err) : taken;
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    return filter_end_input(stream, err) < 0 ? session_veil_error(err) : 0;
}

static void close_stream(struct stream *stream)
{
    struct veil *self = CONTAINER_OF(stream, struct veil, filter.stream);
    stream_close(self->filter.inner);
    free(self);
}

int session_open_file(const struct call *call, const char *verb, const json_t *args,
                      struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, filter_readiness, write_input,
                                                   end_input,  filter_control,   close_stream };
    SESSION(self);
    if (session_check_path(get_member(args, "path"), err) < 0 ||
        session_check_path(get_member(args, "to"), err) < 0 || enter(&self, call, args, err) < 0)
        return negative(err->code);
    struct veil *veil = calloc(1, sizeof(*veil));
    if (!veil)
        return error_oom(err);
    *veil = (struct veil){ { { &methods } }, self.folder };
    auto_stream struct stream *stream = &veil->filter.stream;
    if (inside_open(&self.computer, verb, session_file_arguments(&self, json_copy((json_t *)args)),
                    &veil->filter.inner, err) < 0)
        return session_veil_error(err);
    *out = take_ptr(&stream);
    return 0;
}
