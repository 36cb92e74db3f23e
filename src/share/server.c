/* The process that serves the guest's files. */
#include <linux/securebits.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/rlimits.h"
#include "base/sys.h"
#include "image/image.h"
#include "model/spec.h"
#include "share/share.h"
#include "wire/machine.h"
#include "wire/rights.h"

static uint64_t mount_of(const struct share *share, const char *name)
{
    struct statx status = { 0 };
    statx(share->root_fd, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, STATX_MNT_ID, &status);
    return status.stx_mnt_id;
}

static int begin(struct share *share, bool host_image, bool has_workspace)
{
    rlimit_raise_open_files();
    umask(0);
    int root_fd = open(MACHINE_ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0 || prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0 ||
        nodes_begin(share, root_fd) < 0)
        return -EIO;
    share->root_mount = mount_of(share, "");
    for (size_t i = 0; host_image && host_folders[i]; i++)
        share->host_mounts[share->host_count++] = mount_of(share, host_folders[i]);
    share->workspace_mount = has_workspace ? mount_of(share, &DEFAULT_WORKDIR[1]) : 0;
    return 0;
}

static int obey(struct share *share, int orders_fd)
{
    uint8_t order = 0;
    int fds[MAX_PASSED_FDS];
    int r = rights_receive(orders_fd, &order, fds);
    if (r < 0)
        return r;
    int32_t outcome =
        order == SHARE_SAVE ? share_save(share, fds[0]) : share_restore(share, fds[0]);
    close_fd(&fds[0]);
    return write_all(orders_fd, &outcome, sizeof(outcome));
}

/* Answers each request that has come whole. */
static int take_in(struct share *share, int port_fd, struct buffer *in)
{
    uint8_t *room = buffer_reserve(in, SHARE_MAX_MESSAGE_BYTES);
    ssize_t got = room ? read_some(port_fd, room, SHARE_MAX_MESSAGE_BYTES) : -ENOMEM;
    if (got <= 0)
        return -EPIPE;
    in->size += (size_t)got;
    struct reader rest = { in->data, in->size };
    int r = 0;
    while (r == 0 && rest.left >= sizeof(uint32_t)) {
        uint32_t size = read_u32(&(struct reader){ rest.next, rest.left });
        if (size > SHARE_MAX_MESSAGE_BYTES)
            return -EBADMSG;
        if (size > rest.left)
            break;
        auto_buffer struct buffer out = { 0 };
        r = share_answer(share, read_bytes(&rest, size), size, &out);
        if (r == 0)
            r = write_all(port_fd, out.data, out.size);
    }
    buffer_drop_front(in, in->size - rest.left);
    return r;
}

void share_serve(int port_fd, int orders_fd, bool host_image, bool has_workspace)
{
    struct share share;
    struct buffer in = { 0 };
    for (int r = begin(&share, host_image, has_workspace); r == 0;) {
        struct pollfd fds[] = { { port_fd, POLLIN, 0 }, { orders_fd, POLLIN, 0 } };
        if (poll(fds, ARRAY_SIZE(fds), -1) > 0)
            r = fds[1].revents ? obey(&share, orders_fd) : take_in(&share, port_fd, &in);
    }
    _exit(EXIT_FAILURE);
}
