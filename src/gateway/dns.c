/* Answering the sandbox's lookups through the host's own resolver. No query is passed on as it
 * came, and none at all for a name that the policy refuses. */
#include <arpa/nameser.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>

#include "base/text.h"
#include "gateway/gateway.h"

enum { MAX_ADDRESSES = 16, TTL_SECONDS = 30, LARGEST_UDP_ANSWER = 4096, TYPE_CAA = 257 };
/* Of the header's third and fourth bytes. */
enum { IS_ANSWER = 0x80, TRUNCATED = 0x02, WANTS_RECURSION = 0x01, HAS_RECURSION = 0x80 };

int dns_parse(const uint8_t *query, size_t size, struct dns_query *out)
{
    ns_msg message;
    ns_rr record;
    if (size > MAX_DATAGRAM || ns_initparse(query, (int)size, &message) < 0 ||
        ns_msg_getflag(message, ns_f_qr) || ns_msg_getflag(message, ns_f_opcode) != ns_o_query ||
        ns_msg_count(message, ns_s_qd) != 1 || ns_parserr(&message, ns_s_qd, 0, &record) < 0)
        return -EBADMSG;
    int length = dn_skipname(query + NS_HFIXEDSZ, query + size);
    if (length < 0)
        return -EBADMSG;
    *out = (struct dns_query){ .type = ns_rr_type(record),
                               .question_end = NS_HFIXEDSZ + (size_t)length + NS_QFIXEDSZ,
                               .max_udp_size = NS_PACKETSZ };
    if (ns_rr_class(record) != ns_c_in ||
        host_name_normalize(record.name, strlen(record.name), out->name) < 0)
        *out->name = '\0';
    if (ns_msg_count(message, ns_s_ar) > 0 && ns_parserr(&message, ns_s_ar, 0, &record) == 0 &&
        ns_rr_type(record) == ns_t_opt)
        out->max_udp_size =
            LESSER(GREATER((size_t)record.rr_class, NS_PACKETSZ), LARGEST_UDP_ANSWER);
    return 0;
}

struct answer {
    struct gateway *gateway;
    const struct dns_query *query;
    struct route route;
    struct buffer *message;
    unsigned count;
    char listed[512]; /* for the log */
};

static void add_address(struct answer *self, const struct address *address)
{
    uint8_t size = address_is_ipv4(address) ? 4 : 16;
    const uint8_t head[] = { 0xc0, NS_HFIXEDSZ, 0, (uint8_t)self->query->type,
                             0,    ns_c_in,     0, 0,
                             0,    TTL_SECONDS, 0, size };
    buffer_add(self->message, head, sizeof(head));
    buffer_add(self->message, address->bytes + 16 - size, size);
    self->count++;
}

static void offer(struct answer *self, const struct address *address)
{
    struct address shown = route_disguise(address, self->query->name);
    size_t used = strlen(self->listed);
    if (address_is_ipv4(&shown) != (self->query->type == ns_t_a) || self->count == MAX_ADDRESSES)
        return;
    names_add(self->gateway->names, address ? address : &shown, self->query->name);
    add_address(self, &shown);
    snprintf(self->listed + used, sizeof(self->listed) - used, "%s%s",
             used ? "," : " answer=", address ? address_format(address).text : "proxy");
}

/* Returns the response code. Only addresses that some port of could be reached are given. */
static int resolve(struct answer *self, bool ipv6)
{
    const char *name = self->query->name;
    struct addrinfo hints = { .ai_family = ipv6 ? AF_UNSPEC : AF_INET, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found = NULL;
    int code = getaddrinfo(text_equal(name, HOST_NAME) ? "127.0.0.1" : name, NULL, &hints, &found);
    /* Behind a proxy, often only the proxy can resolve names. */
    if (code != 0 && route_uses_proxy(self->gateway, &self->route)) {
        offer(self, NULL);
        return ns_r_noerror;
    }
    if (code != 0)
        return code == EAI_NONAME                             ? ns_r_nxdomain
               : code == EAI_NODATA || code == EAI_ADDRFAMILY ? ns_r_noerror
                                                              : ns_r_servfail;
    bool any = false;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        struct address address = endpoint_from_socket(each->ai_addr).address;
        struct route route;
        if (address_equal(&address, &LOOPBACK_IPV6))
            address = LOOPBACK_IPV4;
        route_begin_lookup(self->gateway, name, &address, &route);
        if (route_judge(self->gateway, &route, NULL))
            offer(self, &address);
        if (!any)
            self->route = route;
        any |= route.allowed;
    }
    freeaddrinfo(found);
    return any ? ns_r_noerror : ns_r_nxdomain;
}

/* Returns -1 once the host's answer has taken the place of the message. */
static int ask_host(struct answer *self)
{
    struct __res_state state = { 0 };
    auto_free uint8_t *reply = malloc(MAX_DATAGRAM);
    if (!reply || res_ninit(&state) < 0)
        return ns_r_servfail;
    int size =
        res_nquery(&state, self->query->name, ns_c_in, (int)self->query->type, reply, MAX_DATAGRAM);
    int failure = state.res_h_errno;
    res_nclose(&state);
    size_t kept = self->query->question_end;
    if (size < (int)kept || size > MAX_DATAGRAM)
        return failure == HOST_NOT_FOUND ? ns_r_nxdomain
               : failure == NO_DATA      ? ns_r_noerror
                                         : ns_r_servfail;
    /* The id and the question stay as the sandbox spelled them. */
    memcpy(self->message->data + 2, reply + 2, NS_HFIXEDSZ - 2);
    buffer_add(self->message, reply + kept, (size_t)size - kept);
    return -1;
}

static const char *type_name(unsigned type)
{
    static const char *const names[] = {
        [ns_t_a] = "A",   [ns_t_ns] = "NS",   [ns_t_cname] = "CNAME", [ns_t_soa] = "SOA",
        [ns_t_mx] = "MX", [ns_t_txt] = "TXT", [ns_t_aaaa] = "AAAA",   [ns_t_srv] = "SRV"
    };
    return type == TYPE_CAA ? "CAA" : type < ARRAY_SIZE(names) ? names[type] : NULL;
}

static int look_up(struct answer *self)
{
    struct gateway *gateway = self->gateway;
    unsigned type = self->query->type;
    if (!*self->query->name || type == ns_t_ptr)
        return ns_r_nxdomain;
    pthread_rwlock_rdlock(&gateway->lock);
    bool ipv6 = gateway->ipv6;
    pthread_rwlock_unlock(&gateway->lock);
    route_begin_lookup(gateway, self->query->name, NULL, &self->route);
    bool allowed = route_judge(gateway, &self->route, NULL);
    /* Clients ask these beside the one that matters. */
    if (!type_name(type) || (type == ns_t_aaaa && !ipv6))
        return allowed ? ns_r_noerror : ns_r_nxdomain;
    int code = !allowed                              ? ns_r_nxdomain
               : type == ns_t_a || type == ns_t_aaaa ? resolve(self, ipv6)
                                                     : ask_host(self);
    char details[600];
    snprintf(details, sizeof(details), "type=%s%s", type_name(type),
             !self->route.allowed    ? ""
             : code == ns_r_nxdomain ? " error=\"no such name\""
             : code == ns_r_servfail ? " error=\"no answer\""
                                     : self->listed);
    route_report(gateway, &self->route, self->route.allowed ? "allowed" : "denied", details);
    if (!self->route.allowed)
        route_note_denial(gateway, &self->route);
    return code;
}

int dns_answer(struct gateway *gateway, const uint8_t *query, size_t size, bool over_udp,
               struct buffer *out)
{
    struct dns_query parsed;
    int r = dns_parse(query, size, &parsed);
    if (r < 0)
        return r;
    buffer_add(out, query, parsed.question_end);
    struct answer self = { gateway, &parsed, .message = out };
    int code = out->failed ? 0 : look_up(&self);
    if (out->failed)
        return -ENOMEM;
    uint8_t *header = out->data;
    if (code >= 0) {
        const uint8_t rest[] = { IS_ANSWER | (query[2] & WANTS_RECURSION),
                                 HAS_RECURSION | (uint8_t)code,
                                 0,
                                 1,
                                 0,
                                 (uint8_t)self.count,
                                 0,
                                 0,
                                 0,
                                 0 };
        memcpy(header + 2, rest, sizeof(rest));
    }
    if (over_udp && out->size > parsed.max_udp_size) {
        header[2] |= TRUNCATED;
        memset(header + 6, 0, NS_HFIXEDSZ - 6);
        out->size = parsed.question_end;
    }
    return 0;
}

void dns_learn(struct gateway *gateway, const char *name)
{
    struct route route;
    struct addrinfo *found = NULL;
    route_begin_lookup(gateway, name, NULL, &route);
    if (!route_judge(gateway, &route, NULL) ||
        getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found) != 0)
        return;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        struct address address = endpoint_from_socket(each->ai_addr).address;
        route_begin_lookup(gateway, name, &address, &route);
        if (route_judge(gateway, &route, NULL))
            names_add(gateway->names, &address, name);
    }
    freeaddrinfo(found);
}
