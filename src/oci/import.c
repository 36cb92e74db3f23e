/* Images from the caller's disk: an OCI layout, an archive of one or of Docker's, or a plain tree.
 */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/text.h"
#include "oci/oci.h"

#define UNPACKED "archive"

struct layout {
    struct origin origin;
    struct job *job;
    int fd;
    bool unpacked;    /* from an archive, into the lease */
    const char *tag;  /* which of its images, or NULL */
    const char *name; /* what it calls that one, or NULL */
};

static struct layout *self_of(struct origin *origin)
{
    return CONTAINER_OF(origin, struct layout, origin);
}

static int open_member(const struct layout *self, const char *path, struct cloche_error *err)
{
    auto_close int fd =
        sys_openat2(self->fd, path, O_PATH | O_CLOEXEC, self->unpacked ? RESOLVE_IN_ROOT : 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "open its %s", path);
    int r = S_ISREG(status.st_mode) ? or_errno(open(fd_path(fd, "").text, O_RDONLY | O_CLOEXEC))
                                    : -ENXIO;
    return r < 0 ? error_set(err, r, "open its %s", path) : r;
}

static int read_member(const struct layout *self, const char *path, struct buffer *out,
                       struct cloche_error *err)
{
    auto_close int fd = open_member(self, path, err);
    int r = fd < 0 ? 0 : read_all(fd, MAX_DOCUMENT_BYTES, out);
    return r < 0 ? error_set(err, r, "read its %s", path) : LESSER(fd, 0);
}

static int read_blob(struct origin *origin, const char *digest, bool manifest, struct buffer *out,
                     struct cloche_error *err)
{
    (void)manifest;
    char path[128];
    snprintf(path, sizeof(path), "blobs/sha256/%s", digest_hex(digest));
    return read_member(self_of(origin), path, out, err);
}

static int deliver(struct origin *origin, const struct recipe *recipe, size_t index,
                   const char *path, struct cloche_error *err)
{
    const struct layout *self = self_of(origin);
    const struct blob *blob = &recipe->blobs[index];
    int lease_fd = self->job->lease.fd;
    char member[128];
    snprintf(member, sizeof(member), "blobs/sha256/%s",
             blob->path ? "" : digest_hex(blob->digest.text));
    auto_close int fd = open_member(self, blob->path ? blob->path : member, err);
    if (fd < 0)
        return fd;
    /* The caller's own file could change once it has been checked. */
    auto_close int to_fd =
        self->unpacked ? -1 : openat(lease_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (self->unpacked
            ? linkat(AT_FDCWD, fd_path(fd, "").text, lease_fd, path, AT_SYMLINK_FOLLOW) < 0
            : to_fd < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    if (!*blob->digest.text)
        return 0;
    if (blob->size >= 0 && lseek(fd, 0, SEEK_END) != blob->size)
        return error_typed(err, -EBADMSG, "digest_mismatch",
                           "%s is corrupt: its size is not what the manifest says",
                           blob->digest.text);
    auto_hasher struct hasher *hasher = hasher_new();
    int64_t r = lseek(fd, 0, SEEK_SET) < 0 ? -errno : hasher_pour(hasher, fd, to_fd);
    return r < 0 ? error_set(err, (int)r, "copy its blob")
                 : digest_check(blob->digest.text, hasher_end(hasher), err);
}

static bool is_called(const char *name, const char *wanted)
{
    struct reference given;
    struct reference asked;
    struct cloche_error ignored;
    return text_equal(name, wanted) ||
           (name && strpbrk(name, ":/") && reference_parse(name, &given, &ignored) == 0 &&
            (text_equal(given.tag, wanted) || (reference_parse(wanted, &asked, &ignored) == 0 &&
                                               text_equal(given.name, asked.name))));
}

static int refuse_choice(const struct layout *self, struct buffer *names, struct cloche_error *err)
{
    const char *list =
        buffer_text(names) && names->size ? (char *)names->data + 2 : "none with a name";
    if (self->tag)
        return error_typed(err, -ENOENT, "image_not_found", "it has no image '%s'; it has %.500s",
                           self->tag, list);
    return error_invalid(
        err, "source",
        "it has several images, or none; choose one by adding :TAG to its path. It has %.500s",
        list);
}

static int read_index(struct layout *self, struct recipe *recipe, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_buffer struct buffer names = { 0 };
    auto_json json_t *index = NULL;
    if (read_member(self, "index.json", &text, err) < 0)
        return error_advise(err, "it must be an OCI layout, or what 'docker save' writes; for a "
                                 "plain root file system, unpack it and give rootfs:DIR");
    if (document_parse(&text, "index.json", &index, err) < 0)
        return negative(err->code);
    auto_json json_t *chosen = json_array();
    bool one_image = true;
    size_t i = 0;
    json_t *descriptor = NULL;
    json_array_foreach(get_member(index, "manifests"), i, descriptor) {
        const char *tag = get_text(get_member(descriptor, "annotations"), TAG_ANNOTATION);
        const char *name = get_text(get_member(descriptor, "annotations"), NAME_ANNOTATION);
        if (tag || name)
            buffer_add_format(&names, ", %s", tag ? tag : name);
        if (self->tag && !is_called(tag, self->tag) && !is_called(name, self->tag))
            continue;
        /* Several may be one image for several platforms. */
        const json_t *first = json_array_get(chosen, 0);
        one_image &=
            !first || text_equal(get_text(first, "digest"), get_text(descriptor, "digest")) ||
            (get_member(descriptor, "platform") &&
             !json_equal(get_member(first, "platform"), get_member(descriptor, "platform")));
        json_array_append(chosen, descriptor);
        name = name ? name : tag && strpbrk(tag, ":/") ? tag : NULL;
        self->name = name ? pool_take(&self->job->pool, strdup(name)) : self->name;
    }
    if (json_array_size(chosen) == 0 || !one_image)
        return refuse_choice(self, &names, err);
    return json_object_set(index, "manifests", chosen) < 0
               ? error_oom(err)
               : recipe_read(&self->origin, index, recipe, err);
}

/* Docker names most members after their digests. */
static struct digest digest_in_name(const char *name)
{
    struct digest digest;
    snprintf(digest.text, sizeof(digest.text), SHA256_PREFIX "%.*s", DIGEST_HEX_LENGTH,
             name ? name : "");
    return digest_hex(digest.text) ? digest : (struct digest){ "" };
}

static int read_docker_image(struct layout *self, const json_t *image, struct recipe *recipe,
                             struct cloche_error *err)
{
    const char *config = get_text(image, "Config");
    const json_t *layers = get_member(image, "Layers");
    recipe->count = json_array_size(layers);
    if (!config || recipe->count > MAX_IMAGE_LAYERS)
        return error_say(err, -EBADMSG, "its manifest.json names no config, or more than %d layers",
                         MAX_IMAGE_LAYERS);
    for (size_t i = 0; i < recipe->count; i++) {
        const char *path = json_string_value(json_array_get(layers, i));
        path = pool_take(&self->job->pool, strdup(path ? path : ""));
        if (!path)
            return error_oom(err);
        recipe->blobs[i] =
            (struct blob){ digest_in_name(text_after(path, "blobs/sha256/")), -1, path };
    }
    int r = read_member(self, config, &recipe->config, err);
    struct digest named = digest_in_name(path_last(config));
    return r < 0 || !*named.text
               ? r
               : digest_check(named.text, digest_of(recipe->config.data, recipe->config.size), err);
}

static int read_docker_manifest(struct layout *self, struct recipe *recipe,
                                struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_buffer struct buffer names = { 0 };
    auto_json json_t *images = NULL;
    if (read_member(self, "manifest.json", &text, err) < 0 ||
        document_parse(&text, "manifest.json", &images, err) < 0)
        return negative(err->code);
    const json_t *chosen =
        !self->tag && json_array_size(images) == 1 ? json_array_get(images, 0) : NULL;
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *tags = get_member(json_array_get(images, i), "RepoTags");
        for (size_t j = 0; j < json_array_size(tags); j++) {
            const char *name = json_string_value(json_array_get(tags, j));
            buffer_add_format(&names, ", %s", name ? name : "");
            if (name && !self->name && (self->tag ? is_called(name, self->tag) : chosen != NULL)) {
                chosen = json_array_get(images, i);
                self->name = pool_take(&self->job->pool, strdup(name));
            }
        }
    }
    return chosen ? read_docker_image(self, chosen, recipe, err) : refuse_choice(self, &names, err);
}

/* PATH[:TAG], where either may hold colons: the path is the shortest that exists, or else all. */
static int open_source(struct layout *self, const char *given, struct cloche_error *err)
{
    auto_free char *path = strdup(given);
    if (!path)
        return error_oom(err);
    for (char *colon = path; access(path, F_OK) < 0 && (colon = strchr(colon, ':')); colon++) {
        *colon = '\0';
        self->tag = given + (colon - path) + 1;
        if (access(path, F_OK) == 0)
            break;
        *colon = ':';
    }
    bool from_stdin = text_equal(given, "-") || text_equal(path, "/dev/stdin");
    if (from_stdin && (!get_flag(self->job->args, "stdio") || isatty(STDIN_FILENO)))
        return error_invalid(err, "source",
                             "there is no archive on stdin; pipe one in, as in: docker save IMAGE "
                             "| cloche image import - NAME");
    int fd = from_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open it") : fd;
}

static int open_layout(struct layout *self, int source_fd, struct cloche_error *err)
{
    struct stat status;
    self->unpacked = fstat(source_fd, &status) < 0 || !S_ISDIR(status.st_mode);
    struct unpacking unpacking = { source_fd, UNPACKED };
    if (self->unpacked &&
        (quota_begin(&unpacking.quota, err) < 0 || cell_unpack(self->job, &unpacking, err) < 0))
        return negative(err->code);
    int fd = self->unpacked ? dir_open(self->job->lease.fd, UNPACKED) : dir_open(source_fd, ".");
    return fd < 0 ? error_set(err, fd, "open it") : fd;
}

static int import_tree(struct job *job, const char *source, json_t **out, struct cloche_error *err)
{
    auto_json json_t *stack = NULL;
    auto_view struct view view = { .verbatim = true };
    struct quota quota;
    struct copy copy = { &view, 0, { .single = job->single_id }, .quota = &quota };
    char key[KEY_SIZE];
    int r = random_hex(key, sizeof(key));
    if (r < 0 || (r = dir_make(job->lease.fd, LAYER_DRAFT, 0755)) < 0)
        return error_set(err, r, "write to CLOCHE_HOME");
    if (image_of_base(job->home, source, &stack, err) < 0 || quota_begin(&quota, err) < 0 ||
        job_view(job, stack, PART_ROOT, 0, &view, &copy.top_layers, err) < 0 ||
        lease_want(&job->lease, key, err) < 0)
        return negative(err->code);
    copy.top_layers = view.count;
    if (copy_changes(&copy, job->lease.fd, LAYER_DRAFT "/" PART_ROOT, err) < 0 ||
        job_publish_layer(job, LAYER_DRAFT, key,
                          json_pack("{s:I,s:I}", "size_bytes", (json_int_t)quota.bytes, "entries",
                                    (json_int_t)quota.entries),
                          false, err) < 0)
        return negative(err->code);
    json_object_del(stack, "base");
    if (add_item(get_member(stack, "layers"), json_string(key)) < 0 ||
        set_integer(stack, "image_layers", 1) < 0 || set_text(stack, "origin", key) < 0)
        return error_oom(err);
    return job_publish_stack(job, key, stack, NULL, out, err);
}

JOB(job_import)
{
    const char *source = job_text(job, "source");
    const char *path = NULL;
    enum image_kind kind = source ? image_kind_of(source, &path) : IMAGE_HOST;
    if (!source || job_gain_rights(job, NULL, err) < 0)
        return source ? negative(err->code) : error_oom(err);
    if (kind == IMAGE_ROOTFS)
        return import_tree(job, source, out, err);
    struct layout self = { { read_blob, NULL, deliver }, job };
    auto_close int source_fd = open_source(&self, path, err);
    auto_close int fd = self.fd = source_fd < 0 ? source_fd : open_layout(&self, source_fd, err);
    auto_free struct recipe *recipe = fd < 0 ? NULL : calloc(1, sizeof(*recipe));
    if (!recipe)
        return fd < 0 ? fd : error_oom(err);
    /* Docker writes both lately. Its index may list platforms that the archive lacks. */
    bool dockers = faccessat(fd, "manifest.json", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
                   (kind >= IMAGE_DOCKER_ARCHIVE ||
                    faccessat(fd, "index.json", F_OK, AT_SYMLINK_NOFOLLOW) < 0);
    int r = dockers ? read_docker_manifest(&self, recipe, err) : read_index(&self, recipe, err);
    if (r == 0)
        r = recipe_assemble(job, &self.origin, recipe, out, err);
    buffer_clear(&recipe->config);
    return r == 0 && set_text(*out, "name", self.name) < 0 ? error_oom(err) : r;
}
