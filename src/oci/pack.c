/* Making blobs: what layers change as a tar with the OCI's whiteouts, compressed with gzip. */
#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "oci/oci.h"

enum { CHUNK_BYTES = 256 << 10, NOBODY = 65534 };

struct packer {
    struct archive *gzip;
    struct hasher *plain_hasher;
    struct hasher *hasher;
    int fd;
    int64_t size;

    struct archive *tar;
    struct changes walk;
    const char *part;
    bool has_workspace;
    struct owners owners;
    struct links links;
    struct quota quota;
};

static void packer_clear(struct packer *self)
{
    archive_write_free(self->tar);
    archive_write_free(self->gzip);
    hasher_free(self->plain_hasher);
    hasher_free(self->hasher);
    links_clear(&self->links);
}

DEFINE_AUTO(struct archive_entry, archive_entry_free)

static la_ssize_t write_packed(struct archive *gzip, void *context, const void *data, size_t size)
{
    struct packer *self = context;
    hasher_add(self->hasher, data, size);
    self->size += (int64_t)size;
    int r = write_all(self->fd, data, size);
    if (r < 0)
        archive_set_error(gzip, -r, "%s", strerror(-r));
    return r < 0 ? -1 : (la_ssize_t)size;
}

static la_ssize_t write_plain(struct archive *tar, void *context, const void *data, size_t size)
{
    struct packer *self = context;
    hasher_add(self->plain_hasher, data, size);
    la_ssize_t written = archive_write_data(self->gzip, data, size);
    if (written < 0 && tar)
        archive_copy_error(tar, self->gzip);
    return written < 0 ? -1 : (la_ssize_t)size;
}

static int packer_begin(struct packer *self, int fd, struct cloche_error *err)
{
    *self = (struct packer){ archive_write_new(), hasher_new(), hasher_new(), fd };
    AUTO(archive_entry_free_at) struct archive_entry *entry = archive_entry_new();
    if (!self->gzip || !entry)
        return error_oom(err);
    archive_entry_set_filetype(entry, AE_IFREG);
    if (archive_write_set_format_raw(self->gzip) || archive_write_add_filter_gzip(self->gzip) ||
        archive_write_set_options(self->gzip, "gzip:!timestamp,gzip:compression-level=3") ||
        archive_write_set_bytes_in_last_block(self->gzip, 1) ||
        archive_write_open(self->gzip, self, NULL, write_packed, NULL) ||
        archive_write_header(self->gzip, entry))
        return archive_failure(self->gzip, err);
    return 0;
}

static int packer_end(struct packer *self, struct blob *out, struct cloche_error *err)
{
    if (archive_write_close(self->gzip) != ARCHIVE_OK)
        return archive_failure(self->gzip, err);
    *out = (struct blob){ hasher_end(self->hasher), self->size,
                          .diff_id = hasher_end(self->plain_hasher) };
    return *out->digest.text && *out->diff_id.text ? 0 : error_oom(err);
}

int pack_again(int from_fd, int to_fd, struct blob *out, struct cloche_error *err)
{
    AUTO(packer_clear) struct packer self = { 0 };
    struct archive *plain = NULL;
    int r = packer_begin(&self, to_fd, err);
    if (r == 0)
        r = decompressor_open(from_fd, &plain, err);
    while (r > 0) {
        const void *data = NULL;
        size_t size = 0;
        int got = archive_read_data_block(plain, &data, &size, &(la_int64_t){ 0 });
        r = got == ARCHIVE_EOF                         ? 0
            : got != ARCHIVE_OK                        ? archive_failure(plain, err)
            : write_plain(NULL, &self, data, size) < 0 ? archive_failure(self.gzip, err)
                                                       : 1;
    }
    archive_read_free(plain);
    return r < 0 ? r : packer_end(&self, out, err);
}

static struct archive_entry *new_entry(const struct packer *self, const char *path, mode_t mode)
{
    auto_buffer struct buffer whole = { 0 };
    bool root = text_equal(self->part, PART_ROOT);
    buffer_add_format(&whole, "%s%s%s", root ? "" : self->part, root ? "" : "/", path);
    struct archive_entry *entry = buffer_text(&whole) ? archive_entry_new() : NULL;
    if (entry) {
        archive_entry_copy_pathname(entry, (char *)whole.data);
        archive_entry_set_mode(entry, mode);
        archive_entry_set_size(entry, 0);
    }
    return entry;
}

static int write_header(const struct packer *self, struct archive_entry *entry,
                        struct cloche_error *err)
{
    return !entry                                                  ? error_oom(err)
           : archive_write_header(self->tar, entry) < ARCHIVE_WARN ? archive_failure(self->tar, err)
                                                                   : 0;
}

static int write_whiteout(const struct packer *self, const char *path, const char *name,
                          struct cloche_error *err)
{
    char whiteout[PATH_MAX + 8];
    snprintf(whiteout, sizeof(whiteout), "%.*s.wh.%s", (int)(strlen(path) - strlen(name)), path,
             name);
    AUTO(archive_entry_free_at) struct archive_entry *entry = new_entry(self, whiteout, S_IFREG);
    return write_header(self, entry, err);
}

static int add_attribute(void *entry, const char *key, const void *value, size_t size)
{
    archive_entry_xattr_add_entry(entry, key, value, size);
    return 0;
}

static int write_contents(const struct packer *self, const struct change *change,
                          struct cloche_error *err)
{
    struct stat status;
    auto_close int fd = open_regular(change->after.dir_fd, change->name, &status);
    auto_free uint8_t *chunk = malloc(CHUNK_BYTES);
    ssize_t got = fd < 0 ? fd : chunk ? 0 : -ENOMEM;
    while (got >= 0 && (got = read_some(fd, chunk, CHUNK_BYTES)) > 0)
        if (archive_write_data(self->tar, chunk, (size_t)got) < 0)
            return archive_failure(self->tar, err);
    return got < 0 ? error_set(err, (int)got, "read '%s'", change->path) : 0;
}

static int write_entry(struct packer *self, const struct change *change, struct cloche_error *err)
{
    const struct stat *status = &change->after.status;
    AUTO(archive_entry_free_at)
    struct archive_entry *entry = new_entry(self, change->path, status->st_mode);
    if (!entry)
        return error_oom(err);
    struct id_pair ids = owners_of(&self->owners, self->walk.view, &change->after);
    archive_entry_set_uid(entry, ids.uid > MAX_SANDBOX_ID ? NOBODY : ids.uid);
    archive_entry_set_gid(entry, ids.gid > MAX_SANDBOX_ID ? NOBODY : ids.gid);
    archive_entry_set_mtime(entry, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    const char *first = links_first_path(&self->links, status, archive_entry_pathname(entry));
    char target[PATH_MAX] = "";
    bool has_contents = !first && S_ISREG(status->st_mode);
    if (first)
        archive_entry_copy_hardlink(entry, first);
    else if (S_ISLNK(status->st_mode) &&
             readlinkat(change->after.dir_fd, change->name, target, sizeof(target) - 1) > 0)
        archive_entry_copy_symlink(entry, target);
    archive_entry_set_size(entry, has_contents ? status->st_size : 0);
    int r = attributes_each(change->after.dir_fd, change->name, false, add_attribute, entry);
    if (r < 0)
        return error_set(err, r, "read '%s'", change->path);
    if (quota_charge(&self->quota, (uint64_t)archive_entry_size(entry), 1, err) < 0 ||
        write_header(self, entry, err) < 0)
        return negative(err->code);
    return has_contents ? write_contents(self, change, err) : 0;
}

static int visit(struct changes *walk, const struct change *change, struct cloche_error *err)
{
    struct packer *self = CONTAINER_OF(walk, struct packer, walk);
    mode_t mode = change->after.status.st_mode;
    if (self->has_workspace && text_equal(self->part, PART_ROOT) &&
        text_equal(change->path, PART_WORKSPACE))
        return WALK_SKIP;
    if (text_after(change->name, ".wh."))
        return error_say(
            err, -EINVAL,
            "'%s' cannot be in an OCI layer, where that name means a deleted file; rename it",
            change->path);
    bool packable = change->after.exists && !S_ISSOCK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode);
    int r = packable                ? write_entry(self, change, err)
            : change->before.exists ? write_whiteout(self, change->path, change->name, err)
                                    : 0;
    return r < 0 || node_is_folder(&change->after) ? r : WALK_SKIP;
}

/* The archive must stand without the host's folder, so it gets all of that. */
static int begin_workspace(const struct packer *self, struct cloche_error *err)
{
    AUTO(archive_entry_free_at) struct archive_entry *entry = new_entry(self, "", S_IFDIR | 0755);
    if (entry) {
        archive_entry_set_uid(entry, self->owners.user.uid);
        archive_entry_set_gid(entry, self->owners.user.gid);
    }
    int r = write_header(self, entry, err);
    return r < 0 ? r : write_whiteout(self, ".wh..opq", ".wh..opq", err);
}

static int pack_part(struct packer *self, struct job *job, const json_t *stack, const char *part,
                     size_t first_below, struct cloche_error *err)
{
    auto_view struct view view = { 0 };
    self->walk = (struct changes){ visit, .view = &view };
    self->part = part;
    self->owners = job_owners(job, stack, part);
    bool workspace = text_equal(part, PART_WORKSPACE);
    if (job_view(job, stack, part, first_below, &view, &self->walk.top_layers, err) < 0 ||
        (workspace && begin_workspace(self, err) < 0))
        return negative(err->code);
    if (workspace || image_rootfs(stack, &job->pool))
        self->walk.top_layers = view.count;
    return changes_walk(&self->walk, err);
}

int pack_changes(struct job *job, const json_t *stack, size_t first_below, int to_fd,
                 struct blob *out, struct cloche_error *err)
{
    AUTO(packer_clear) struct packer self = { 0 };
    if (packer_begin(&self, to_fd, err) < 0 || quota_begin(&self.quota, err) < 0)
        return negative(err->code);
    self.has_workspace = get_member(stack, "workspace");
    if (!(self.tar = archive_write_new()))
        return error_oom(err);
    if (archive_write_set_format_pax_restricted(self.tar) ||
        archive_write_set_options(self.tar, "pax:hdrcharset=BINARY,pax:xattrheader=SCHILY") ||
        archive_write_set_bytes_in_last_block(self.tar, 1) ||
        archive_write_open(self.tar, &self, NULL, write_plain, NULL))
        return archive_failure(self.tar, err);
    int r = pack_part(&self, job, stack, PART_ROOT, first_below, err);
    for (size_t i = 0; r == 0 && image_is_host(stack) && host_folders[i]; i++) {
        char path[16];
        struct stat status;
        snprintf(path, sizeof(path), "/%s", host_folders[i]);
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            r = pack_part(&self, job, stack, host_folders[i], first_below, err);
    }
    if (r == 0 && self.has_workspace)
        r = pack_part(&self, job, stack, PART_WORKSPACE, first_below, err);
    if (r == 0 && archive_write_close(self.tar) != ARCHIVE_OK)
        r = archive_failure(self.tar, err);
    return r < 0 ? r : packer_end(&self, out, err);
}
