/* Work that waits. A task has a stack of its own, and runs until it waits, so nothing needs a lock.
 * After each event every task looks again at what it is waiting for. */
#pragma once

#include <ucontext.h>

#include "base/error.h"
#include "loop/loop.h"

struct task {
    struct pilot *pilot;
    void *data;
    struct cloche_error err;

    /* Any wait fails once one of these no longer holds. */
    bool cancelled;
    int64_t deadline;
    int64_t epoch;           /* of the browser, or 0 */
    struct session *session; /* is open */
    bool needs_control;      /* of the session, for viewer or with NULL for the agent */
    const char *viewer;
    struct tab *tab; /* is open, has not crashed and, unless bears_dialog, shows no dialog */
    bool bears_dialog;
    bool must_finish; /* for now, only epoch and deadline count */

    void (*run)(struct task *task);
    int64_t serial;
    bool finished;
    ucontext_t context;
    void *stack;
    struct timer timer;
    TAILQ_ENTRY(task) entry;
};

/* The start of something that is gone, but that a task may still point to. */
struct remains {
    int64_t serial;
    SLIST_ENTRY(remains) entry;
};

struct tasks {
    TAILQ_HEAD(, task) all; /* the oldest first */
    SLIST_HEAD(, remains) remains;
    ucontext_t scheduler;
    bool stirred;
};

/* It first runs after the caller has returned or waits. NULL for lack of memory. */
struct task *task_spawn(struct pilot *pilot, void (*run)(struct task *task), void *data);
/* Runs the tasks until all of them wait. */
void tasks_run(struct pilot *pilot);
/* Frees the block that starts with remains, once every task that exists now has ended. */
void tasks_retire(struct pilot *pilot, struct remains *remains);

/* Fails if the task has lost something that it relies on. */
MUST_CHECK int task_check(struct task *task);
MUST_CHECK int task_yield(struct task *task, int64_t patience);
int task_proceed(struct task *task, int result);

/* Waits for condition. At the time patience, gives -ETIME and describes no error. */
#define task_until(task, condition, patience)                                     \
    ({                                                                            \
        int64_t patience_ = (patience);                                           \
        int waited_ = 0;                                                          \
        while (waited_ == 0 && (waited_ = task_check(task)) == 0 && !(condition)) \
            waited_ = task_yield(task, patience_);                                \
        task_proceed(task, waited_);                                              \
    })

/* For a wait whose patience may well run out. */
static inline int patiently(int result)
{
    return result == -ETIME ? 0 : result;
}

#define task_fail(task, type, ...) error_typed(&(task)->err, -EIO, type, __VA_ARGS__)
#define task_invalid(task, ...) error_say(&(task)->err, -EINVAL, __VA_ARGS__)
#define task_oom(task) task_fail(task, "internal", "the computer is out of memory")
