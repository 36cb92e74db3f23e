/* From a FUSE request to its answer. Every byte of it is hostile. */
#include <string.h>
#include <sys/fsuid.h>

#include "base/text.h"
#include "share/share.h"

enum { PROTOCOL_MINOR = 36, PAGE_BYTES = 4096, MAX_ERRNO = 511, NOBODY = 65534 };

void request_take(struct request *request, void *out, size_t size)
{
    const uint8_t *bytes = read_bytes(&request->body, size);
    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

const char *request_text(struct request *request)
{
    struct reader *body = &request->body;
    const uint8_t *text = read_bytes(body, strnlen((const char *)body->next, body->left) + 1);
    return text ? (const char *)text : "";
}

const char *request_name(struct request *request)
{
    const char *name = request_text(request);
    request->body.failed |=
        !*name || strchr(name, '/') || text_equal(name, ".") || text_equal(name, "..");
    return name;
}

static SHARE_HANDLER(greet)
{
    uint32_t offered[4]; /* the start of struct fuse_init_in, which grows */
    request_take(request, offered, sizeof(offered));
    struct fuse_init_out answer = {
        .major = FUSE_KERNEL_VERSION,
        .minor = PROTOCOL_MINOR,
        .max_readahead = offered[2],
        .flags = offered[3] & (FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA |
                               FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO | FUSE_MAX_PAGES |
                               FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2),
        .max_write = SHARE_MAX_DATA_BYTES,
        .time_gran = 1,
        .max_pages = SHARE_MAX_DATA_BYTES / PAGE_BYTES,
    };
    buffer_add(request->out, &answer, sizeof(answer));
    return 0;
}

static SHARE_HANDLER(agree)
{
    (void)request;
    return 0;
}

static void forget(struct request *request, uint64_t node)
{
    struct fuse_forget_one one = { .nodeid = node };
    if (request->opcode == FUSE_FORGET) {
        request_take(request, &one.nlookup, sizeof(one.nlookup));
        node_forget(request->share, one.nodeid, one.nlookup);
        return;
    }
    read_bytes(&request->body, sizeof(struct fuse_batch_forget_in));
    while (!request->body.failed && request->body.left > 0) {
        request_take(request, &one, sizeof(one));
        node_forget(request->share, one.nodeid, one.nlookup);
    }
}

/* The kernel does without the rest. Told that there is no OPEN, it sends none again. */
static const struct {
    int (*handle)(struct request *request);
    bool nodeless;
} handlers[] = {
    [SHARE_BARRIER] = { agree, true },
    [FUSE_INIT] = { greet, true },
    [FUSE_DESTROY] = { agree, true },
    [FUSE_RELEASE] = { agree, true },
    [FUSE_LOOKUP] = { share_lookup },
    [FUSE_GETATTR] = { share_get_attributes },
    [FUSE_SETATTR] = { share_set_attributes },
    [FUSE_STATFS] = { share_statfs },
    [FUSE_GETXATTR] = { share_get_xattr },
    [FUSE_LISTXATTR] = { share_get_xattr },
    [FUSE_SETXATTR] = { share_set_xattr },
    [FUSE_REMOVEXATTR] = { share_remove_xattr },
    [FUSE_READ] = { share_read },
    [FUSE_WRITE] = { share_write },
    [FUSE_FALLOCATE] = { share_allocate },
    [FUSE_FSYNC] = { share_sync },
    [FUSE_FSYNCDIR] = { share_sync },
    [FUSE_READLINK] = { share_read_link },
    [FUSE_READDIR] = { share_list },
    [FUSE_READDIRPLUS] = { share_list },
    [FUSE_CREATE] = { share_make },
    [FUSE_MKNOD] = { share_make },
    [FUSE_MKDIR] = { share_make },
    [FUSE_SYMLINK] = { share_make },
    [FUSE_LINK] = { share_link },
    [FUSE_UNLINK] = { share_remove },
    [FUSE_RMDIR] = { share_remove },
    [FUSE_RENAME] = { share_rename },
    [FUSE_RENAME2] = { share_rename },
};

/* This decides who owns what is made. The capabilities stay. */
static void act_as(struct share *share, uid_t uid, gid_t gid)
{
    if (uid != share->uid || gid != share->gid) {
        /* An id that the sandbox lacks is refused in silence, and must not be left the last one's.
         */
        setfsgid(NOBODY);
        setfsuid(NOBODY);
        setfsgid(gid);
        setfsuid(uid);
    }
    share->uid = uid;
    share->gid = gid;
}

static int dispatch(struct request *request, const struct fuse_in_header *header)
{
    if (header->opcode >= ARRAY_SIZE(handlers) || !handlers[header->opcode].handle)
        return -ENOSYS;
    if (!handlers[header->opcode].nodeless && !node_exists(request->share, header->nodeid))
        return -ESTALE;
    request->node = (uint32_t)header->nodeid;
    act_as(request->share, header->uid, header->gid);
    int r = handlers[header->opcode].handle(request);
    /* The kernel would never ask again. */
    return r == -ENOSYS ? -EOPNOTSUPP : r < -MAX_ERRNO ? -EIO : r;
}

static void add_message(struct buffer *out, uint64_t unique, int error, const void *body,
                        size_t size)
{
    struct fuse_out_header header = { (uint32_t)(sizeof(header) + size), error, unique };
    buffer_add(out, &header, sizeof(header));
    buffer_add(out, body, size);
}

int share_answer(struct share *share, const uint8_t *message, size_t size, struct buffer *out)
{
    auto_buffer struct buffer body = { 0 };
    struct request request = { share, .body = { message, size }, .out = &body };
    struct fuse_in_header header;
    request_take(&request, &header, sizeof(header));
    request.opcode = header.opcode;
    if (request.body.failed)
        return -EBADMSG;
    if (!share_is_answered(header.opcode)) {
        forget(&request, header.nodeid);
        return 0;
    }
    int r = dispatch(&request, &header);
    r = body.failed ? -ENOMEM : LESSER(r, 0);
    if (request.stale)
        add_message(out, 0, FUSE_NOTIFY_INVAL_INODE,
                    &(struct fuse_notify_inval_inode_out){ request.stale, -1, 0 },
                    sizeof(struct fuse_notify_inval_inode_out));
    add_message(out, header.unique, r, body.data, r < 0 ? 0 : body.size);
    return out->failed ? -ENOMEM : 0;
}
