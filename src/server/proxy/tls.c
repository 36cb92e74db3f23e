/* TLS on a connection that we made. The certificate is not checked here: a socket in a sandbox's
 * own network can have nobody else at its other end, and a fleet checks a node's fingerprint
 * itself. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "server/proxy/internal.h"

enum { HANDSHAKE_TIMEOUT_MS = 10000 };

int tls_begin(int fd, int cancel_fd, struct ssl_st **out)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = *out = context ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    if (!ssl || !SSL_set_fd(ssl, fd))
        return -ENOMEM;
    SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    int64_t deadline = deadline_after(HANDSHAKE_TIMEOUT_MS);
    int r = 0;
    for (int result = 0; r == 0 && (result = SSL_connect(ssl)) != 1;) {
        int why = SSL_get_error(ssl, result);
        r = why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE
                ? fd_wait(fd, why == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, cancel_fd, deadline)
                : -EPROTO;
    }
    ERR_clear_error();
    return r;
}

static ssize_t as_socket_would(SSL *ssl, int result)
{
    int why = SSL_get_error(ssl, result);
    ERR_clear_error();
    errno = why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? EAGAIN : EPIPE;
    return result > 0 ? result : -1;
}

ssize_t tls_receive(struct ssl_st *ssl, int fd, void *data, size_t size)
{
    if (!ssl)
        return recv(fd, data, size, 0);
    int got = SSL_read(ssl, data, (int)size);
    return SSL_get_error(ssl, got) == SSL_ERROR_ZERO_RETURN ? 0 : as_socket_would(ssl, got);
}

ssize_t tls_send(struct ssl_st *ssl, int fd, const void *data, size_t size)
{
    return ssl ? as_socket_would(ssl, SSL_write(ssl, data, (int)LESSER(size, MIB)))
               : send(fd, data, size, MSG_NOSIGNAL);
}

void tls_free(struct ssl_st *ssl)
{
    SSL_free(ssl);
}
