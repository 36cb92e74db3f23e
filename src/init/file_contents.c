/* File requests that give a file new contents, all at once or not at all. The files are hostile. */
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fd.h"
#include "init/file_job.h"

enum { TURN_TIMEOUT_MS = 5000 };

struct writer {
    struct sink sink;
    struct job *job;
    struct place place;
    struct draft draft;
    bool existed;
    bool unfinished; /* a new file that is written under its own name */
};

static void writer_clear(struct writer *writer)
{
    draft_discard(&writer->draft);
    if (writer->unfinished)
        unlinkat(writer->place.dir_fd, writer->place.name, 0);
    place_close(&writer->place);
}

static int fail(const struct writer *writer, int code, struct cloche_error *err)
{
    return error_set(err, code, "write '%s'", writer->job->request->path);
}

/* In place, an old file gets its new contents only once all have come. */
static int open_draft(struct writer *writer)
{
    const struct place *place = &writer->place;
    bool in_place = writer->job->request->flags & FILE_IN_PLACE;
    if (in_place && !writer->existed) {
        writer->draft.fd =
            openat(place->dir_fd, place->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
        writer->unfinished = writer->draft.fd >= 0;
        if (writer->unfinished || errno != EEXIST)
            return or_errno(LESSER(writer->draft.fd, 0));
    }
    int r = draft_open(&writer->draft, place->dir_fd);
    if (r < 0 && r != -ENOSPC &&
        (in_place || ((r == -EACCES || r == -EROFS) && is_mount_point(place->dir_fd, place->name))))
        r = draft_open_elsewhere(&writer->draft, place->dir_fd);
    writer->draft.elsewhere |= in_place;
    return r;
}

/* A file that exists keeps its mode and owner, unless others are asked for. */
static int set_attributes(struct writer *writer, struct cloche_error *err)
{
    const struct file_request *request = writer->job->request;
    const struct place *place = &writer->place;
    uid_t uid = 0;
    gid_t gid = 0;
    int r = job_find_owner(writer->job, &uid, &gid, err);
    if (r < 0)
        return r;
    struct stat old;
    bool exists = fstatat(place->dir_fd, place->name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return fail(writer, S_ISDIR(old.st_mode) ? -EISDIR : -ENXIO, err);
    if (exists && faccessat(place->dir_fd, place->name, W_OK, 0) < 0)
        return fail(writer, -errno, err);
    writer->existed = exists;
    r = open_draft(writer);
    if (r == 0 && request->flags & FILE_XATTRS && !writer->draft.elsewhere)
        r = xattrs_replace(writer->draft.fd, request->new_text);
    if (r == 0 && exists)
        BEST_EFFORT(fchown(writer->draft.fd, old.st_uid, old.st_gid));
    if (r == 0 && *request->owner)
        r = or_errno(fchown(writer->draft.fd, uid, gid));
    mode_t mode = request->flags & FILE_HAS_MODE ? request->mode
                  : exists                       ? old.st_mode & 0777
                                                 : 0644;
    if (r == 0)
        r = or_errno(fchmod(writer->draft.fd, mode));
    return r < 0 ? fail(writer, r, err) : 0;
}

static int begin(struct writer *writer, struct cloche_error *err)
{
    const struct file_request *request = writer->job->request;
    size_t length = strlen(request->path);
    if (length > 0 && request->path[length - 1] == '/')
        return fail(writer, -EISDIR, err);
    return job_resolve(writer->job, request->path,
                       FOLLOW_LAST | (request->flags & FILE_PARENTS ? MAKE_PARENTS : 0),
                       &writer->place, err);
}

static int add(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct writer *writer = CONTAINER_OF(sink, struct writer, sink);
    int r = write_all(writer->draft.fd, data, size);
    writer->job->totals.bytes += size;
    return r < 0 ? fail(writer, r, err) : 0;
}

/* For a file that has had its draft's contents, and nothing else of it. */
static int pass_attributes(const struct writer *writer, const struct stat *draft)
{
    const struct file_request *request = writer->job->request;
    struct stat status;
    auto_close int fd = open_regular(writer->place.dir_fd, writer->place.name, &status);
    if (!*request->owner && !(request->flags & (FILE_HAS_MODE | FILE_XATTRS)))
        return 0;
    int r = LESSER(fd, 0);
    if (r == 0 && *request->owner &&
        (status.st_uid != draft->st_uid || status.st_gid != draft->st_gid))
        r = or_errno(fchown(fd, draft->st_uid, draft->st_gid));
    if (r == 0 && request->flags & FILE_HAS_MODE)
        r = or_errno(fchmod(fd, request->mode));
    return r == 0 && request->flags & FILE_XATTRS ? xattrs_replace(fd, request->new_text) : r;
}

static int commit(struct writer *writer, struct cloche_error *err)
{
    /* Writing has cleared any set-id bit. */
    const struct file_request *request = writer->job->request;
    int r = request->flags & FILE_HAS_MODE ? or_errno(fchmod(writer->draft.fd, request->mode)) : 0;
    bool in_place = request->flags & FILE_IN_PLACE && !writer->unfinished;
    struct stat draft;
    if (r == 0 && in_place)
        r = or_errno(fstat(writer->draft.fd, &draft));
    if (r == 0 && !writer->unfinished)
        r = draft_commit(&writer->draft, writer->place.name);
    if (r == 0 && in_place)
        r = pass_attributes(writer, &draft);
    writer->unfinished &= r < 0;
    return r < 0 ? fail(writer, r, err) : 0;
}

FILE_HANDLER(job_write)
{
    AUTO(writer_clear) struct writer writer = { { .data = add }, job, NO_PLACE, NO_DRAFT };
    if (begin(&writer, err) < 0 || set_attributes(&writer, err) < 0 ||
        file_server_receive(&job->server, &writer.sink, err) < 0)
        return negative(err->code);
    return commit(&writer, err);
}

FILE_HANDLER(job_replace)
{
    AUTO(writer_clear) struct writer writer = { { .data = add }, job, NO_PLACE, NO_DRAFT };
    AUTO(replacer_clear) struct replacer replacer = { 0 };
    if (replacer_init(&replacer, job->request, &writer.sink, err) < 0 || begin(&writer, err) < 0)
        return negative(err->code);
    /* Edits in one folder take turns, or one would undo another. A program that has locked the
     * folder for its own ends is not waited for long. */
    auto_close int turn_fd = dir_open(writer.place.dir_fd, ".");
    struct backoff backoff = { .deadline = deadline_after(TURN_TIMEOUT_MS) };
    while (flock(turn_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK && backoff_pause(&backoff))
        continue;
    struct stat status;
    auto_close int fd = open_regular(writer.place.dir_fd, writer.place.name, &status);
    if (fd < 0)
        return error_set(err, fd, "read '%s'", job->request->path);
    uint64_t read = 0;
    if (set_attributes(&writer, err) < 0 ||
        file_pour(fd, UINT64_MAX, &replacer.sink, &read, err) < 0 ||
        replacer_finish(&replacer, err) < 0)
        return negative(err->code);
    job->totals.count = replacer.count;
    if (job->totals.count > 0)
        return commit(&writer, err);
    job->totals.bytes = 0;
    return 0;
}
