/* cloche-gateway: starting, and taking the keeper's orders. Trusts the keeper. */
#include <malloc.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/text.h"
#include "gateway/vault.h"
#include "wire/rights.h"

struct program {
    struct gateway gateway;
    struct watch control_watch;
    size_t published;
    json_t *inherited; /* the values and the CA, for a keeper that is too old to send them */
};

static json_t *read_json(int fd)
{
    auto_buffer struct buffer text = { 0 };
    json_t *value = lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, 64 * MIB, &text) < 0
                        ? NULL
                        : json_read(text.data, text.size);
    if (text.size)
        explicit_bzero(text.data, text.size);
    return value;
}

static int take_settings(struct program *self, int fd, struct cloche_error *err)
{
    struct gateway *gateway = &self->gateway;
    auto_json json_t *settings = read_json(fd);
    AUTO(policy_clear) struct policy policy = { 0 };
    auto_vault struct vault *vault = NULL;
    if (!settings || json_object_update_missing(settings, self->inherited) < 0)
        return error_say(err, -EBADMSG, "cannot read its settings");
    if (policy_read(get_member(settings, "network"), get_member(settings, "secrets"), &policy,
                    err) < 0 ||
        vault_open(gateway, settings, &vault, err) < 0)
        return negative(err->code);
    pthread_rwlock_wrlock(&gateway->lock);
    struct policy old_policy = gateway->policy;
    json_t *old_settings = gateway->settings;
    struct vault *old_vault = gateway->vault;
    gateway->vault = vault;
    gateway->policy = policy;
    gateway->settings = settings;
    gateway->ipv6 = get_flag(settings, "ipv6");
    pthread_rwlock_unlock(&gateway->lock);
    policy = old_policy;
    vault = old_vault;
    settings = old_settings;
    tcp_cut(gateway, false);
    udp_cut(gateway, false);
    audit_tell(gateway->audit, EVENT_SETTLED, "%s", "");
    return 0;
}

static int take_doorway(struct program *self, enum gateway_order kind, int *fd,
                        struct cloche_error *err)
{
    int type = 0;
    struct doorway *doorway =
        getsockopt(*fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) < 0
            ? NULL
            : malloc(sizeof(*doorway));
    if (!doorway)
        return error_errno(err, "take a socket");
    /* For every connection that it takes. */
    setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (kind == GATEWAY_PUBLISHED)
        setsockopt(*fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    else /* Loopback needs no pacing, which the machine's default may do. */
        setsockopt(*fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    const json_t *port =
        kind == GATEWAY_PUBLISHED
            ? json_array_get(get_member(self->gateway.settings, "ports"), self->published++)
            : NULL;
    *doorway = (struct doorway){ &self->gateway,
                                 { type == SOCK_STREAM ? tcp_on_connection : udp_on_datagram },
                                 kind,
                                 take_fd(fd),
                                 (uint16_t)get_integer(port, "guest_port", 0) };
    loop_watch(&self->gateway.loop, &doorway->watch, doorway->fd, EPOLLIN);
    return 0;
}

static _Noreturn void fail(const struct cloche_error *error)
{
    dprintf(GATEWAY_FD_CONTROL, "%cthe gateway cannot work: %s", EVENT_FAILED, error->message);
    _exit(EXIT_FAILURE);
}

static void on_order(struct watch *watch, uint32_t events)
{
    (void)events;
    struct program *self = CONTAINER_OF(watch, struct program, control_watch);
    uint8_t order = 0;
    int fds[MAX_PASSED_FDS];
    if (rights_receive(GATEWAY_FD_CONTROL, &order, fds) < 0) {
        udp_cut(&self->gateway, true);
        tcp_cut(&self->gateway, true);
        audit_flush(self->gateway.audit);
        _exit(EXIT_SUCCESS);
    }
    auto_close int fd = fds[0];
    struct cloche_error error;
    if ((order == GATEWAY_SETTINGS ? take_settings(self, fd, &error)
                                   : take_doorway(self, order, &fd, &error)) < 0)
        fail(&error);
}

static int prepare_proxy(struct gateway *gateway, const json_t *kept, struct cloche_error *err)
{
    const char *url = get_text(get_member(gateway->settings, "network"), "proxy");
    const char *credentials = proxy_credentials(kept, url);
    int r = url ? proxy_url_parse(url, &gateway->proxy, err) : 0;
    if (r < 0 || !credentials || !*credentials)
        return r;
    auto_buffer struct buffer plain = { 0 };
    auto_buffer struct buffer encoded = { 0 };
    const char *colon = strchr(credentials, ':');
    for (const char *at = credentials; *at; at++) {
        bool escaped = *at == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2;
        uint8_t byte = (uint8_t)(escaped ? strtol((char[]){ at[1], at[2], 0 }, NULL, 16) : *at);
        buffer_add(&plain, &byte, 1);
        buffer_add(&gateway->proxy_login, at == colon ? "" : (char *)&byte, 1);
        at += escaped ? 2 : 0;
    }
    buffer_add_text(&plain, colon ? "" : ":");
    buffer_add(&gateway->proxy_login, "", !colon);
    base64_encode(plain.data, plain.size, &encoded);
    if (plain.failed || gateway->proxy_login.failed || !buffer_text(&encoded))
        return error_oom(err);
    snprintf(gateway->proxy_authorization, sizeof(gateway->proxy_authorization),
             "Proxy-Authorization: Basic %s\r\n", (char *)encoded.data);
    return 0;
}

static int begin(struct program *self, struct cloche_error *err)
{
    struct gateway *gateway = &self->gateway;
    pthread_rwlockattr_t writers_first;
    pthread_rwlockattr_init(&writers_first);
    pthread_rwlockattr_setkind_np(&writers_first, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&gateway->lock, &writers_first);
    pthread_mutex_init(&gateway->connections_lock, NULL);
    pthread_mutex_init(&gateway->routes_lock, NULL);
    TAILQ_INIT(&gateway->flows);
    gateway->counters = mmap(NULL, sizeof(*gateway->counters), PROT_READ | PROT_WRITE, MAP_SHARED,
                             GATEWAY_FD_COUNTERS, 0);
    if (gateway->counters == MAP_FAILED || loop_open(&gateway->loop) < 0 ||
        !(gateway->names = names_new()) || !(gateway->workers = workers_new()) ||
        !(gateway->audit = audit_new(&gateway->loop)))
        return error_errno(err, "start");
    auto_json json_t *kept = read_json(GATEWAY_FD_SECRETS);
    auto_buffer struct buffer pem = { 0 };
    self->inherited =
        json_pack("{s:O*,s:s*}", "values", get_member(kept, "values"), "authority",
                  read_all(GATEWAY_FD_AUTHORITY, MIB, &pem) < 0 ? NULL : buffer_text(&pem));
    self->control_watch.ready = on_order;
    on_order(&self->control_watch, 0); /* the settings come first */
    loop_watch(&gateway->loop, &self->control_watch, GATEWAY_FD_CONTROL, EPOLLIN);
    if (prepare_proxy(gateway, kept, err) < 0)
        return negative(err->code);
    close(GATEWAY_FD_SECRETS);
    close(GATEWAY_FD_AUTHORITY);
    return confine(gateway, (uid_t)get_integer(gateway->settings, "run_as", 0), err);
}

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], GATEWAY_MAKE_AUTHORITY))
        return authority_make(argv[2], stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
    int type = 0;
    if (getsockopt(GATEWAY_FD_CONTROL, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) <
            0 ||
        type != SOCK_SEQPACKET) {
        fputs("cloche-gateway is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    mallopt(M_ARENA_MAX, 2);
    struct program self = { 0 };
    struct cloche_error error;
    if (begin(&self, &error) < 0)
        fail(&error);
    for (;;)
        loop_run_once(&self.gateway.loop);
}
