/* Files' bytes, at /files. */
#include <ctype.h>
#include <linux/limits.h>

#include "base/path.h"
#include "server/e2b/internal.h"

#define METADATA_HEADER "X-Metadata-"
enum { MAX_METADATA_BYTES = 4096, MAX_FILES = 10000 };

struct upload {
    struct actor actor;
    json_t *xattrs;
    json_t *metadata;
    size_t metadata_bytes;
    bool malformed;
    json_t *written; /* by path */
};

static int check_path_is_text(const struct parley *self, struct cloche_error *err)
{
    return get_member(self->query, "path") && !parley_query(self, "path")
               ? error_invalid(err, "path", "path: it must be UTF-8")
               : 0;
}

static void suggest_name(struct exchange *exchange, const char *name)
{
    auto_buffer struct buffer escaped = { 0 };
    for (const uint8_t *letter = (const uint8_t *)name; *letter; letter++)
        buffer_add_format(&escaped, isalnum(*letter) || strchr("._-", *letter) ? "%c" : "%%%02X",
                          *letter);
    if (buffer_text(&escaped))
        http_add_header(exchange, "Content-Disposition", "attachment; filename*=UTF-8''%s",
                        (char *)escaped.data);
}

static PARLEY_HANDLER(read_file)
{
    struct actor actor;
    if (check_path_is_text(self, err) < 0 || actor_read(self, &actor, err) < 0)
        return negative(err->code);
    const char *path = actor_resolve(self, &actor, parley_query(self, "path"), err);
    json_t *args = path ? parley_keep(self, file_arguments(self, NULL, path, json_object())) : NULL;
    int r = args   ? visit_download(self->visit, "file.read", args, err)
            : path ? error_oom(err)
                   : negative(err->code);
    if (r == 0)
        suggest_name(self->visit->exchange, path_last(path));
    return r == -ENOTDIR ? error_set(err, -ENOENT, "'%s'", path) : r;
}

static bool is_printable(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

static void read_metadata(void *context, const char *header, const char *value)
{
    struct upload *upload = context;
    if (strncasecmp(header, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
        return;
    char name[XATTR_NAME_MAX + 1];
    const char *key = header + strlen(METADATA_HEADER);
    upload->metadata_bytes += strlen(key) + strlen(value);
    upload->malformed |= !*key || !is_printable(value) ||
                         text_format(name, sizeof(name), METADATA_PREFIX "%s", key) < 0;
    for (char *letter = name; !upload->malformed && *letter; letter++)
        *letter = (char)tolower(*letter);
    upload->malformed = upload->malformed || set_text(upload->xattrs, name, value) < 0 ||
                        set_text(upload->metadata, name + strlen(METADATA_PREFIX), value) < 0;
}

static int end_file(struct parley *self, struct cloche_error *err)
{
    return self->stream && !parley_finish(self, err) ? negative(err->code) : 0;
}

static int begin_file(struct parley *self, const char *given, struct cloche_error *err)
{
    struct upload *upload = self->state;
    if (!given || !*given || !utf8_is_valid(given, strlen(given)))
        return error_invalid(err, "path", "path: give one, in UTF-8");
    const char *path = actor_resolve(self, &upload->actor, given, err);
    if (!path)
        return negative(err->code);
    if (get_member(upload->written, path))
        return error_invalid(err, "path", "'%s' is given twice; only the first was written", path);
    if (json_object_size(upload->written) == MAX_FILES)
        return error_say(err, -E2BIG, "one request can write %d files", MAX_FILES);
    if (set_member(upload->written, path,
                   json_pack("{s:s,s:s,s:s,s:O*}", "name", path_last(path), "path", path, "type",
                             "file", "metadata",
                             json_object_size(upload->metadata) ? upload->metadata : NULL)) < 0)
        return error_oom(err);
    return parley_open(self, "file.write",
                       file_arguments(self, &upload->actor, path,
                                      json_pack("{s:b,s:b,s:O}", "parents", true, "in_place", true,
                                                "xattrs", upload->xattrs)),
                       err);
}

static int on_part(struct parley *self, const char *name, const char *file_name,
                   struct cloche_error *err)
{
    int r = end_file(self, err);
    if (r < 0 || !text_equal(name, "file"))
        return r;
    /* A form has a quotation mark as %22, and escapes nothing else. */
    auto_buffer struct buffer path = { 0 };
    for (const char *rest = file_name; rest && *rest; rest += text_after(rest, "%22") ? 3 : 1)
        buffer_add(&path, text_after(rest, "%22") ? "\"" : rest, 1);
    const char *asked = parley_query(self, "path");
    return begin_file(self, asked && *asked ? asked : buffer_text(&path), err);
}

static int on_data(struct parley *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return self->stream ? parley_pour(self, data, size, err) : 0;
}

static PARLEY_HANDLER(on_end)
{
    if (end_file(self, err) < 0)
        return negative(err->code);
    json_t *list = json_array();
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(((struct upload *)self->state)->written, path, entry)
        json_array_append(list, entry);
    return parley_answer(self, 200, list, err);
}

static PARLEY_HANDLER(write_files)
{
    static const struct intake form = { on_part, on_data, on_end };
    static const struct intake raw = { NULL, on_data, on_end };
    struct exchange *exchange = self->visit->exchange;
    struct upload *upload = parley_new_state(self, sizeof(*upload), NULL);
    if (!upload || !(upload->xattrs = parley_keep(self, json_object())) ||
        !(upload->metadata = parley_keep(self, json_object())) ||
        !(upload->written = parley_keep(self, json_object())))
        return error_oom(err);
    http_each_header(exchange, read_metadata, upload);
    if (upload->malformed || upload->metadata_bytes > MAX_METADATA_BYTES)
        return error_invalid(
            err, "metadata",
            "metadata: give printable ASCII, with keys of up to %zu bytes and %d in all",
            XATTR_NAME_MAX - strlen(METADATA_PREFIX), MAX_METADATA_BYTES);
    if (check_path_is_text(self, err) < 0 || actor_read(self, &upload->actor, err) < 0)
        return negative(err->code);
    if (http_header_lists(exchange, "Content-Type", "multipart/form-data"))
        return parley_take_body(self, &form, err);
    if (!http_header_lists(exchange, "Content-Type", "application/octet-stream"))
        return error_invalid(err, "Content-Type",
                             "Content-Type: give multipart/form-data or application/octet-stream");
    int r = parley_take_body(self, &raw, err);
    return r < 0 ? r : begin_file(self, parley_query(self, "path"), err);
}

static PARLEY_HANDLER(health)
{
    (void)err;
    return parley_acknowledge(self, 204);
}

const struct dialect_route content_routes[] = {
    { "GET /files", "e2b.read", read_file },
    { "POST /files", "e2b.write", write_files, BODY_STREAM },
    { "GET /health", "e2b.health", health },
    { 0 },
};
