/* IP addresses, and what kind of place each is. Nothing here touches a network. */
#pragma once

#include <netinet/in.h>

#include "base/cleanup.h"

/* An IPv4 address is held as ::ffff:A.B.C.D, and its prefixes count from there. */
struct address {
    uint8_t bytes[16];
};

struct endpoint {
    struct address address;
    uint16_t port;
};

enum { IPV4_PREFIX = 96, WHOLE_ADDRESS = 128 };
#define IPV4(a, b, c, d)                  \
    {                                     \
        {                                 \
            [10] = 0xff, 0xff, a, b, c, d \
        }                                 \
    }

/* As a sandbox sees things. */
#define GUEST_IPV4 ((struct address)IPV4(192, 0, 2, 2))
#define GUEST_IPV6 ((struct address){ { 0xfd, 0x0c, 0x10, 0xc4, 0x0e, [15] = 2 } })
#define GUEST_RESOLVER ((struct address)IPV4(127, 0, 0, 11))
#define GUEST_RESOLVER_TEXT "127.0.0.11"
#define LOOPBACK_IPV4 ((struct address)IPV4(127, 0, 0, 1))
#define LOOPBACK_IPV6 ((struct address){ { [15] = 1 } })

enum address_class {
    CLASS_PUBLIC,
    CLASS_PRIVATE, /* carrier-grade ranges too */
    CLASS_HOST,    /* loopback; the caller must tell the machine's other addresses */
    CLASS_LINK_LOCAL,
    CLASS_METADATA,
    CLASS_UNUSABLE, /* unspecified, multicast or reserved */
};

struct place {
    enum address_class class;
    unsigned prefix; /* a rule must be at least this narrow to count as naming the address */
};

/* An IPv4 address has the same class in each of its IPv6 forms. */
struct place address_classify(const struct address *address);
/* The IPv4 address that an IPv6 one stands for or leads to, if there is one. */
bool address_unwrap(const struct address *address, struct address *out);

bool address_is_ipv4(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);
bool address_within(const struct address *address, const struct address *network, unsigned prefix);
MUST_CHECK int address_parse(const char *text, struct address *out);

struct address_text {
    char text[INET6_ADDRSTRLEN + 8];
};

struct address_text address_format(const struct address *address);
/* As in a URL. */
struct address_text endpoint_format(const struct endpoint *endpoint);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns its size. */
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out);
struct endpoint endpoint_from_socket(const struct sockaddr *address);

static inline int address_family(const struct address *address)
{
    return address_is_ipv4(address) ? AF_INET : AF_INET6;
}

/* For the host of a URL, with or without its port. */
bool host_is_loopback(const char *host);
