/* Saving what the guest knows of its files, beside its memory. This is a stored format: a
 * generation, and then each node as a struct saved_node, its name, and the contents of a file that
 * has been removed. A node with id 0 ends it. What is read may have been written by a process that
 * the guest had taken over. */
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "share/share.h"

struct saved_node {
    uint32_t id;
    uint32_t parent;
    uint32_t type;
    uint32_t name_bytes;
    uint64_t number;
    uint64_t lookups;
    /* Of a removed file, whose mode is not 0. */
    uint64_t size;
    uint32_t mode, uid, gid, unused;
};

static int flush(struct buffer *pending, int fd)
{
    int r = pending->failed ? -ENOMEM : write_all(fd, pending->data, pending->size);
    pending->size = 0;
    return r;
}

static int save_node(const struct share *share, uint32_t id, struct buffer *pending, int fd)
{
    const struct node *node = &share->nodes[id];
    struct saved_node saved = { id,           node->parent,
                                node->type,   node->name ? (uint32_t)strlen(node->name) : 0,
                                node->number, node->lookups };
    auto_close int file_fd = node->removed_fd < 0 ? -1 : node_open(share, id, O_RDONLY);
    struct stat status = { 0 };
    if (node->removed_fd >= 0 && (file_fd < 0 || fstat(file_fd, &status) < 0))
        return file_fd < 0 ? file_fd : -errno;
    saved.size = (uint64_t)status.st_size;
    saved.mode = status.st_mode;
    saved.uid = status.st_uid;
    saved.gid = status.st_gid;
    buffer_add(pending, &saved, sizeof(saved));
    buffer_add(pending, node->name, saved.name_bytes);
    int r = saved.size > 0 || pending->size > MIB ? flush(pending, fd) : 0;
    return r < 0 ? r : fd_copy(file_fd, fd, saved.size);
}

int share_save(const struct share *share, int fd)
{
    auto_buffer struct buffer pending = { 0 };
    put_u64(&pending, share->generation);
    int r = 0;
    for (uint32_t id = FUSE_ROOT_ID + 1; r == 0 && id < share->capacity; id++)
        r = node_exists(share, id) ? save_node(share, id, &pending, fd) : 0;
    buffer_add(&pending, &(struct saved_node){ 0 }, sizeof(struct saved_node));
    return r < 0 ? r : flush(&pending, fd);
}

static int restore_file(const struct share *share, const struct saved_node *saved, int fd)
{
    auto_close int file_fd = openat(share->root_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file_fd < 0) /* before Linux 6.10, an overlay has no such files */
        file_fd = memfd_create("removed", MFD_CLOEXEC);
    int r = file_fd < 0 ? -errno : fd_copy(fd, file_fd, saved->size);
    if (r < 0)
        return r;
    BEST_EFFORT(fchown(file_fd, saved->uid, saved->gid));
    fchmod(file_fd, saved->mode & ALLPERMS);
    return take_fd(&file_fd);
}

static int restore_node(struct share *share, const struct saved_node *saved, int fd)
{
    char name[NAME_MAX + 1] = "";
    struct request check = { .body = { (uint8_t *)name, sizeof(name) } };
    if (saved->id == UINT32_MAX || saved->parent == UINT32_MAX || !saved->type ||
        saved->name_bytes > NAME_MAX || node_exists(share, saved->id) ||
        read_exactly(fd, name, saved->name_bytes) < 0 ||
        (saved->parent && request_name(&check) && check.body.failed))
        return -EBADMSG;
    int r = nodes_reserve(share, GREATER(saved->id, saved->parent) + 1);
    auto_close int file_fd = r < 0 || !saved->mode ? -1 : restore_file(share, saved, fd);
    if (r < 0 || (saved->mode && file_fd < 0))
        return r < 0 ? r : file_fd;
    char *copy = saved->parent ? strdup(name) : NULL;
    if (saved->parent && !copy)
        return -ENOMEM;
    share->nodes[saved->id] =
        (struct node){ saved->parent, copy,           saved->type,
                       saved->number, saved->lookups, .removed_fd = take_fd(&file_fd) };
    return 0;
}

int share_restore(struct share *share, int fd)
{
    struct saved_node saved;
    int r = read_exactly(fd, &share->generation, sizeof(share->generation));
    share->generation++;
    while (r == 0 && (r = read_exactly(fd, &saved, sizeof(saved))) == 0 && saved.id)
        r = restore_node(share, &saved, fd);
    for (uint32_t id = 0; r == 0 && id < share->capacity; id++)
        if (share->nodes[id].parent && !node_exists(share, share->nodes[id].parent))
            r = -EBADMSG;
    nodes_index(share);
    return r;
}
