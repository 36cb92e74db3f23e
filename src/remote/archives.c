/* Images and snapshots that are on the caller's disk, or are to go there. */
#include <sha2.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "files/files.h"
#include "model/reference.h"
#include "remote/remote.h"

#define SENT_IMAGE "localhost/sent:"

int scratch_open(struct cloche_error *err)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp";
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "write to '%s' (TMPDIR chooses another folder)", folder) : fd;
}

struct origin {
    enum image_kind kind;
    char path[PATH_MAX];
    const char *tag; /* with its colon, or "" */
};

/* PATH[:TAG], where either may hold colons: the path is the shortest that exists, or else all. */
static struct origin source_read(const char *text)
{
    const char *rest = NULL;
    struct origin source = { image_kind_of(text, &rest) };
    rest = source.kind == IMAGE_NAMED ? text : rest;
    size_t length =
        source.kind == IMAGE_ROOTFS || access(rest, F_OK) == 0 ? strlen(rest) : strcspn(rest, ":");
    for (;; length += 1 + strcspn(rest + length + 1, ":")) {
        snprintf(source.path, sizeof(source.path), "%.*s", (int)length, rest);
        source.tag = rest + length;
        if (!*source.tag || access(source.path, F_OK) == 0)
            return source;
    }
}

/* A pipe may stall for longer than a server waits, and cannot be sent again. */
static int spool(int from_fd, struct cloche_error *err)
{
    auto_close int fd = scratch_open(err);
    char data[64 << 10];
    for (ssize_t got = 1; fd >= 0 && got > 0;) {
        got = read_some(from_fd, data, sizeof(data));
        int r = got < 0 ? (int)got : write_all(fd, data, (size_t)got);
        if (r < 0)
            return error_set(err, r, "keep the archive in TMPDIR");
    }
    return take_fd(&fd);
}

static int source_open(const struct task *task, const struct origin *source,
                       struct cloche_error *err)
{
    if (text_equal(source->path, "-") || text_equal(source->path, "/dev/stdin"))
        return task->archive_fd < 0 || isatty(task->archive_fd)
                   ? error_invalid(err, "source", "there is no archive on stdin; pipe one in")
                   : spool(task->archive_fd, err);
    if (source->kind == IMAGE_ROOTFS)
        return tar_of_image(source->path, err);
    struct stat status;
    auto_close int fd = open(source->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "read '%s'", source->path);
    return S_ISDIR(status.st_mode)   ? tar_of_folder(source->path, err)
           : S_ISREG(status.st_mode) ? take_fd(&fd)
                                     : spool(fd, err);
}

/* The server knows it only as its stdin. */
static int name_origin(const char *source, struct cloche_error *err)
{
    struct cloche_error said = *err;
    const char *name = strstr(said.message, "-archive:/dev/stdin");
    const char *rest = name ? strchr(name, '\'') : NULL;
    if (rest && text_after(said.message, "import '"))
        error_typed(err, said.code, said.type, "import '%s%s", source, rest);
    return negative(err->code);
}

int archive_import(struct task *task, const char *operation, json_t *args, json_t **out,
                   struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *text = pool_text(&pool, get_member(args, "source"));
    if (!text || image_kind_of(text, NULL) <= IMAGE_SNAPSHOT)
        return error_invalid(err, "source",
                             "cannot import that; give oci:DIR, oci-archive:FILE, "
                             "docker-archive:FILE or rootfs:DIR");
    struct origin source = source_read(text);
    auto_close int fd = source_open(task, &source, err);
    if (fd < 0)
        return fd;
    const char *format =
        source.kind == IMAGE_OCI || source.kind == IMAGE_OCI_ARCHIVE ? "oci" : "docker";
    if (set_member(args, "source", json_sprintf("%s-archive:/dev/stdin%s", format, source.tag)) < 0)
        return error_oom(err);
    struct trip trip = trip_for(task->line, ops_find(operation), args, task->cancel_fd);
    trip.body_type = "application/x-tar";
    trip.body_fd = fd;
    int r = trip_call(&trip, out, err);
    return r < 0 ? name_origin(text, err) : 0;
}

struct survey {
    struct walk walk;
    SHA2_CTX hash;
};

static int note_file(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                     struct cloche_error *err)
{
    (void)dir_fd, (void)name, (void)err;
    struct survey *self = CONTAINER_OF(walk, struct survey, walk);
    const int64_t facts[] = { (int64_t)status->st_ino, status->st_size, status->st_ctim.tv_sec,
                              status->st_ctim.tv_nsec };
    SHA256Update(&self->hash, (const uint8_t *)walk->path, strlen(walk->path) + 1);
    SHA256Update(&self->hash, (const uint8_t *)facts, sizeof(facts));
    return 0;
}

/* Any change to a file moves its ctime, so the name changes with the source, and nothing is read.
 */
static int name_source(const char *text, json_t **out, struct cloche_error *err)
{
    struct origin source = source_read(text);
    struct survey survey = { { note_file, source.path } };
    char path[PATH_MAX];
    char digest[SHA256_DIGEST_STRING_LENGTH];
    SHA256Init(&survey.hash);
    SHA256Update(&survey.hash, (const uint8_t *)source.tag, strlen(source.tag) + 1);
    if (!realpath(source.path, path))
        return error_errno(err, "read '%s'", source.path);
    if (walk_tree(&survey.walk, AT_FDCWD, path, err) < 0)
        return negative(err->code);
    *out = json_sprintf(SENT_IMAGE "%.32s", SHA256End(&survey.hash, digest));
    return *out ? 0 : error_oom(err);
}

int archive_replace_image(struct task *task, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    json_t *image = get_member(task->args, "image");
    const char *text = pool_text(&pool, image);
    enum image_kind kind = text ? image_kind_of(text, NULL) : IMAGE_NAMED;
    if (kind <= IMAGE_SNAPSHOT || kind == IMAGE_NAMED ||
        text_equal(get_text(task->args, "provider"), "mock"))
        return 0;
    auto_json json_t *name = NULL;
    if (name_source(text, &name, err) < 0)
        return negative(error_blame(err, "image"));
    auto_json json_t *import = json_pack("{s:O,s:O}", "source", image, "name", name);
    int r = line_call(task->line, task->cancel_fd, "image.get", json_pack("{s:O}", "image", name),
                      NULL, err);
    if (r == -ENOENT)
        r = archive_import(task, "image.import", import, NULL, err);
    return r == 0 && (json_object_set(task->args, "image", name) < 0 ||
                      set_text(task->args, "pull", "never") < 0)
               ? error_oom(err)
               : r;
}

struct download {
    struct trip trip;
    int fd;
};

static int take(struct trip *trip, const uint8_t *data, size_t size, struct cloche_error *err)
{
    trip->committed = true;
    int r = write_all(CONTAINER_OF(trip, struct download, trip)->fd, data, size);
    return r < 0 ? error_set(err, r, "write the archive") : 0;
}

int archive_receive(struct task *task, const json_t *args, int fd, json_t **out,
                    struct cloche_error *err)
{
    struct download self = { trip_for(task->line, task->operation, args, task->cancel_fd), fd };
    self.trip.take = take;
    return trip_call(&self.trip, out, err);
}

/* Whole or not at all. With nothing in it, it is not made. */
static int save_file(struct task *task, const json_t *args, const char *path, json_t **out,
                     struct cloche_error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
        return fd < 0 ? error_errno(err, "write '%s'", path)
                      : archive_receive(task, args, fd, out, err);
    }
    auto_free char *folder =
        path_last(path) == path ? strdup(".") : strndup(path, (size_t)(path_last(path) - path));
    auto_close int dir_fd = folder ? dir_open(AT_FDCWD, folder) : -ENOMEM;
    AUTO(draft_discard) struct draft draft = NO_DRAFT;
    int r = dir_fd < 0 ? dir_fd : draft_open(&draft, dir_fd);
    if (r >= 0 && archive_receive(task, args, draft.fd, out, err) < 0)
        return negative(err->code);
    mode_t mask = umask(0);
    umask(mask);
    if (r >= 0 && lseek(draft.fd, 0, SEEK_CUR) > 0 &&
        (r = or_errno(fchmod(draft.fd, 0666 & ~mask))) == 0)
        r = draft_commit(&draft, path_last(path));
    return r < 0 ? error_set(err, r, "write '%s'", path) : 0;
}

int archive_save(struct task *task, const char *key, json_t **out, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    auto_json json_t *args = json_copy(task->args);
    json_t *given = get_member(task->args, key);
    const char *path = pool_text(&pool, given);
    if (!path || set_text(args, key, "-") < 0)
        return error_oom(err);
    if (text_equal(path, "-") && (task->archive_fd < 0 || isatty(task->archive_fd)))
        return error_invalid(err, key,
                             "an archive is not written to a terminal; name a file, or pipe it");
    int r = text_equal(path, "-") ? archive_receive(task, args, task->archive_fd, out, err)
                                  : save_file(task, args, path, out, err);
    return r == 0 && get_member(*out, key) && json_object_set(*out, key, given) < 0 ? error_oom(err)
                                                                                    : r;
}
