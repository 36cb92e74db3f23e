/* The tools for files. */
#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"
#include "mcp/internal.h"

const char *image_type(const struct buffer *bytes)
{
    static const struct {
        size_t offset;
        const char *magic;
        const char *type;
    } kinds[] = {
        { 0, "\x89PNG\r\n", "image/png" }, { 0, "\xff\xd8\xff", "image/jpeg" },
        { 0, "GIF87a", "image/gif" },      { 0, "GIF89a", "image/gif" },
        { 8, "WEBPVP8", "image/webp" },
    };
    for (size_t i = 0; bytes->size > 16 && i < ARRAY_SIZE(kinds); i++)
        if (memcmp(bytes->data + kinds[i].offset, kinds[i].magic, strlen(kinds[i].magic)) == 0)
            return kinds[i].type;
    return NULL;
}

int use_add_image(struct use *use, const char *type, const struct buffer *bytes)
{
    auto_buffer struct buffer encoded = { 0 };
    base64_encode(bytes->data, bytes->size, &encoded);
    return add_item(use->images, json_pack("{s:s,s:s,s:s}", "type", "image", "mimeType", type,
                                           "data", buffer_text(&encoded)));
}

/* One byte more than limit shows that there is more. */
static int read_part(struct use *use, int64_t limit, struct buffer *out, struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    out->size = 0;
    if (set_integer(use->args, "length", limit + 1) < 0)
        return error_oom(err);
    int r = use_call(use, &result, err);
    return r == 0 && get_bytes(result, "content", out) < 0 ? error_oom(err) : r;
}

static int show_image(struct use *use, const char *type, struct buffer *bytes,
                      struct cloche_error *err)
{
    if (bytes->size > MAX_SHOWN_BYTES && read_part(use, MAX_IMAGE_BYTES, bytes, err) < 0)
        return negative(err->code);
    if (bytes->size > MAX_IMAGE_BYTES)
        return error_say(err, -E2BIG,
                         "the image is larger than 3 MiB; make a smaller copy to look at");
    buffer_add_format(&use->text, "[%s, %zu bytes]", type, bytes->size);
    return use_add_image(use, type, bytes) < 0 ? error_oom(err) : 0;
}

TOOL(tool_read_file)
{
    auto_buffer struct buffer bytes = { 0 };
    int64_t offset = get_integer(use->args, "offset", 0);
    if (read_part(use, MAX_SHOWN_BYTES, &bytes, err) < 0)
        return negative(err->code);
    if (offset == 0 && image_type(&bytes))
        return show_image(use, image_type(&bytes), &bytes, err);
    bool more = bytes.size > MAX_SHOWN_BYTES;
    size_t size =
        more ? MAX_SHOWN_BYTES - utf8_unfinished(bytes.data, MAX_SHOWN_BYTES) : bytes.size;
    if (size == 0)
        buffer_add_text(&use->text,
                        offset ? "[the file ends before that offset]" : "[the file is empty]");
    if (!text_add_lossy(&use->text, bytes.data, size))
        buffer_add_text(&use->text, "\n" NOT_TEXT);
    if (more)
        buffer_add_format(&use->text, "\n[there is more; go on from offset %lld]",
                          (long long)offset + (long long)size);
    return 0;
}

TOOL(tool_write_file)
{
    auto_json json_t *result = NULL;
    if (json_object_set(use->args, "content", get_member(use->given, "content")) < 0 ||
        set_member(use->args, "parents", json_true()) < 0)
        return error_oom(err);
    if (use_call(use, &result, err) < 0)
        return negative(err->code);
    buffer_add_format(&use->text, "Wrote %lld bytes to %s",
                      (long long)get_integer(result, "bytes_written", 0), get_text(result, "path"));
    return 0;
}

TOOL(tool_edit_file)
{
    auto_json json_t *result = NULL;
    if (use_call(use, &result, err) < 0)
        return negative(err->code);
    long long count = get_integer(result, "replacements", 0);
    if (count == 0)
        return error_say(
            err, -ENOENT,
            "the file does not hold that text; read it, and give old exactly, spaces included");
    buffer_add_format(&use->text, "Replaced %lld occurrence%s in %s", count, count > 1 ? "s" : "",
                      get_text(result, "path"));
    return 0;
}

static void show_entry(struct buffer *out, const json_t *entry)
{
    const char *path = get_text(entry, "path");
    const char *type = get_text(entry, "type");
    char shown[1024];
    text_printable(shown, sizeof(shown), path, strlen(path));
    buffer_add_text(out, shown);
    if (text_equal(type, "file"))
        buffer_add_format(out, " (%lld bytes)\n", (long long)get_integer(entry, "size_bytes", 0));
    else
        buffer_add_format(out, text_equal(type, "directory") ? "/\n" : " (%s)\n", type);
}

TOOL(tool_list_files)
{
    json_t *pattern = get_member(use->given, "pattern");
    const char *path = get_text(use->given, "path");
    if (set_text(use->args, "path", path ? path : ".") < 0 ||
        (pattern && json_object_set(use->args, "pattern", pattern) < 0))
        return error_oom(err);
    auto_stream struct stream *stream = NULL;
    int r = ops_open(use->call, pattern ? "file.find" : use->tool->operation, use->args, false,
                     &stream, err);
    for (struct event event = { EVENT_DATA }; r == 0 && event.kind != EVENT_END;) {
        r = stream_next(stream, &event, use->call->cancel_fd, NO_DEADLINE, err);
        if (r < 0 || event.kind != EVENT_ITEM)
            continue;
        if (use->text.size > MAX_SHOWN_BYTES) {
            buffer_add_text(&use->text, "[there are more; give a narrower path or pattern]");
            break;
        }
        show_entry(&use->text, event.json);
    }
    if (r == 0 && use->text.size == 0)
        buffer_add_text(&use->text, pattern ? "[nothing matches]" : "[the folder is empty]");
    return r;
}
