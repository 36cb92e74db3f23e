/* cloche-gateway: all that leaves a sandbox, and all that comes to its ports, passes through here.
 * Every byte from either side is hostile.
 *
 * The main thread takes orders, connections and datagrams. Each connection and each lookup then has
 * a thread of its own, which may block. */
#pragma once

#include <pthread.h>

#include "loop/loop.h"
#include "model/network.h"
#include "rpc/gateway.h"

enum { MAX_CONNECTIONS = 2048, MAX_FLOWS = 1024, MAX_LOOKUPS = 128, MAX_INTERCEPTED = 256 };
enum { DNS_PORT = 53, MAX_DATAGRAM = 65535, OPENING_TIMEOUT_MS = 30000 };

struct names;
struct audit;
struct workers;
struct porter;
struct vault;
struct authority;
struct ssl_ctx_st;
struct connection;
struct flow;

struct gateway {
    struct loop loop;
    struct gateway_counters *counters;
    struct names *names;
    struct audit *audit;
    struct workers *workers;
    struct porter *porter;
    struct authority *authority; /* these two are set before there is a first vault */
    struct ssl_ctx_st *upstream;
    struct proxy_url proxy; /* its host is "" without one */
    char proxy_authorization[2200];
    struct buffer proxy_login; /* the user, a NUL and the password; or empty */
    int raw_fds[2];            /* inside, by whether they are for IPv6 */

    pthread_rwlock_t lock; /* for these four */
    struct vault *vault;   /* NULL without secrets and injections */
    json_t *settings;
    struct policy policy;
    bool ipv6;

    pthread_mutex_t connections_lock;
    LIST_HEAD(, connection) connections;
    _Atomic size_t connection_counts[2]; /* by whether they are inbound */
    _Atomic size_t pipe_count;
    _Atomic int64_t knocked_ms;
    _Atomic size_t lookup_count;
    _Atomic size_t intercepted_count;
    pthread_mutex_t routes_lock;
    int routes_fd;

    TAILQ_HEAD(flows, flow) flows; /* the last used first */
    size_t flow_counts[2];
    struct timer flow_timer;
};

/* A socket from the keeper. */
struct doorway {
    struct gateway *gateway;
    struct watch watch;
    enum gateway_order kind;
    int fd;
    uint16_t guest_port; /* of a published one */
};

/* confine.c */

/* Opens what needs privileges, and then gives them all up. Call while there is one thread. */
MUST_CHECK int confine(struct gateway *gateway, uid_t run_as, struct cloche_error *err);
/* A socket in the sandbox's network. Thread-safe. */
MUST_CHECK int porter_socket(struct porter *porter, int family, int type);

/* workers.c */

struct task {
    void (*run)(struct task *task);
    STAILQ_ENTRY(task) link;
};

struct workers *workers_new(void);
/* Runs task at once, in another thread. */
MUST_CHECK int workers_run(struct workers *self, struct task *task);

/* audit.c. All are thread-safe. */

struct audit *audit_new(struct loop *loop);
/* The keeper has a note before this returns, and so before the sandbox sees what it explains. */
void audit_tell(struct audit *self, enum gateway_event event, const char *format, ...)
    PRINTF_LIKE(3, 4);
void audit_log(struct audit *self, const char *format, ...) PRINTF_LIKE(2, 3);
void audit_flush(struct audit *self);
/* Call when a published port has traffic. What comes from outside may wake the sandbox. */
void audit_port_use(struct gateway *gateway, bool from_outside);

/* names.c: which names this gateway has resolved to which addresses. Thread-safe. */

enum { MAX_RECENT_NAMES = 16 };

struct recent_names {
    char names[MAX_RECENT_NAMES][MAX_HOST_NAME + 1];
    size_t count;
};

struct names *names_new(void);
void names_add(struct names *self, const struct address *address, const char *name);
bool names_have(struct names *self, const struct address *address, const char *name);
void names_recent(struct names *self, const struct address *address, struct recent_names *out);

/* route.c */

/* Where something is going, and whether it may. */
struct route {
    const char *protocol;
    struct endpoint seen;   /* as the sandbox addressed it */
    struct endpoint target; /* as the host does */
    struct place place;
    bool is_lookup;
    bool unresolved;              /* only the proxy knows the address */
    char name[MAX_HOST_NAME + 1]; /* that it goes by, or "" */
    bool claimed;                 /* the sandbox has said that name */

    bool stranger; /* and it was never resolved to the address */

    bool allowed;
    bool by_name;       /* and would not be by its address */
    bool names_address; /* a rule is about that very address */
    bool watched;       /* names in it matter */
    char rule[320];
    char refusal[700]; /* why not, and what would allow it */
};

/* The address that the sandbox is given for one of the host's; or with NULL, for a name that only
 * the proxy can resolve. */
struct address route_disguise(const struct address *address, const char *name);
void route_begin(struct gateway *gateway, const char *protocol, const struct endpoint *seen,
                 struct route *out);
/* For a lookup of name; address may be NULL. */
void route_begin_lookup(struct gateway *gateway, const char *name, const struct address *address,
                        struct route *out);
/* claim is a host that the sandbox names, in TLS or HTTP; or NULL. Returns route->allowed. */
bool route_judge(struct gateway *gateway, struct route *route, const char *claim);
/* What a proxy is asked for: the name if that is the address's, since proxies go by names. */
void route_authority(const struct route *route, char out[MAX_HOST_NAME + 8]);
bool route_uses_proxy(struct gateway *gateway, const struct route *route);
/* Gives the running commands a note. */
void route_note_denial(struct gateway *gateway, const struct route *route);
/* Logs it. */
void route_report(struct gateway *gateway, const struct route *route, const char *verdict,
                  const char *details);

/* dns.c: puts the answer to a query in out, which is empty. Fails for a malformed one. */
MUST_CHECK int dns_answer(struct gateway *gateway, const uint8_t *query, size_t size, bool over_udp,
                          struct buffer *out);

/* Looks name up as if the sandbox had, so that its addresses go by it. */
void dns_learn(struct gateway *gateway, const char *name);

struct dns_query {
    char name[MAX_HOST_NAME + 1]; /* "" if it is no name of a host */
    unsigned type;
    size_t question_end;
    size_t max_udp_size;
};

MUST_CHECK int dns_parse(const uint8_t *query, size_t size, struct dns_query *out);

/* packets.c: datagrams into the sandbox, from any address. */
void packet_send(const struct gateway *gateway, const struct endpoint *from,
                 const struct endpoint *to, const void *data, size_t size);
/* Tells the sandbox's socket that nothing listens there. */
void packet_refuse(const struct gateway *gateway, const struct endpoint *client,
                   const struct endpoint *seen);

/* udp.c */

void udp_on_datagram(struct watch *watch, uint32_t events);
/* Ends the flows that are no longer allowed, or with all every one. */
void udp_cut(struct gateway *gateway, bool all);

/* tcp.c */

struct connection {
    struct task task;
    struct gateway *gateway;
    struct route route; /* changes under connections_lock */
    bool inbound;
    int inside_fd;
    int outside_fd; /* changes under connections_lock */
    _Atomic bool cut;
    _Atomic uint64_t sent_bytes; /* by the sandbox */
    _Atomic uint64_t received_bytes;
    const char *failure; /* for the log */
    bool judged;
    bool is_lookup;
    bool intercepted;
    enum {
        PASSED_NOT,
        PASSED_TLS,
        PASSED_HTTP
    } passed;    /* as it is, though it could be intercepted */
    bool unread; /* it began to be relayed before it had named a host */
    bool opaque; /* it was malformed while names did not matter */
    LIST_ENTRY(connection) link;
};

void tcp_on_connection(struct watch *watch, uint32_t events);
/* Resets the connections that are no longer allowed, or with all logs and resets every one. */
void tcp_cut(struct gateway *gateway, bool all);
/* Feeds it what the sandbox sends. */
struct inspector;
MUST_CHECK int connection_inspect(struct connection *self, struct inspector *inspector,
                                  const uint8_t *data, size_t size);
void connection_count(struct connection *self, bool sent, size_t size);

/* dial.c */

/* Reads exactly size bytes, within OPENING_TIMEOUT_MS. */
MUST_CHECK int read_in_time(int fd, uint8_t *data, size_t size);
/* Connects outside_fd, or for an inbound connection inside_fd. */
MUST_CHECK int dial_direct(struct connection *self);
MUST_CHECK int dial_inside(struct connection *self);
/* With tunnel, through the proxy to the target; else only to the proxy. */
MUST_CHECK int dial_proxy(struct connection *self, bool tunnel);

/* socks.c: -EACCES if the proxy refuses the login, and -ECONNREFUSED if it refuses the target. */
MUST_CHECK int socks_tunnel(int fd, const struct buffer *login, const struct route *route);

/* relay.c: passes bytes both ways until both have ended. early goes outward first. */
MUST_CHECK int relay(struct connection *connection, const struct buffer *early,
                     struct inspector *inspector);
