/* Writing netlink requests. Trusts the kernel. */
#include "isolation/netlink.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

static void add(struct netlink *out, const void *data, size_t size)
{
    size_t padded = NLMSG_ALIGN(size);
    out->overflowed |= padded > sizeof(out->bytes) - out->size;
    if (out->overflowed || !data)
        return;
    memset(out->bytes + out->size, 0, padded);
    memcpy(out->bytes + out->size, data, size);
    out->size += padded;
    uint32_t length = (uint32_t)(out->size - out->message);
    memcpy(out->bytes + out->message, &length, sizeof(length));
}

void netlink_begin(struct netlink *out, unsigned type, unsigned flags, const void *header,
                   size_t size)
{
    out->message = out->size;
    struct nlmsghdr start = { .nlmsg_type = (uint16_t)type,
                              .nlmsg_flags = (uint16_t)(flags | NLM_F_REQUEST) };
    add(out, &start, sizeof(start));
    add(out, header, size);
}

void netlink_put(struct netlink *out, unsigned type, const void *data, size_t size)
{
    add(out, &(struct nlattr){ (uint16_t)(sizeof(struct nlattr) + size), (uint16_t)type },
        sizeof(struct nlattr));
    add(out, data, size);
}

void netlink_put_text(struct netlink *out, unsigned type, const char *text)
{
    netlink_put(out, type, text, strlen(text) + 1);
}

void netlink_put_big_endian(struct netlink *out, unsigned type, uint32_t value)
{
    netlink_put(out, type, &(uint32_t){ htonl(value) }, sizeof(value));
}

size_t netlink_enter(struct netlink *out, unsigned type, const void *header, size_t size)
{
    size_t start = out->size;
    netlink_put(out, header ? type : type | NLA_F_NESTED, header, size);
    return start;
}

void netlink_leave(struct netlink *out, size_t start)
{
    if (!out->overflowed)
        memcpy(out->bytes + start, &(uint16_t){ (uint16_t)(out->size - start) }, sizeof(uint16_t));
}

/* No request asks for an answer, so any that comes is a failure. */
int netlink_send(int fd, struct netlink *out)
{
    if (out->overflowed || send(fd, out->bytes, out->size, 0) < 0)
        return out->overflowed ? -EMSGSIZE : -errno;
    out->size = 0;
    struct {
        struct nlmsghdr header;
        struct nlmsgerr error;
    } answer;
    if (recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
        return errno == EAGAIN ? 0 : -errno;
    return negative(answer.error.error);
}
