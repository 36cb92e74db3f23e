/* Requests that describe files, or change how they are described. The guest is hostile. */
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "share/share.h"

enum { PRIVATE_SECONDS = 86400, HOST_SECONDS = 60, WORKSPACE_SECONDS = 1, MAX_XATTR_BYTES = 65536 };

static int examine(int dir_fd, const char *name, struct statx *out)
{
    return or_errno(statx(dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
                          STATX_BASIC_STATS | STATX_MNT_ID, out));
}

/* How long the guest may take what it has seen for true. */
static uint64_t seconds_valid(const struct share *share, const struct statx *status)
{
    if (status->stx_mnt_id == share->root_mount)
        return PRIVATE_SECONDS;
    for (size_t i = 0; i < share->host_count; i++)
        if (share->host_mounts[i] == status->stx_mnt_id)
            return HOST_SECONDS;
    return status->stx_mnt_id == share->workspace_mount ? WORKSPACE_SECONDS : 0;
}

/* Each name of a file is a node of its own, so a change through one must be looked for. */
static uint64_t attributes_valid(const struct share *share, const struct statx *status)
{
    return status->stx_nlink > 1 && !S_ISDIR(status->stx_mode) ? 0 : seconds_valid(share, status);
}

static struct fuse_attr describe(const struct node *node, const struct statx *status)
{
    return (struct fuse_attr){
        .ino = node->number,
        .size = status->stx_size,
        .blocks = status->stx_blocks,
        .atime = (uint64_t)status->stx_atime.tv_sec,
        .mtime = (uint64_t)status->stx_mtime.tv_sec,
        .ctime = (uint64_t)status->stx_ctime.tv_sec,
        .atimensec = status->stx_atime.tv_nsec,
        .mtimensec = status->stx_mtime.tv_nsec,
        .ctimensec = status->stx_ctime.tv_nsec,
        .mode = status->stx_mode,
        .nlink = status->stx_nlink,
        .uid = status->stx_uid,
        .gid = status->stx_gid,
        .rdev = (uint32_t)makedev(status->stx_rdev_major, status->stx_rdev_minor),
        /* Programs size their writes by this, and each write is a journey to the host. */
        .blksize = 64 << 10,
    };
}

int entry_describe_node(struct share *share, uint32_t parent, int parent_fd, const char *name,
                        struct fuse_entry_out *out)
{
    struct statx status;
    int r = examine(parent_fd, name, &status);
    uint32_t id = node_find(share, parent, name);
    uint32_t type = r < 0 ? 0 : status.stx_mode & S_IFMT;
    /* Somebody outside has removed it, or put something else in its place. */
    if (id && (r == -ENOENT || (r == 0 && share->nodes[id].type != type))) {
        node_remove(share, id, -1);
        id = 0;
    }
    if (r < 0 || !node_exists(share, parent) ||
        (!id && !(id = node_add(share, parent, name, type))))
        return r < 0 ? r : -ENOMEM;
    struct node *node = &share->nodes[id];
    const uint64_t identity[] = { status.stx_dev_major, status.stx_dev_minor, status.stx_ino };
    uint64_t valid = seconds_valid(share, &status);
    if (!node->number || valid == 0)
        node->number = hash_bytes(share->generation, identity, sizeof(identity)) >> 1 | 4;
    node->lookups++;
    *out = (struct fuse_entry_out){ .nodeid = id,
                                    .entry_valid = valid,
                                    .attr_valid = attributes_valid(share, &status),
                                    .attr = describe(node, &status) };
    return 0;
}

SHARE_HANDLER(share_lookup)
{
    const char *name = request_name(request);
    auto_close int fd = request->body.failed ? -EINVAL : node_locate(request->share, request->node);
    struct fuse_entry_out entry = { 0 };
    struct statx folder;
    int r = fd < 0 ? fd : entry_describe_node(request->share, request->node, fd, name, &entry);
    /* With no node, the answer is that it is missing, and may be kept as any other. */
    if (r == -ENOENT && examine(fd, "", &folder) == 0) {
        entry.entry_valid = seconds_valid(request->share, &folder);
        r = 0;
    }
    buffer_add(request->out, &entry, sizeof(entry));
    return r;
}

static int answer_attributes(struct request *request, int fd)
{
    struct statx status;
    const struct node *node = &request->share->nodes[request->node];
    int r = fd < 0 ? fd : examine(fd, "", &status);
    if (r < 0 || (status.stx_mode & S_IFMT) != node->type)
        return r < 0 ? r : -ESTALE;
    struct fuse_attr_out answer = { .attr_valid = attributes_valid(request->share, &status),
                                    .attr = describe(node, &status) };
    buffer_add(request->out, &answer, sizeof(answer));
    return 0;
}

SHARE_HANDLER(share_get_attributes)
{
    auto_close int fd = node_locate(request->share, request->node);
    return answer_attributes(request, fd);
}

void drop_set_id_bits(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return;
    mode_t dropped = status.st_mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID;
    if (status.st_mode & dropped)
        fchmod(fd, status.st_mode & ~dropped & ALLPERMS);
}

static int resize(const struct request *request, const struct fuse_setattr_in *wanted)
{
    auto_close int fd = node_open(request->share, request->node, O_WRONLY);
    if (fd >= 0 && wanted->valid & FATTR_KILL_SUIDGID)
        drop_set_id_bits(fd);
    return fd < 0 ? fd : or_errno(ftruncate(fd, (off_t)wanted->size));
}

static struct timespec time_of(uint32_t valid, uint32_t given, uint32_t now, uint64_t seconds,
                               uint32_t nanoseconds)
{
    return (struct timespec){ (time_t)seconds, valid & now     ? UTIME_NOW
                                               : valid & given ? (long)nanoseconds
                                                               : UTIME_OMIT };
}

SHARE_HANDLER(share_set_attributes)
{
    struct fuse_setattr_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    uint32_t valid = wanted.valid;
    auto_close int fd = node_locate(request->share, request->node);
    int r = LESSER(fd, 0);
    if (r == 0 && valid & (FATTR_UID | FATTR_GID))
        r = or_errno(fchownat(fd, "", valid & FATTR_UID ? wanted.uid : (uid_t)-1,
                              valid & FATTR_GID ? wanted.gid : (gid_t)-1, AT_EMPTY_PATH));
    /* That path ends at the file itself, even if it is a symlink. */
    if (r == 0 && valid & FATTR_MODE)
        r = or_errno(chmod(fd_path(fd, "").text, wanted.mode & ALLPERMS));
    if (r == 0 && valid & FATTR_SIZE)
        r = resize(request, &wanted);
    const struct timespec times[] = {
        time_of(valid, FATTR_ATIME, FATTR_ATIME_NOW, wanted.atime, wanted.atimensec),
        time_of(valid, FATTR_MTIME, FATTR_MTIME_NOW, wanted.mtime, wanted.mtimensec)
    };
    if (r == 0 && valid & (FATTR_ATIME | FATTR_MTIME))
        r = or_errno(utimensat(AT_FDCWD, fd_path(fd, "").text, times, 0));
    return r < 0 ? r : answer_attributes(request, fd);
}

SHARE_HANDLER(share_statfs)
{
    auto_close int fd = node_locate(request->share, request->node);
    struct statvfs status;
    if (fd < 0 || fstatvfs(fd, &status) < 0)
        return fd < 0 ? fd : -errno;
    struct fuse_statfs_out answer = { { status.f_blocks, status.f_bfree, status.f_bavail,
                                        status.f_files, status.f_ffree, (uint32_t)status.f_bsize,
                                        (uint32_t)status.f_namemax, (uint32_t)status.f_frsize } };
    buffer_add(request->out, &answer, sizeof(answer));
    return 0;
}

SHARE_HANDLER(share_get_xattr)
{
    struct fuse_getxattr_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    const char *name = request->opcode == FUSE_GETXATTR ? request_text(request) : NULL;
    size_t room = LESSER(wanted.size, MAX_XATTR_BYTES);
    auto_close int fd = node_locate(request->share, request->node);
    char *value = (char *)buffer_reserve(request->out, room);
    if (fd < 0 || !value)
        return fd < 0 ? fd : -ENOMEM;
    ssize_t size = name ? getxattr(fd_path(fd, "").text, name, value, room)
                        : listxattr(fd_path(fd, "").text, value, room);
    if (size >= 0 && room == 0)
        buffer_add(request->out, &(struct fuse_getxattr_out){ (uint32_t)size },
                   sizeof(struct fuse_getxattr_out));
    else if (size >= 0)
        request->out->size += (size_t)size;
    return or_errno(size);
}

SHARE_HANDLER(share_set_xattr)
{
    struct fuse_setxattr_in wanted = { 0 };
    request_take(request, &wanted, FUSE_COMPAT_SETXATTR_IN_SIZE);
    const char *name = request_text(request);
    const uint8_t *value = read_bytes(&request->body, wanted.size);
    auto_close int fd = request->body.failed ? -EINVAL : node_locate(request->share, request->node);
    request->stale = request->node; /* an access list changes the mode */
    return fd < 0 ? fd
                  : or_errno(setxattr(fd_path(fd, "").text, name, value, wanted.size,
                                      (int)wanted.flags));
}

SHARE_HANDLER(share_remove_xattr)
{
    const char *name = request_text(request);
    auto_close int fd = node_locate(request->share, request->node);
    return fd < 0 ? fd : or_errno(removexattr(fd_path(fd, "").text, name));
}
