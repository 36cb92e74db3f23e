/* Wakes whoever waits for a change in the store, in any process or on any node. */
#pragma once

#include <sys/queue.h>

#include "manager/manager.h"

/* Its descriptor becomes readable when a record may have changed. Starts zeroed. */
struct listener {
    struct manager *manager;
    int fd;
    LIST_ENTRY(listener) link;
};

/* The start of a stream that has more to give only after the bell has rung. */
struct bell_stream {
    struct stream stream;
    struct listener listener;
};

void bell_ring(const struct manager *manager);
MUST_CHECK int bell_listen(struct manager *manager, struct listener *listener,
                           struct cloche_error *err);
void bell_reset(const struct listener *listener);
/* Returns 0 when it is time to look again, which is at least once a second. */
MUST_CHECK int bell_await(const struct listener *listener, int cancel_fd, int64_t deadline);
struct pollfd bell_readiness(struct stream *stream, bool writing);
void bell_leave(struct listener *listener);
