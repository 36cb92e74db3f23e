/* File requests that change nothing. The files are hostile. */
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/file_job.h"

/* The part of the kernel's struct statx that stat() lacks. musl does not declare it. */
struct extras {
    uint32_t mask;
    uint32_t block_size;
    uint64_t attributes;
    uint8_t before[64];
    int64_t birth_seconds;
    uint32_t birth_nanoseconds;
    uint8_t after[164];
};
enum { BIRTH_MASK = 0x800, MOUNT_ROOT_ATTRIBUTE = 0x2000 };
_Static_assert(sizeof(struct extras) == 256, "the size of struct statx");

static struct extras extras_of(int dir_fd, const char *name)
{
    struct extras extras = { 0 };
    syscall(SYS_statx, dir_fd, name, AT_SYMLINK_NOFOLLOW, BIRTH_MASK, &extras);
    return extras;
}

static int64_t created_ms(int dir_fd, const char *name)
{
    struct extras extras = extras_of(dir_fd, name);
    return extras.mask & BIRTH_MASK
               ? extras.birth_seconds * 1000 + extras.birth_nanoseconds / 1000000
               : 0;
}

bool is_mount_point(int dir_fd, const char *name)
{
    return extras_of(dir_fd, name).attributes & MOUNT_ROOT_ATTRIBUTE;
}

static void find_end_of_link(const struct job *job, struct file_entry *entry, struct place *end)
{
    struct cloche_error ignored;
    struct stat status;
    struct file_entry found;
    if (job_resolve(job, entry->path, FOLLOW_LAST, end, &ignored) < 0 ||
        fstatat(end->dir_fd, end->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    entry_from_status(end->dir_fd, end->name, &status, (char[PATH_MAX]){ "" }, &found);
    entry->resolved = end->path;
    entry->resolved_type = found.type;
    entry->resolved_mode = found.mode;
}

static int send_details(struct job *job, int dir_fd, const char *name, const struct stat *status,
                        const char *path, struct cloche_error *err)
{
    char link[PATH_MAX];
    char owner[MAX_ACCOUNT_NAME];
    char group[MAX_ACCOUNT_NAME];
    struct file_entry entry;
    entry_from_status(dir_fd, name, status, link, &entry);
    accounts_name_of(&job->accounts.passwd, entry.uid, owner);
    accounts_name_of(&job->accounts.group, entry.gid, group);
    entry.path = path;
    entry.owner = owner;
    entry.group = group;
    entry.created_ms = created_ms(dir_fd, name);
    entry.read_only = entry.type != TYPE_SYMLINK &&
                      (!(entry.mode & 0222) || faccessat(dir_fd, name, W_OK, 0) < 0);
    auto_buffer struct buffer xattrs = { 0 };
    auto_place struct place end = NO_PLACE;
    entry.detailed = job->request->flags & FILE_DETAILS;
    if (entry.detailed && entry.type == TYPE_SYMLINK)
        find_end_of_link(job, &entry, &end);
    if (entry.detailed)
        xattrs_read(entry.resolved ? end.dir_fd : dir_fd, entry.resolved ? end.name : name,
                    &xattrs);
    entry.xattrs = (struct span){ xattrs.data, xattrs.size };
    job->totals.count++;
    return job->server.to_host.entry(&job->server.to_host, &entry, err);
}

FILE_HANDLER(job_stat)
{
    const struct file_request *request = job->request;
    auto_place struct place place = NO_PLACE;
    struct stat status;
    int r = job_resolve(job, request->path, request->flags & FILE_FOLLOW ? FOLLOW_LAST : 0, &place,
                        err);
    if (r == 0 && fstatat(place.dir_fd, place.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "'%s'", request->path);
    return r < 0 ? r : send_details(job, place.dir_fd, place.name, &status, place.path, err);
}

struct listing {
    struct walk walk;
    struct job *job;
    const char *base;
};

static int list_entry(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                      struct cloche_error *err)
{
    struct listing *listing = CONTAINER_OF(walk, struct listing, walk);
    const struct file_request *request = listing->job->request;
    if (walk->depth == 0)
        return S_ISDIR(status->st_mode) ? 0 : walk_fail(walk, -ENOTDIR, "list", err);
    int r = 0;
    if (request->verb != FILE_FIND || glob_matches(request->other, walk->path)) {
        char path[PATH_MAX];
        r = text_format(path, sizeof(path), "%s/%s", listing->base, walk->path);
        r = r < 0 ? walk_fail(walk, r, "list", err)
                  : send_details(listing->job, dir_fd, name, status, path, err);
    }
    return r == 0 && walk->depth >= request->length ? WALK_SKIP : r;
}

FILE_HANDLER(job_list)
{
    auto_place struct place place = NO_PLACE;
    int r = job_resolve(job, job->request->path, FOLLOW_LAST, &place, err);
    struct listing listing = { { list_entry, job->request->path, .skip_closed = true },
                               job,
                               text_equal(place.path, "/") ? "" : place.path };
    return r < 0 ? r : walk_tree(&listing.walk, place.dir_fd, place.name, err);
}

FILE_HANDLER(job_read)
{
    const struct file_request *request = job->request;
    auto_place struct place place = NO_PLACE;
    int r = job_resolve(job, request->path, FOLLOW_LAST, &place, err);
    if (r < 0)
        return r;
    struct stat status;
    auto_close int fd = open_regular(place.dir_fd, place.name, &status);
    if (fd < 0 || (request->offset && lseek(fd, (off_t)request->offset, SEEK_SET) < 0))
        return error_set(err, fd < 0 ? fd : -errno, "read '%s'", request->path);
    return file_pour(fd, request->length, &job->server.to_host, &job->totals.bytes, err);
}

FILE_HANDLER(job_pack)
{
    auto_place struct place place = NO_PLACE;
    int r = job_resolve(job, job->request->path, FOLLOW_LAST, &place, err);
    return r < 0
               ? r
               : tree_pack(place.dir_fd, place.name, job->request->path, &job->server.to_host, err);
}
