/* The event loop of a keeper or a gateway. */
#include "loop/loop.h"

#include "base/clock.h"

int loop_open(struct loop *loop)
{
    LIST_INIT(&loop->timers);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return loop->epoll_fd < 0 ? -errno : 0;
}

void loop_watch(struct loop *loop, struct watch *watch, int fd, uint32_t events)
{
    if (events == watch->events)
        return;
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    watch->events = events;
    /* A keeper that cannot see an event cannot enforce anything; its sandbox dies with it. */
    if (epoll_ctl(loop->epoll_fd, change, fd, &(struct epoll_event){ events, { .ptr = watch } }) <
        0)
        _exit(EXIT_FAILURE);
}

void loop_set_timer(struct loop *loop, struct timer *timer, int64_t deadline)
{
    if (timer->deadline)
        LIST_REMOVE(timer, link);
    timer->deadline = deadline == NO_DEADLINE ? 0 : deadline;
    if (timer->deadline)
        LIST_INSERT_HEAD(&loop->timers, timer, link);
}

void loop_run_once(struct loop *loop)
{
    struct timer *first = NULL;
    struct timer *timer = NULL;
    LIST_FOREACH(timer, &loop->timers, link)
        if (!first || timer->deadline < first->deadline)
            first = timer;
    int timeout = deadline_left_ms(first ? first->deadline : NO_DEADLINE);
    if (first && timeout == 0) {
        loop_set_timer(loop, first, NO_DEADLINE);
        first->fire(first);
        return;
    }
    struct epoll_event event;
    if (epoll_wait(loop->epoll_fd, &event, 1, timeout) == 1) {
        struct watch *watch = event.data.ptr;
        watch->ready(watch, event.events);
    }
}
