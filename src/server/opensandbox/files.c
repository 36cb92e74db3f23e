/* Describing, finding, moving and removing files. A batch stops at its first failure. */
#include "server/opensandbox/internal.h"

enum { MAX_DEPTH = 256 };

json_t *path_arguments(struct parley *self, const char *path, json_t *args)
{
    auto_json json_t *taken = args;
    const char *uid = get_text(self->parts, "uid");
    int r =
        set_text(taken, "sandbox", id_of(self)) | set_text(taken, "path", path) |
        (uid ? set_member(taken, "user", json_sprintf("%s:%s", uid, get_text(self->parts, "gid")))
             : 0);
    return r < 0 ? NULL : take_ptr(&taken);
}

json_t *ask_file(struct parley *self, const char *operation, const char *path, json_t *args,
                 struct cloche_error *err)
{
    return parley_ask(self, operation, path_arguments(self, path, args), err);
}

const char *path_of_query(struct parley *self, struct cloche_error *err)
{
    if (get_member(self->query, "path"))
        return path_expand(self, parley_query(self, "path"), NULL, err);
    error_typed(err, -EINVAL, "MISSING_QUERY", "give a path");
    return NULL;
}

static bool is_folder(const json_t *entry)
{
    return text_equal(get_text(entry, "type"), "directory");
}

/* A mode is its octal digits, read as a decimal number. */
static json_t *describe(const json_t *entry)
{
    int mode = (int)get_integer(entry, "mode", 0);
    json_t *modified = get_member(entry, "modified_at");
    json_t *created = get_member(entry, "created_at");
    return json_pack("{s:O,s:O,s:I,s:i,s:O?,s:O?,s:O?,s:O?}", "path", get_member(entry, "path"),
                     "type", get_member(entry, "type"), "size",
                     (json_int_t)get_integer(entry, "size_bytes", 0), "mode",
                     (mode >> 6 & 7) * 100 + (mode >> 3 & 7) * 10 + (mode & 7), "owner",
                     get_member(entry, "owner"), "group", get_member(entry, "group"), "modified_at",
                     modified, "created_at", created ? created : modified);
}

PARLEY_HANDLER(osb_file_info)
{
    auto_json json_t *all = json_object();
    size_t i = 0;
    json_t *given = NULL;
    json_array_foreach(get_member(self->query, "path"), i, given) {
        const char *path = path_expand(self, json_string_value(given), NULL, err);
        const json_t *entry = path ? ask_file(self, "file.stat", path, json_object(), err) : NULL;
        if (!entry)
            return negative(err->code);
        if (set_member(all, json_string_value(given), describe(entry)) < 0)
            return error_oom(err);
    }
    return parley_answer(self, 200, take_ptr(&all), err);
}

static int answer_entries(struct parley *self, const json_t *entries, bool with_folders,
                          struct cloche_error *err)
{
    auto_json json_t *sorted = json_sorted_by_path(entries);
    auto_json json_t *all = json_array();
    if (!sorted)
        return error_oom(err);
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach(sorted, i, entry)
        if ((with_folders || !is_folder(entry)) && add_item(all, describe(entry)) < 0)
            return error_oom(err);
    return parley_answer(self, 200, take_ptr(&all), err);
}

PARLEY_HANDLER(osb_search)
{
    const char *pattern = parley_query(self, "pattern");
    const char *path = path_of_query(self, err);
    const json_t *found =
        path ? ask_file(self, "file.find", path,
                        json_pack("{s:s}", "pattern", pattern && *pattern ? pattern : "*"), err)
             : NULL;
    return found ? answer_entries(self, items_of(found), false, err) : negative(err->code);
}

PARLEY_HANDLER(osb_list_directory)
{
    int64_t depth = 1;
    const char *path = parley_number(self, "depth", 0, INT64_MAX, &depth, err) < 0
                           ? NULL
                           : path_of_query(self, err);
    const json_t *root = path ? ask_file(self, "file.stat", path, json_object(), err) : NULL;
    if (!root)
        return negative(err->code);
    if (!is_folder(root))
        return error_invalid(err, "path", "'%s' is not a directory, but of the type %s", path,
                             get_text(root, "type"));
    const json_t *listed =
        depth ? ask_file(self, "file.list", path,
                         json_pack("{s:i}", "depth", (int)LESSER(depth, MAX_DEPTH)), err)
              : NULL;
    return listed || !depth ? answer_entries(self, items_of(listed), true, err)
                            : negative(err->code);
}

static int remove_each(struct parley *self, bool folders, struct cloche_error *err)
{
    size_t i = 0;
    json_t *given = NULL;
    json_array_foreach(get_member(self->query, "path"), i, given) {
        const char *path = path_expand(self, json_string_value(given), NULL, err);
        if (path && !folders && is_folder(ask_file(self, "file.stat", path, json_object(), err)))
            return error_set(err, -EISDIR, "remove '%s'", path);
        if (!path || !ask_file(self, "file.remove", path,
                               json_pack("{s:b,s:b}", "force", true, "recursive", folders), err))
            return negative(err->code);
    }
    return parley_acknowledge(self, 200);
}

PARLEY_HANDLER(osb_remove_files)
{
    return remove_each(self, false, err);
}

PARLEY_HANDLER(osb_remove_directories)
{
    return remove_each(self, true, err);
}

PARLEY_HANDLER(osb_move)
{
    if (!json_is_array(self->body))
        return error_say(err, -EINVAL, "give an array of {src, dest}");
    size_t i = 0;
    json_t *move = NULL;
    json_array_foreach(self->body, i, move) {
        const char *from = path_expand(self, get_text(move, "src"), NULL, err);
        const char *to = from ? path_expand(self, get_text(move, "dest"), NULL, err) : NULL;
        if (!to || !ask_file(self, "file.stat", from, json_object(), err))
            return negative(err->code);
        if (ask_file(self, "file.stat", to, json_object(), err))
            return error_set(err, -EEXIST, "move '%s' to '%s'", from, to);
        if (!error_is(err, "not_found") ||
            !ask_file(self, "file.move", from, json_pack("{s:s,s:b}", "to", to, "parents", true),
                      err))
            return negative(err->code);
    }
    return parley_acknowledge(self, 200);
}

PARLEY_HANDLER(osb_replace)
{
    if (!json_is_object(self->body))
        return error_say(err, -EINVAL, "give an object with {old, new} for each path");
    auto_json json_t *counts = json_object();
    const char *given = NULL;
    json_t *change = NULL;
    json_object_foreach(self->body, given, change) {
        const char *path = path_expand(self, given, NULL, err);
        const json_t *done =
            path ? ask_file(self, "file.replace", path,
                            json_pack("{s:O?,s:O?}", "old", get_member(change, "old"), "new",
                                      get_member(change, "new")),
                            err)
                 : NULL;
        if (!done)
            return negative(err->code);
        if (set_member(counts, given,
                       json_pack("{s:O}", "replacedCount", get_member(done, "replacements"))) < 0)
            return error_oom(err);
    }
    return text_equal(parley_query(self, "verbose"), "true")
               ? parley_answer(self, 200, take_ptr(&counts), err)
               : parley_acknowledge(self, 200);
}
