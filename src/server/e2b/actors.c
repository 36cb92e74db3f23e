/* The account that a request acts as, and what its paths mean. */
#include "base/base64.h"
#include "base/path.h"
#include "model/spec.h"
#include "server/e2b/internal.h"

static int look_up(struct parley *self, struct actor *actor, struct cloche_error *err)
{
    if (!actor->account)
        actor->account = parley_ask(
            self, "sandbox.account",
            json_pack("{s:s,s:s*}", "sandbox", sandbox_id(self), "user", actor->name), err);
    if (!actor->account && text_equal(err->field, "user"))
        return error_typed(err, -EACCES, "unauthenticated", "invalid username: '%s'",
                           actor->name ? actor->name : "");
    return actor->account ? 0 : negative(err->code);
}

static const char *read_basic(struct parley *self, const char *credentials)
{
    auto_buffer struct buffer plain = { 0 };
    if (base64_decode(credentials, strlen(credentials), &plain) < 0 || !buffer_text(&plain))
        return NULL;
    return json_string_value(
        parley_keep(self, json_stringn((char *)plain.data, strcspn((char *)plain.data, ":"))));
}

int actor_read(struct parley *self, struct actor *out, struct cloche_error *err)
{
    const char *header = http_header(self->visit->exchange, "Authorization");
    const char *basic = header ? text_after(header, "Basic ") : NULL;
    /* A signature covers the query's alone. */
    bool by_query = text_equal(self->visit->exchange->path, "/files");
    const char *name = by_query ? parley_query(self, "username")
                       : basic  ? read_basic(self, basic)
                                : NULL;
    if (!name && (by_query ? get_member(self->query, "username") != NULL : basic != NULL))
        return error_typed(err, -EACCES, "unauthenticated", "invalid username");
    bool usual = !name || !*name || text_equal(name, get_text(spec_of(self->sandbox), "user"));
    *out = (struct actor){ usual ? NULL : name };
    return usual ? 0 : look_up(self, out, err);
}

static void add_normally(struct buffer *out, const char *path)
{
    for (size_t length = 0; *(path += length + strspn(path + length, "/"));) {
        length = strcspn(path, "/");
        bool dots = length <= 2 && strspn(path, ".") == length;
        if (!dots)
            buffer_add_format(out, "/%.*s", (int)length, path);
        while (dots && length == 2 && out->size > 0 && out->data[--out->size] != '/')
            continue;
    }
}

/* Another user's home is no working directory for this one. */
static const char *workdir_for(const json_t *spec, const struct actor *actor)
{
    const char *workdir = get_text(spec, "workdir");
    const char *home_of = workdir ? text_after(workdir, "/home/") : NULL;
    return !workdir                                                     ? DEFAULT_WORKDIR
           : actor->name && text_equal(home_of, get_text(spec, "user")) ? "~"
                                                                        : workdir;
}

const char *actor_resolve(struct parley *self, struct actor *actor, const char *path,
                          struct cloche_error *err)
{
    if (!path || !*path)
        path = workdir_for(spec_of(self->sandbox), actor);
    if (*path == '~' && path[1] && path[1] != '/') {
        error_invalid(err, "path", "'%.64s': another user's home cannot be named with ~", path);
        return NULL;
    }
    auto_buffer struct buffer whole = { 0 };
    if (*path != '/' && look_up(self, actor, err) < 0)
        return NULL;
    if (*path != '/')
        add_normally(&whole, get_text(actor->account, "home"));
    add_normally(&whole, path + (*path == '~'));
    const json_t *kept = buffer_text(&whole)
                             ? parley_keep(self, json_string(whole.size ? (char *)whole.data : "/"))
                             : NULL;
    if (!kept)
        error_oom(err);
    return json_string_value(kept);
}

json_t *file_arguments(const struct parley *self, const struct actor *actor, const char *path,
                       json_t *more)
{
    auto_json json_t *args = more;
    const char *owner = !actor        ? NULL
                        : actor->name ? actor->name
                                      : get_text(spec_of(self->sandbox), "user");
    int r = set_text(args, "sandbox", sandbox_id(self)) | set_text(args, "path", path);
    /* The other providers have one user, and plainer files. */
    if (provider_name_is_local(get_text(self->sandbox, "provider"))) {
        r |= set_text(args, "user", "root") | (owner ? set_text(args, "owner", owner) : 0);
    } else {
        for (const char *const *key = (const char *const[]){ "details", "in_place", "exact", NULL };
             *key; key++)
            json_object_del(args, *key);
        if (json_object_size(get_member(args, "xattrs")) == 0)
            json_object_del(args, "xattrs");
    }
    return r < 0 ? NULL : take_ptr(&args);
}
