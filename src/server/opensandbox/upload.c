/* Uploads: a form of pairs, each a part with JSON that says where the next part goes. */
#include "model/mounts.h"
#include "server/opensandbox/internal.h"

enum { MAX_METADATA_PART_BYTES = 32 << 10, NEW_FILE_MODE = 0755 };

struct upload {
    struct buffer text; /* of the metadata that is coming */
    bool in_metadata;
    json_t *metadata; /* of the file that is being written */
    const char *path;
};

static void release(void *state)
{
    buffer_clear(&((struct upload *)state)->text);
}

static int read_metadata(struct parley *self, struct cloche_error *err)
{
    static const struct field fields[] = {
        { "path", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_PATH_BYTES },
        { .fields = permission_fields },
        { 0 },
    };
    struct upload *upload = self->state;
    json_t *metadata = NULL;
    if (json_read_bounded(upload->text.data, upload->text.size, &metadata, err) < 0 ||
        schema_check(fields, upload->metadata = parley_keep(self, metadata), err) < 0)
        return negative(error_retype(err, "INVALID_FILE_METADATA"));
    upload->path = path_expand(self, get_text(upload->metadata, "path"), NULL, err);
    return upload->path ? 0 : negative(err->code);
}

static int begin_file(struct parley *self, struct cloche_error *err)
{
    struct upload *upload = self->state;
    if (read_metadata(self, err) < 0)
        return negative(err->code);
    int mode = permission_mode(upload->metadata);
    if (mode < 0 &&
        !ask_file(self, "file.stat", upload->path, json_pack("{s:b}", "follow", true), err))
        mode = NEW_FILE_MODE;
    json_t *args =
        json_pack("{s:b,s:o*}", "parents", true, "mode", mode < 0 ? NULL : json_integer(mode));
    return parley_open(self, "file.write", path_arguments(self, upload->path, args), err);
}

static int end_file(struct parley *self, struct cloche_error *err)
{
    const struct upload *upload = self->state;
    if (!self->stream)
        return 0;
    if (!parley_finish(self, err))
        return negative(err->code);
    return get_member(upload->metadata, "owner") || get_member(upload->metadata, "group")
               ? permission_apply(self, upload->path, upload->metadata, err)
               : 0;
}

static int refuse_order(struct cloche_error *err)
{
    return error_typed(err, -EINVAL, "INVALID_FILE",
                       "send parts called metadata and file, by turns");
}

static int on_part(struct parley *self, const char *name, const char *file_name,
                   struct cloche_error *err)
{
    (void)file_name;
    struct upload *upload = self->state;
    if (!text_equal(name, upload->in_metadata ? "file" : "metadata"))
        return refuse_order(err);
    upload->in_metadata = !upload->in_metadata;
    int r = upload->in_metadata ? end_file(self, err) : begin_file(self, err);
    upload->text.size = 0;
    return r;
}

static int on_data(struct parley *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct upload *upload = self->state;
    if (self->stream)
        return parley_pour(self, data, size, err);
    if (size > MAX_METADATA_PART_BYTES - upload->text.size)
        return error_typed(err, -EINVAL, "INVALID_FILE_METADATA",
                           "the metadata is longer than %d bytes", MAX_METADATA_PART_BYTES);
    buffer_add(&upload->text, data, size);
    return upload->text.failed ? error_oom(err) : 0;
}

static PARLEY_HANDLER(on_end)
{
    int r = self->stream ? end_file(self, err) : refuse_order(err);
    return r < 0 ? r : parley_acknowledge(self, 200);
}

PARLEY_HANDLER(osb_upload)
{
    static const struct intake intake = { on_part, on_data, on_end };
    return parley_new_state(self, sizeof(struct upload), release)
               ? parley_take_body(self, &intake, err)
               : error_oom(err);
}
