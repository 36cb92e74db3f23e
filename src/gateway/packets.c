/* Datagrams into the sandbox, written whole, since they must seem to come from anywhere. */
#include <string.h>

#include "gateway/gateway.h"

enum { UDP_BYTES = 8, ICMP_BYTES = 8, MAX_IP_BYTES = 40, HOPS = 64 };

static void put_16(uint8_t *at, size_t value)
{
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static uint32_t add_up(uint32_t sum, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
    return sum;
}

static uint16_t checksum(uint32_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum == 0xffff ? 0xffff : (uint16_t)~sum;
}

/* What IPv6 adds to a checksum. */
static uint32_t pseudo_header(const struct address *from, const struct address *to, int protocol,
                              size_t size)
{
    return add_up(add_up((uint32_t)protocol + (uint32_t)size, from->bytes, 16), to->bytes, 16);
}

/* Returns its size. For IPv4 the kernel adds the checksum. */
static size_t write_ip(uint8_t *out, const struct address *from, const struct address *to,
                       int protocol, size_t size)
{
    memset(out, 0, MAX_IP_BYTES);
    if (address_is_ipv4(to)) {
        out[0] = 0x45;
        put_16(out + 2, 20 + size);
        out[8] = HOPS;
        out[9] = (uint8_t)protocol;
        memcpy(out + 12, from->bytes + 12, 4);
        memcpy(out + 16, to->bytes + 12, 4);
        return 20;
    }
    out[0] = 0x60;
    put_16(out + 4, size);
    out[6] = (uint8_t)protocol;
    out[7] = HOPS;
    memcpy(out + 8, from->bytes, 16);
    memcpy(out + 24, to->bytes, 16);
    return MAX_IP_BYTES;
}

static size_t write_udp(uint8_t *out, const struct endpoint *from, const struct endpoint *to,
                        size_t size)
{
    size_t at = write_ip(out, &from->address, &to->address, IPPROTO_UDP, UDP_BYTES + size);
    put_16(out + at, from->port);
    put_16(out + at + 2, to->port);
    put_16(out + at + 4, UDP_BYTES + size);
    put_16(out + at + 6, 0);
    return at + UDP_BYTES;
}

static void send_parts(const struct gateway *gateway, const struct address *to,
                       struct iovec parts[2])
{
    union socket_address address;
    struct msghdr message = { &address, endpoint_to_socket(&(struct endpoint){ *to }, &address),
                              parts, 2 };
    BEST_EFFORT(sendmsg(gateway->raw_fds[!address_is_ipv4(to)], &message, 0));
}

void packet_send(const struct gateway *gateway, const struct endpoint *from,
                 const struct endpoint *to, const void *data, size_t size)
{
    uint8_t head[MAX_IP_BYTES + UDP_BYTES];
    size_t used = write_udp(head, from, to, size);
    if (!address_is_ipv4(&to->address)) {
        uint32_t sum = pseudo_header(&from->address, &to->address, IPPROTO_UDP, UDP_BYTES + size);
        put_16(head + used - 2,
               checksum(add_up(add_up(sum, head + used - UDP_BYTES, UDP_BYTES), data, size)));
    }
    send_parts(gateway, &to->address, (struct iovec[]){ { head, used }, { (void *)data, size } });
}

void packet_refuse(const struct gateway *gateway, const struct endpoint *client,
                   const struct endpoint *seen)
{
    bool ipv4 = address_is_ipv4(&client->address);
    int protocol = ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    /* "Port unreachable", and the start of what was sent. */
    uint8_t body[ICMP_BYTES + MAX_IP_BYTES + UDP_BYTES] = { ipv4 ? 3 : 1, ipv4 ? 3 : 4 };
    size_t size = ICMP_BYTES + write_udp(body + ICMP_BYTES, client, seen, 0);
    put_16(body + 2, checksum(add_up(
                         ipv4 ? 0 : pseudo_header(&seen->address, &client->address, protocol, size),
                         body, size)));
    uint8_t head[MAX_IP_BYTES];
    size_t used = write_ip(head, &seen->address, &client->address, protocol, size);
    send_parts(gateway, &client->address, (struct iovec[]){ { head, used }, { body, size } });
}
