/* Archives of the caller's folders. */
#include <archive.h>
#include <archive_entry.h>
#include <sha2.h>

#include "base/fd.h"
#include "base/text.h"
#include "files/files.h"
#include "remote/remote.h"

struct packer {
    struct walk walk;
    struct sink sink;
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    struct stat top;
};

static int refuse(struct packer *self, struct cloche_error *err)
{
    return error_set(err, -GREATER(archive_errno(self->archive), 1), "write an archive in TMPDIR");
}

static int add_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct packer *self = CONTAINER_OF(sink, struct packer, sink);
    return archive_write_data(self->archive, data, size) < 0 ? refuse(self, err) : 0;
}

/* Whoever owns the tree is root in it, as in a sandbox on this machine. */
static int add_entry(struct packer *self, const char *path, const struct stat *status,
                     const char *target, int fd, struct cloche_error *err)
{
    struct archive_entry *entry = archive_entry_new();
    struct archive_entry *spare = NULL;
    if (!entry)
        return error_oom(err);
    archive_entry_copy_stat(entry, status);
    archive_entry_copy_pathname(entry, *path ? path : ".");
    archive_entry_copy_symlink(entry, target);
    archive_entry_set_uid(entry, status->st_uid == self->top.st_uid ? 0 : status->st_uid);
    archive_entry_set_gid(entry, status->st_gid == self->top.st_gid ? 0 : status->st_gid);
    archive_entry_linkify(self->links, &entry, &spare);
    uint64_t size = (uint64_t)archive_entry_size(entry);
    int r = archive_write_header(self->archive, entry) < ARCHIVE_WARN ? refuse(self, err) : 0;
    archive_entry_free(entry);
    return r < 0 || fd < 0 ? r : file_pour(fd, size, &self->sink, &(uint64_t){ 0 }, err);
}

static int visit(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                 struct cloche_error *err)
{
    struct packer *self = CONTAINER_OF(walk, struct packer, walk);
    struct stat opened = *status;
    char target[PATH_MAX] = "";
    self->top = walk->depth ? self->top : *status;
    auto_close int fd = S_ISREG(status->st_mode) ? open_regular(dir_fd, name, &opened) : -1;
    if (S_ISREG(status->st_mode) && fd < 0)
        return walk_fail(walk, fd, "read", err);
    if (fd < 0 && !S_ISDIR(status->st_mode) &&
        readlinkat(dir_fd, name, target, sizeof(target) - 1) < 0)
        return 0;
    int r = add_entry(self, walk->path, &opened, *target ? target : NULL, fd, err);
    return r == 0 && status->st_dev != self->top.st_dev && S_ISDIR(status->st_mode) ? WALK_SKIP : r;
}

static void packer_clear(struct packer *self)
{
    archive_write_free(self->archive);
    archive_entry_linkresolver_free(self->links);
}

static int packer_open(struct packer *self, struct cloche_error *err)
{
    *self = (struct packer){
        { visit }, { .data = add_data }, archive_write_new(), archive_entry_linkresolver_new()
    };
    auto_close int fd = self->archive && self->links ? scratch_open(err) : error_oom(err);
    if (fd < 0)
        return fd;
    archive_write_set_format_gnutar(self->archive);
    archive_entry_linkresolver_set_strategy(self->links, ARCHIVE_FORMAT_TAR);
    return archive_write_open_fd(self->archive, fd) < 0 ? refuse(self, err) : take_fd(&fd);
}

int tar_of_folder(const char *path, struct cloche_error *err)
{
    auto_close int dir_fd = dir_open(AT_FDCWD, path);
    if (dir_fd < 0)
        return error_set(err, dir_fd, "read '%s'", path);
    auto_close int fd = -1;
    AUTO(packer_clear) struct packer self;
    fd = packer_open(&self, err);
    self.walk.top = path;
    if (fd < 0 || walk_tree(&self.walk, dir_fd, ".", err) < 0)
        return negative(err->code);
    return archive_write_close(self.archive) < 0 ? refuse(&self, err) : take_fd(&fd);
}

static int add_document(struct packer *self, const char *name, json_t *document,
                        struct cloche_error *err)
{
    auto_json json_t *taken = document;
    auto_buffer struct buffer text = { 0 };
    json_write(document, &text);
    struct stat status = { .st_mode = S_IFREG | 0644, .st_nlink = 1, .st_size = (off_t)text.size };
    int r = text.failed ? error_oom(err) : add_entry(self, name, &status, NULL, -1, err);
    return r < 0 ? r : add_data(&self->sink, text.data, text.size, err);
}

int tar_of_image(const char *root, struct cloche_error *err)
{
    auto_close int layer_fd = tar_of_folder(root, err);
    char digest[SHA256_DIGEST_STRING_LENGTH];
    struct stat status;
    if (layer_fd < 0)
        return layer_fd;
    if (!SHA256File(fd_path(layer_fd, "").text, digest) || fstat(layer_fd, &status) < 0 ||
        lseek(layer_fd, 0, SEEK_SET) < 0)
        return error_errno(err, "read an archive in TMPDIR");
    auto_close int fd = -1;
    AUTO(packer_clear) struct packer self;
    fd = packer_open(&self, err);
    self.top = status;
    if (fd < 0 ||
        add_document(&self, "config.json",
                     json_pack("{s:{s:s,s:[s+]}}", "rootfs", "type", "layers", "diff_ids",
                               "sha256:", digest),
                     err) < 0 ||
        add_document(&self, "manifest.json",
                     json_pack("[{s:s,s:[s]}]", "Config", "config.json", "Layers", "layer.tar"),
                     err) < 0 ||
        add_entry(&self, "layer.tar", &status, NULL, layer_fd, err) < 0)
        return negative(err->code);
    return archive_write_close(self.archive) < 0 ? refuse(&self, err) : take_fd(&fd);
}
