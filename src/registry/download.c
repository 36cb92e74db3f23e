/* Downloading a blob. It grows as HEX.partial, under a lock, so that a later pull can go on with it
 * and none at the same time fetches it again. It is called HEX only once it has been checked. */
#include <stdio.h>

#include "base/fd.h"
#include "registry/registry.h"

struct download {
    struct exchange exchange;
    const struct blob *blob;
    _Atomic int64_t *done;
    struct hasher *hasher;
    int fd;
};

static int start_over(struct download *self)
{
    hasher_end(self->hasher);
    *self->done = self->exchange.offset = 0;
    return or_errno(ftruncate(self->fd, 0));
}

static void take(struct exchange *exchange, const void *data, size_t size)
{
    struct download *self = CONTAINER_OF(exchange, struct download, exchange);
    /* A server may ignore the range. */
    int r = exchange->received == 0 && exchange->status == 200 && exchange->offset > 0
                ? start_over(self)
                : 0;
    if (r == 0)
        r = (int64_t)size > self->blob->size - exchange->offset ? -EOVERFLOW
                                                                : write_all(self->fd, data, size);
    exchange->failure = r;
    hasher_add(self->hasher, data, size);
    *self->done = exchange->offset += r < 0 ? 0 : (int64_t)size;
}

static int fetch_rest(struct registry *registry, struct download *self, struct cloche_error *err)
{
    const char *digest = self->blob->digest.text;
    int r = self->exchange.offset < self->blob->size
                ? registry_get(registry, "blobs", digest, &self->exchange, err)
                : 0;
    if (r == -EOVERFLOW || (r < 0 && self->exchange.status == 416))
        return error_typed(err, -EBADMSG, "digest_mismatch",
                           "%s is corrupt: its size is not what the manifest says", digest);
    return r < 0 ? r : digest_check(digest, hasher_end(self->hasher), err);
}

int download_blob(struct registry *registry, int downloads_fd, const struct blob *blob,
                  _Atomic int64_t *done, struct cloche_error *err)
{
    const char *name = digest_hex(blob->digest.text);
    char partial[KEY_SIZE + 16];
    snprintf(partial, sizeof(partial), "%s.partial", name);
    auto_close int fd =
        openat(downloads_fd, partial, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    if (faccessat(downloads_fd, name, F_OK, 0) == 0)
        return 0;
    auto_hasher struct hasher *hasher = hasher_new();
    struct download self = { { .sink = take }, blob, done, hasher, fd };
    int64_t had = hasher_pour(hasher, fd, -1);
    if (had < 0)
        return error_set(err, (int)had, "read CLOCHE_HOME");
    *done = self.exchange.offset = had;
    int r = fetch_rest(registry, &self, err);
    /* The fault may lie in what was there from before. */
    if (r == -EBADMSG && start_over(&self) == 0 && had > 0 &&
        (r = fetch_rest(registry, &self, err)) == -EBADMSG)
        BEST_EFFORT(start_over(&self));
    buffer_clear(&self.exchange.body);
    return r == 0 && renameat(downloads_fd, partial, downloads_fd, name) < 0
               ? error_errno(err, "write to CLOCHE_HOME")
               : r;
}
