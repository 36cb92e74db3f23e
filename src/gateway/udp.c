/* Datagrams: the sandbox's lookups, its other traffic, and that to its published ports. A flow is a
 * pair of endpoints with a socket of its own, which hears from that one peer. Main thread only. */
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/gateway.h"

enum { FLOW_IDLE_MS = 120000, QUIC_PORT = 443, BURST = 32 };

struct datagram {
    struct endpoint from;
    struct endpoint to;
    size_t size;
    uint8_t data[MAX_DATAGRAM];
};

struct flow {
    struct doorway *doorway;
    struct watch watch;
    int fd;
    struct endpoint client;
    struct route route; /* seen is where the client sends to */
    int64_t used_ms;
    uint64_t sent_bytes; /* by the sandbox */
    uint64_t received_bytes;
    TAILQ_ENTRY(flow) link;
};

static bool is_inbound(const struct flow *flow)
{
    return flow->doorway->kind == GATEWAY_PUBLISHED;
}

static void end_flow(struct flow *flow, const char *verdict)
{
    struct gateway *gateway = flow->doorway->gateway;
    char details[160];
    snprintf(details, sizeof(details), "sent=%llu received=%llu",
             (unsigned long long)flow->sent_bytes, (unsigned long long)flow->received_bytes);
    if (is_inbound(flow))
        audit_log(gateway->audit, "inbound udp %s port=%u %s", endpoint_format(&flow->client).text,
                  flow->doorway->guest_port, details);
    else
        route_report(gateway, &flow->route, verdict, details);
    loop_watch(&gateway->loop, &flow->watch, flow->fd, 0);
    close_fd(&flow->fd);
    TAILQ_REMOVE(&gateway->flows, flow, link);
    gateway->flow_counts[is_inbound(flow)]--;
    free(flow);
}

static void on_expiry(struct timer *timer)
{
    struct gateway *gateway = CONTAINER_OF(timer, struct gateway, flow_timer);
    struct flow *oldest = TAILQ_LAST(&gateway->flows, flows);
    bool expired = oldest && oldest->used_ms + FLOW_IDLE_MS <= clock_now_ms();
    if (oldest)
        loop_set_timer(&gateway->loop, timer, oldest->used_ms + FLOW_IDLE_MS);
    if (expired)
        end_flow(oldest, "ended");
}

static void count(struct flow *flow, bool sent, size_t size)
{
    struct gateway *gateway = flow->doorway->gateway;
    *(sent ? &flow->sent_bytes : &flow->received_bytes) += size;
    *(sent ? &gateway->counters->sent_bytes : &gateway->counters->received_bytes) += size;
    flow->used_ms = clock_now_ms();
    if (is_inbound(flow))
        audit_port_use(gateway, !sent);
    TAILQ_REMOVE(&gateway->flows, flow, link);
    TAILQ_INSERT_HEAD(&gateway->flows, flow, link);
}

/* From the address that the client sent to, which on a socket for all of them must be said. */
static void answer_outside(const struct flow *flow, void *data, size_t size)
{
    const struct address *own = &flow->route.seen.address;
    bool ipv4 = address_is_ipv4(own);
    struct in_pktinfo from4 = { 0 };
    struct in6_pktinfo from6 = { 0 };
    memcpy(&from4.ipi_spec_dst, own->bytes + 12, 4);
    memcpy(&from6.ipi6_addr, own->bytes, 16);
    size_t length = ipv4 ? sizeof(from4) : sizeof(from6);
    union {
        struct cmsghdr header;
        uint8_t space[CMSG_SPACE(sizeof(from6))];
    } control = { .space = { 0 } };
    control.header = (struct cmsghdr){ CMSG_LEN(length), ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
                                       ipv4 ? IP_PKTINFO : IPV6_PKTINFO };
    memcpy(control.space + CMSG_LEN(0), ipv4 ? (void *)&from4 : &from6, length);
    union socket_address to;
    struct msghdr message = { &to,
                              endpoint_to_socket(&flow->client, &to),
                              &(struct iovec){ data, size },
                              1,
                              &control,
                              CMSG_SPACE(length) };
    BEST_EFFORT(sendmsg(flow->doorway->fd, &message, 0));
}

static void on_reply(struct watch *watch, uint32_t events)
{
    (void)events;
    struct flow *flow = CONTAINER_OF(watch, struct flow, watch);
    const struct gateway *gateway = flow->doorway->gateway;
    uint8_t data[MAX_DATAGRAM];
    ssize_t size = 0;
    for (int i = 0; i < BURST && (size = recv(flow->fd, data, sizeof(data), 0)) >= 0; i++) {
        count(flow, is_inbound(flow), (size_t)size);
        if (is_inbound(flow))
            answer_outside(flow, data, (size_t)size);
        else
            packet_send(gateway, &flow->route.seen, &flow->client, data, (size_t)size);
    }
    if (size < 0 && errno == ECONNREFUSED && !is_inbound(flow))
        packet_refuse(gateway, &flow->client, &flow->route.seen);
}

/* QUIC hides the name that it asks for, and every client then tries TCP, where that is checked. */
static bool judge(struct gateway *gateway, struct route *route)
{
    if (route_judge(gateway, route, NULL) && route->target.port == QUIC_PORT &&
        (route->by_name || text_after(route->rule, "secret "))) {
        snprintf(route->rule, sizeof(route->rule), "QUIC");
        *route->refusal = '\0';
        route->allowed = false;
    }
    return route->allowed;
}

static struct flow *open_flow(struct doorway *doorway, const struct datagram *datagram,
                              const struct route *route)
{
    struct gateway *gateway = doorway->gateway;
    bool inbound = doorway->kind == GATEWAY_PUBLISHED;
    struct endpoint peer =
        inbound ? (struct endpoint){ LOOPBACK_IPV4, doorway->guest_port } : route->target;
    union socket_address address;
    socklen_t size = endpoint_to_socket(&peer, &address);
    struct flow *oldest =
        gateway->flow_counts[inbound] == MAX_FLOWS ? TAILQ_LAST(&gateway->flows, flows) : NULL;
    while (oldest && is_inbound(oldest) != inbound)
        oldest = TAILQ_PREV(oldest, flows, link);
    if (oldest)
        end_flow(oldest, "ended");
    auto_close int fd =
        inbound ? porter_socket(gateway->porter, AF_INET, SOCK_DGRAM)
                : socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct flow *flow =
        fd < 0 || (!inbound && route->unresolved) || connect(fd, &address.any, size) < 0
            ? NULL
            : malloc(sizeof(*flow));
    if (!flow)
        return NULL;
    *flow = (struct flow){ doorway, { on_reply }, take_fd(&fd), datagram->from, *route };
    loop_watch(&gateway->loop, &flow->watch, flow->fd, EPOLLIN);
    TAILQ_INSERT_HEAD(&gateway->flows, flow, link);
    gateway->flow_timer.fire = on_expiry;
    gateway->flow_counts[inbound]++;
    if (!TAILQ_NEXT(flow, link))
        loop_set_timer(&gateway->loop, &gateway->flow_timer, deadline_after(FLOW_IDLE_MS));
    return flow;
}

struct lookup {
    struct task task;
    const struct doorway *doorway;
    struct endpoint client;
    struct endpoint server;
    size_t size;
    uint8_t query[];
};

static void look_up(struct task *task)
{
    auto_free struct lookup *lookup = CONTAINER_OF(task, struct lookup, task);
    struct gateway *gateway = lookup->doorway->gateway;
    auto_buffer struct buffer answer = { 0 };
    union socket_address client;
    socklen_t size = endpoint_to_socket(&lookup->client, &client);
    bool answered = dns_answer(gateway, lookup->query, lookup->size, true, &answer) == 0;
    if (answered && lookup->doorway->kind == GATEWAY_RESOLVER)
        BEST_EFFORT(sendto(lookup->doorway->fd, answer.data, answer.size, 0, &client.any, size));
    else if (answered)
        packet_send(gateway, &lookup->server, &lookup->client, answer.data, answer.size);
    gateway->lookup_count--;
}

/* One too many is dropped, and its client asks again. */
static void start_lookup(const struct doorway *doorway, const struct datagram *datagram)
{
    struct gateway *gateway = doorway->gateway;
    struct lookup *lookup =
        gateway->lookup_count < MAX_LOOKUPS ? malloc(sizeof(*lookup) + datagram->size) : NULL;
    if (!lookup)
        return;
    *lookup = (struct lookup){ { look_up }, doorway, datagram->from, datagram->to, datagram->size };
    memcpy(lookup->query, datagram->data, datagram->size);
    gateway->lookup_count++;
    if (workers_run(gateway->workers, &lookup->task) < 0) {
        gateway->lookup_count--;
        free(lookup);
    }
}

static struct flow *admit(struct doorway *doorway, const struct datagram *datagram)
{
    struct gateway *gateway = doorway->gateway;
    struct route route = { .seen = datagram->to };
    if (doorway->kind == GATEWAY_PUBLISHED)
        return open_flow(doorway, datagram, &route);
    route_begin(gateway, "udp", &datagram->to, &route);
    judge(gateway, &route);
    if (datagram->to.port == DNS_PORT && !route.names_address) {
        start_lookup(doorway, datagram);
        return NULL;
    }
    struct flow *flow = route.allowed ? open_flow(doorway, datagram, &route) : NULL;
    route_report(gateway, &route, route.allowed ? "allowed" : "denied",
                 route.allowed && !flow ? "error=\"unreachable\"" : "");
    if (!route.allowed && *route.refusal)
        route_note_denial(gateway, &route);
    if (!flow)
        packet_refuse(gateway, &datagram->from, &datagram->to);
    return flow;
}

static bool is_same(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

static bool receive(int fd, struct datagram *out)
{
    union socket_address from;
    union {
        struct cmsghdr header;
        uint8_t space[CMSG_SPACE(sizeof(union socket_address))];
    } control;
    struct msghdr message = { &from, sizeof(from), &(struct iovec){ out->data, sizeof(out->data) },
                              1,     &control,     sizeof(control) };
    ssize_t size = recvmsg(fd, &message, 0);
    if (size < 0 || message.msg_controllen < CMSG_LEN(sizeof(struct sockaddr_in)))
        return false;
    union socket_address to = { 0 };
    memcpy(&to, control.space + CMSG_LEN(0),
           LESSER(control.header.cmsg_len - CMSG_LEN(0), sizeof(to)));
    out->from = endpoint_from_socket(&from.any);
    out->to = endpoint_from_socket(&to.any);
    out->size = (size_t)size;
    return true;
}

void udp_on_datagram(struct watch *watch, uint32_t events)
{
    (void)events;
    struct doorway *doorway = CONTAINER_OF(watch, struct doorway, watch);
    struct datagram datagram;
    for (int i = 0; i < BURST && receive(doorway->fd, &datagram); i++) {
        struct flow *flow = NULL;
        TAILQ_FOREACH(flow, &doorway->gateway->flows, link)
            if (flow->doorway == doorway && is_same(&flow->client, &datagram.from) &&
                is_same(&flow->route.seen, &datagram.to))
                break;
        flow = flow ? flow : admit(doorway, &datagram);
        if (flow && send(flow->fd, datagram.data, datagram.size, 0) >= 0)
            count(flow, !is_inbound(flow), datagram.size);
    }
}

void udp_cut(struct gateway *gateway, bool all)
{
    for (struct flow *flow = TAILQ_FIRST(&gateway->flows), *next = NULL; flow; flow = next) {
        next = TAILQ_NEXT(flow, link);
        if (all || (!is_inbound(flow) &&
                    (!judge(gateway, &flow->route) ||
                     (flow->route.target.port == DNS_PORT && !flow->route.names_address))))
            end_flow(flow, all ? "ended" : "cut");
    }
}
