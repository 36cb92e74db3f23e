/* IP addresses and their classes, after the IANA's registries of special-purpose ranges. */
#include "model/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

struct range {
    struct address network;
    unsigned prefix;
    enum address_class class;
};

#define V4(a, b, c, d, prefix, class)                   \
    {                                                   \
        IPV4(a, b, c, d), IPV4_PREFIX + (prefix), class \
    }

/* The first that holds an address decides. */
static const struct range ranges[] = {
    V4(169, 254, 169, 0, 24, CLASS_METADATA),
    V4(169, 254, 170, 0, 24, CLASS_METADATA),
    V4(100, 100, 100, 200, 32, CLASS_METADATA), /* Alibaba */
    V4(168, 63, 129, 16, 32, CLASS_METADATA),   /* Azure */
    V4(192, 0, 0, 192, 32, CLASS_METADATA),     /* Oracle */
    V4(0, 0, 0, 0, 8, CLASS_UNUSABLE),
    V4(10, 0, 0, 0, 8, CLASS_PRIVATE),
    V4(100, 64, 0, 0, 10, CLASS_PRIVATE),
    V4(127, 0, 0, 0, 8, CLASS_HOST),
    V4(169, 254, 0, 0, 16, CLASS_LINK_LOCAL),
    V4(172, 16, 0, 0, 12, CLASS_PRIVATE),
    V4(192, 0, 0, 0, 24, CLASS_UNUSABLE),
    V4(192, 0, 2, 0, 24, CLASS_PRIVATE),
    V4(192, 168, 0, 0, 16, CLASS_PRIVATE),
    V4(198, 18, 0, 0, 15, CLASS_PRIVATE),
    V4(224, 0, 0, 0, 3, CLASS_UNUSABLE),
    V4(0, 0, 0, 0, 0, CLASS_PUBLIC),
    { { { [15] = 1 } }, 128, CLASS_HOST },
    { { { 0xfd, 0x00, 0x0e, 0xc2 } }, 32, CLASS_METADATA },            /* AWS */
    { { { 0xfd, 0x20, 0x00, 0xce } }, 32, CLASS_METADATA },            /* Google */
    { { { 0xfd, 0x00, 0x00, 0xc1 } }, 64, CLASS_METADATA },            /* Oracle */
    { { { 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01 } }, 48, CLASS_PRIVATE }, /* a local NAT64 */
    { { { 0x00, 0x64, 0xff, 0x9b } }, 96, CLASS_PUBLIC },
    { { { 0xfc } }, 7, CLASS_PRIVATE },
    { { { 0xfe, 0x80 } }, 10, CLASS_LINK_LOCAL },
    { { { 0xfe, 0xc0 } }, 10, CLASS_PRIVATE },
    { { { 0x20 } }, 3, CLASS_PUBLIC },
    { { { 0 } }, 0, CLASS_UNUSABLE },
};

/* The IPv6 forms of an IPv4 address. */
static const struct {
    struct address network;
    unsigned prefix;
    unsigned offset;
    uint8_t mask;
} wrappers[] = {
    { { { 0 } }, 96, 12 },                                  /* compatible */
    { { { [8] = 0xff, 0xff } }, 96, 12 },                   /* translated */
    { { { 0x00, 0x64, 0xff, 0x9b } }, 96, 12 },             /* NAT64 */
    { { { 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01 } }, 48, 12 }, /* the same, local */
    { { { 0x20, 0x02 } }, 16, 2 },                          /* 6to4 */
    { { { 0x20, 0x01 } }, 32, 12, 0xff },                   /* Teredo */
};

bool address_within(const struct address *address, const struct address *network, unsigned prefix)
{
    unsigned whole = prefix / 8;
    return memcmp(address->bytes, network->bytes, whole) == 0 &&
           (prefix % 8 == 0 ||
            (address->bytes[whole] ^ network->bytes[whole]) >> (8 - prefix % 8) == 0);
}

bool address_equal(const struct address *a, const struct address *b)
{
    return address_within(a, b, WHOLE_ADDRESS);
}

bool address_is_ipv4(const struct address *address)
{
    return address_within(address, &LOOPBACK_IPV4, IPV4_PREFIX);
}

bool address_unwrap(const struct address *address, struct address *out)
{
    const uint8_t *bytes = address->bytes;
    bool isatap = (bytes[8] & ~3) == 0 && bytes[9] == 0 && bytes[10] == 0x5e && bytes[11] == 0xfe;
    size_t form = 0;
    while (form < ARRAY_SIZE(wrappers) &&
           !address_within(address, &wrappers[form].network, wrappers[form].prefix))
        form++;
    bool listed = form < ARRAY_SIZE(wrappers);
    if ((!listed && !isatap) || address_equal(address, &LOOPBACK_IPV6))
        return false;
    *out = LOOPBACK_IPV4;
    for (unsigned i = 0; i < 4; i++)
        out->bytes[12 + i] =
            listed ? bytes[wrappers[form].offset + i] ^ wrappers[form].mask : bytes[12 + i];
    return true;
}

static struct place look_up(const struct address *address)
{
    const struct range *range = ranges;
    while (!address_within(address, &range->network, range->prefix))
        range++;
    bool exact = range->class == CLASS_HOST || range->class == CLASS_METADATA;
    return (struct place){ range->class, exact ? WHOLE_ADDRESS : range->prefix };
}

struct place address_classify(const struct address *address)
{
    struct place outer = look_up(address);
    struct address inner;
    if (!address_unwrap(address, &inner))
        return outer;
    /* The two oldest forms lie in a range that is otherwise unusable. */
    enum address_class class = look_up(&inner).class;
    bool mere_form = address->bytes[0] == 0 && address->bytes[1] == 0;
    return class > outer.class || mere_form ? (struct place){ class, WHOLE_ADDRESS } : outer;
}

int address_parse(const char *text, struct address *out)
{
    *out = LOOPBACK_IPV4;
    return inet_pton(AF_INET, text, out->bytes + 12) == 1 ||
                   inet_pton(AF_INET6, text, out->bytes) == 1
               ? 0
               : -EINVAL;
}

struct address_text address_format(const struct address *address)
{
    struct address_text shown = { "" };
    inet_ntop(address_family(address), address->bytes + (address_is_ipv4(address) ? 12 : 0),
              shown.text, INET6_ADDRSTRLEN);
    return shown;
}

struct address_text endpoint_format(const struct endpoint *endpoint)
{
    struct address_text shown;
    snprintf(shown.text, sizeof(shown.text),
             address_is_ipv4(&endpoint->address) ? "%.45s:%u" : "[%.45s]:%u",
             address_format(&endpoint->address).text, endpoint->port);
    return shown;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out)
{
    if (address_is_ipv4(&endpoint->address)) {
        out->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(endpoint->port) };
        memcpy(&out->v4.sin_addr, endpoint->address.bytes + 12, 4);
        return sizeof(out->v4);
    }
    out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(endpoint->port) };
    memcpy(&out->v6.sin6_addr, endpoint->address.bytes, 16);
    return sizeof(out->v6);
}

struct endpoint endpoint_from_socket(const struct sockaddr *address)
{
    union socket_address copy;
    bool ipv4 = address->sa_family == AF_INET;
    memcpy(&copy, address, ipv4 ? sizeof(copy.v4) : sizeof(copy.v6));
    struct endpoint endpoint = { LOOPBACK_IPV4,
                                 ntohs(ipv4 ? copy.v4.sin_port : copy.v6.sin6_port) };
    if (ipv4)
        memcpy(endpoint.address.bytes + 12, &copy.v4.sin_addr, 4);
    else
        memcpy(endpoint.address.bytes, &copy.v6.sin6_addr, 16);
    return endpoint;
}

bool host_is_loopback(const char *host)
{
    char name[256];
    snprintf(name, sizeof(name), "%.*s",
             (int)(*host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":")), host);
    struct in_addr address;
    return strcasecmp(name, "localhost") == 0 || text_equal(name, "[::1]") ||
           (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}
