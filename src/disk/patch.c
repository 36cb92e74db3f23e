/* A patch, made by git from two commits in a scratch repository. No file of the sandbox is checked
 * out, so none can act as a setting. */
#include <sys/sendfile.h>

#include "base/fd.h"
#include "disk/disk.h"

#define MAX_PATCHED_BYTES (192 * MIB)

static void add_quoted(struct buffer *out, const char *text)
{
    for (const uint8_t *byte = (const uint8_t *)text; *byte; byte++)
        buffer_add_format(out, *byte < ' ' || *byte == '"' || *byte == '\\' ? "\\%03o" : "%c",
                          *byte);
}

static int write_file(const struct review *review, const struct difference *item, bool old,
                      int stream_fd, uint64_t *room)
{
    auto_close int fd = review_open(review, item, old, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : negative(-errno);
    char target[PATH_MAX];
    off_t size =
        S_ISLNK(status.st_mode) ? readlinkat(fd, "", target, sizeof(target)) : status.st_size;
    if (size < 0 || (uint64_t)size > *room)
        return size < 0 ? -errno : -EFBIG;
    *room -= (uint64_t)size;
    auto_buffer struct buffer head = { 0 };
    buffer_add_format(&head, "M %s inline \"",
                      S_ISLNK(status.st_mode)    ? "120000"
                      : status.st_mode & S_IXUSR ? "100755"
                                                 : "100644");
    add_quoted(&head, review->prefix + (*review->prefix == '/'));
    add_quoted(&head, item->path);
    buffer_add_format(&head, "\"\ndata %lld\n", (long long)size);
    if (S_ISLNK(status.st_mode))
        buffer_add(&head, target, (size_t)size);
    int r = head.failed ? -ENOMEM : write_all(stream_fd, head.data, head.size);
    for (off_t at = 0; r == 0 && S_ISREG(status.st_mode) && at < size;) {
        ssize_t done = sendfile(stream_fd, fd, &at, (size_t)(size - at));
        r = done < 0 ? negative(-errno) : done == 0 ? -ESTALE : 0;
    }
    return r;
}

static int write_commit(const struct review *review, bool old, int stream_fd, uint64_t *room,
                        struct cloche_error *err)
{
    auto_buffer struct buffer head = { 0 };
    buffer_add_format(&head,
                      "reset refs/heads/%s\ncommit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n",
                      old ? "before" : "after", old ? "before" : "after");
    int r = head.failed ? -ENOMEM : write_all(stream_fd, head.data, head.size);
    if (r < 0)
        return error_set(err, r, "write to CLOCHE_HOME");
    for (size_t i = 0; i < review->count; i++) {
        const struct difference *item = &review->items[i];
        if (!item->chosen || item->folder || item->kind == (old ? 'A' : 'D'))
            continue;
        r = write_file(review, item, old, stream_fd, room);
        if (r == -EFBIG)
            return error_say(err, r,
                             "with '%s', the changed files hold more than 192 MiB; name the paths "
                             "that the patch is for",
                             item->path);
        if (r < 0)
            return error_set(err, r, "read '%s'", item->path);
    }
    return 0;
}

int patch_write(const struct review *review, struct cloche_error *err)
{
    struct git git;
    if (review->count == 0 || git_make_scratch(review->job, review->job->lease.fd, &git, err) < 0)
        return review->count ? negative(err->code) : 0;
    auto_close int stream_fd = openat(git.dir_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    uint64_t room = MAX_PATCHED_BYTES;
    if (stream_fd < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    if (write_commit(review, true, stream_fd, &room, err) < 0 ||
        write_commit(review, false, stream_fd, &room, err) < 0)
        return negative(err->code);
    lseek(stream_fd, 0, SEEK_SET);
    int r =
        git_run(&git, GIT_ARGS("fast-import", "--quiet", "--force"), stream_fd, stream_fd, 0, err);
    return r < 0 ? r
                 : git_run(&git,
                           GIT_ARGS("diff-tree", "--patch", "--binary", "--find-renames", "before",
                                    "after"),
                           stream_fd, JOB_FD_FILE, 0, err);
}
