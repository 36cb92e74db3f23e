/* Passing descriptors over a unix socket. */
#include "wire/rights.h"

#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    uint8_t space[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

int rights_send(int socket_fd, uint8_t tag, const int *fds, size_t count)
{
    union control control = { 0 };
    struct msghdr message = { .msg_iov = &(struct iovec){ &tag, 1 }, .msg_iovlen = 1 };
    if (count > MAX_PASSED_FDS)
        return -E2BIG;
    if (count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = (socklen_t)CMSG_LEN(count * sizeof(int));
        memcpy(control.space + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = (socklen_t)CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? negative(-errno) : 0;
}

int rights_receive(int socket_fd, uint8_t *tag, int fds[MAX_PASSED_FDS])
{
    union control control = { 0 };
    struct msghdr message = { .msg_iov = &(struct iovec){ tag, 1 },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof(control) };
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        fds[i] = -1;
    ssize_t got = 0;
    do
        got = recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == EINTR);
    if (got <= 0)
        return got == 0 || errno == ECONNRESET ? -EPIPE : negative(-errno);
    if (message.msg_controllen >= sizeof(control.header) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, control.space + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
    return 0;
}
