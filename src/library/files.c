/* Typed calls on files. */
#include "base/text.h"
#include "library/library.h"
#include "provider/entry.h"
#include "transfer/transfer.h"

_Static_assert(sizeof(struct cloche_files_options) == 32, "a public layout");
_Static_assert(sizeof(struct cloche_file_options) == 48, "a public layout");
_Static_assert(sizeof(struct cloche_file_info) == 96, "a public layout");

struct cloche_files {
    struct cloche_client *client;
    struct cloche_cancel *cancel;
    json_t *access; /* sandbox, root and user */
};

int cloche_files_open(struct cloche_sandbox *sandbox, const struct cloche_files_options *options,
                      struct cloche_files **out, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    struct cloche_files_options chosen;
    args_take_options(&args, options, &chosen, sizeof(chosen));
    args_begin(&args, NULL);
    args_add_text(&args, "sandbox", sandbox->id);
    args_add_text(&args, "root", chosen.root);
    args_add_text(&args, "user", chosen.user);
    int r = args_check(&args, err);
    struct cloche_files *files = r < 0 ? NULL : malloc(sizeof(*files));
    if (!files)
        return r < 0 ? r : error_oom(err);
    *files =
        (struct cloche_files){ client_hold(sandbox->client), chosen.cancel, take_ptr(&args.json) };
    *out = files;
    return 0;
}

void cloche_files_free(struct cloche_files *files)
{
    if (!files)
        return;
    json_decref(files->access);
    cloche_client_free(files->client);
    free(files);
}

static struct args args_for(const struct cloche_files *files, const char *path,
                            const struct cloche_file_options *options)
{
    struct args args = { .json = json_copy(files->access) };
    struct cloche_file_options chosen;
    args_take_options(&args, options, &chosen, sizeof(chosen));
    args_add_text(&args, "path", path);
    args_add_flags(&args, chosen.flags,
                   (const char *const[]){ "parents", "recursive", "force", "follow", NULL });
    args_add_number(&args, "mode", chosen.mode);
    args_add_text(&args, "owner", chosen.owner);
    args_add_number(&args, "offset", chosen.offset);
    args_add_number(&args, "length", chosen.length);
    return args;
}

static int run(const struct cloche_files *files, const char *operation, const struct args *args,
               json_t **out, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    int r = args_check(args, err);
    return r < 0 ? r : client_run(files->client, operation, args->json, files->cancel, out, err);
}

/* key, unless NULL, is set to text. */
static int run_with(const struct cloche_files *files, const char *operation, const char *path,
                    const struct cloche_file_options *options, const char *key, const char *text,
                    json_t **out, struct cloche_error *err)
{
    auto_args struct args args = args_for(files, path, options);
    args_add_text(&args, key, text);
    return run(files, operation, &args, out, err);
}

static int open_stream(const struct cloche_files *files, const char *operation, const char *path,
                       const struct cloche_file_options *options, struct cloche_stream **out,
                       struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = args_for(files, path, options);
    int r = args_check(&args, err);
    return r < 0 ? r
                 : stream_handle_open(files->client, operation, args.json, files->cancel, out, err);
}

int cloche_files_open_reader(struct cloche_files *files, const char *path,
                             const struct cloche_file_options *options, struct cloche_stream **out,
                             struct cloche_error *err)
{
    return open_stream(files, "file.read", path, options, out, err);
}

int cloche_files_open_writer(struct cloche_files *files, const char *path,
                             const struct cloche_file_options *options, struct cloche_stream **out,
                             struct cloche_error *err)
{
    return open_stream(files, "file.write", path, options, out, err);
}

int cloche_files_watch(struct cloche_files *files, const char *path,
                       const struct cloche_file_options *options, struct cloche_stream **out,
                       struct cloche_error *err)
{
    AUTO(cloche_stream_free_at) struct cloche_stream *stream = NULL;
    const struct cloche_event *ready = NULL;
    int r = open_stream(files, "file.watch", path, options, &stream, err);
    if (r == 0 && (r = cloche_stream_read(stream, 0, &ready, err)) == 0)
        *out = take_ptr(&stream);
    return r;
}

int cloche_files_read(struct cloche_files *files, const char *path,
                      const struct cloche_file_options *options, char **data, size_t *size,
                      struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    AUTO(cloche_stream_free_at) struct cloche_stream *stream = NULL;
    auto_buffer struct buffer contents = { 0 };
    const struct cloche_event *event = NULL;
    int r = cloche_files_open_reader(files, path, options, &stream, err);
    while (r == 0 && (r = cloche_stream_read(stream, 0, &event, err)) == 0 &&
           event->kind == CLOCHE_EVENT_DATA) {
        if (event->size > GIB - contents.size)
            return error_say(err, -E2BIG, "'%s' has more than 1 GiB; read a range, or stream it",
                             path);
        buffer_add(&contents, event->data, event->size);
    }
    if (r < 0 || !buffer_text(&contents))
        return r < 0 ? r : error_oom(err);
    *size = contents.size;
    *data = (char *)take_ptr(&contents.data);
    return 0;
}

int cloche_files_write(struct cloche_files *files, const char *path, const void *data, size_t size,
                       const struct cloche_file_options *options, struct cloche_error *err)
{
    AUTO(cloche_stream_free_at) struct cloche_stream *stream = NULL;
    int r = cloche_files_open_writer(files, path, options, &stream, err);
    if (r == 0)
        r = cloche_stream_write(stream, data, size, err);
    return r < 0 ? r : cloche_stream_finish(stream, err);
}

void cloche_file_info_free(struct cloche_file_info *info)
{
    while (info) {
        struct cloche_file_info *next = info->next;
        result_free(info);
        info = next;
    }
}

/* Puts the entry at the front of *chain. */
static int describe(const json_t *entry, struct cloche_file_info **chain, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    struct cloche_file_info *info = result_new(sizeof(*info));
    if (!info)
        return error_oom(err);
    *info = (struct cloche_file_info){
        .next = *chain,
        .path = result_bytes(info, entry, "path", NULL),
        .name = result_bytes(info, entry, "name", NULL),
        .target = result_bytes(info, entry, "target", NULL),
        .owner = result_bytes(info, entry, "owner", NULL),
        .group = result_bytes(info, entry, "group", NULL),
        .size_bytes = (uint64_t)get_integer(entry, "size_bytes", 0),
        .modified_at_ms = result_time_ms(entry, "modified_at"),
        .created_at_ms = result_time_ms(entry, "created_at"),
        .type = (uint32_t)text_index(file_type_names, get_text(entry, "type")),
        .mode = (uint32_t)get_integer(entry, "mode", 0),
        .uid = (uint32_t)get_integer(entry, "uid", 0),
        .gid = (uint32_t)get_integer(entry, "gid", 0),
        .read_only = get_flag(entry, "read_only"),
    };
    int r = result_check(info, err);
    if (r == 0)
        *chain = info;
    return r;
}

static int query(const struct cloche_files *files, const char *operation, const char *path,
                 const struct cloche_file_options *options, const char *pattern,
                 struct cloche_file_info **out, struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    struct cloche_file_info *chain = NULL;
    int r = run_with(files, operation, path, options, "pattern", pattern, &result, err);
    const json_t *items = get_member(result, "items");
    for (size_t i = items ? json_array_size(items) : 1; r == 0 && i-- > 0;)
        r = describe(items ? json_array_get(items, i) : result, &chain, err);
    if (r < 0)
        cloche_file_info_free(chain);
    else
        *out = chain;
    return r;
}

int cloche_files_stat(struct cloche_files *files, const char *path,
                      const struct cloche_file_options *options, struct cloche_file_info **out,
                      struct cloche_error *err)
{
    return query(files, "file.stat", path, options, NULL, out, err);
}

int cloche_files_list(struct cloche_files *files, const char *path,
                      const struct cloche_file_options *options, struct cloche_file_info **out,
                      struct cloche_error *err)
{
    return query(files, "file.list", path, options, NULL, out, err);
}

int cloche_files_find(struct cloche_files *files, const char *path, const char *pattern,
                      struct cloche_file_info **out, struct cloche_error *err)
{
    return query(files, "file.find", path, NULL, pattern, out, err);
}

int cloche_files_exists(struct cloche_files *files, const char *path, bool *out,
                        struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    int r = run_with(files, "file.exists", path, NULL, NULL, NULL, &result, err);
    if (r == 0)
        *out = get_flag(result, "exists");
    return r;
}

int cloche_files_mkdir(struct cloche_files *files, const char *path,
                       const struct cloche_file_options *options, struct cloche_error *err)
{
    return run_with(files, "file.mkdir", path, options, NULL, NULL, NULL, err);
}

int cloche_files_remove(struct cloche_files *files, const char *path,
                        const struct cloche_file_options *options, struct cloche_error *err)
{
    return run_with(files, "file.remove", path, options, NULL, NULL, NULL, err);
}

int cloche_files_chmod(struct cloche_files *files, const char *path, uint32_t mode,
                       const struct cloche_file_options *options, struct cloche_error *err)
{
    auto_args struct args args = args_for(files, path, options);
    args_add(&args, "mode", json_integer(mode));
    return run(files, "file.chmod", &args, NULL, err);
}

int cloche_files_chown(struct cloche_files *files, const char *path, const char *owner,
                       const struct cloche_file_options *options, struct cloche_error *err)
{
    return run_with(files, "file.chown", path, options, "owner", owner, NULL, err);
}

int cloche_files_replace(struct cloche_files *files, const char *path, const char *old_text,
                         const char *new_text, uint64_t *count, struct cloche_error *err)
{
    auto_args struct args args = args_for(files, path, NULL);
    auto_json json_t *result = NULL;
    args_add_text(&args, "old", old_text);
    args_add_text(&args, "new", new_text);
    int r = run(files, "file.replace", &args, &result, err);
    if (r == 0 && count)
        *count = (uint64_t)get_integer(result, "replacements", 0);
    return r;
}

int cloche_files_copy(struct cloche_files *files, const char *from, const char *to,
                      const struct cloche_file_options *options, struct cloche_error *err)
{
    return run_with(files, "file.copy", from, options, "to", to, NULL, err);
}

int cloche_files_move(struct cloche_files *files, const char *from, const char *to,
                      const struct cloche_file_options *options, struct cloche_error *err)
{
    return run_with(files, "file.move", from, options, "to", to, NULL, err);
}

static int transfer(const struct cloche_files *files, struct location from, struct location to,
                    const struct cloche_file_options *options, struct cloche_error *err)
{
    auto_args struct args args = args_for(files, NULL, options);
    auto_json json_t *result = NULL;
    struct call call = client_call(files->client, files->cancel);
    struct cloche_error error;
    int r = args_check(&args, &error) < 0
                ? error.code
                : transfer_copy(&call, from, to, args.json, &result, &error);
    if (r < 0 && err)
        *err = error;
    return r;
}

int cloche_files_upload(struct cloche_files *files, const char *from_host, const char *to,
                        const struct cloche_file_options *options, struct cloche_error *err)
{
    return transfer(files, (struct location){ NULL, from_host },
                    (struct location){ get_text(files->access, "sandbox"), to }, options, err);
}

int cloche_files_download(struct cloche_files *files, const char *from, const char *to_host,
                          const struct cloche_file_options *options, struct cloche_error *err)
{
    return transfer(files, (struct location){ get_text(files->access, "sandbox"), from },
                    (struct location){ NULL, to_host }, options, err);
}
