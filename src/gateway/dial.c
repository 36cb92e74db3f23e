/* Making the other half of a connection: to its target, to the proxy, or into the sandbox. */
#include <llhttp.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/gateway.h"

enum { MAX_PROXY_HEAD_BYTES = 16 << 10 };

int read_in_time(int fd, uint8_t *data, size_t size)
{
    int64_t deadline = deadline_after(OPENING_TIMEOUT_MS);
    for (size_t at = 0; at < size;) {
        int r = fd_wait(fd, POLLIN, -1, deadline);
        ssize_t got = r < 0 ? r : read_some(fd, data + at, size - at);
        if (got <= 0)
            return got < 0 ? (int)got : -EPIPE;
        at += (size_t)got;
    }
    return 0;
}

/* The socket is listed before it connects, so that a cut reaches it. Takes over fd. */
static int dial(struct connection *self, int fd, const struct endpoint *to)
{
    int *place = self->inbound ? &self->inside_fd : &self->outside_fd;
    union socket_address address;
    socklen_t size = endpoint_to_socket(to, &address);
    if (fd < 0)
        return fd;
    pthread_mutex_lock(&self->gateway->connections_lock);
    close_fd(place);
    *place = fd;
    pthread_mutex_unlock(&self->gateway->connections_lock);
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    if (connect(fd, &address.any, size) < 0 && errno != EINPROGRESS)
        return -errno;
    /* The client may give up first. */
    struct pollfd fds[] = { { fd, POLLOUT },
                            { self->inbound ? self->outside_fd : self->inside_fd, 0 } };
    int ready = poll(fds, ARRAY_SIZE(fds), OPENING_TIMEOUT_MS);
    int code = 0;
    if (ready <= 0 || self->cut || !fds[0].revents)
        return ready == 0 ? -ETIMEDOUT : -ECONNABORTED;
    if (fds[0].revents != POLLOUT)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    return -code;
}

static int dial_outside(struct connection *self, const struct endpoint *to)
{
    return dial(self,
                or_errno(socket(address_family(&to->address),
                                SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
                to);
}

int dial_direct(struct connection *self)
{
    return self->route.unresolved ? -EHOSTUNREACH : dial_outside(self, &self->route.target);
}

/* Wherever the program has chosen to listen. */
int dial_inside(struct connection *self)
{
    const struct address places[] = { LOOPBACK_IPV4, LOOPBACK_IPV6, GUEST_IPV4 };
    int r = -ECONNREFUSED;
    for (size_t i = 0; r < 0 && i < ARRAY_SIZE(places); i++)
        r = dial(self,
                 porter_socket(self->gateway->porter, address_family(&places[i]), SOCK_STREAM),
                 &(struct endpoint){ places[i], self->route.target.port });
    return r < 0 ? -ECONNREFUSED : 0;
}

/* Takes the head and no more, since the server may speak first. Returns its status. */
static int read_status(int fd)
{
    llhttp_t parser;
    const llhttp_settings_t none = { 0 };
    llhttp_init(&parser, HTTP_RESPONSE, &none);
    int64_t deadline = deadline_after(OPENING_TIMEOUT_MS);
    uint32_t last = 0;
    for (size_t size = 0; size < MAX_PROXY_HEAD_BYTES; size++) {
        char byte = 0;
        int r = fd_wait(fd, POLLIN, -1, deadline);
        if (r < 0 || read_some(fd, &byte, 1) != 1)
            return r < 0 ? r : -ECONNRESET;
        last = last << 8 | (uint8_t)byte;
        if (last == 0x0d0a0d0a)
            return parser.status_code;
        if (llhttp_execute(&parser, &byte, 1) != HPE_OK)
            break;
    }
    return -EPROTO;
}

static int ask_for_tunnel(struct connection *self)
{
    char authority[MAX_HOST_NAME + 8];
    route_authority(&self->route, authority);
    auto_buffer struct buffer request = { 0 };
    buffer_add_format(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", authority, authority,
                      self->gateway->proxy_authorization);
    int r = request.failed ? -ENOMEM : write_all(self->outside_fd, request.data, request.size);
    int status = r < 0 ? r : read_status(self->outside_fd);
    if (status < 0 || status / 100 == 2)
        return LESSER(status, 0);
    audit_tell(self->gateway->audit, EVENT_DENIED,
               "network denied: %s: the proxy answers %d; check %s", authority, status,
               status == 407 || status == 401 ? "the credentials in --proxy"
                                              : "the name, and the proxy's own rules");
    self->failure = "the proxy refused";
    return -ECONNREFUSED;
}

static int ask_socks(struct connection *self)
{
    char authority[MAX_HOST_NAME + 8];
    route_authority(&self->route, authority);
    int r = socks_tunnel(self->outside_fd, &self->gateway->proxy_login, &self->route);
    if (r == 0 || self->cut)
        return r;
    audit_tell(self->gateway->audit, EVENT_DENIED, "network denied: %s: the proxy %s", authority,
               r == -EACCES         ? "refuses the login; check the credentials in --proxy"
               : r == -ECONNREFUSED ? "refuses it; check the name, and the proxy's own rules"
                                    : "does not answer in SOCKS5; check --proxy");
    self->failure = "the proxy refused";
    return -ECONNREFUSED;
}

int dial_proxy(struct connection *self, bool tunnel)
{
    const struct proxy_url *proxy = &self->gateway->proxy;
    struct addrinfo *found = NULL;
    int r = -EHOSTUNREACH;
    if (getaddrinfo(proxy->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found) ==
        0) {
        for (const struct addrinfo *each = found; r < 0 && each; each = each->ai_next)
            r = dial_outside(self, &(struct endpoint){ endpoint_from_socket(each->ai_addr).address,
                                                       proxy->port });
        freeaddrinfo(found);
    }
    if (r < 0 && r != -ECONNABORTED)
        audit_tell(self->gateway->audit, EVENT_DENIED,
                   "network denied: the proxy %s cannot be reached; check --proxy or CLOCHE_PROXY",
                   proxy->shown);
    return r < 0 || !tunnel ? r : proxy->socks ? ask_socks(self) : ask_for_tunnel(self);
}
