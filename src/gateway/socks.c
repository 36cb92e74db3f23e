/* Asking a SOCKS5 proxy for a tunnel: RFC 1928, with the password of RFC 1929. */
#include <string.h>

#include "base/fd.h"
#include "gateway/gateway.h"

enum { VERSION = 5, NO_LOGIN = 0, BY_PASSWORD = 2, LOGIN_VERSION = 1, CONNECT = 1 };
enum { TO_IPV4 = 1, TO_NAME = 3, TO_IPV6 = 4 };

static void add_counted(struct buffer *out, const void *data, size_t size)
{
    out->failed |= size > UINT8_MAX;
    buffer_add(out, &(uint8_t){ (uint8_t)size }, 1);
    buffer_add(out, data, size);
}

static int exchange(int fd, const struct buffer *request, uint8_t *reply, size_t size)
{
    int r = request->failed ? -EINVAL : write_all(fd, request->data, request->size);
    return r < 0 ? r : read_in_time(fd, reply, size);
}

static int log_in(int fd, const struct buffer *login)
{
    auto_buffer struct buffer request = { 0 };
    uint8_t reply[2];
    buffer_add(&request, &(uint8_t){ VERSION }, 1);
    add_counted(&request, (uint8_t[]){ NO_LOGIN, BY_PASSWORD }, login->size ? 2 : 1);
    int r = exchange(fd, &request, reply, sizeof(reply));
    if (r < 0 || reply[0] != VERSION)
        return r < 0 ? r : -EPROTO;
    if (reply[1] != BY_PASSWORD || login->size == 0)
        return reply[1] == NO_LOGIN ? 0 : -EACCES;
    size_t user = strnlen((const char *)login->data, login->size);
    request.size = 0;
    buffer_add(&request, &(uint8_t){ LOGIN_VERSION }, 1);
    add_counted(&request, login->data, user);
    add_counted(&request, login->data + user + 1, login->size - user - 1);
    r = exchange(fd, &request, reply, sizeof(reply));
    return r == 0 && reply[1] != 0 ? -EACCES : r;
}

/* Takes the reply and no more, since the server may speak first. */
int socks_tunnel(int fd, const struct buffer *login, const struct route *route)
{
    int r = log_in(fd, login);
    if (r < 0)
        return r;
    const struct address *address = &route->target.address;
    bool named = *route->name && !route->stranger;
    size_t size = address_is_ipv4(address) ? 4 : 16;
    auto_buffer struct buffer request = { 0 };
    buffer_add(&request,
               (uint8_t[]){ VERSION, CONNECT, 0,
                            named       ? TO_NAME
                            : size == 4 ? TO_IPV4
                                        : TO_IPV6 },
               4);
    if (named)
        add_counted(&request, route->name, strlen(route->name));
    else
        buffer_add(&request, address->bytes + 16 - size, size);
    buffer_add(&request, &(uint16_t){ htons(route->target.port) }, 2);
    uint8_t reply[UINT8_MAX + 2];
    r = exchange(fd, &request, reply, 5);
    if (r < 0 || reply[0] != VERSION || reply[1] != 0)
        return r < 0 ? r : reply[0] != VERSION ? -EPROTO : -ECONNREFUSED;
    size_t left = reply[3] == TO_NAME ? reply[4] : reply[3] == TO_IPV4 ? 3 : 15;
    return read_in_time(fd, reply, left + 2);
}
