/* Serves a native sandbox's files to the virtual machine that runs in it. The guest is hostile. It
 * checks its own users' permissions, and as a whole gets what that sandbox's root would.
 *
 * The guest knows a file as a node, which is a name in another node. No file is held open for it,
 * unless it has been removed. So all that it knows can be saved, and goes on meaning the same on a
 * copy of the disk. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "wire/codec.h"
#include "wire/share.h"

enum { MAX_HOST_MOUNTS = 16 };

struct node {
    uint32_t parent; /* 0 for the root, a removed node and a free one */
    char *name;
    uint32_t type;    /* S_IFMT bits; 0 if it is free */
    uint64_t number;  /* its inode number in the guest */
    uint64_t lookups; /* that the guest has yet to forget */
    uint32_t children;
    uint32_t next;  /* in its bucket, or among the free */
    int removed_fd; /* or -1 */
};

/* One folder's names, in the order of their cookies. */
struct listing {
    uint32_t node;
    struct buffer names;
    struct buffer entries; /* of struct listed */
};

struct share {
    int root_fd;
    struct node *nodes;
    uint32_t *buckets;
    uint32_t capacity; /* of both; a power of two */
    uint32_t first_free;
    uint64_t generation; /* grows with each restore, after which the disk's own numbers differ */
    /* By these the guest is told how long it may keep what it has seen. */
    uint64_t root_mount;
    uint64_t host_mounts[MAX_HOST_MOUNTS];
    size_t host_count;
    uint64_t workspace_mount;
    struct listing listing;
    uid_t uid;
    gid_t gid;
};

/* nodes.c. A node is given by its id, and pointers to one last until the next is added. */

/* Takes over root_fd. */
MUST_CHECK int nodes_begin(struct share *share, int root_fd);
MUST_CHECK int nodes_reserve(struct share *share, uint32_t capacity);
void nodes_clear(struct share *share);
/* Makes the buckets, the counts of children and the free list anew. */
void nodes_index(struct share *share);
bool node_exists(const struct share *share, uint64_t id);
/* These two give 0 for none. */
uint32_t node_find(const struct share *share, uint32_t parent, const char *name);
uint32_t node_add(struct share *share, uint32_t parent, const char *name, uint32_t type);
/* Follows a rename or, with exchange, a swap. */
void nodes_rename(struct share *share, uint32_t from_parent, const char *from, uint32_t to_parent,
                  const char *to, bool exchange);
/* Takes a node's name away. It takes over fd, by which it stays usable unless that is -1. */
void node_remove(struct share *share, uint32_t id, int fd);
void node_forget(struct share *share, uint64_t id, uint64_t lookups);
/* An O_PATH descriptor, reached through no symlink. */
MUST_CHECK int node_locate(const struct share *share, uint32_t id);
/* Opens a regular file or a folder, and nothing else. */
MUST_CHECK int node_open(const struct share *share, uint32_t id, int flags);

/* requests.c: appends what must be sent back, if anything. -EBADMSG if there is no going on. */
MUST_CHECK int share_answer(struct share *share, const uint8_t *message, size_t size,
                            struct buffer *out);

struct request {
    struct share *share;
    uint32_t opcode;
    uint32_t node;
    struct reader body;
    struct buffer *out; /* the answer's body is appended */
    uint32_t stale;     /* a node whose attributes the guest must be told to drop, or 0 */
};

#define SHARE_HANDLER(name) int name(struct request *request)
/* Copies the next struct of the body, or zeros. */
void request_take(struct request *request, void *out, size_t size);
/* These make the body fail if it holds no such thing. A name is one that a folder can hold. */
const char *request_text(struct request *request);
const char *request_name(struct request *request);

/* attributes.c */

/* Finds or adds the node for name, which counts as a lookup. */
MUST_CHECK int entry_describe_node(struct share *share, uint32_t parent, int parent_fd,
                                   const char *name, struct fuse_entry_out *out);
SHARE_HANDLER(share_lookup);
SHARE_HANDLER(share_get_attributes);
SHARE_HANDLER(share_set_attributes);
SHARE_HANDLER(share_statfs);
SHARE_HANDLER(share_get_xattr);
SHARE_HANDLER(share_set_xattr);
SHARE_HANDLER(share_remove_xattr);
/* For a write by somebody who may not leave them. */
void drop_set_id_bits(int fd);

/* contents.c */
SHARE_HANDLER(share_read);
SHARE_HANDLER(share_write);
SHARE_HANDLER(share_allocate);
SHARE_HANDLER(share_sync);
SHARE_HANDLER(share_read_link);
SHARE_HANDLER(share_list);

/* names.c */
SHARE_HANDLER(share_make);
SHARE_HANDLER(share_link);
SHARE_HANDLER(share_remove);
SHARE_HANDLER(share_rename);

/* saving.c: at the file's offset. */
MUST_CHECK int share_save(const struct share *share, int fd);
MUST_CHECK int share_restore(struct share *share, int fd);

/* server.c */

enum share_order { SHARE_SAVE = 1, SHARE_RESTORE };

/* Serves MACHINE_ROOT on port_fd. An order comes with a file, and is answered with an errno. */
_Noreturn void share_serve(int port_fd, int orders_fd, bool host_image, bool has_workspace);
