/* Writing a stack as an OCI archive, which also has the manifest.json that 'docker load' wants.
 * Imported layers go out as they came in, and all above them as one more. */
#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "oci/oci.h"

enum { CHUNK_BYTES = 256 << 10 };

struct exporter {
    struct job *job;
    struct archive *tar;
    json_t *layers; /* their descriptors */
    json_t *paths;  /* in the archive */
    json_t *diff_ids;
    json_t *written;     /* the set of paths */
    struct depot *depot; /* unless there is a tar */
};

static void exporter_clear(struct exporter *self)
{
    archive_write_free(self->tar);
    json_decref(self->layers);
    json_decref(self->paths);
    json_decref(self->diff_ids);
    json_decref(self->written);
}

static int begin_member(const struct exporter *self, const char *path, int64_t size,
                        struct cloche_error *err)
{
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return error_oom(err);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, size < 0 ? S_IFDIR | 0755 : S_IFREG | 0644);
    archive_entry_set_size(entry, GREATER(size, 0));
    int r = archive_write_header(self->tar, entry);
    archive_entry_free(entry);
    return r == ARCHIVE_OK ? 0 : archive_failure(self->tar, err);
}

static int write_member(const struct exporter *self, const char *path, const struct buffer *text,
                        struct cloche_error *err)
{
    int r = text->failed ? error_oom(err) : begin_member(self, path, (int64_t)text->size, err);
    return r == 0 && archive_write_data(self->tar, text->data, text->size) < 0
               ? archive_failure(self->tar, err)
               : r;
}

/* Takes over value. */
static int write_json(const struct exporter *self, const char *path, json_t *value,
                      struct cloche_error *err)
{
    auto_json json_t *taken = value;
    auto_buffer struct buffer text = { 0 };
    json_write(value, &text);
    return write_member(self, path, &text, err);
}

static json_t *path_of(const struct digest *digest)
{
    return *digest->text ? json_sprintf("blobs/sha256/%s", digest_hex(digest->text)) : NULL;
}

static json_t *describe(const char *type, const struct digest *digest, int64_t size)
{
    return json_pack("{s:s,s:s,s:I}", "mediaType", type, "digest", digest->text, "size",
                     (json_int_t)size);
}

/* Returns its descriptor, or NULL. */
static json_t *write_document(const struct exporter *self, const char *type,
                              const struct buffer *text, json_t **path, struct cloche_error *err)
{
    struct digest digest = digest_of(text->data, text->size);
    json_decref(*path);
    *path = path_of(&digest);
    error_oom(err);
    return !*path || write_member(self, json_string_value(*path), text, err) < 0
               ? NULL
               : describe(type, &digest, (int64_t)text->size);
}

static int write_layer(struct exporter *self, int fd, const struct blob *blob, bool gzip,
                       struct cloche_error *err)
{
    auto_json json_t *path = path_of(&blob->digest);
    auto_free uint8_t *chunk = malloc(CHUNK_BYTES);
    if (!chunk || json_array_append(self->paths, path) < 0 ||
        add_item(self->diff_ids, json_string(blob->diff_id.text)) < 0 ||
        add_item(self->layers,
                 describe(gzip ? OCI_LAYER "+gzip" : OCI_LAYER, &blob->digest, blob->size)) < 0)
        return error_oom(err);
    if (json_object_get(self->written, json_string_value(path)))
        return 0;
    set_member(self->written, json_string_value(path), json_true());
    if (self->depot)
        return self->depot->put(self->depot, fd, NULL, blob, err);
    int r = begin_member(self, json_string_value(path), blob->size, err);
    for (off_t at = 0, got = 0; r == 0 && at < blob->size; at += got) {
        got = pread(fd, chunk, CHUNK_BYTES, at);
        r = got <= 0 ? error_set(err, got < 0 ? -errno : -EIO, "read a layer")
            : archive_write_data(self->tar, chunk, (size_t)got) < 0
                ? archive_failure(self->tar, err)
                : 0;
    }
    return r;
}

static int open_scratch(const struct exporter *self, struct cloche_error *err)
{
    int fd = openat(self->job->lease.fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "write to CLOCHE_HOME") : fd;
}

/* Returns 0 for a layer that has no blob. */
static int write_imported(struct exporter *self, const char *key, struct cloche_error *err)
{
    int home_fd = self->job->lease.home_fd;
    auto_json json_t *facts = facts_read(home_fd, HOME_LAYERS, key, LAYER_FACTS);
    if (!get_text(facts, "diff_id"))
        return facts ? 0 : error_errno(err, "read a layer");
    char path[PATH_MAX];
    snprintf(path, sizeof(path), HOME_LAYERS "/%s/" LAYER_BLOB, key);
    auto_close int fd = openat(home_fd, path, O_RDONLY | O_CLOEXEC);
    uint8_t magic[4] = { 0 };
    if (fd < 0 || pread(fd, magic, sizeof(magic), 0) < 0)
        return error_errno(err, "read a layer");
    bool gzip = magic[0] == 0x1f && magic[1] == 0x8b;
    auto_hasher struct hasher *hasher = hasher_new();
    struct blob blob = { .size = hasher_pour(hasher, fd, -1) };
    blob.digest = hasher_end(hasher);
    snprintf(blob.diff_id.text, DIGEST_SIZE, "%s", get_text(facts, "diff_id"));
    if (blob.size < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_set(err, (int)blob.size, "read a layer");
    /* Many tools cannot read zstd. */
    bool as_it_is = gzip || text_equal(blob.digest.text, blob.diff_id.text);
    auto_close int again_fd = as_it_is ? -1 : open_scratch(self, err);
    if (!as_it_is && (again_fd < 0 || pack_again(fd, again_fd, &blob, err) < 0))
        return negative(err->code);
    int r = write_layer(self, as_it_is ? fd : again_fd, &blob, gzip || !as_it_is, err);
    return r < 0 ? r : 1;
}

static int rewrite_config(const struct exporter *self, const json_t *stack, struct buffer *text,
                          struct cloche_error *err)
{
    auto_json json_t *config = text->size ? json_read(text->data, text->size) : json_object();
    int r = config_from_stack(stack, config);
    if (r == -EILSEQ)
        return error_say(err, -EINVAL,
                         "one of its variables is not UTF-8, which an image cannot hold");
    json_t *history = get_member(config, "history");
    if (r < 0 ||
        set_member(config, "rootfs",
                   json_pack("{s:s,s:O}", "type", "layers", "diff_ids", self->diff_ids)) < 0 ||
        (json_array_size(history) &&
         add_item(history, json_pack("{s:s}", "created_by", "cloche snapshot")) < 0))
        return error_oom(err);
    text->size = 0;
    json_write(config, text);
    return 0;
}

static int write_layers(struct exporter *self, const json_t *stack, struct buffer *config,
                        struct cloche_error *err)
{
    const json_t *layers = get_member(stack, "layers");
    size_t left = json_array_size(layers);
    int r = stack_read_config(self->job->lease.home_fd, get_text(stack, "id"), config);
    if (r < 0 && r != -ENOENT)
        return error_set(err, r, "read its config");
    r = 0;
    while (left > 0 &&
           (r = write_imported(self, json_string_value(json_array_get(layers, left - 1)), err)) > 0)
        left--;
    if (r < 0 ||
        (left == 0 && config->size && text_equal(get_text(stack, "id"), get_text(stack, "origin"))))
        return LESSER(r, 0);
    struct blob blob;
    auto_close int fd = open_scratch(self, err);
    if (fd < 0 || pack_changes(self->job, stack, left, fd, &blob, err) < 0 ||
        write_layer(self, fd, &blob, true, err) < 0)
        return negative(err->code);
    return rewrite_config(self, stack, config, err);
}

/* Takes over config, a descriptor. */
static json_t *manifest_of(const struct exporter *self, json_t *config)
{
    return json_pack("{s:i,s:s,s:o,s:O}", "schemaVersion", 2, "mediaType", OCI_MANIFEST, "config",
                     config, "layers", self->layers);
}

int export_to_depot(struct job *job, const json_t *stack, struct depot *depot, json_t **out,
                    struct cloche_error *err)
{
    AUTO(exporter_clear)
    struct exporter self = { job,          NULL,          json_array(), json_array(),
                             json_array(), json_object(), depot };
    auto_buffer struct buffer config = { 0 };
    if (write_layers(&self, stack, &config, err) < 0 || config.failed)
        return config.failed ? error_oom(err) : negative(err->code);
    struct blob blob = { digest_of(config.data, config.size), (int64_t)config.size };
    if (depot->put(depot, -1, &config, &blob, err) < 0)
        return negative(err->code);
    *out = manifest_of(&self, describe(OCI_CONFIG, &blob.digest, blob.size));
    return *out ? 0 : error_oom(err);
}

static int write_archive(struct exporter *self, const json_t *stack, json_t **out,
                         struct cloche_error *err)
{
    auto_buffer struct buffer config = { 0 };
    auto_buffer struct buffer text = { 0 };
    auto_json json_t *path = NULL;
    if (write_json(self, "oci-layout", json_pack("{s:s}", "imageLayoutVersion", "1.0.0"), err) <
            0 ||
        begin_member(self, "blobs", -1, err) < 0 ||
        begin_member(self, "blobs/sha256", -1, err) < 0 ||
        write_layers(self, stack, &config, err) < 0)
        return negative(err->code);
    auto_json json_t *manifest =
        manifest_of(self, write_document(self, OCI_CONFIG, &config, &path, err));
    const char *name = get_text(self->job->args, "name");
    if (!manifest || write_json(self, "manifest.json",
                                json_pack("[{s:O,s:[s*],s:O}]", "Config", path, "RepoTags", name,
                                          "Layers", self->paths),
                                err) < 0)
        return negative(err->code);
    json_write(manifest, &text);
    auto_json json_t *descriptor = write_document(self, OCI_MANIFEST, &text, &path, err);
    if (set_member(descriptor, "annotations",
                   json_pack("{s:s,s:s*}", TAG_ANNOTATION, name ? strrchr(name, ':') + 1 : "latest",
                             NAME_ANNOTATION, name)) < 0 ||
        write_json(self, "index.json",
                   json_pack("{s:i,s:s,s:[O]}", "schemaVersion", 2, "mediaType", OCI_INDEX,
                             "manifests", descriptor),
                   err) < 0)
        return negative(err->code);
    if (archive_write_close(self->tar) != ARCHIVE_OK)
        return archive_failure(self->tar, err);
    *out = json_pack("{s:O,s:I}", "digest", get_member(descriptor, "digest"), "size_bytes",
                     (json_int_t)archive_filter_bytes(self->tar, -1));
    return *out ? 0 : error_oom(err);
}

/* A file gets its name once it is whole. A pipe or a device is written as it is. */
static int open_output(struct job *job, const char *path, struct draft *draft,
                       struct cloche_error *err)
{
    struct stat status;
    if (text_equal(path, "-") || text_equal(path, "/dev/stdout"))
        return get_flag(job->args, "stdio") && !isatty(STDOUT_FILENO)
                   ? STDOUT_FILENO
                   : error_invalid(err, "path",
                                   "an archive is not for a terminal; name a file, or redirect it");
    auto_free char *folder = strndup(path, (size_t)(path_last(path) - path));
    int r = !folder ? -ENOMEM
            : stat(path, &status) == 0 && !S_ISREG(status.st_mode)
                ? or_errno(open(path, O_WRONLY | O_CLOEXEC))
            : (draft->dir_fd = dir_open(AT_FDCWD, *folder ? folder : ".")) < 0
                ? draft->dir_fd
                : draft_open(draft, draft->dir_fd);
    return r < 0 ? error_set(err, r, "write '%s'", path) : draft->fd >= 0 ? draft->fd : r;
}

JOB(job_export)
{
    const json_t *stack = get_member(job->args, "image");
    const char *path = job_text(job, "path");
    AUTO(draft_discard) struct draft draft = NO_DRAFT;
    int fd = path ? open_output(job, path, &draft, err) : error_oom(err);
    if (fd < 0 || job_gain_rights(job, stack, err) < 0)
        return negative(err->code);
    AUTO(exporter_clear)
    struct exporter self = { job,          archive_write_new(), json_array(),
                             json_array(), json_array(),        json_object() };
    if (!self.tar)
        return error_oom(err);
    if (archive_write_set_format_pax_restricted(self.tar) ||
        archive_write_set_bytes_per_block(self.tar, CHUNK_BYTES) ||
        archive_write_set_bytes_in_last_block(self.tar, 512) || archive_write_open_fd(self.tar, fd))
        return archive_failure(self.tar, err);
    int r = write_archive(&self, stack, out, err);
    if (r < 0) {
        archive_write_fail(self.tar); /* or it would be given a proper end */
        return r;
    }
    r = draft.fd < 0 ? 0 : fsync(fd) < 0 ? negative(-errno) : draft_commit(&draft, path_last(path));
    return r < 0 ? error_set(err, r, "write '%s'", path) : 0;
}
