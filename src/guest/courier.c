/* Carrying FUSE messages between the kernel and the host, one request at a time. Trusts both. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "guest/guest.h"
#include "wire/share.h"

enum { FD_FUSE = 3, FD_PORT, FD_ORDERS };

/* The host sends nothing but what was asked for, so a read goes past one answer only into the next
 * of the same request. */
static int relay_answers(uint8_t *message, bool to_kernel)
{
    for (size_t held = 0;;) {
        struct fuse_out_header header = { .len = UINT32_MAX };
        if (held >= sizeof(header))
            memcpy(&header, message, sizeof(header));
        if (held < header.len) {
            ssize_t got = read_some(FD_PORT, message + held, SHARE_MAX_MESSAGE_BYTES - held);
            if (got <= 0)
                return -EPIPE;
            held += (size_t)got;
            continue;
        }
        /* This fails if whoever asked has been killed meanwhile. */
        if (to_kernel)
            BEST_EFFORT(write(FD_FUSE, message, header.len));
        if (header.unique != 0)
            return 0;
        held -= header.len;
        memmove(message, message + header.len, held);
    }
}

static int carry(uint8_t *message)
{
    ssize_t size = read(FD_FUSE, message, SHARE_MAX_MESSAGE_BYTES);
    struct fuse_in_header header;
    if (size < 0)
        return errno == ENODEV ? -ENODEV : 0;
    memcpy(&header, message, sizeof(header));
    /* It would come after the answer that it is about. */
    if (header.opcode == FUSE_INTERRUPT)
        return 0;
    int r = write_all(FD_PORT, message, (size_t)size);
    return r < 0 || !share_is_answered(header.opcode) ? r : relay_answers(message, true);
}

static int rest(uint8_t *message)
{
    const struct fuse_in_header barrier = { sizeof(barrier), SHARE_BARRIER, .unique = 1 };
    uint8_t order = 0;
    if (read_exactly(FD_ORDERS, &order, 1) < 0 ||
        write_all(FD_PORT, &barrier, sizeof(barrier)) < 0 || relay_answers(message, false) < 0 ||
        write_all(FD_ORDERS, &order, 1) < 0)
        return -EPIPE;
    return read_exactly(FD_ORDERS, &order, 1);
}

static _Noreturn void serve(void)
{
    uint8_t *message = malloc(SHARE_MAX_MESSAGE_BYTES);
    for (int r = message ? 0 : -ENOMEM; r == 0;) {
        struct pollfd fds[] = { { FD_FUSE, POLLIN, 0 }, { FD_ORDERS, POLLIN, 0 } };
        if (poll(fds, ARRAY_SIZE(fds), -1) > 0)
            r = fds[1].revents ? rest(message) : carry(message);
    }
    _exit(EXIT_FAILURE);
}

int courier_start(int fuse_fd, int port_fd)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return negative(-errno);
    auto_close int ours = pair[0];
    auto_close int theirs = pair[1];
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? negative(-errno) : take_fd(&ours);
    const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, fuse_fd, port_fd, theirs };
    if (fd_arrange(fds, ARRAY_SIZE(fds)) < 0)
        _exit(EXIT_FAILURE);
    serve();
}

int courier_go_on(int courier_fd)
{
    return write_all(courier_fd, "", 1);
}

int courier_halt(int courier_fd)
{
    int r = write_all(courier_fd, "", 1);
    return r < 0 ? r : read_exactly(courier_fd, &(uint8_t){ 0 }, 1);
}
