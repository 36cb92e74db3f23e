/* Requests that make, move and remove names. The guest is hostile. */
#include <stdio.h>

#include "base/fd.h"
#include "share/share.h"

static int locate(const struct request *request, uint64_t id)
{
    return request->body.failed              ? -EINVAL
           : node_exists(request->share, id) ? node_locate(request->share, (uint32_t)id)
                                             : -ESTALE;
}

static int answer_entry(struct request *request, int folder_fd, const char *name, uint64_t number)
{
    struct fuse_entry_out entry;
    int r = entry_describe_node(request->share, request->node, folder_fd, name, &entry);
    if (r < 0)
        return r;
    if (number)
        entry.attr.ino = request->share->nodes[entry.nodeid].number = number;
    buffer_add(request->out, &entry, sizeof(entry));
    return 0;
}

static int make_file(int folder_fd, const char *name, uint32_t flags, mode_t mode)
{
    if (mknodat(folder_fd, name, S_IFREG | mode, 0) == 0)
        return 0;
    if (errno != EEXIST || flags & O_EXCL)
        return -errno;
    /* Somebody outside has just made it. This has the guest look again, and open it as any other.
     */
    return -ESTALE;
}

SHARE_HANDLER(share_make)
{
    uint32_t opcode = request->opcode;
    struct fuse_create_in file = { 0 };
    struct fuse_mknod_in node = { 0 };
    struct fuse_mkdir_in folder = { 0 };
    if (opcode == FUSE_CREATE)
        request_take(request, &file, sizeof(file));
    else if (opcode == FUSE_MKNOD)
        request_take(request, &node, sizeof(node));
    else if (opcode == FUSE_MKDIR)
        request_take(request, &folder, sizeof(folder));
    const char *name = request_name(request);
    const char *target = opcode == FUSE_SYMLINK ? request_text(request) : NULL;
    auto_close int fd = locate(request, request->node);
    int r = fd < 0                  ? fd
            : target                ? or_errno(symlinkat(target, fd, name))
            : opcode == FUSE_CREATE ? make_file(fd, name, file.flags, file.mode & ALLPERMS)
            : opcode == FUSE_MKDIR  ? or_errno(mkdirat(fd, name, folder.mode & ALLPERMS))
            : S_ISCHR(node.mode) || S_ISBLK(node.mode) ? -EPERM
                                                       : or_errno(mknodat(fd, name, node.mode, 0));
    if (r == 0)
        r = answer_entry(request, fd, name, 0);
    if (opcode == FUSE_CREATE)
        buffer_add(request->out, &(struct fuse_open_out){ .open_flags = FOPEN_KEEP_CACHE },
                   sizeof(struct fuse_open_out));
    return r;
}

SHARE_HANDLER(share_link)
{
    struct fuse_link_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    const char *name = request_name(request);
    auto_close int old_fd = locate(request, wanted.oldnodeid);
    auto_close int fd = old_fd < 0 ? old_fd : locate(request, request->node);
    if (fd < 0 || linkat(AT_FDCWD, fd_path(old_fd, "").text, fd, name, AT_SYMLINK_FOLLOW) < 0)
        return fd < 0 ? fd : -errno;
    request->stale = (uint32_t)wanted.oldnodeid;
    return answer_entry(request, fd, name, request->share->nodes[request->stale].number);
}

/* The guest may still have it open. */
static int hold(const struct request *request, uint32_t id)
{
    return id && request->share->nodes[id].type == S_IFREG ? node_locate(request->share, id) : -1;
}

SHARE_HANDLER(share_remove)
{
    const char *name = request_name(request);
    auto_close int fd = locate(request, request->node);
    if (fd < 0)
        return fd;
    uint32_t id = node_find(request->share, request->node, name);
    auto_close int held_fd = hold(request, id);
    if (unlinkat(fd, name, request->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0) < 0)
        return -errno;
    node_remove(request->share, id, take_fd(&held_fd));
    return 0;
}

SHARE_HANDLER(share_rename)
{
    struct share *share = request->share;
    struct fuse_rename2_in wanted = { 0 };
    request_take(request, &wanted,
                 request->opcode == FUSE_RENAME ? sizeof(struct fuse_rename_in) : sizeof(wanted));
    const char *from = request_name(request);
    const char *to = request_name(request);
    auto_close int from_fd = locate(request, request->node);
    auto_close int to_fd = from_fd < 0 ? from_fd : locate(request, wanted.newdir);
    if (to_fd < 0 || wanted.flags & ~(uint32_t)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return to_fd < 0 ? to_fd : -EINVAL;
    uint32_t to_parent = (uint32_t)wanted.newdir;
    bool exchange = wanted.flags & RENAME_EXCHANGE;
    uint32_t replaced = exchange ? 0 : node_find(share, to_parent, to);
    auto_close int held_fd = hold(request, replaced);
    if (renameat2(from_fd, from, to_fd, to, wanted.flags) < 0)
        return -errno;
    if (replaced && replaced == node_find(share, request->node, from))
        return 0;
    nodes_rename(share, request->node, from, to_parent, to, exchange);
    node_remove(share, replaced, take_fd(&held_fd));
    return 0;
}
