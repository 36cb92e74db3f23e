/* Threads for tasks that block. One that is done waits a while for the next. */
#include <time.h>

#include "gateway/gateway.h"

enum { IDLE_SECONDS = 5, STACK_BYTES = 512 << 10 };

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t more;
    STAILQ_HEAD(, task) tasks;
    size_t spare; /* threads that no queued task is counting on */
};

struct workers *workers_new(void)
{
    struct workers *self = malloc(sizeof(*self));
    if (self) {
        *self = (struct workers){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
        STAILQ_INIT(&self->tasks);
    }
    return self;
}

static struct task *next_task(struct workers *self)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    while (STAILQ_EMPTY(&self->tasks) &&
           pthread_cond_clockwait(&self->more, &self->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    struct task *task = STAILQ_FIRST(&self->tasks);
    if (task)
        STAILQ_REMOVE_HEAD(&self->tasks, link);
    return task;
}

static void *work(void *argument)
{
    struct workers *self = argument;
    pthread_mutex_lock(&self->lock);
    for (struct task *task = NULL; (task = next_task(self)); self->spare++) {
        pthread_mutex_unlock(&self->lock);
        task->run(task);
        pthread_mutex_lock(&self->lock);
    }
    self->spare--;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static int add_thread(struct workers *self)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int code = pthread_create(&thread, &attributes, work, self);
    pthread_attr_destroy(&attributes);
    self->spare += code == 0;
    return -code;
}

int workers_run(struct workers *self, struct task *task)
{
    pthread_mutex_lock(&self->lock);
    int r = self->spare > 0 ? 0 : add_thread(self);
    if (r == 0) {
        self->spare--;
        STAILQ_INSERT_TAIL(&self->tasks, task, link);
    }
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->more);
    return r;
}
