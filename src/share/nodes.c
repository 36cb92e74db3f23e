/* The files that the guest knows. */
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "share/share.h"

enum { FIRST_CAPACITY = 1024, MAX_NODES = 1 << 26, MAX_DEPTH = 4096 };

static uint32_t *bucket_of(const struct share *share, uint32_t parent, const char *name)
{
    return &share->buckets[hash_bytes(parent, name, strlen(name)) & (share->capacity - 1)];
}

static void enter(struct share *share, uint32_t id)
{
    struct node *node = &share->nodes[id];
    uint32_t *bucket = bucket_of(share, node->parent, node->name);
    node->next = *bucket;
    *bucket = id;
    share->nodes[node->parent].children++;
}

void nodes_index(struct share *share)
{
    share->first_free = 0;
    for (uint32_t id = 0; id < share->capacity; id++)
        share->buckets[id] = share->nodes[id].children = 0;
    for (uint32_t id = share->capacity - 1; id > 0; id--) {
        if (share->nodes[id].parent) {
            enter(share, id);
        } else if (!share->nodes[id].type) {
            share->nodes[id].next = share->first_free;
            share->first_free = id;
        }
    }
}

int nodes_reserve(struct share *share, uint32_t capacity)
{
    uint32_t enough = GREATER(share->capacity, FIRST_CAPACITY);
    while (enough < LESSER(capacity, MAX_NODES))
        enough *= 2;
    if (enough == share->capacity || enough < capacity)
        return enough < capacity ? -ENOMEM : 0;
    struct node *nodes = reallocarray(share->nodes, enough, sizeof(*nodes));
    share->nodes = nodes ? nodes : share->nodes;
    uint32_t *buckets = nodes ? reallocarray(share->buckets, enough, sizeof(*buckets)) : NULL;
    if (!buckets)
        return -ENOMEM;
    share->buckets = buckets;
    for (; share->capacity < enough; share->capacity++)
        nodes[share->capacity] = (struct node){ .removed_fd = -1 };
    return 0;
}

int nodes_begin(struct share *share, int root_fd)
{
    *share = (struct share){ .root_fd = root_fd, .uid = (uid_t)-1, .gid = (gid_t)-1 };
    int r = nodes_reserve(share, FIRST_CAPACITY);
    if (r < 0)
        return r;
    share->nodes[FUSE_ROOT_ID] =
        (struct node){ .type = S_IFDIR, .number = 2, .lookups = 1, .removed_fd = -1 };
    nodes_index(share);
    return 0;
}

void nodes_clear(struct share *share)
{
    for (uint32_t id = 0; id < share->capacity; id++) {
        free(share->nodes[id].name);
        close_fd(&share->nodes[id].removed_fd);
    }
    free(share->nodes);
    free(share->buckets);
    buffer_clear(&share->listing.names);
    buffer_clear(&share->listing.entries);
    close_fd(&share->root_fd);
}

bool node_exists(const struct share *share, uint64_t id)
{
    return id < share->capacity && share->nodes[id].type != 0;
}

uint32_t node_find(const struct share *share, uint32_t parent, const char *name)
{
    uint32_t id = *bucket_of(share, parent, name);
    while (id && (share->nodes[id].parent != parent || !text_equal(share->nodes[id].name, name)))
        id = share->nodes[id].next;
    return id;
}

uint32_t node_add(struct share *share, uint32_t parent, const char *name, uint32_t type)
{
    if (!share->first_free && nodes_reserve(share, share->capacity + 1) == 0)
        nodes_index(share);
    uint32_t id = share->first_free;
    char *copy = id ? strdup(name) : NULL;
    if (!copy)
        return 0;
    share->first_free = share->nodes[id].next;
    share->nodes[id] = (struct node){ parent, copy, type, .removed_fd = -1 };
    enter(share, id);
    return id;
}

/* Returns its parent. */
static uint32_t leave(struct share *share, uint32_t id)
{
    struct node *node = &share->nodes[id];
    uint32_t parent = node->parent;
    if (!parent)
        return 0;
    uint32_t *link = bucket_of(share, parent, node->name);
    while (*link != id)
        link = &share->nodes[*link].next;
    *link = node->next;
    share->nodes[parent].children--;
    node->parent = 0;
    free(take_ptr(&node->name));
    return parent;
}

/* Frees id and then its ancestors, as far as nothing needs them. */
static void release(struct share *share, uint32_t id)
{
    while (id > FUSE_ROOT_ID && share->nodes[id].type && !share->nodes[id].lookups &&
           !share->nodes[id].children) {
        uint32_t parent = leave(share, id);
        close_fd(&share->nodes[id].removed_fd);
        share->nodes[id] = (struct node){ .next = share->first_free, .removed_fd = -1 };
        share->first_free = id;
        if (share->listing.node == id)
            share->listing.node = 0;
        id = parent;
    }
}

void node_remove(struct share *share, uint32_t id, int fd)
{
    if (!id) {
        close_fd(&fd);
        return;
    }
    uint32_t parent = leave(share, id);
    share->nodes[id].removed_fd = GREATER(fd, -1);
    release(share, id);
    release(share, parent);
}

static void rename_node(struct share *share, uint32_t id, uint32_t parent, const char *name)
{
    if (!id)
        return;
    leave(share, id);
    share->nodes[id].name = strdup(name);
    share->nodes[id].parent = share->nodes[id].name ? parent : 0;
    if (share->nodes[id].parent)
        enter(share, id);
}

void nodes_rename(struct share *share, uint32_t from_parent, const char *from, uint32_t to_parent,
                  const char *to, bool exchange)
{
    uint32_t other = exchange ? node_find(share, to_parent, to) : 0;
    rename_node(share, node_find(share, from_parent, from), to_parent, to);
    rename_node(share, other, from_parent, from);
}

void node_forget(struct share *share, uint64_t id, uint64_t lookups)
{
    if (!node_exists(share, id))
        return;
    share->nodes[id].lookups -= LESSER(lookups, share->nodes[id].lookups);
    release(share, (uint32_t)id);
}

int node_locate(const struct share *share, uint32_t id)
{
    uint32_t way[MAX_DEPTH];
    size_t depth = 0;
    /* Somebody who moves a shared folder's own folders about could make a ring of these. */
    for (; share->nodes[id].parent; id = share->nodes[id].parent) {
        if (depth == MAX_DEPTH)
            return -ENAMETOOLONG;
        way[depth++] = id;
    }
    int top_fd = id == FUSE_ROOT_ID ? share->root_fd : share->nodes[id].removed_fd;
    auto_close int fd = top_fd < 0 ? -ENOENT : or_errno(fcntl(top_fd, F_DUPFD_CLOEXEC, 0));
    while (fd >= 0 && depth > 0) {
        auto_close int above = take_fd(&fd);
        fd = or_errno(
            openat(above, share->nodes[way[--depth]].name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    }
    return fd < 0 ? fd : take_fd(&fd);
}

int node_open(const struct share *share, uint32_t id, int flags)
{
    auto_close int fd = node_locate(share, id);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : negative(-errno);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return -EINVAL;
    return or_errno(open(fd_path(fd, "").text, flags | O_NONBLOCK | O_CLOEXEC));
}
