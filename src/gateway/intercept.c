/* Standing between the sandbox and a host. No byte of HTTP goes to one that has secrets before its
 * certificate has been verified for the very name that the secrets are bound to. */
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "gateway/session.h"
#include "model/spec.h"

enum { CHUNK_BYTES = 16 << 10, SIP_BYTES = 2 << 10, BACKLOG_BYTES = 64 << 10 };

struct side {
    int fd;
    SSL *ssl;    /* NULL for plain HTTP */
    short wants; /* what its calls so far are waiting for */
    bool ended;
    bool closed; /* for writing */
};

static void side_clear(struct side *side)
{
    SSL_free(side->ssl);
    ERR_clear_error();
}

/* Returns 0 at the end of the stream, or -EAGAIN with wants set. */
static int explain(struct side *side, int result)
{
    int why = SSL_get_error(side->ssl, result);
    ERR_clear_error();
    side->wants |= (short)(why == SSL_ERROR_WANT_READ    ? POLLIN
                           : why == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                         : 0);
    return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? -EAGAIN
           : why == SSL_ERROR_ZERO_RETURN                            ? 0
           : why == SSL_ERROR_SYSCALL                                ? -ECONNRESET
                                                                     : -EPROTO;
}

static int side_read(struct side *side, uint8_t *data, int size)
{
    int got =
        side->ssl ? SSL_read(side->ssl, data, size) : (int)read_some(side->fd, data, (size_t)size);
    side->wants |= !side->ssl && got == -EAGAIN ? POLLIN : 0;
    return got > 0 || !side->ssl ? got : explain(side, got);
}

static int side_write(struct side *side, const uint8_t *data, int size)
{
    int done = side->ssl ? SSL_write(side->ssl, data, size)
                         : or_errno(send(side->fd, data, (size_t)size, MSG_NOSIGNAL));
    side->wants |= !side->ssl && done == -EAGAIN ? POLLOUT : 0;
    return done > 0 || !side->ssl ? done : negative(explain(side, done));
}

/* Returns 1 if it got anywhere. */
static int take_from(struct side *side, struct session *session, bool client)
{
    const struct message *message = client ? &session->request : &session->response;
    if (side->ended || message->out.size >= BACKLOG_BYTES ||
        (client && session_is_waiting(session)))
        return 0;
    uint8_t data[CHUNK_BYTES];
    /* What is compressed may grow a thousandfold. */
    bool plain = client || session->upgraded || (message->in_body && !message->inflates);
    int got = side_read(side, data, plain ? CHUNK_BYTES : SIP_BYTES);
    if (got < 0)
        return got == -EAGAIN ? 0 : got;
    int r = got == 0 ? (client || session->upgraded ? 0 : message_finish(&session->response))
            : client ? session_from_client(session, data, (size_t)got)
                     : session_from_server(session, data, (size_t)got);
    side->ended = got == 0 || message->ended;
    return r < 0 ? r : 1;
}

static int give_to(struct connection *connection, struct side *side, const struct side *from,
                   struct buffer *out)
{
    bool outward = side->fd == connection->outside_fd;
    if (out->size == 0 && from->ended && !side->closed) {
        side->closed = true;
        if (side->ssl && !outward)
            SSL_shutdown(side->ssl);
        ERR_clear_error();
        shutdown(side->fd, SHUT_WR);
    }
    int done = out->size ? side_write(side, out->data, (int)LESSER(out->size, MIB)) : -EAGAIN;
    /* A server that answers and hangs up, without reading it all, must still be heard. */
    if (done < 0 && done != -EAGAIN && outward)
        out->size = 0;
    if (done < 0)
        return done == -EAGAIN ? 0 : outward ? 1 : done;
    buffer_drop_front(out, (size_t)done);
    connection_count(connection, outward, (size_t)done);
    return 1;
}

/* Returns 1 if anything moved. */
static int move_all(struct connection *connection, struct side *client, struct side *server,
                    struct session *session)
{
    client->wants = server->wants = 0;
    int answered = take_from(server, session, false);
    int passed =
        answered < 0 ? answered : give_to(connection, client, server, &session->response.out);
    int asked = passed < 0 ? passed : take_from(client, session, true);
    if (asked < 0 || connection->cut)
        return asked < 0 ? asked : -ECONNABORTED;
    return answered | passed | asked | give_to(connection, server, client, &session->request.out);
}

/* It is over once the server has ended, and the client has all that it said. */
static int converse(struct connection *connection, struct side *client, struct side *server,
                    struct session *session)
{
    int r = 0;
    while ((r = move_all(connection, client, server, session)) >= 0 && !client->closed) {
        struct pollfd fds[] = { { client->wants ? client->fd : -1, client->wants },
                                { server->wants ? server->fd : -1, server->wants } };
        if (r == 0)
            poll(fds, ARRAY_SIZE(fds), -1);
    }
    return LESSER(r, 0);
}

/* early, if set, is read before the socket is. */
static int shake_hands(struct side *side, const struct buffer *early)
{
    /* Many servers close without TLS's farewell; HTTP's own framing shows what is cut short. */
    SSL_set_options(side->ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_set_mode(side->ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    BIO *first = early ? BIO_new_mem_buf(early->data, (int)early->size) : NULL;
    if (first) {
        BIO_set_mem_eof_return(first, -1);
        SSL_set0_rbio(side->ssl, first);
    }
    if ((early && !first) ||
        !(early ? SSL_set_wfd(side->ssl, side->fd) : SSL_set_fd(side->ssl, side->fd)))
        return -ENOMEM;
    int64_t deadline = deadline_after(OPENING_TIMEOUT_MS);
    for (int result = 0; (result = SSL_do_handshake(side->ssl)) != 1;) {
        side->wants = 0;
        int r = negative(explain(side, result));
        if (r == -EAGAIN && first && side->wants == POLLIN) {
            first = NULL;
            r = SSL_set_rfd(side->ssl, side->fd) ? -EAGAIN : -ENOMEM;
        }
        if (r != -EAGAIN || (r = fd_wait(side->fd, side->wants, -1, deadline)) < 0)
            return r;
    }
    return first ? -EPROTO : 0;
}

static int withhold(struct connection *connection, const struct session *session, const char *why,
                    const char *detail)
{
    if (session->secret_count == 0)
        audit_tell(connection->gateway->audit, EVENT_WITHHELD,
                   "headers withheld: they are for %s, but %s%s", session->host, why, detail);
    for (size_t i = 0; i < session->secret_count; i++)
        audit_tell(connection->gateway->audit, EVENT_WITHHELD,
                   "secret withheld: %s is for %s, but %s%s", session->secrets[i]->name,
                   session->host, why, detail);
    connection->failure = why;
    return -EACCES;
}

static int verify_server(struct connection *connection, const struct session *session,
                         struct side *server)
{
    SSL *ssl = server->ssl = SSL_new(connection->gateway->upstream);
    bool literal = address_parse(session->host, &(struct address){ 0 }) == 0;
    if (!ssl || !(literal ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), session->host)
                          : SSL_set_tlsext_host_name(ssl, session->host) &&
                                SSL_set1_host(ssl, session->host)))
        return -ENOMEM;
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    SSL_set_connect_state(ssl);
    int r = shake_hands(server, NULL);
    long verdict = SSL_get_verify_result(ssl);
    char detail[256];
    snprintf(detail, sizeof(detail),
             " (%s); for a private CA, set SSL_CERT_FILE when you start the sandbox",
             X509_verify_cert_error_string(verdict));
    if (verdict != X509_V_OK)
        return withhold(connection, session, "its certificate cannot be verified", detail);
    return r == 0 && !SSL_get0_peer_certificate(ssl) ? -EPROTO : r;
}

static int run_intercepted(struct connection *connection, struct session *session,
                           const struct buffer *early)
{
    AUTO(side_clear) struct side client = { connection->inside_fd };
    AUTO(side_clear) struct side server = { connection->outside_fd };
    int r = verify_server(connection, session, &server);
    if (r < 0)
        return r;
    client.ssl = authority_impersonate(connection->gateway->authority, session->host);
    if (!client.ssl)
        return -ENOMEM;
    SSL_set_accept_state(client.ssl);
    if (shake_hands(&client, early) < 0)
        return withhold(connection, session,
                        "the client would not speak HTTP/1.1 under the sandbox's CA",
                        "; have it trust " GUEST_AUTHORITY);
    r = converse(connection, &client, &server, session);
    return session->refusal ? withhold(connection, session, session->refusal, "") : r;
}

/* A session that follows the gateway's vault from one request to the next. */
struct follower {
    struct session session;
    struct connection *connection;
    bool plain;
    struct vault *vault;
};

static void follower_clear(struct follower *self)
{
    session_clear(&self->session);
    vault_release(self->vault);
}

static void admit_secret(struct follower *self, const struct secret *secret)
{
    struct session *session = &self->session;
    int64_t places = 0;
    bool wanted = secret_is_for(secret, &self->connection->route, self->plain);
    for (size_t i = 0; !secret->hosts.count && i < session->injection_count; i++) {
        wanted |= get_member(session->injections[i]->uses, secret->name) != NULL;
        places |= get_integer(session->injections[i]->uses, secret->name, 0);
    }
    if (!wanted)
        return;
    session->secrets[session->secret_count++] = secret;
    bool in_header = (places | secret->places) & IN_HEADER || secret->headers;
    if (!secret->value || (in_header && !fits_in_header(secret->value)))
        audit_tell(self->connection->gateway->audit, EVENT_WITHHELD,
                   "secret withheld: %s is for %s, but %s", secret->name, session->host,
                   secret->value ? "its value holds a control character, which no header can"
                                 : "it has been removed; 'cloche secret create' stores it again");
}

static bool follow(struct session *session)
{
    struct follower *self = CONTAINER_OF(session, struct follower, session);
    const struct route *route = &self->connection->route;
    struct vault *vault =
        self->plain && route->stranger ? NULL : vault_hold(self->connection->gateway);
    bool changed = vault != self->vault;
    vault_release(self->vault);
    self->vault = vault;
    if (!changed)
        return false;
    session->secret_count = session->injection_count = 0;
    for (size_t i = 0; vault && i < vault->injection_count; i++)
        if (injection_is_for(&vault->injections[i], route, self->plain))
            session->injections[session->injection_count++] = &vault->injections[i];
    for (size_t i = 0; vault && i < vault->count; i++)
        admit_secret(self, &vault->secrets[i]);
    return true;
}

static int count_interception(struct connection *connection, const struct session *session)
{
    connection->intercepted = true;
    return ++connection->gateway->intercepted_count > MAX_INTERCEPTED
               ? withhold(connection, session, "256 such connections are open already",
                          "; close some")
               : 0;
}

int intercept(struct connection *connection, const struct buffer *early)
{
    char host[MAX_HOST_NAME + 1];
    vault_host(&connection->route, host);
    AUTO(follower_clear) struct follower self = { { host, .refresh = follow }, connection };
    follow(&self.session);
    session_begin(&self.session);
    int r = count_interception(connection, &self.session);
    if (r == 0)
        r = run_intercepted(connection, &self.session, early);
    connection->gateway->intercepted_count--;
    return r;
}

/* A proxy is told the target that was judged, whatever the request says. */
int forward(struct connection *connection, const struct buffer *early, bool to_proxy)
{
    const struct route *route = &connection->route;
    char host[MAX_HOST_NAME + 1];
    char authority[MAX_HOST_NAME + 8];
    snprintf(host, sizeof(host), "%s",
             route->claimed ? route->name : address_format(&route->seen.address).text);
    route_authority(route, authority);
    AUTO(follower_clear)
    struct follower self = { { host, .refresh = follow,
                               .proxy_authorization =
                                   to_proxy ? connection->gateway->proxy_authorization : NULL,
                               .authority = authority },
                             connection,
                             .plain = true };
    struct session *session = &self.session;
    follow(session);
    session_begin(session);
    vault_warn_of_plain(connection, early->data, early->size);
    bool counted = session->injection_count > 0;
    int r = counted ? count_interception(connection, session) : 0;
    if (r == 0)
        r = session_from_client(session, early->data, early->size);
    if (r == 0)
        r = converse(connection, &(struct side){ connection->inside_fd },
                     &(struct side){ connection->outside_fd }, session);
    connection->gateway->intercepted_count -= counted;
    return counted && session->refusal ? withhold(connection, session, session->refusal, "") : r;
}
