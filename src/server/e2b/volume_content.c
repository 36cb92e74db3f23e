/* A volume's files, at /volumecontent. Root does the work, and what is made is the user's. */
#include "base/accounts.h"
#include "model/mounts.h"
#include "server/e2b/internal.h"

enum { USER_ID = 1000, KEPT = -1, MAX_MODE = 07777, MAX_DEPTH = 256 };

struct attributes {
    int64_t uid;
    int64_t gid;
    int64_t mode;
    bool force;
};

static void refuse_for_content(struct visit *visit, const struct cloche_error *error)
{
    unsigned status = error->code == -ENOTDIR ? 404 : error_status(error);
    auto_json json_t *body = json_pack("{s:s,s:s}", "code", error->type, "message", error->message);
    /* The SDKs would send the request again after a 502. */
    visit_answer(visit, status == 422 ? 400 : status == 502 ? 500 : status, body);
}

/* more is taken over. */
static json_t *arguments(const struct parley *self, json_t *more)
{
    auto_json json_t *args = more;
    json_t *place =
        json_pack("{s:s+,s:O,s:s}", "sandbox", VOLUME_PREFIX, get_text(self->parts, "id"), "path",
                  json_array_get(get_member(self->query, "path"), 0), "user", "root");
    return json_object_update_new(args, place) < 0 ? NULL : take_ptr(&args);
}

static json_t *ask(struct parley *self, const char *operation, json_t *more,
                   struct cloche_error *err)
{
    return parley_ask(self, operation, arguments(self, more), err);
}

static json_t *view_entry(const json_t *entry)
{
    const char *type = get_text(entry, "type");
    json_t *modified = get_member(entry, "modified_at");
    json_t *created = get_member(entry, "created_at");
    return json_pack(
        "{s:O,s:O,s:s,s:O,s:O,s:O,s:O,s:O,s:O,s:O,s:O*}", "name", get_member(entry, "name"), "path",
        get_member(entry, "path"), "type", text_equal(type, "other") ? "unknown" : type, "size",
        get_member(entry, "size_bytes"), "mode", get_member(entry, "mode"), "uid",
        get_member(entry, "uid"), "gid", get_member(entry, "gid"), "atime", modified, "mtime",
        modified, "ctime", created ? created : modified, "target", get_member(entry, "target"));
}

static json_t *fetch_entry(struct parley *self, bool follow, struct cloche_error *err)
{
    return ask(self, "file.stat", json_pack("{s:b}", "follow", follow), err);
}

static int answer_entry(struct parley *self, unsigned status, bool follow, struct cloche_error *err)
{
    json_t *entry = fetch_entry(self, follow, err);
    return entry ? parley_answer(self, status, view_entry(entry), err) : negative(err->code);
}

static int read_attributes(const struct parley *self, struct attributes *out,
                           struct cloche_error *err)
{
    const char *force = parley_query(self, "force");
    *out = (struct attributes){ KEPT, KEPT, KEPT, force && strcasecmp(force, "true") == 0 };
    if (force && !out->force && strcasecmp(force, "false") != 0)
        return error_invalid(err, "force", "force: give true or false");
    return parley_number(self, "uid", 0, MAX_SANDBOX_ID, &out->uid, err) < 0 ||
                   parley_number(self, "gid", 0, MAX_SANDBOX_ID, &out->gid, err) < 0 ||
                   parley_number(self, "mode", 0, MAX_MODE, &out->mode, err) < 0
               ? negative(err->code)
               : 0;
}

/* old is the entry that is there, or NULL. */
static json_t *owner_of(const struct attributes *wanted, const json_t *old)
{
    return json_sprintf(
        "%lld:%lld",
        (long long)(wanted->uid != KEPT ? wanted->uid : get_integer(old, "uid", USER_ID)),
        (long long)(wanted->gid != KEPT ? wanted->gid : get_integer(old, "gid", USER_ID)));
}

static json_t *making(const struct attributes *wanted, const json_t *old)
{
    return json_pack("{s:o,s:o*,s:b}", "owner", owner_of(wanted, old), "mode",
                     wanted->mode != KEPT ? json_integer(wanted->mode) : NULL, "parents",
                     wanted->force);
}

static PARLEY_HANDLER(read_file)
{
    json_t *args = parley_keep(self, arguments(self, json_object()));
    return args ? visit_download(self->visit, "file.read", args, err) : error_oom(err);
}

static PARLEY_HANDLER(end_file)
{
    return parley_finish(self, err) ? answer_entry(self, 201, true, err) : negative(err->code);
}

static PARLEY_HANDLER(write_file)
{
    static const struct intake raw = { NULL, parley_pour, end_file };
    struct attributes wanted;
    if (read_attributes(self, &wanted, err) < 0)
        return negative(err->code);
    json_t *old = fetch_entry(self, true, err);
    if (!old && !error_is(err, "not_found"))
        return negative(err->code);
    if (old && !wanted.force)
        return error_say(err, -EEXIST, "'%s' already exists; give force to replace it",
                         parley_query(self, "path"));
    int r = parley_take_body(self, &raw, err);
    return r < 0 ? r : parley_open(self, "file.write", arguments(self, making(&wanted, old)), err);
}

static PARLEY_HANDLER(list_folder)
{
    int64_t depth = 1;
    json_t *listed = parley_number(self, "depth", 1, MAX_DEPTH, &depth, err) < 0
                         ? NULL
                         : ask(self, "file.list", json_pack("{s:i}", "depth", (int)depth), err);
    if (!listed)
        return negative(err->code);
    auto_json json_t *views = json_array();
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach(get_member(listed, "items"), i, entry)
        if (add_item(views, view_entry(entry)) < 0)
            return error_oom(err);
    return parley_answer(self, 200, take_ptr(&views), err);
}

static PARLEY_HANDLER(make_folder)
{
    struct attributes wanted;
    return read_attributes(self, &wanted, err) < 0 ||
                   !ask(self, "file.mkdir", making(&wanted, NULL), err)
               ? negative(err->code)
               : answer_entry(self, 201, true, err);
}

static PARLEY_HANDLER(describe_path)
{
    return answer_entry(self, 200, false, err);
}

static int read_member(const json_t *body, const char *key, int most, int64_t *out,
                       struct cloche_error *err)
{
    const json_t *value = get_member(body, key);
    *out = value ? json_integer_value(value) : KEPT;
    return value && (!json_is_integer(value) || *out < 0 || *out > most)
               ? error_invalid(err, key, "%s: give a whole number from 0 to %d", key, most)
               : 0;
}

/* The owner comes first, since a change of it clears set-id bits. */
static PARLEY_HANDLER(change_path)
{
    struct attributes wanted = { 0 };
    if (!json_is_object(self->body))
        return error_say(err, -EINVAL, "the body must be a JSON object");
    if (read_member(self->body, "uid", MAX_SANDBOX_ID, &wanted.uid, err) < 0 ||
        read_member(self->body, "gid", MAX_SANDBOX_ID, &wanted.gid, err) < 0 ||
        read_member(self->body, "mode", MAX_MODE, &wanted.mode, err) < 0)
        return negative(err->code);
    json_t *old = fetch_entry(self, true, err);
    if (!old ||
        ((wanted.uid != KEPT || wanted.gid != KEPT) &&
         !ask(self, "file.chown", json_pack("{s:o}", "owner", owner_of(&wanted, old)), err)) ||
        (wanted.mode != KEPT &&
         !ask(self, "file.chmod", json_pack("{s:i}", "mode", (int)wanted.mode), err)))
        return negative(err->code);
    return answer_entry(self, 200, true, err);
}

static PARLEY_HANDLER(remove_path)
{
    return ask(self, "file.remove", json_pack("{s:b}", "recursive", true), err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}

static const struct dialect_route routes[] = {
    { "GET " VOLUME_CONTENT_PATH "{id}/file", "e2b.volume_read", read_file },
    { "PUT " VOLUME_CONTENT_PATH "{id}/file", "e2b.volume_write", write_file, BODY_STREAM },
    { "GET " VOLUME_CONTENT_PATH "{id}/dir", "e2b.volume_dir", list_folder },
    { "POST " VOLUME_CONTENT_PATH "{id}/dir", "e2b.volume_mkdir", make_folder },
    { "GET " VOLUME_CONTENT_PATH "{id}/path", "e2b.volume_stat", describe_path },
    { "PATCH " VOLUME_CONTENT_PATH "{id}/path", "e2b.volume_change", change_path },
    { "DELETE " VOLUME_CONTENT_PATH "{id}/path", "e2b.volume_unlink", remove_path },
    { 0 },
};

int volume_content_enter(struct visit *visit, struct cloche_error *err)
{
    struct parley *self = NULL;
    visit->refuse = refuse_for_content;
    if (visit_answer_preflight(visit))
        return 0;
    if (visit_authenticate(visit, visit_bearer(visit), err) < 0 ||
        parley_begin(visit, routes, visit->exchange->path, &self, err) < 0)
        return negative(err->code);
    const char *id = get_text(self->parts, "id");
    /* The core's 404 would be taken for a missing file. */
    if (*visit->principal.sandbox && !text_equal(visit->principal.sandbox, id))
        return error_typed(err, -EACCES, "unauthenticated", "the token is not this volume's");
    if (!id)
        return error_typed(err, -ENOENT, "volume_not_found", "there is no such volume");
    if (!parley_query(self, "path"))
        return error_invalid(err, "path", "path: give one, in UTF-8");
    return parley_proceed(self, err);
}
