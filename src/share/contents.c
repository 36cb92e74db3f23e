/* Requests for what files, links and folders hold. The guest is hostile. */
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "share/share.h"

SHARE_HANDLER(share_read)
{
    struct fuse_read_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    size_t size = LESSER(wanted.size, SHARE_MAX_DATA_BYTES);
    auto_close int fd = node_open(request->share, request->node, O_RDONLY);
    uint8_t *room = buffer_reserve(request->out, size);
    if (fd < 0 || !room)
        return fd < 0 ? fd : -ENOMEM;
    ssize_t got = pread(fd, room, size, (off_t)wanted.offset);
    request->out->size += (size_t)GREATER(got, 0);
    return or_errno(got);
}

SHARE_HANDLER(share_write)
{
    struct fuse_write_in given;
    request_take(request, &given, sizeof(given));
    const uint8_t *data = read_bytes(&request->body, given.size);
    /* Somebody outside may have added to it since the guest last saw its size. */
    int append = given.write_flags & FUSE_WRITE_CACHE ? 0 : (int)given.flags & O_APPEND;
    auto_close int fd =
        data ? node_open(request->share, request->node, O_WRONLY | append) : -EINVAL;
    if (fd < 0)
        return fd;
    if (given.write_flags & FUSE_WRITE_KILL_SUIDGID)
        drop_set_id_bits(fd);
    ssize_t size = pwrite(fd, data, given.size, (off_t)given.offset);
    if (size < 0)
        return -errno;
    buffer_add(request->out, &(struct fuse_write_out){ (uint32_t)size },
               sizeof(struct fuse_write_out));
    return 0;
}

SHARE_HANDLER(share_allocate)
{
    struct fuse_fallocate_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    auto_close int fd = node_open(request->share, request->node, O_WRONLY);
    return fd < 0 ? fd
                  : or_errno(fallocate(fd, (int)wanted.mode, (off_t)wanted.offset,
                                       (off_t)wanted.length));
}

SHARE_HANDLER(share_sync)
{
    struct fuse_fsync_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    auto_close int fd = node_open(request->share, request->node, O_RDONLY);
    return fd < 0 ? fd
                  : or_errno(wanted.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd) : fsync(fd));
}

SHARE_HANDLER(share_read_link)
{
    char target[PATH_MAX - 1];
    auto_close int fd = node_locate(request->share, request->node);
    int size = fd < 0 ? fd : or_errno(readlinkat(fd, "", target, sizeof(target)));
    buffer_add(request->out, target, (size_t)GREATER(size, 0));
    return size;
}

/* The cookie says where to go on, and comes from the name alone. So it still holds after names have
 * come and gone, and on another copy of the folder. */
struct listed {
    uint64_t cookie;
    size_t name_at;
    uint8_t type;
};

static int by_cookie(const void *a, const void *b)
{
    uint64_t first = ((const struct listed *)a)->cookie;
    uint64_t second = ((const struct listed *)b)->cookie;
    return first < second ? -1 : first > second;
}

static bool is_dots(const char *name)
{
    return text_equal(name, ".") || text_equal(name, "..");
}

static int read_listing(struct listing *listing, int folder_fd)
{
    auto_dir DIR *dir = dir_list(folder_fd, ".");
    if (!dir)
        return negative(-errno);
    listing->node = 0;
    buffer_clear(&listing->names);
    buffer_clear(&listing->entries);
    for (struct dirent *entry = NULL; (entry = readdir(dir));) {
        size_t length = strlen(entry->d_name);
        struct listed listed = { is_dots(entry->d_name)
                                     ? length
                                     : hash_bytes(0, entry->d_name, length) >> 2 | 4,
                                 listing->names.size, entry->d_type };
        buffer_add(&listing->entries, &listed, sizeof(listed));
        buffer_add(&listing->names, entry->d_name, length + 1);
    }
    if (listing->entries.failed || listing->names.failed)
        return -ENOMEM;
    if (listing->entries.size > 0)
        qsort(listing->entries.data, listing->entries.size / sizeof(struct listed),
              sizeof(struct listed), by_cookie);
    return 0;
}

/* Returns false if there is no room for it. */
static bool add_listed(struct request *request, int folder_fd, const struct listed *listed,
                       size_t room)
{
    bool plus = request->opcode == FUSE_READDIRPLUS;
    const char *name = (const char *)request->share->listing.names.data + listed->name_at;
    size_t length = strlen(name);
    size_t size =
        FUSE_DIRENT_ALIGN((plus ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET) + length);
    if (request->out->size + size > room)
        return false;
    struct fuse_entry_out entry = { .attr.ino = listed->cookie };
    int r = is_dots(name)
                ? -EINVAL
                : entry_describe_node(request->share, request->node, folder_fd, name, &entry);
    if (r == -ENOENT)
        return true;
    if (plus)
        buffer_add(request->out, &entry, sizeof(entry));
    else if (r == 0)
        node_forget(request->share, entry.nodeid, 1);
    struct fuse_dirent dirent = { entry.attr.ino, listed->cookie, (uint32_t)length, listed->type };
    buffer_add(request->out, &dirent, FUSE_NAME_OFFSET);
    buffer_add(request->out, name, length);
    buffer_add(request->out, &(uint64_t){ 0 }, FUSE_DIRENT_ALIGN(length) - length);
    return true;
}

SHARE_HANDLER(share_list)
{
    struct fuse_read_in wanted;
    request_take(request, &wanted, sizeof(wanted));
    struct listing *listing = &request->share->listing;
    auto_close int fd = node_locate(request->share, request->node);
    int r = fd < 0                                                 ? fd
            : wanted.offset == 0 || listing->node != request->node ? read_listing(listing, fd)
                                                                   : 0;
    if (r < 0)
        return r;
    listing->node = request->node;
    const struct listed *all = (const struct listed *)(void *)listing->entries.data;
    size_t count = listing->entries.size / sizeof(*all);
    size_t first = 0;
    for (size_t past = count; first < past;) {
        size_t middle = first + (past - first) / 2;
        if (all[middle].cookie <= wanted.offset)
            first = middle + 1;
        else
            past = middle;
    }
    while (first < count &&
           add_listed(request, fd, &all[first], LESSER(wanted.size, SHARE_MAX_DATA_BYTES)))
        first++;
    return 0;
}
