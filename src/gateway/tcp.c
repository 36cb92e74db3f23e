/* One connection, from its verdict to its line in the log. To the sandbox it is connected already,
 * so a refusal, ours or the far end's, is a reset. */
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "gateway/inspector.h"
#include "gateway/vault.h"

/* How long a client that must go through the proxy gets to say whom it wants. */
enum { NAMING_MS = 250, CHUNK_BYTES = 16 << 10 };

/* Unlike a close, this can be done to a socket that another thread is using. */
static void reset(int fd)
{
    if (fd >= 0)
        BEST_EFFORT(
            connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr)));
}

void connection_count(struct connection *self, bool sent, size_t size)
{
    struct gateway_counters *counters = self->gateway->counters;
    *(sent ? &self->sent_bytes : &self->received_bytes) += size;
    *(sent ? &counters->sent_bytes : &counters->received_bytes) += size;
    if (self->inbound)
        audit_port_use(self->gateway, !sent);
}

static void report(const struct connection *self)
{
    char details[256];
    snprintf(
        details, sizeof(details), "sent=%llu received=%llu%s%s%s%s",
        (unsigned long long)self->sent_bytes, (unsigned long long)self->received_bytes,
        self->intercepted ? " intercepted" : "", self->failure && !self->cut ? " error=\"" : "",
        self->failure && !self->cut ? self->failure : "", self->failure && !self->cut ? "\"" : "");
    if (self->inbound)
        audit_log(self->gateway->audit, "inbound tcp %s port=%u %s",
                  endpoint_format(&self->route.seen).text, self->route.target.port, details);
    else if (!self->is_lookup)
        route_report(self->gateway, &self->route,
                     self->route.allowed ? "allowed"
                     : self->cut         ? "cut"
                                         : "denied",
                     details);
}

/* Judges a host that the sandbox names, and reports a refusal. */
static bool connection_approve(struct connection *self, const char *host)
{
    pthread_mutex_lock(&self->gateway->connections_lock);
    bool allowed = !self->cut && route_judge(self->gateway, &self->route, host);
    self->is_lookup = !host && self->route.seen.port == DNS_PORT && !self->route.names_address;
    self->judged = true;
    pthread_mutex_unlock(&self->gateway->connections_lock);
    if (!allowed && !self->cut && !self->is_lookup)
        route_note_denial(self->gateway, &self->route);
    return allowed;
}

/* Names are read even while no rule is about one, since an update may add such a rule. */
int connection_inspect(struct connection *self, struct inspector *inspector, const uint8_t *data,
                       size_t size)
{
    int r = inspector_feed(inspector, data, size);
    if (r != -EBADMSG)
        return r;
    pthread_mutex_lock(&self->gateway->connections_lock);
    self->opaque = inspector->done = !self->route.watched;
    pthread_mutex_unlock(&self->gateway->connections_lock);
    inspector->kind = STREAM_OTHER;
    if (self->opaque)
        return 0;
    audit_tell(self->gateway->audit, EVENT_DENIED,
               "network denied: %s was sent malformed TLS or HTTP, or a method that is not known",
               endpoint_format(&self->route.target).text);
    return r;
}

void tcp_cut(struct gateway *gateway, bool all)
{
    pthread_mutex_lock(&gateway->connections_lock);
    struct connection *each = NULL;
    LIST_FOREACH(each, &gateway->connections, link) {
        if (!all && (!each->judged || each->is_lookup || !each->route.allowed))
            continue;
        /* A copy, since its own thread reads the names in it. */
        struct route route = each->route;
        bool allowed = !all && route_judge(gateway, &route, NULL);
        each->route.watched = route.watched;
        /* Its client will connect again, and then be intercepted. */
        bool bound = each->passed && !(route.stranger && each->passed == PASSED_HTTP) &&
                     vault_binds(gateway, &route, each->passed == PASSED_HTTP);
        if (allowed && !bound && !(each->opaque && route.watched) &&
            (route.seen.port != DNS_PORT || route.names_address))
            continue;
        if (all) {
            report(each);
        } else {
            each->route.allowed = false;
            memcpy(each->route.rule, route.rule, sizeof(route.rule));
            if (!allowed)
                route_note_denial(gateway, &route);
        }
        each->cut = true;
        reset(each->inside_fd);
        reset(each->outside_fd);
    }
    /* The process is about to exit, and none is to be logged twice. */
    if (!all)
        pthread_mutex_unlock(&gateway->connections_lock);
}

static int serve_lookups(const struct connection *self)
{
    uint8_t query[MAX_DATAGRAM];
    for (uint8_t length[2]; read_in_time(self->inside_fd, length, sizeof(length)) == 0;) {
        size_t size = (size_t)(length[0] << 8 | length[1]);
        auto_buffer struct buffer answer = { 0 };
        int r = read_in_time(self->inside_fd, query, size);
        if (r < 0 || (r = dns_answer(self->gateway, query, size, false, &answer)) < 0 ||
            (r = write_all(self->inside_fd,
                           (uint8_t[]){ (uint8_t)(answer.size >> 8), (uint8_t)answer.size }, 2)) <
                0 ||
            (r = write_all(self->inside_fd, answer.data, answer.size)) < 0)
            return r;
    }
    return 0;
}

struct watcher {
    struct inspector inspector;
    struct connection *connection;
};

static bool approve(struct inspector *inspector, const char *host)
{
    struct connection *self = CONTAINER_OF(inspector, struct watcher, inspector)->connection;
    bool plain = inspector->kind == STREAM_HTTP;
    if (self->unread) {
        pthread_mutex_lock(&self->gateway->connections_lock);
        self->passed = plain ? PASSED_HTTP : PASSED_TLS;
        pthread_mutex_unlock(&self->gateway->connections_lock);
    }
    if (!connection_approve(self, host))
        return false;
    /* It was opened ahead of its use, before there was a reason to read it. */
    return !self->unread || (plain && self->route.stranger) ||
           !vault_binds(self->gateway, &self->route, plain);
}

/* Without TLS, only the resolver can say that an address is a name's. A client may not have asked
 * it, so it is asked here. */
static bool is_who_it_claims(struct connection *self)
{
    char name[MAX_HOST_NAME + 1];
    vault_host(&self->route, name);
    if (self->route.stranger)
        dns_learn(self->gateway, name);
    if (!self->route.stranger || (connection_approve(self, name) && !self->route.stranger))
        return true;
    audit_tell(
        self->gateway->audit, EVENT_WITHHELD,
        "secret withheld: %s is not an address of %s, so nothing is put into plain HTTP there",
        address_format(&self->route.target.address).text, name);
    return false;
}

/* Under the lock, so that an update either comes first or finds the connection marked. */
static bool choose_interception(struct connection *self, const struct inspector *inspector)
{
    bool plain = inspector->kind == STREAM_HTTP && inspector->named;
    bool known = plain || (inspector->kind == STREAM_TLS && inspector->done);
    pthread_mutex_lock(&self->gateway->connections_lock);
    bool bound = known && vault_binds(self->gateway, &self->route, plain);
    self->passed = !known || bound ? PASSED_NOT : plain ? PASSED_HTTP : PASSED_TLS;
    pthread_mutex_unlock(&self->gateway->connections_lock);
    return bound;
}

/* Reads what the client says first, for as long as that may change what is done with it: a whole
 * TLS hello, and for the proxy or with heads an HTTP head. Ends at once if the server speaks first.
 */
static int read_opening(struct connection *self, struct inspector *inspector, bool heads,
                        struct buffer *early)
{
    bool proxied = self->outside_fd < 0;
    int64_t start_ms = clock_now_ms();
    while (!inspector->done && !inspector->named &&
           (proxied || heads || early->size == 0 || *early->data == TLS_HANDSHAKE)) {
        bool committed = inspector->kind != STREAM_UNKNOWN;
        int r = fd_wait(self->inside_fd, POLLIN, self->outside_fd,
                        committed ? start_ms + OPENING_TIMEOUT_MS
                        : proxied || (early->size && *early->data != TLS_HANDSHAKE)
                            ? start_ms + NAMING_MS
                            : NO_DEADLINE);
        if (r < 0)
            return r == -ECANCELED || !committed ? 0 : r;
        uint8_t *room = buffer_reserve(early, CHUNK_BYTES);
        ssize_t got = room ? read_some(self->inside_fd, room, CHUNK_BYTES) : -ENOMEM;
        if (got <= 0)
            return (int)got;
        early->size += (size_t)got;
        r = connection_inspect(self, inspector, room, (size_t)got);
        if (r < 0 || early->size > MAX_HEAD_BYTES)
            return r;
    }
    return 0;
}

static int serve_outward(struct connection *self)
{
    struct gateway *gateway = self->gateway;
    if (!connection_approve(self, NULL) || self->is_lookup)
        return self->is_lookup ? serve_lookups(self) : -EACCES;
    bool proxied = route_uses_proxy(gateway, &self->route);
    int r = proxied ? 0 : dial_direct(self);
    struct watcher watcher = { { approve }, self };
    struct inspector *inspector = &watcher.inspector;
    auto_buffer struct buffer early = { 0 };
    if (proxied)
        r = read_opening(self, inspector, true, &early);
    /* HTTP proxies seldom tunnel to a port other than 443. */
    bool forwarded =
        proxied && !gateway->proxy.socks && inspector->kind == STREAM_HTTP && inspector->named;
    if (r == 0 && proxied)
        r = dial_proxy(self, !forwarded);
    struct vault *vault = vault_hold(gateway);
    bool watched = vault != NULL;
    bool heads = false;
    for (size_t i = 0; vault && i < vault->injection_count; i++)
        heads |= vault->injections[i].plain;
    vault_release(vault);
    if (r == 0 && watched)
        r = read_opening(self, inspector, heads, &early);
    bool bound = r == 0 && choose_interception(self, inspector);
    bool plain = inspector->kind == STREAM_HTTP;
    bound = bound && (!plain || is_who_it_claims(self));
    self->unread = !inspector->named;
    if (r == 0 && (forwarded || (bound && plain)))
        r = forward(self, &early, forwarded);
    else if (r == 0 && bound)
        r = intercept(self, &early);
    else if (r == 0)
        r = relay(self, &early, inspector);
    inspector_clear(inspector);
    return r;
}

static void serve(struct task *task)
{
    auto_free struct connection *self = CONTAINER_OF(task, struct connection, task);
    struct gateway *gateway = self->gateway;
    int r = 0;
    if (self->inbound) {
        audit_port_use(gateway, true);
        r = dial_inside(self);
    } else {
        struct endpoint seen = self->route.seen;
        struct route route;
        route_begin(gateway, "tcp", &seen, &route);
        pthread_mutex_lock(&gateway->connections_lock);
        self->route = route;
        pthread_mutex_unlock(&gateway->connections_lock);
    }
    if (r == 0)
        r = self->inbound ? relay(self, NULL, NULL) : serve_outward(self);

    pthread_mutex_lock(&gateway->connections_lock);
    LIST_REMOVE(self, link);
    if (r < 0 && !self->failure && (self->inbound || self->route.allowed))
        self->failure = r == -EBADMSG ? "malformed" : strerrordesc_np(-r);
    report(self);
    pthread_mutex_unlock(&gateway->connections_lock);
    if (r < 0) {
        reset(self->inside_fd);
        reset(self->outside_fd);
    }
    close_fd(&self->inside_fd);
    close_fd(&self->outside_fd);
    gateway->connection_counts[self->inbound]--;
}

static int start(const struct doorway *doorway, int fd, union socket_address *address)
{
    struct gateway *gateway = doorway->gateway;
    bool inbound = doorway->kind == GATEWAY_PUBLISHED;
    if (gateway->connection_counts[inbound] >= MAX_CONNECTIONS)
        return -EMFILE;
    /* A captured socket bears the address that the sandbox asked for. */
    struct connection *self =
        !inbound && getsockname(fd, &address->any, &(socklen_t){ sizeof(*address) }) < 0
            ? NULL
            : malloc(sizeof(*self));
    if (!self)
        return -ENOMEM;
    *self = (struct connection){ { serve },
                                 gateway,
                                 { "tcp", endpoint_from_socket(&address->any),
                                   .target.port = doorway->guest_port },
                                 inbound,
                                 inbound ? -1 : fd,
                                 inbound ? fd : -1 };
    pthread_mutex_lock(&gateway->connections_lock);
    LIST_INSERT_HEAD(&gateway->connections, self, link);
    pthread_mutex_unlock(&gateway->connections_lock);
    gateway->connection_counts[inbound]++;
    int r = workers_run(gateway->workers, &self->task);
    if (r < 0) {
        pthread_mutex_lock(&gateway->connections_lock);
        LIST_REMOVE(self, link);
        pthread_mutex_unlock(&gateway->connections_lock);
        gateway->connection_counts[inbound]--;
        free(self);
    }
    return r;
}

void tcp_on_connection(struct watch *watch, uint32_t events)
{
    (void)events;
    const struct doorway *doorway = CONTAINER_OF(watch, struct doorway, watch);
    union socket_address peer = { 0 };
    int fd =
        accept4(doorway->fd, &peer.any, &(socklen_t){ sizeof(peer) }, SOCK_CLOEXEC | SOCK_NONBLOCK);
    /* Out of descriptors, the socket stays ready: this keeps the loop from spinning. */
    if (fd < 0 && errno == EMFILE)
        usleep(1000);
    if (fd < 0 || start(doorway, fd, &peer) == 0)
        return;
    audit_log(doorway->gateway->audit, "denied tcp - rule=\"connection limit\"");
    audit_tell(doorway->gateway->audit, EVENT_DENIED,
               "network denied: a sandbox may have %d connections each way at once, if the machine "
               "can hold them; close some",
               MAX_CONNECTIONS);
    reset(fd);
    close(fd);
}
