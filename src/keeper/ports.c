/* Publishing a sandbox's ports on the host. */
#include <pthread.h>
#include <sched.h>
#include <sys/socket.h>

#include "base/text.h"
#include "keeper/keeper.h"

static int bind_port(struct endpoint *endpoint, bool udp)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    bool ipv4 = address.any.sa_family == AF_INET;
    const int on = 1;
    auto_close int fd = socket(address.any.sa_family,
                               (udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (!ipv4 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) < 0) ||
        (udp ? setsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
                          ipv4 ? IP_RECVORIGDSTADDR : IPV6_RECVORIGDSTADDR, &on, sizeof(on))
             : setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))) < 0 ||
        bind(fd, &address.any, size) < 0 || (!udp && listen(fd, SOMAXCONN) < 0) ||
        getsockname(fd, &address.any, &size) < 0)
        return negative(-errno);
    *endpoint = endpoint_from_socket(&address.any);
    return take_fd(&fd);
}

int port_publish(struct keeper *keeper, const json_t *port, struct cloche_error *err)
{
    json_t *ports = keeper->network.ports;
    bool udp = text_equal(get_text(port, "protocol"), "udp");
    struct endpoint endpoint = { LOOPBACK_IPV4, (uint16_t)get_integer(port, "host_port", 0) };
    if (get_text(port, "host_address"))
        BEST_EFFORT(address_parse(get_text(port, "host_address"), &endpoint.address));
    if (json_array_size(ports) >= MAX_PORTS)
        return error_say(err, -E2BIG, "the sandbox has %d published ports already", MAX_PORTS);
    auto_close int fd = bind_port(&endpoint, udp);
    if (fd < 0) {
        error_set(err, fd, "cannot publish on %s%s", endpoint_format(&endpoint).text,
                  udp ? "/udp" : "");
        error_blame(err, "ports");
        if (fd == -EADDRINUSE)
            error_retype(err, "conflict");
        return error_advise(err, fd == -EADDRNOTAVAIL
                                     ? "give an address of this machine"
                                     : "choose another host port, or 0 for a free one");
    }
    json_t *bound =
        json_pack("{s:s,s:i,s:O,s:s}", "host_address", address_format(&endpoint.address).text,
                  "host_port", endpoint.port, "guest_port", get_member(port, "guest_port"),
                  "protocol", udp ? "udp" : "tcp");
    if (add_item(ports, bound) < 0 || json_object_set(keeper->status, "ports", ports) < 0 ||
        network_add_doorway(keeper, GATEWAY_PUBLISHED, fd) < 0)
        return error_oom(err);
    take_fd(&fd);
    if (keeper->kind == KIND_VM)
        machine_forward(keeper, (uint16_t)get_integer(port, "guest_port", 0), udp);
    return 0;
}

int port_find(struct keeper *keeper, int64_t guest_port, json_t **out, struct cloche_error *err)
{
    json_t *ports = keeper->network.ports;
    size_t i = 0;
    json_array_foreach(ports, i, *out)
        if (get_integer(*out, "guest_port", 0) == guest_port &&
            text_equal(get_text(*out, "protocol"), "tcp"))
            return 0;
    auto_json json_t *port = json_pack("{s:I}", "guest_port", (json_int_t)guest_port);
    int r = port_publish(keeper, port, err);
    if (r < 0)
        return r;
    status_publish(keeper);
    *out = json_array_get(ports, json_array_size(ports) - 1);
    return 0;
}

struct visit {
    int namespace_fd;
    int family;
    int fd;
};

static void *make_socket_inside(void *argument)
{
    struct visit *visit = argument;
    visit->fd =
        setns(visit->namespace_fd, CLONE_NEWNET) < 0
            ? -errno
            : or_errno(socket(visit->family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return NULL;
}

/* In a thread, since an ordinary user's keeper could not come back from there. */
int port_open_socket(struct keeper *keeper, int64_t guest_port, bool ipv6)
{
    struct visit visit = { keeper->isolation.namespaces.fd[NS_NET], ipv6 ? AF_INET6 : AF_INET };
    pthread_t thread;
    int r = pthread_create(&thread, NULL, make_socket_inside, &visit);
    if (r != 0)
        return -r;
    pthread_join(thread, NULL);
    if (keeper->kind == KIND_VM)
        machine_forward(keeper, (uint16_t)guest_port, false);
    return visit.fd;
}
