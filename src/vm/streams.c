/* Joining the keeper's streams, and connections to published ports, to lanes into the guest. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "vm/vm.h"

enum { MAX_FLOWS = 256, MAX_CONNECTIONS = 4096, MAX_DATAGRAM_BYTES = 65536 };

struct listener {
    struct watch watch;
    struct vm *vm;
    int fd;
    uint16_t port;
};

static struct lane *join(struct vm *vm, enum lane_purpose purpose, uint32_t number, int fd,
                         int stdin_fd)
{
    bool command = purpose == LANE_COMMAND || purpose == LANE_ADOPTED;
    /* Ids go in pairs, and skip 0. */
    uint32_t id = vm->last_lane = vm->last_lane % (UINT32_MAX - 3) + 2;
    struct lane *input = lane_add(&vm->mux, id + 1, stdin_fd, UNIT_BYTES);
    struct lane *lane = lane_add(&vm->mux, id, fd,
                                 command               ? UNIT_FRAME
                                 : purpose == LANE_UDP ? UNIT_DATAGRAM
                                                       : UNIT_BYTES);
    auto_buffer struct buffer request = { 0 };
    put_u32(&request, id);
    put_u32(&request, purpose);
    put_u32(&request, number);
    put_u32(&request, input ? id + 1 : 0);
    if (lane)
        mux_send(&vm->mux, MUX_OPEN, &request);
    else if (input)
        lane_drop(input);
    return lane;
}

void stream_join(struct vm *vm, enum lane_purpose purpose, uint32_t number, int fd, int stdin_fd)
{
    join(vm, purpose, number, fd, stdin_fd);
}

static int bind_loopback(int type, uint16_t port)
{
    struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    auto_close int fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* With UDP, each peer gets a socket of its own on the same port. */
    if (fd < 0 ||
        (type == SOCK_DGRAM &&
         setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int))) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return negative(-errno);
    return take_fd(&fd);
}

static void on_connection(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    /* The guest can reach these ports too. */
    size_t count = 0;
    const struct lane *lane = NULL;
    LIST_FOREACH(lane, &listener->vm->mux.lanes, link)
        count += lane->unit == UNIT_BYTES;
    if (fd >= 0 && count >= MAX_CONNECTIONS)
        close(fd);
    else if (fd >= 0)
        join(listener->vm, LANE_TCP, listener->port, fd, -1);
    else if (errno != EAGAIN) /* out of descriptors, the socket stays ready */
        usleep(1000);
}

/* Lanes are listed newest first. Returns the one that leads to peer, after making room for it. */
static struct lane *find_flow(struct vm *vm, const struct sockaddr_in *peer)
{
    struct lane *lane = NULL;
    struct lane *oldest = NULL;
    size_t count = 0;
    LIST_FOREACH(lane, &vm->mux.lanes, link) {
        struct sockaddr_in known = { 0 };
        if (lane->unit != UNIT_DATAGRAM)
            continue;
        getpeername(lane->socket.fd, (struct sockaddr *)&known, &(socklen_t){ sizeof(known) });
        if (known.sin_port == peer->sin_port)
            return lane;
        oldest = lane;
        count++;
    }
    if (count >= MAX_FLOWS)
        lane_drop(oldest);
    return NULL;
}

/* Only what a peer sends before it has its own socket comes here. */
static void on_datagram(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    uint8_t data[MAX_DATAGRAM_BYTES];
    struct sockaddr_in peer = { 0 };
    ssize_t size = recvfrom(listener->fd, data, sizeof(data), 0, (struct sockaddr *)&peer,
                            &(socklen_t){ sizeof(peer) });
    if (size < 0 || listener->vm->asleep || listener->vm->mux.congested)
        return;
    struct lane *lane = find_flow(listener->vm, &peer);
    auto_close int fd = lane ? -1 : bind_loopback(SOCK_DGRAM, listener->port);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&peer, sizeof(peer)) == 0)
        lane = join(listener->vm, LANE_UDP, listener->port, take_fd(&fd), -1);
    if (lane)
        lane_send(lane, data, (size_t)size);
}

int port_forward(struct vm *vm, uint16_t port, bool udp)
{
    auto_close int fd = bind_loopback(udp ? SOCK_DGRAM : SOCK_STREAM, port);
    if (fd < 0 || (!udp && listen(fd, SOMAXCONN) < 0))
        return fd == -EADDRINUSE ? 0 : fd < 0 ? fd : -errno;
    struct listener *listener = malloc(sizeof(*listener));
    if (!listener)
        return -ENOMEM;
    *listener = (struct listener){ { udp ? on_datagram : on_connection }, vm, take_fd(&fd), port };
    loop_watch(&vm->loop, &listener->watch, listener->fd, EPOLLIN);
    return 0; // NOLINT(clang-analyzer-unix.Malloc): it lasts as long as the loop
}
