/* The event loop of a keeper or a gateway. It runs one callback for each wait, so a callback may
 * free any watch or timer, and it sleeps without a tick when nothing is due. */
#pragma once

#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/cleanup.h"

struct watch {
    void (*ready)(struct watch *watch, uint32_t events);
    uint32_t events; /* 0: not watched */
};

struct timer {
    void (*fire)(struct timer *timer);
    int64_t deadline; /* 0: not set */
    LIST_ENTRY(timer) link;
};

struct loop {
    int epoll_fd;
    LIST_HEAD(, timer) timers;
};

MUST_CHECK int loop_open(struct loop *loop);
/* Sets what fd is watched for; 0 stops watching, which must happen before fd is closed. */
void loop_watch(struct loop *loop, struct watch *watch, int fd, uint32_t events);
/* NO_DEADLINE clears the timer. */
void loop_set_timer(struct loop *loop, struct timer *timer, int64_t deadline);
void loop_run_once(struct loop *loop);
