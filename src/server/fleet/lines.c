/* Connections to other nodes, which are kept for the next request. A node that speaks TLS is known
 * by the very certificate that it has told the store of, so no authority and no name is needed. */
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "server/fleet/internal.h"

enum { MAX_IDLE_LINES = 256, LONGEST_WAIT_MS = 10000, REDIAL_MS = 50 };

static int fingerprint(const X509 *certificate, char out[FINGERPRINT_LENGTH + 1])
{
    uint8_t *der = NULL;
    int size = certificate ? i2d_X509(certificate, &der) : -1;
    if (size > 0)
        memcpy(out, sha256_hex(der, (size_t)size).text, FINGERPRINT_LENGTH + 1);
    OPENSSL_free(der);
    return size > 0 ? 0 : -EINVAL;
}

int certificate_fingerprint(const char *pem, char out[FINGERPRINT_LENGTH + 1])
{
    BIO *text = BIO_new_mem_buf(pem, -1);
    X509 *certificate = text ? PEM_read_bio_X509(text, NULL, NULL, NULL) : NULL;
    int r = fingerprint(certificate, out);
    X509_free(certificate);
    BIO_free(text);
    return r;
}

int line_refuse(const char *name, const char *why, struct cloche_error *err)
{
    return error_typed(err, -EHOSTUNREACH, "unavailable", "the node '%s' %s; ask again", name, why);
}

static void line_free(struct line *line)
{
    if (!line)
        return;
    tls_free(line->ssl);
    close_fd(&line->fd);
    free(line);
}
DEFINE_AUTO(struct line, line_free)

/* A node that is cut off is found out in about the time that it takes to be lost. */
static int dial(const struct node *node, const struct addrinfo *place, int cancel_fd,
                int64_t deadline)
{
    auto_close int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int seconds = (int)GREATER(node->lost_after_ms / 4000, 1);
    int failure = 0;
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ 4000 * seconds }, sizeof(int)) < 0 ||
        (connect(fd, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS))
        return negative(-errno);
    int r = fd_wait(fd, POLLOUT, cancel_fd, deadline);
    if (r == 0)
        r = or_errno(getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(int) }));
    return r < 0 ? r : failure ? -failure : take_fd(&fd);
}

static int dial_url(const struct node *node, const char *url, int cancel_fd, int64_t deadline)
{
    char host[MAX_NODE_URL_BYTES + 1];
    const char *start = strstr(url, "://");
    snprintf(host, sizeof(host), "%s", start ? start + strlen("://") : "");
    host[strcspn(host, "/")] = '\0';
    char *port = strrchr(host, ':');
    if (port && !strchr(port, ']'))
        *port++ = '\0';
    else
        port = text_after(url, "https") ? "443" : "80";
    host[strcspn(host, "]")] = '\0';
    struct addrinfo *places = NULL;
    if (getaddrinfo(host + (*host == '['), port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                    &places) != 0)
        return -EHOSTUNREACH;
    int fd = -EHOSTUNREACH;
    for (const struct addrinfo *place = places; place && fd < 0; place = place->ai_next)
        fd = dial(node, place, cancel_fd, deadline);
    freeaddrinfo(places);
    return fd;
}

static int open_line(const struct node *node, struct line *line, int cancel_fd, int64_t deadline,
                     struct cloche_error *err)
{
    const char *name = line->to.name.text;
    while ((line->fd = dial_url(node, line->to.url, cancel_fd, deadline)) == -ECONNREFUSED &&
           deadline_left_ms(deadline) > REDIAL_MS)
        if (fd_wait(-1, 0, cancel_fd, deadline_after(REDIAL_MS)) == -ECANCELED)
            return error_say(err, -ECANCELED, "the call was cancelled");
    if (line->fd < 0)
        return line_refuse(name, "does not answer", err);
    char shown[FINGERPRINT_LENGTH + 1];
    if (*line->to.certificate && (tls_begin(line->fd, cancel_fd, &line->ssl) < 0 ||
                                  fingerprint(SSL_get0_peer_certificate(line->ssl), shown) < 0 ||
                                  !text_equal(shown, line->to.certificate)))
        return line_refuse(name, "has not shown the certificate that the fleet knows it by", err);
    return 0;
}

static struct line *take_idle(struct node *node, const struct node_address *to)
{
    struct line *line = NULL;
    pthread_mutex_lock(&node->mutex);
    TAILQ_FOREACH(line, &node->idle, link)
        if (text_equal(line->to.url, to->url) && text_equal(line->to.certificate, to->certificate))
            break;
    if (line) {
        TAILQ_REMOVE(&node->idle, line, link);
        node->idle_count--;
    }
    pthread_mutex_unlock(&node->mutex);
    return line;
}

int line_take(struct node *node, const struct node_address *to, int cancel_fd, int64_t deadline,
              struct line **out, struct cloche_error *err)
{
    /* One that has something to read has been closed at the other end. */
    while ((*out = take_idle(node, to))) {
        if (poll(&(struct pollfd){ (*out)->fd, POLLIN }, 1, 0) == 0)
            return 0;
        line_free(*out);
    }
    AUTO(line_free_at) struct line *line = malloc(sizeof(*line));
    if (!line)
        return error_oom(err);
    *line = (struct line){ *to, -1 };
    int64_t soon = deadline_after(LESSER(node->lost_after_ms, LONGEST_WAIT_MS));
    int r = open_line(node, line, cancel_fd, LESSER(deadline, soon), err);
    if (r == 0)
        *out = take_ptr(&line);
    return r;
}

void line_return(struct node *node, struct line *line, bool reusable)
{
    pthread_mutex_lock(&node->mutex);
    if (line && reusable && node->idle_count < MAX_IDLE_LINES) {
        line->idle_since_ms = clock_now_ms();
        TAILQ_INSERT_HEAD(&node->idle, line, link);
        node->idle_count++;
        line = NULL;
    }
    pthread_mutex_unlock(&node->mutex);
    line_free(line);
}

void lines_expire(struct node *node)
{
    pthread_mutex_lock(&node->mutex);
    struct line *oldest = TAILQ_LAST(&node->idle, line_list);
    while (oldest && clock_now_ms() - oldest->idle_since_ms > node->idle_ms) {
        struct line *next = TAILQ_PREV(oldest, line_list, link);
        TAILQ_REMOVE(&node->idle, oldest, link);
        node->idle_count--;
        line_free(oldest);
        oldest = next;
    }
    pthread_mutex_unlock(&node->mutex);
}
