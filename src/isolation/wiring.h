/* The inside of a sandbox's network. It has no link to the host: every address is routed locally,
 * and one rule hands TCP and UDP to sockets that the gateway serves. */
#pragma once

#include <pthread.h>

#include "base/error.h"

enum { SOCKET_TCP4, SOCKET_UDP4, SOCKET_TCP6, SOCKET_UDP6, SOCKET_RESOLVER, SOCKET_COUNT };

struct wiring {
    int fds[SOCKET_COUNT]; /* -1 for those that it lacks */
    int namespace_fd;
    bool outward;
    bool ipv6;
    bool working;
    pthread_t thread;
    struct cloche_error error;
};

void wiring_init(struct wiring *wiring);
/* Does it in a thread, beside the building of the mounts; that also spares this one the change of
 * namespace. Without outward, only lookups are taken, to be refused. Either may follow the other.
 */
void wiring_begin(struct wiring *wiring, int namespace_fd, bool outward);
/* After a failure the sandbox has loopback only. */
MUST_CHECK int wiring_finish(struct wiring *wiring, struct cloche_error *err);
void wiring_close(struct wiring *wiring);
