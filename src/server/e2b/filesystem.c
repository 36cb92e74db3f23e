/* The service filesystem.Filesystem. */
#include "base/path.h"
#include "server/e2b/internal.h"

enum { MAX_DEPTH = 256 };

const char *message_path(struct parley *self, const char *key, struct actor *actor,
                         struct cloche_error *err)
{
    if (get_member(self->body, key) && !get_text(self->body, key)) {
        error_invalid(err, key, "%s: give a string", key);
        return NULL;
    }
    return actor_read(self, actor, err) < 0
               ? NULL
               : actor_resolve(self, actor, get_text(self->body, key), err);
}

static int answer_entry(struct parley *self, const char *path, struct cloche_error *err)
{
    json_t *entry = path ? entry_fetch(self, path, err) : NULL;
    return entry ? parley_answer(self, 200, json_pack("{s:o}", "entry", entry), err)
                 : negative(err->code);
}

static PARLEY_HANDLER(stat_path)
{
    return answer_entry(self, message_path(self, "path", &(struct actor){ 0 }, err), err);
}

/* The core's paths are without symlinks, and these start as they were asked for. */
static json_t *describe_all(const json_t *items, const char *folder)
{
    size_t count = json_array_size(items);
    auto_json json_t *sorted = json_sorted_by_path(items);
    auto_json json_t *entries = json_array();
    if (!sorted)
        return NULL;
    const char *first = count ? get_text(json_array_get(sorted, 0), "path") : "";
    size_t skipped = (size_t)(path_last(first) - first);
    for (size_t i = 0; i < count; i++) {
        const char *path = get_text(json_array_get(sorted, i), "path");
        auto_json json_t *shown =
            json_sprintf("%s/%s", folder[1] ? folder : "", path + strnlen(path, skipped));
        if (shown && add_item(entries, entry_describe_as(json_array_get(sorted, i),
                                                         json_string_value(shown))) < 0)
            return NULL;
    }
    return take_ptr(&entries);
}

static PARLEY_HANDLER(list_folder)
{
    int64_t depth = LESSER(GREATER(get_integer(self->body, "depth", 1), 1), MAX_DEPTH);
    const char *path = message_path(self, "path", &(struct actor){ 0 }, err);
    json_t *listed = path ? parley_ask(self, "file.list",
                                       file_arguments(self, NULL, path,
                                                      json_pack("{s:i,s:b}", "depth", (int)depth,
                                                                "details", true)),
                                       err)
                          : NULL;
    return listed ? parley_answer(self, 200,
                                  json_pack("{s:o}", "entries",
                                            describe_all(get_member(listed, "items"), path)),
                                  err)
                  : negative(err->code);
}

static PARLEY_HANDLER(make_folder)
{
    struct actor actor;
    const char *path = message_path(self, "path", &actor, err);
    auto_json json_t *there = path ? entry_fetch(self, path, err) : NULL;
    if (there)
        return text_equal(get_text(there, "type"), "FILE_TYPE_DIRECTORY")
                   ? error_say(err, -EEXIST, "directory already exists: %s", path)
                   : error_say(err, -EINVAL, "path already exists but it is not a directory: %s",
                               path);
    if (!path || err->code != -ENOENT ||
        !parley_ask(self, "file.mkdir",
                    file_arguments(self, &actor, path, json_pack("{s:b}", "parents", true)), err))
        return negative(err->code);
    return answer_entry(self, path, err);
}

static PARLEY_HANDLER(move)
{
    struct actor actor;
    const char *from = message_path(self, "source", &actor, err);
    const char *to = from ? message_path(self, "destination", &actor, err) : NULL;
    if (!to || !parley_ask(self, "file.move",
                           file_arguments(self, &actor, from,
                                          json_pack("{s:s,s:b,s:b}", "to", to, "parents", true,
                                                    "exact", true)),
                           err))
        return negative(err->code);
    return answer_entry(self, to, err);
}

static PARLEY_HANDLER(remove_path)
{
    const char *path = message_path(self, "path", &(struct actor){ 0 }, err);
    if (!path ||
        !parley_ask(self, "file.remove",
                    file_arguments(self, NULL, path,
                                   json_pack("{s:b,s:b}", "recursive", true, "force", true)),
                    err))
        return negative(err->code);
    return parley_answer(self, 200, json_object(), err);
}

#define METHOD(name) "POST /filesystem.Filesystem/" name, "e2b.filesystem." name

const struct dialect_route filesystem_routes[] = {
    { METHOD("Stat"), stat_path },
    { METHOD("ListDir"), list_folder },
    { METHOD("MakeDir"), make_folder },
    { METHOD("Move"), move },
    { METHOD("Remove"), remove_path },
    { METHOD("WatchDir"), watch_stream, BODY_BYTES, .resumable = true },
    { METHOD("CreateWatcher"), watcher_create },
    { METHOD("GetWatcherEvents"), watcher_poll },
    { METHOD("RemoveWatcher"), watcher_remove },
    { 0 },
};
