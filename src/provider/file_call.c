/* Between a file operation's JSON and the request that carries it out. */
#include "provider/file_call.h"

#include "base/text.h"

static const struct {
    const char *name;
    const char *other; /* the argument that is the request's other path */
    const char *length;
    const char *count; /* what the result calls the count */
    bool reading;
} verbs[FILE_VERB_COUNT] = {
    [FILE_READ] = { "read", .length = "length", .reading = true },
    [FILE_WRITE] = { "write" },
    [FILE_STAT] = { "stat", .reading = true },
    [FILE_LIST] = { "list", .length = "depth", .reading = true },
    [FILE_FIND] = { "find", "pattern", "depth", .reading = true },
    [FILE_MKDIR] = { "mkdir" },
    [FILE_REMOVE] = { "remove" },
    [FILE_COPY] = { "copy", "to", .count = "entries" },
    [FILE_MOVE] = { "move", "to" },
    [FILE_CHMOD] = { "chmod", .count = "entries" },
    [FILE_CHOWN] = { "chown", .count = "entries" },
    [FILE_REPLACE] = { "replace", .count = "replacements" },
    [FILE_WATCH] = { "watch" },
    [FILE_PACK] = { "read_tree", .reading = true },
    [FILE_UNPACK] = { "write_tree", "name", .count = "entries" },
    [FILE_CONNECT] = { "connect" },
    [FILE_EXPEL] = { "expel" },
};

int file_verb_find(const char *name, enum file_verb *out, struct cloche_error *err)
{
    for (*out = 0; *out < FILE_VERB_COUNT; ++*out)
        if (text_equal(verbs[*out].name, name))
            return 0;
    return error_say(err, -EOPNOTSUPP, "there is no file operation '%s'", name);
}

bool file_verb_only_reads(enum file_verb verb)
{
    return verbs[verb].reading;
}

bool file_verb_takes_input(enum file_verb verb)
{
    return verb == FILE_WRITE || verb == FILE_UNPACK || verb == FILE_CONNECT;
}

static const char *name_in(const json_t *args, const char *key, struct pool *pool)
{
    const char *name = key ? pool_text(pool, get_member(args, key)) : NULL;
    return name ? name : "";
}

static struct span bytes_in(const json_t *args, const char *key, struct pool *pool)
{
    struct buffer bytes = { 0 };
    BEST_EFFORT(bytes_from_json(get_member(args, key), &bytes));
    pool->failed |= bytes.failed;
    return (struct span){ bytes.data ? pool_take(pool, bytes.data) : NULL, bytes.size };
}

static struct span xattrs_in(const json_t *args, struct pool *pool)
{
    struct buffer list = { 0 };
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(args, "xattrs"), name, value)
        buffer_add_format(&list, "%s%c%s%c", name, '\0', json_string_value(value), '\0');
    pool->failed |= list.failed;
    return (struct span){ list.data ? pool_take(pool, list.data) : NULL, list.size };
}

void file_request_from_json(enum file_verb verb, const json_t *args, struct pool *pool,
                            struct file_request *out)
{
    const char *length = verbs[verb].length;
    *out = (struct file_request){
        .verb = verb,
        .user = name_in(args, "user", pool),
        .root = name_in(args, "root", pool),
        .cwd = name_in(args, "cwd", pool),
        .path = name_in(args, "path", pool),
        .other = name_in(args, verbs[verb].other, pool),
        .owner = name_in(args, "owner", pool),
        .flags = (get_flag(args, "recursive") ? FILE_RECURSIVE : 0U) |
                 (get_flag(args, "parents") ? FILE_PARENTS : 0U) |
                 (get_flag(args, "force") ? FILE_FORCE : 0U) |
                 (get_flag(args, "follow") ? FILE_FOLLOW : 0U) |
                 (get_flag(args, "details") ? FILE_DETAILS : 0U) |
                 (get_member(args, "xattrs") ? FILE_XATTRS : 0U) |
                 (get_flag(args, "in_place") ? FILE_IN_PLACE : 0U) |
                 (get_flag(args, "exact") ? FILE_EXACT : 0U) |
                 (get_member(args, "mode") ? FILE_HAS_MODE : 0U),
        .mode = (uint32_t)get_integer(args, "mode", 0),
        .offset = (uint64_t)get_integer(args, "offset", 0),
        .length =
            (uint64_t)(length
                           ? get_integer(args, length,
                                         verb == FILE_LIST && !get_flag(args, "recursive") ? 1 : -1)
                           : -1),
        .old_text = bytes_in(args, "old", pool),
        .new_text = verb == FILE_WRITE ? xattrs_in(args, pool) : bytes_in(args, "new", pool),
    };
}

json_t *file_result_to_json(enum file_verb verb, const json_t *args,
                            const struct file_totals *totals)
{
    auto_json json_t *result = json_object();
    auto_buffer struct buffer path = { 0 };
    bool tree = verb == FILE_COPY || verb == FILE_UNPACK;
    int r = bytes_from_json(get_member(args, "path"), &path);
    r |= set_bytes(result, "path", path.data, path.size);
    if (verbs[verb].count)
        r |= set_integer(result, verbs[verb].count, (int64_t)totals->count);
    if (tree || verb == FILE_WRITE || verb == FILE_REPLACE)
        r |= set_integer(result, "bytes_written", (int64_t)totals->bytes);
    if (tree)
        r |= set_integer(result, "skipped", (int64_t)totals->skipped);
    return r < 0 ? NULL : take_ptr(&result);
}
