/* The operations on a sandbox's files. */
#include <linux/limits.h>
#include <stdio.h>

#include "base/text.h"
#include "model/mounts.h"
#include "ops/handlers.h"
#include "wire/files.h"

enum { MAX_BATCH = 10000, MAX_DEPTH = 256 };

static const struct field access_fields[] = {
    { "sandbox",
      "A name, an id, or a unique start of an id; or " VOLUME_PREFIX "NAME for a volume's files.",
      FIELD_TEXT, .required = true, .min = 1, .max = MAX_KEY_BYTES },
    { "root", "Nothing outside this folder can be reached, and relative paths start in it.",
      FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { "user", "Who does it. Default: the sandbox's user.", FIELD_TEXT, .min = 1, .max = 127 },
    { 0 },
};

/* Its length is checked later, so that it gets the same type of error as any other bad path. */
const struct field path_fields[] = {
    { .fields = access_fields },
    { "path", "Absolute, or from the sandbox's working directory.", FIELD_BYTES, .required = true,
      .max = MIB },
    { 0 },
};

#define MODE_FIELD(...)                                                                   \
    {                                                                                     \
        "mode", "Permission bits, as a number.", FIELD_INTEGER, .max = 07777, __VA_ARGS__ \
    }
#define OWNER_FIELD(...)                                                                   \
    {                                                                                      \
        "owner", "USER[:GROUP], or :GROUP.", FIELD_TEXT, .min = 1, .max = 127, __VA_ARGS__ \
    }
#define PARENTS_FIELD                                                   \
    {                                                                   \
        "parents", "Make the folders above it too.", .type = FIELD_FLAG \
    }
#define RECURSIVE_FIELD                                              \
    {                                                                \
        "recursive", "And all that is below it.", .type = FIELD_FLAG \
    }
#define DEPTH_FIELD                                                                       \
    {                                                                                     \
        "depth", "How many levels to go down.", FIELD_INTEGER, .min = 1, .max = MAX_DEPTH \
    }
#define DETAILS_FIELD                                                                         \
    {                                                                                         \
        "details", "Also extended attributes, and where a symlink leads.", .type = FIELD_FLAG \
    }
#define PATH_AND(...)                           \
    {                                           \
        { .fields = path_fields }, __VA_ARGS__, \
        {                                       \
            0                                   \
        }                                       \
    }

static int check_xattr(const char *name, const json_t *value, struct cloche_error *err)
{
    const char *own = text_after(name, FILE_XATTR_PREFIX);
    if (!own || !*own || strlen(name) > XATTR_NAME_MAX ||
        strlen(json_string_value(value)) != json_string_length(value))
        return error_say(err, -EINVAL,
                         "a name starts with '" FILE_XATTR_PREFIX
                         "' and has up to %d bytes, and a value has no NUL",
                         XATTR_NAME_MAX);
    return 0;
}

const struct field read_fields[] =
    PATH_AND({ "offset", "Where to start.", FIELD_INTEGER, .max = INT64_MAX },
             { "length", "At most this many bytes.", FIELD_INTEGER, .max = INT64_MAX });
const struct field write_fields[] =
    PATH_AND({ "content", "The bytes, unless they are streamed.", FIELD_BYTES, .max = 64 * MIB },
             MODE_FIELD(), OWNER_FIELD(), PARENTS_FIELD,
             { "in_place", "Write into the file itself, so that its links and its readers follow.",
               .type = FIELD_FLAG },
             { "xattrs", "Extended attributes, in place of all under user.", FIELD_TEXT, SHAPE_MAP,
               .max = 4096, .max_items = 256, .check = check_xattr });
const struct field stat_fields[] =
    PATH_AND({ "follow", "Describe what a symlink leads to.", .type = FIELD_FLAG }, DETAILS_FIELD);
const struct field file_list_fields[] = PATH_AND(RECURSIVE_FIELD, DEPTH_FIELD, DETAILS_FIELD);
const struct field find_fields[] = PATH_AND(
    { "pattern", "A glob for names; with a slash, for paths, where ** is any number of folders.",
      FIELD_NAME, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    DEPTH_FIELD);
const struct field mkdir_fields[] = PATH_AND(MODE_FIELD(), OWNER_FIELD(), PARENTS_FIELD);
const struct field file_remove_fields[] =
    PATH_AND(RECURSIVE_FIELD, { "force", "A missing path is no error.", .type = FIELD_FLAG });
const struct field transfer_fields[] =
    PATH_AND({ "to", "The new path, or a folder to put it in.", FIELD_NAME, .required = true,
               .min = 1, .max = MAX_PATH_BYTES },
             PARENTS_FIELD);
const struct field move_fields[] = {
    { .fields = transfer_fields },
    { "exact", "to is the new path, even if it is a folder.", .type = FIELD_FLAG },
    { "owner", "Of the folders that parents makes.", FIELD_TEXT, .min = 1, .max = 127 },
    { 0 },
};
const struct field chmod_fields[] = PATH_AND(MODE_FIELD(.required = true), RECURSIVE_FIELD);
const struct field chown_fields[] = PATH_AND(OWNER_FIELD(.required = true), RECURSIVE_FIELD);
const struct field file_replace_fields[] =
    PATH_AND({ "old", "The bytes to find, as they are.", FIELD_BYTES, .required = true, .min = 1,
               .max = MIB },
             { "new", "The bytes to put there.", FIELD_BYTES, .required = true, .max = MIB });
const struct field watch_fields[] = PATH_AND(RECURSIVE_FIELD);
const struct field write_tree_fields[] =
    PATH_AND({ "name", "What the tree is called, if path is a folder to put it in.", FIELD_NAME,
               .required = true, .min = 1, .max = MAX_PATH_BYTES },
             PARENTS_FIELD);

const struct field batch_fields[] = {
    { .fields = access_fields },
    { "operations", "Each has the arguments of file.OP, and op.", FIELD_ANY, SHAPE_LIST,
      .required = true, .max = 128 * MIB, .max_items = MAX_BATCH },
    { 0 },
};

static int check_path(const json_t *args, struct cloche_error *err)
{
    auto_buffer struct buffer path = { 0 };
    if (bytes_from_json(get_member(args, "path"), &path) < 0 || !buffer_text(&path))
        return error_oom(err);
    if (path.size > 0 && path.size <= MAX_PATH_BYTES && strlen((char *)path.data) == path.size)
        return 0;
    error_typed(err, -EINVAL, "invalid_path",
                "the path '%.64s' is not valid; give 1 to %d bytes with no NUL", (char *)path.data,
                MAX_PATH_BYTES);
    return negative(error_blame(err, "path"));
}

const char *request_volume(const struct request *request)
{
    return text_after(request->operation->name, "file.")
               ? text_after(get_text(request->args, "sandbox"), VOLUME_PREFIX)
               : NULL;
}

static int open_files(const struct request *request, const json_t *args, struct stream **out,
                      struct cloche_error *err)
{
    const struct operation *operation = request->operation;
    const char *volume = request_volume(request);
    return volume ? volume_open_files(request->call, volume, operation->name,
                                      operation->need == NEED_DISK, args, out, err)
                  : manager_open_stream(request->call, request->record, operation->need,
                                        operation->name, args, out, err);
}

STREAM_HANDLER(op_file)
{
    const struct operation *operation = request->operation;
    if (request->collect && text_after(operation->name, "file.write_tree"))
        return error_invalid(err, "operation", "file.write_tree takes its input as a stream");
    auto_json json_t *args = json_copy((json_t *)request->args);
    json_t *workdir = get_member(get_member(request->record->fields, "spec"), "workdir");
    if (set_member(args, "cwd", workdir ? json_incref(workdir) : json_string(DEFAULT_WORKDIR)) < 0)
        return error_oom(err);
    auto_buffer struct buffer content = { 0 };
    auto_stream struct stream *stream = NULL;
    if (get_member(args, "content") && bytes_from_json(get_member(args, "content"), &content) < 0)
        return error_oom(err);
    if (check_path(args, err) < 0 || open_files(request, args, &stream, err) < 0 ||
        stream_write_all(stream, content.data, content.size, request->call->cancel_fd, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}

CALL_HANDLER(op_file_write)
{
    if (!get_member(request->args, "content"))
        return error_invalid(err, "content", "content: is required");
    auto_stream struct stream *stream = NULL;
    if (request->operation->open(request, &stream, err) < 0)
        return negative(err->code);
    return stream_conclude(stream, request->call->cancel_fd, out, err);
}

CALL_HANDLER(op_file_exists)
{
    auto_json json_t *args = json_copy((json_t *)request->args);
    auto_json json_t *entry = NULL;
    int r = set_member(args, "follow", json_true()) < 0
                ? error_oom(err)
                : ops_call(request->call, "file.stat", args, &entry, err);
    if (r < 0 && !error_is(err, "not_found") && !error_is(err, "not_a_directory"))
        return r;
    *out = json_pack("{s:O,s:b}", "path", get_member(args, "path"), "exists", r == 0);
    return *out ? 0 : error_oom(err);
}

json_t *ops_error_to_json(const struct cloche_error *error)
{
    return json_pack("{s:s,s:s,s:s*}", "type", error->type, "message", error->message, "field",
                     *error->field ? error->field : NULL);
}

static int do_entry(const struct request *request, json_t *entry, json_t **out,
                    struct cloche_error *err)
{
    static const char *const allowed[] = { "read",  "write", "stat",    "exists", "list",
                                           "find",  "mkdir", "remove",  "copy",   "move",
                                           "chmod", "chown", "replace", NULL };
    const char *op = get_text(entry, "op");
    if (text_index(allowed, op) < 0)
        return error_invalid(err, "op", "op: '%s' cannot be part of a batch", op ? op : "");
    /* An entry cannot reach further than the batch does. */
    auto_json json_t *args = json_copy(entry);
    auto_json json_t *access = schema_select(access_fields, request->args);
    json_object_del(args, "op");
    if (json_object_update(args, access) < 0 ||
        (!request_volume(request) && set_text(args, "sandbox", request->record->id) < 0))
        return error_oom(err);
    char name[32];
    snprintf(name, sizeof(name), "file.%s", op);
    return ops_call(request->call, name, args, out, err);
}

CALL_HANDLER(op_file_batch)
{
    auto_json json_t *items = json_array();
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach(get_member(request->args, "operations"), i, entry) {
        json_t *item = NULL;
        int r = do_entry(request, entry, &item, err);
        if (r == -ECANCELED)
            return r;
        if (r < 0)
            item = json_pack("{s:O?,s:o}", "path", get_member(entry, "path"), "error",
                             ops_error_to_json(err));
        if (add_item(items, item) < 0)
            return error_oom(err);
    }
    *out = json_pack("{s:O}", "items", items);
    return *out ? 0 : error_oom(err);
}
