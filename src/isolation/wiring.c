/* The inside of a sandbox's network. Nothing here changes the host's. */
#include "isolation/wiring.h"

#include <netinet/in.h>

#include <linux/if.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "isolation/netlink.h"
#include "model/address.h"

#define TABLE "cloche"
#define CHAIN "outward"
enum {
    CAPTURE_PORT = 1,
    DNS_PORT = 53,
    LOOPBACK_INDEX = 1,
    LINK_INDEX = 2,
    PEER_INDEX = 3,
    BEFORE_ALL = -150
};

struct family {
    int number; /* AF_INET and NFPROTO_IPV4 are the same, as are the two for IPv6 */
    unsigned size;
    unsigned destination_offset; /* in its header */
    unsigned prohibited;         /* the ICMP code */
    struct address own;
    struct address loopback;
};

static const uint8_t *bytes_of(const struct family *family, const struct address *address)
{
    return address->bytes + sizeof(address->bytes) - family->size;
}

static void begin_nft(struct netlink *out, const struct family *family, unsigned type,
                      unsigned flags)
{
    netlink_begin(out, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | flags,
                  &(struct nfgenmsg){ .nfgen_family = (uint8_t)family->number },
                  sizeof(struct nfgenmsg));
}

static size_t begin_rule(struct netlink *out, const struct family *family)
{
    begin_nft(out, family, NFT_MSG_NEWRULE, NLM_F_APPEND);
    netlink_put_text(out, NFTA_RULE_TABLE, TABLE);
    netlink_put_text(out, NFTA_RULE_CHAIN, CHAIN);
    return netlink_enter(out, NFTA_RULE_EXPRESSIONS, NULL, 0);
}

/* numbers are attribute and value by turns, up to a 0. data, if set, goes in as data_attribute. */
static void add_expression(struct netlink *out, const char *name, const uint32_t *numbers,
                           unsigned data_attribute, const void *data, size_t size)
{
    size_t element = netlink_enter(out, NFTA_LIST_ELEM, NULL, 0);
    netlink_put_text(out, NFTA_EXPR_NAME, name);
    size_t settings = netlink_enter(out, NFTA_EXPR_DATA, NULL, 0);
    for (; *numbers; numbers += 2)
        netlink_put_big_endian(out, numbers[0], numbers[1]);
    if (data)
        netlink_put(out, data_attribute, data, size);
    netlink_leave(out, settings);
    netlink_leave(out, element);
}

#define NUMBERS(...) ((const uint32_t[]){ __VA_ARGS__, 0 })

static void add_with_value(struct netlink *out, const char *name, const uint32_t *numbers,
                           unsigned attribute, const void *value, size_t size)
{
    struct {
        struct nlattr header;
        uint8_t bytes[16];
    } data = { { (uint16_t)(sizeof(struct nlattr) + size), NFTA_DATA_VALUE } };
    memcpy(data.bytes, value, size);
    add_expression(out, name, numbers, attribute | NLA_F_NESTED, &data,
                   NLMSG_ALIGN(data.header.nla_len));
}

static void match_destination(struct netlink *out, const struct family *family,
                              enum nft_cmp_ops how, const struct address *address, unsigned size)
{
    add_expression(out, "payload",
                   NUMBERS(NFTA_PAYLOAD_DREG, NFT_REG_1, NFTA_PAYLOAD_BASE,
                           NFT_PAYLOAD_NETWORK_HEADER, NFTA_PAYLOAD_OFFSET,
                           family->destination_offset, NFTA_PAYLOAD_LEN, size),
                   0, NULL, 0);
    add_with_value(out, "cmp", NUMBERS(NFTA_CMP_SREG, NFT_REG_1, NFTA_CMP_OP, how), NFTA_CMP_DATA,
                   bytes_of(family, address), size);
}

static void accept_and_end(struct netlink *out, size_t rule)
{
    const struct {
        struct nlattr verdict, code;
        uint32_t value;
    } data = { { 12, NFTA_DATA_VERDICT | NLA_F_NESTED },
               { 8, NFTA_VERDICT_CODE },
               htonl(NF_ACCEPT) };
    add_expression(out, "immediate", NUMBERS(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT),
                   NFTA_IMMEDIATE_DATA | NLA_F_NESTED, &data, sizeof(data));
    netlink_leave(out, rule);
}

/* In prerouting:   daddr OWN accept;   daddr LOOPBACK, but for the resolver, accept;
 *                  tproxy to LOOPBACK:1 accept;   reject                                  */
static void add_table(struct netlink *out, const struct family *family)
{
    bool ipv4 = family->number == AF_INET;
    begin_nft(out, family, NFT_MSG_NEWTABLE, 0);
    netlink_put_text(out, NFTA_TABLE_NAME, TABLE);
    begin_nft(out, family, NFT_MSG_NEWCHAIN, 0);
    netlink_put_text(out, NFTA_CHAIN_TABLE, TABLE);
    netlink_put_text(out, NFTA_CHAIN_NAME, CHAIN);
    netlink_put_text(out, NFTA_CHAIN_TYPE, "filter");
    size_t hook = netlink_enter(out, NFTA_CHAIN_HOOK, NULL, 0);
    netlink_put_big_endian(out, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    netlink_put_big_endian(out, NFTA_HOOK_PRIORITY, (uint32_t)BEFORE_ALL);
    netlink_leave(out, hook);

    size_t rule = begin_rule(out, family);
    match_destination(out, family, NFT_CMP_EQ, &family->own, family->size);
    accept_and_end(out, rule);
    rule = begin_rule(out, family);
    match_destination(out, family, NFT_CMP_EQ, &family->loopback, ipv4 ? 1 : family->size);
    if (ipv4)
        match_destination(out, family, NFT_CMP_NEQ, &GUEST_RESOLVER, family->size);
    accept_and_end(out, rule);
    rule = begin_rule(out, family);
    add_with_value(out, "immediate", NUMBERS(NFTA_IMMEDIATE_DREG, NFT_REG_1), NFTA_IMMEDIATE_DATA,
                   bytes_of(family, &family->loopback), family->size);
    add_with_value(out, "immediate", NUMBERS(NFTA_IMMEDIATE_DREG, NFT_REG_2), NFTA_IMMEDIATE_DATA,
                   &(uint16_t){ htons(CAPTURE_PORT) }, sizeof(uint16_t));
    add_expression(out, "tproxy",
                   NUMBERS(NFTA_TPROXY_FAMILY, (uint32_t)family->number, NFTA_TPROXY_REG_ADDR,
                           NFT_REG_1, NFTA_TPROXY_REG_PORT, NFT_REG_2),
                   0, NULL, 0);
    accept_and_end(out, rule);
    /* Or every address would answer a ping, and lead to the sandbox's own listeners. */
    rule = begin_rule(out, family);
    add_expression(out, "reject", NUMBERS(NFTA_REJECT_TYPE, NFT_REJECT_ICMP_UNREACH),
                   NFTA_REJECT_ICMP_CODE, &(uint8_t){ (uint8_t)family->prohibited }, 1);
    netlink_leave(out, rule);
}

static int add_rules(const struct family *families, size_t count)
{
    auto_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    struct netlink out = { .size = 0 };
    const struct nfgenmsg batch = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
    netlink_begin(&out, NFNL_MSG_BATCH_BEGIN, 0, &batch, sizeof(batch));
    for (size_t i = 0; i < count; i++)
        add_table(&out, &families[i]);
    netlink_begin(&out, NFNL_MSG_BATCH_END, 0, &batch, sizeof(batch));
    return fd < 0 ? negative(-errno) : netlink_send(fd, &out);
}

/* Nothing crosses it. With loopback alone, browsers and resolvers take the machine to be offline.
 */
static void add_link(struct netlink *out)
{
    netlink_begin(out, RTM_NEWLINK, NLM_F_CREATE, &(struct ifinfomsg){ .ifi_index = LINK_INDEX },
                  sizeof(struct ifinfomsg));
    netlink_put_text(out, IFLA_IFNAME, "eth0");
    /* Each queue is a folder in sysfs, and by default there is one for each CPU. */
    netlink_put(out, IFLA_NUM_TX_QUEUES, &(uint32_t){ 1 }, sizeof(uint32_t));
    netlink_put(out, IFLA_NUM_RX_QUEUES, &(uint32_t){ 1 }, sizeof(uint32_t));
    size_t info = netlink_enter(out, IFLA_LINKINFO, NULL, 0);
    netlink_put_text(out, IFLA_INFO_KIND, "veth");
    size_t data = netlink_enter(out, IFLA_INFO_DATA, NULL, 0);
    size_t peer = netlink_enter(out, VETH_INFO_PEER, &(struct ifinfomsg){ .ifi_index = PEER_INDEX },
                                sizeof(struct ifinfomsg));
    netlink_put_text(out, IFLA_IFNAME, "peer0");
    netlink_put(out, IFLA_NUM_TX_QUEUES, &(uint32_t){ 1 }, sizeof(uint32_t));
    netlink_put(out, IFLA_NUM_RX_QUEUES, &(uint32_t){ 1 }, sizeof(uint32_t));
    /* Too small for IPv6, which then sets nothing up on it. */
    netlink_put(out, IFLA_MTU, &(uint32_t){ 1000 }, sizeof(uint32_t));
    netlink_leave(out, peer);
    netlink_leave(out, data);
    netlink_leave(out, info);
}

/* No link-local address, and so none of the chatter that comes with one. */
static void add_silence(struct netlink *out)
{
    netlink_begin(out, RTM_SETLINK, 0, &(struct ifinfomsg){ .ifi_index = LINK_INDEX },
                  sizeof(struct ifinfomsg));
    size_t families = netlink_enter(out, IFLA_AF_SPEC, NULL, 0);
    size_t six = netlink_enter(out, AF_INET6, NULL, 0);
    netlink_put(out, IFLA_INET6_ADDR_GEN_MODE, &(uint8_t){ IN6_ADDR_GEN_MODE_NONE }, 1);
    netlink_leave(out, six);
    netlink_leave(out, families);
}

static void add_raising(struct netlink *out, int index)
{
    netlink_begin(
        out, RTM_SETLINK, 0,
        &(struct ifinfomsg){ .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP },
        sizeof(struct ifinfomsg));
}

static void add_address_and_route(struct netlink *out, const struct family *family)
{
    struct ifaddrmsg address = { (uint8_t)family->number, (uint8_t)(8 * family->size), IFA_F_NODAD,
                                 RT_SCOPE_UNIVERSE, LINK_INDEX };
    netlink_begin(out, RTM_NEWADDR, NLM_F_CREATE, &address, sizeof(address));
    netlink_put(out, IFA_LOCAL, bytes_of(family, &family->own), family->size);
    struct rtmsg route = { .rtm_family = (uint8_t)family->number,
                           .rtm_table = RT_TABLE_LOCAL,
                           .rtm_protocol = RTPROT_BOOT,
                           .rtm_scope = RT_SCOPE_HOST,
                           .rtm_type = RTN_LOCAL };
    netlink_begin(out, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route));
    netlink_put(out, RTA_OIF, &(uint32_t){ LOOPBACK_INDEX }, sizeof(uint32_t));
    if (family->number == AF_INET)
        netlink_put(out, RTA_PREFSRC, bytes_of(family, &family->own), family->size);
}

static int add_routes(const struct family *families, size_t count)
{
    auto_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct netlink out = { .size = 0 };
    add_link(&out);
    int r = fd < 0 ? negative(-errno) : netlink_send(fd, &out);
    if (r < 0)
        return r;
    add_silence(&out);
    BEST_EFFORT(netlink_send(fd, &out)); /* a kernel may have no IPv6 */
    add_raising(&out, LINK_INDEX);
    add_raising(&out, PEER_INDEX);
    for (size_t i = 0; i < count; i++)
        add_address_and_route(&out, &families[i]);
    return netlink_send(fd, &out);
}

static int open_socket(const struct endpoint *endpoint, int type, bool captures)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    bool ipv4 = address.any.sa_family == AF_INET;
    int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    const int on = 1;
    auto_close int fd = socket(address.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 ||
        (captures ? setsockopt(fd, level, ipv4 ? IP_TRANSPARENT : IPV6_TRANSPARENT, &on, sizeof(on))
                  : setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))) < 0 ||
        (type == SOCK_DGRAM &&
         setsockopt(fd, level, ipv4 ? IP_RECVORIGDSTADDR : IPV6_RECVORIGDSTADDR, &on, sizeof(on)) <
             0) ||
        bind(fd, &address.any, size) < 0 || (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return negative(-errno);
    return take_fd(&fd);
}

/* Connecting a datagram socket sends nothing. */
static bool host_has_ipv6(void)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(
        &(struct endpoint){ { { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 } }, 9 }, &address);
    auto_close int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && connect(fd, &address.any, size) == 0;
}

static int refuse_socket(int code, const char *what, struct cloche_error *err)
{
    error_set(err, code, "open %s", what);
    if (code == -EACCES || code == -EPERM)
        error_advise(err, "root needs CAP_NET_BIND_SERVICE and CAP_NET_ADMIN for that");
    return negative(err->code);
}

static int wire(struct wiring *wiring, struct cloche_error *err)
{
    const struct family families[] = { { AF_INET, 4, 16, 13, GUEST_IPV4, LOOPBACK_IPV4 },
                                       { AF_INET6, 16, 24, 1, GUEST_IPV6, LOOPBACK_IPV6 } };
    wiring->ipv6 = wiring->outward && host_has_ipv6();
    if (setns(wiring->namespace_fd, CLONE_NEWNET) < 0)
        return error_errno(err, "enter the sandbox's network");
    int r = 0;
    if (!wiring->outward) {
        r = wiring->fds[SOCKET_RESOLVER] =
            open_socket(&(struct endpoint){ GUEST_RESOLVER, DNS_PORT }, SOCK_DGRAM, false);
        return r < 0 ? refuse_socket(r, "the sandbox's resolver", err) : 0;
    }
    size_t count = wiring->ipv6 ? 2 : 1;
    for (size_t i = 0; r >= 0 && i < 2 * count; i++)
        r = wiring->fds[i] =
            open_socket(&(struct endpoint){ families[i / 2].loopback, CAPTURE_PORT },
                        i % 2 ? SOCK_DGRAM : SOCK_STREAM, true);
    if (r < 0)
        return refuse_socket(r, "the gateway's sockets", err);
    /* The rule comes first: no route must ever be there without it. */
    r = add_rules(families, count);
    if (r == 0)
        r = add_routes(families, count);
    if (r == 0)
        return 0;
    error_set(err, r, "set up the sandbox's network");
    error_advise(
        err,
        "have root run: modprobe -a veth nf_tables nft_tproxy nft_reject_ipv4 nft_reject_ipv6");
    return negative(error_retype(err, "unsupported"));
}

static void *run(void *argument)
{
    struct wiring *wiring = argument;
    wiring->error.code = 0;
    if (wire(wiring, &wiring->error) < 0)
        for (size_t i = 0; i < SOCKET_RESOLVER; i++)
            close_fd(&wiring->fds[i]);
    return NULL;
}

void wiring_init(struct wiring *wiring)
{
    *wiring = (struct wiring){ .fds = { -1, -1, -1, -1, -1 } };
}

void wiring_begin(struct wiring *wiring, int namespace_fd, bool outward)
{
    wiring->namespace_fd = namespace_fd;
    wiring->outward = outward;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 * KIB);
    int code = pthread_create(&wiring->thread, &attributes, run, wiring);
    pthread_attr_destroy(&attributes);
    wiring->working = code == 0;
    if (code != 0)
        error_set(&wiring->error, -code, "start to set up the sandbox's network");
}

int wiring_finish(struct wiring *wiring, struct cloche_error *err)
{
    if (wiring->working)
        pthread_join(wiring->thread, NULL);
    wiring->working = false;
    wiring->outward &= wiring->error.code == 0;
    if (wiring->error.code < 0)
        *err = wiring->error;
    return wiring->error.code;
}

void wiring_close(struct wiring *wiring)
{
    BEST_EFFORT(wiring_finish(wiring, &(struct cloche_error){ 0 }));
    for (size_t i = 0; i < SOCKET_COUNT; i++)
        close_fd(&wiring->fds[i]);
}
