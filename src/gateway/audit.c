/* Telling the keeper what has happened. Lines go at once, unless they come very fast. */
#include <stdarg.h>
#include <stdio.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/gateway.h"

enum { MAX_LINE_BYTES = 2048, PROMPT_LINES_PER_SECOND = 200, BATCH_MS = 20 };

struct audit {
    pthread_mutex_t lock;
    struct watch watch;
    int timer_fd;
    int64_t second;
    unsigned lines; /* in that second */
    size_t size;
    char batch[MAX_EVENT_BYTES];
};

static void say(const char *message, size_t size)
{
    while (send(GATEWAY_FD_CONTROL, message, size, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

static void flush(struct audit *self)
{
    if (self->size > 1)
        say(self->batch, self->size);
    self->size = 1;
}

void audit_flush(struct audit *self)
{
    pthread_mutex_lock(&self->lock);
    flush(self);
    pthread_mutex_unlock(&self->lock);
}

static void on_timer(struct watch *watch, uint32_t events)
{
    (void)events;
    struct audit *self = CONTAINER_OF(watch, struct audit, watch);
    BEST_EFFORT(read_some(self->timer_fd, &(uint64_t){ 0 }, sizeof(uint64_t)));
    audit_flush(self);
}

struct audit *audit_new(struct loop *loop)
{
    auto_close int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    struct audit *self = fd < 0 ? NULL : calloc(1, sizeof(*self));
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    self->watch.ready = on_timer;
    self->timer_fd = take_fd(&fd);
    self->batch[self->size++] = EVENT_LOG;
    loop_watch(loop, &self->watch, self->timer_fd, EPOLLIN);
    return self;
}

void audit_tell(struct audit *self, enum gateway_event event, const char *format, ...)
{
    char message[MAX_LINE_BYTES] = { (char)event };
    va_list args;
    va_start(args, format);
    int length = vsnprintf(message + 1, sizeof(message) - 1, format, args);
    va_end(args);
    audit_flush(self);
    say(message, LESSER((size_t)GREATER(length, 0) + 1, sizeof(message) - 1));
}

void audit_log(struct audit *self, const char *format, ...)
{
    pthread_mutex_lock(&self->lock);
    if (sizeof(self->batch) - self->size < MAX_LINE_BYTES)
        flush(self);
    bool first = self->size == 1;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(self->batch + self->size, MAX_LINE_BYTES, format, args);
    va_end(args);
    self->size += (size_t)LESSER(GREATER(length, 0), MAX_LINE_BYTES - 1);
    self->batch[self->size++] = '\n';
    int64_t second = clock_now_ms() / 1000;
    self->lines = second == self->second ? self->lines + 1 : 0;
    self->second = second;
    if (self->lines < PROMPT_LINES_PER_SECOND)
        flush(self);
    else if (first)
        timerfd_settime(self->timer_fd, 0,
                        &(struct itimerspec){ .it_value.tv_nsec = BATCH_MS * 1000000L }, NULL);
    pthread_mutex_unlock(&self->lock);
}

void audit_port_use(struct gateway *gateway, bool from_outside)
{
    int64_t now_ms = clock_now_ms();
    gateway->counters->port_used_ms = now_ms;
    if (!from_outside || now_ms - gateway->knocked_ms < BATCH_MS)
        return;
    gateway->knocked_ms = now_ms;
    audit_tell(gateway->audit, EVENT_KNOCK, "%s", "");
}
