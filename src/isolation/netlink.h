/* Writing netlink requests. Debian has libmnl only as a shared library, which the keeper cannot
 * use. */
#pragma once

#include "base/cleanup.h"

struct netlink {
    _Alignas(4) uint8_t bytes[4096];
    size_t size;
    size_t message; /* where the one in hand starts */
    bool overflowed;
};

/* NLM_F_REQUEST is added to flags. */
void netlink_begin(struct netlink *out, unsigned type, unsigned flags, const void *header,
                   size_t size);
void netlink_put(struct netlink *out, unsigned type, const void *data, size_t size);
void netlink_put_text(struct netlink *out, unsigned type, const char *text);
void netlink_put_big_endian(struct netlink *out, unsigned type, uint32_t value);
/* Starts an attribute that holds header and then others, up to netlink_leave() of the result. */
size_t netlink_enter(struct netlink *out, unsigned type, const void *header, size_t size);
void netlink_leave(struct netlink *out, size_t start);
/* Sends it all, and returns the first failure. The kernel has done it all when this returns. */
MUST_CHECK int netlink_send(int fd, struct netlink *out);
