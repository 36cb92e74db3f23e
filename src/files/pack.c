/* Reading a tree into a sink. */
#include "base/fd.h"
#include "files/files.h"

struct packer {
    struct walk walk;
    struct sink *sink;
};

int file_pour(int fd, uint64_t limit, struct sink *sink, uint64_t *total, struct cloche_error *err)
{
    size_t room = LESSER(limit, FILE_CHUNK_BYTES);
    auto_free uint8_t *chunk = malloc(room + 1);
    int r = chunk ? 0 : error_oom(err);
    while (r == 0 && limit > 0) {
        ssize_t got = read_some(fd, chunk, LESSER(limit, room));
        if (got <= 0)
            return got < 0 ? error_set(err, (int)got, "read") : 0;
        limit -= (uint64_t)got;
        *total += (uint64_t)got;
        r = sink->data(sink, chunk, (size_t)got, err);
    }
    return r;
}

static int pack_entry(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                      struct cloche_error *err)
{
    struct sink *sink = CONTAINER_OF(walk, struct packer, walk)->sink;
    struct stat opened = *status;
    auto_close int fd = S_ISREG(status->st_mode) ? open_regular(dir_fd, name, &opened) : -1;
    if (S_ISREG(status->st_mode) && fd < 0)
        return fd == -ENOENT && walk->depth > 0 ? 0 : walk_fail(walk, fd, "read", err);
    auto_free char *link = malloc(PATH_MAX);
    if (!link)
        return error_oom(err);
    struct file_entry entry;
    entry_from_status(dir_fd, name, &opened, link, &entry);
    entry.path = walk->path;
    int r = sink->entry(sink, &entry, err);
    /* No more than it has now, or one that keeps growing would never end. Those in /proc say 0. */
    uint64_t total = 0;
    return r < 0 || fd < 0 ? r
                           : file_pour(fd, entry.size ? entry.size : 16 * MIB, sink, &total, err);
}

int tree_pack(int dir_fd, const char *name, const char *shown, struct sink *sink,
              struct cloche_error *err)
{
    struct packer packer = { .walk = { .visit = pack_entry, .top = shown }, .sink = sink };
    return walk_tree(&packer.walk, dir_fd, name, err);
}
