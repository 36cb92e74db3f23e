/* The sockets that a server listens on. */
#include <netdb.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/text.h"
#include "model/address.h"
#include "server/http/http.h"

/* A server that was killed has left its socket, which nothing answers on. */
static void remove_if_stale(const struct sockaddr_un *address)
{
    struct stat status;
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
        connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 &&
        errno == ECONNREFUSED)
        unlink(address->sun_path);
}

/* It is as open as a port on loopback is: a key is wanted all the same. */
static int bind_unix(const char *path, struct http_address *out)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    auto_free char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    int r = text_format(address.sun_path, sizeof(address.sun_path), "%s%s%s", here ? here : "",
                        here ? "/" : "", path);
    if (r < 0)
        return r;
    remove_if_stale(&address);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        chmod(address.sun_path, 0666) < 0 || listen(fd, SOMAXCONN) < 0)
        return negative(-errno);
    *out = (struct http_address){ take_fd(&fd), .local = true, .is_unix = true };
    snprintf(out->url, sizeof(out->url), "unix:%s", address.sun_path);
    return 0;
}

static int bind_tcp(const struct addrinfo *place, bool secure, struct http_address *out)
{
    union socket_address bound;
    socklen_t size = sizeof(bound);
    auto_close int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, place->ai_addr, place->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &bound.any, &size) < 0)
        return negative(-errno);
    struct endpoint endpoint = endpoint_from_socket(&bound.any);
    bool loopback = address_equal(&endpoint.address, &LOOPBACK_IPV6) ||
                    address_within(&endpoint.address, &LOOPBACK_IPV4, IPV4_PREFIX + 8);
    *out = (struct http_address){ take_fd(&fd), .local = loopback };
    snprintf(out->url, sizeof(out->url), "http%s://%s", secure ? "s" : "",
             endpoint_format(&endpoint).text);
    return 0;
}

static int resolve(const char *text, struct addrinfo **out, struct cloche_error *err)
{
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    bool bracketed = *text == '[' && colon && colon[-1] == ']';
    char host[256];
    uint64_t number = 0;
    if (text_to_u64(port, UINT16_MAX, &number) < 0 || strchr(text, '/') ||
        text_format(host, sizeof(host), "%.*s", colon ? (int)(colon - text) - 2 * bracketed : 0,
                    text + bracketed) < 0)
        return error_invalid(err, "listen",
                             "--listen: '%s' is not understood; give HOST:PORT or unix:PATH", text);
    bool usual = !*host || text_equal(host, "localhost");
    int r = getaddrinfo(usual ? "127.0.0.1" : host, port,
                        &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, out);
    return r == 0 ? 0 : error_invalid(err, "listen", "--listen: '%s': %s", host, gai_strerror(r));
}

int http_bind(const char *text, bool secure, struct http_address *out, struct cloche_error *err)
{
    const char *path = text_after(text, "unix:");
    struct addrinfo *places = NULL;
    if (!path && resolve(text, &places, err) < 0)
        return negative(err->code);
    int r = path ? bind_unix(path, out) : bind_tcp(places, secure, out);
    if (places)
        freeaddrinfo(places);
    if (r < 0)
        error_set(err, r, "cannot listen on %s", text);
    return r == -EADDRINUSE ? error_advise(err, "stop what has it, or choose another with --listen")
                            : r;
}
