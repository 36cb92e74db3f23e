/* Connecting to a port inside, with a socket that the keeper makes there. Nothing listens on the
 * host.
 */
#include <netinet/tcp.h>

#include "base/clock.h"
#include "base/fd.h"
#include "model/address.h"
#include "provider/native/native.h"

enum { CONNECT_TIMEOUT_MS = 10000 };

static int reach(int fd, const struct endpoint *endpoint, int cancel_fd)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    if (connect(fd, &address.any, size) < 0 && errno != EINPROGRESS)
        return -errno;
    int problem = 0;
    int r = fd_wait(fd, POLLOUT, cancel_fd, deadline_after(CONNECT_TIMEOUT_MS));
    if (r == 0)
        r = or_errno(
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){ sizeof(problem) }));
    BEST_EFFORT(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
    return r < 0 ? r : -problem;
}

int keeper_dial(const struct target *target, const json_t *args, struct tunnel *out,
                struct cloche_error *err)
{
    const struct address places[] = { LOOPBACK_IPV4, LOOPBACK_IPV6, GUEST_IPV4 };
    uint16_t port = (uint16_t)get_integer(args, "port", 0);
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        AUTO(tunnel_close) struct tunnel tunnel = NO_TUNNEL;
        bool ipv6 = !address_is_ipv4(&places[i]);
        auto_json json_t *wanted = json_pack("{s:i,s:b}", "port", port, "ipv6", ipv6);
        tunnel.fd = keeper_fetch_stream(target, "socket", wanted, &tunnel.held, err);
        if (tunnel.fd < 0 && !ipv6)
            return tunnel.fd;
        int r = tunnel.fd < 0
                    ? tunnel.fd
                    : reach(tunnel.fd, &(struct endpoint){ places[i], port }, target->cancel_fd);
        if (r == -ECANCELED || r == -ETIMEDOUT)
            return error_set(err, r, "connect to port %u in the sandbox", port);
        if (r == 0) {
            *out = tunnel;
            tunnel = NO_TUNNEL;
            return 0;
        }
    }
    return error_typed(err, -ECONNREFUSED, "unreachable",
                       "nothing listens on port %u in the sandbox", port);
}
