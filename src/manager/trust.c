/* Giving a CA to a sandbox that started without one. Its lower layers cannot change any more, so
 * the files that a start would have put there are written to its disk. What is read is hostile. */
#include "base/text.h"
#include "manager/secrets.h"
#include "model/spec.h"

struct installation {
    struct call call;
    struct record *record;
    const char *user; /* NULL for the sandbox's own */
};

static int open_file(const struct installation *self, const char *verb, const char *path,
                     struct stream **out, struct cloche_error *err)
{
    auto_json json_t *args =
        json_pack("{s:s,s:s*,s:b,s:i,s:I}", "path", path, "user", self->user, "parents", true,
                  "mode", 0644, "length", (json_int_t)MAX_CA_BUNDLE_BYTES + 1);
    return args ? manager_open_stream(&self->call, self->record, NEED_AWAKE, verb, args, out, err)
                : error_oom(err);
}

static int read_file(const struct installation *self, const char *path, struct buffer *out,
                     struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    struct event event = { .kind = EVENT_ITEM };
    int r = open_file(self, "file.read", path, &stream, err);
    out->size = 0;
    while (r >= 0 && event.kind != EVENT_END) {
        r = stream_next(stream, &event, self->call.cancel_fd, self->call.deadline, err);
        if (r >= 0 && event.kind == EVENT_DATA)
            buffer_add(out, event.chunk.data, event.chunk.size);
        if (out->size > MAX_CA_BUNDLE_BYTES)
            r = error_say(err, -EFBIG, "%s is too large", path);
    }
    return LESSER(r, 0);
}

static int write_file(const struct installation *self, const char *path,
                      const struct buffer *content, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_json json_t *result = NULL;
    if (content->failed)
        return error_oom(err);
    if (open_file(self, "file.write", path, &stream, err) < 0 ||
        stream_write_all(stream, content->data, content->size, self->call.cancel_fd, err) < 0)
        return negative(err->code);
    return stream_conclude(stream, self->call.cancel_fd, &result, err);
}

static int write_authorities(const struct installation *self, const char *certificate,
                             struct cloche_error *err)
{
    auto_buffer struct buffer own = { 0 };
    auto_buffer struct buffer usual = { 0 };
    auto_buffer struct buffer all = { 0 };
    size_t found = 0;
    while (usual_bundles[found] && read_file(self, usual_bundles[found], &usual, err) < 0)
        found++;
    usual.size = usual_bundles[found] ? usual.size : 0;
    buffer_add_text(&own, certificate);
    if (usual.size == 0 || !memmem(usual.data, usual.size, certificate, strlen(certificate)))
        buffer_add_text(&all, certificate);
    buffer_add(&all, usual.data, usual.size);
    all.failed |= usual.failed;
    if (write_file(self, GUEST_AUTHORITY, &own, err) < 0 ||
        write_file(self, GUEST_BUNDLE, &all, err) < 0)
        return negative(err->code);
    int r = found == 0 ? write_file(self, USUAL_BUNDLE, &all, err) : 0;
    return r == -EROFS || r == -EBUSY ? 0 : r; /* it is a mount of the caller's */
}

int authority_install(const struct call *call, struct record *record, bool needed,
                      struct cloche_error *err)
{
    enum { PATIENCE_MS = 30000 };
    struct call own = *call;
    own.deadline = deadline_after(PATIENCE_MS);
    auto_json json_t *args = json_pack("{s:b}", "needed", needed);
    auto_json json_t *answer = NULL;
    int r = manager_call(&own, record, NEED_LIVE, "secrets.authority", args, &answer, err);
    if (r < 0 || !get_text(answer, "certificate"))
        return r;
    r = write_authorities(&(struct installation){ own, record, get_text(answer, "user") },
                          get_text(answer, "certificate"), err);
    return r < 0 ? error_wrap(err, r, "a first secret or injection needs a CA to be installed") : 0;
}
