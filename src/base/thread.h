/* Starting a thread that takes none of the process's signals. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "base/cleanup.h"

/* With out NULL, nobody joins it. */
MUST_CHECK static inline int thread_start(pthread_t *out, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = pthread_create(out ? out : &thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (r == 0 && !out)
        pthread_detach(thread);
    return -r;
}
