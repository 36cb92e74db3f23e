/* Tasks, and the reasons for which they stop waiting. */
#include <sys/mman.h>

#include "pilot/pilot.h"

/* Only the pages that are touched cost anything. jansson recurses through 2,048 levels. */
#define STACK_BYTES (2 * MIB)
#define GUARD_BYTES (64 * KIB)

/* makecontext() passes only ints. */
static void enter(unsigned high, unsigned low)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    struct task *task = (struct task *)(uintptr_t)((uint64_t)high << 32 | low);
    task->run(task);
    task->finished = true;
}

static void wake(struct timer *timer)
{
    (void)timer; /* every task runs after any event */
}

static void task_free(struct task *task)
{
    if (task->stack != MAP_FAILED)
        munmap(task->stack, STACK_BYTES);
    free(task);
}

static int make_context(struct task *task)
{
    task->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (task->stack == MAP_FAILED || mprotect(task->stack, GUARD_BYTES, PROT_NONE) < 0 ||
        getcontext(&task->context) < 0)
        return -ENOMEM;
    task->context.uc_stack = (stack_t){ .ss_sp = task->stack, .ss_size = STACK_BYTES };
    task->context.uc_link = &task->pilot->tasks.scheduler;
    uint64_t address = (uintptr_t)task;
    makecontext(&task->context, (void (*)(void))enter, 2, (unsigned)(address >> 32),
                (unsigned)address);
    return 0;
}

struct task *task_spawn(struct pilot *pilot, void (*run)(struct task *task), void *data)
{
    struct task *task = malloc(sizeof(*task));
    if (!task)
        return NULL;
    *task = (struct task){ .pilot = pilot,
                           .data = data,
                           .deadline = deadline_after(PILOT_DEFAULT_TIMEOUT_MS),
                           .run = run,
                           .serial = ++pilot->serial,
                           .timer.fire = wake };
    if (make_context(task) < 0) {
        task_free(task);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&pilot->tasks.all, task, entry);
    pilot->tasks.stirred = true;
    return task;
}

void tasks_retire(struct pilot *pilot, struct remains *remains)
{
    remains->serial = ++pilot->serial;
    SLIST_INSERT_HEAD(&pilot->tasks.remains, remains, entry);
}

static void free_remains(struct tasks *tasks)
{
    const struct task *oldest = TAILQ_FIRST(&tasks->all);
    for (struct remains **at = &SLIST_FIRST(&tasks->remains); *at;) {
        struct remains *remains = *at;
        if (oldest && oldest->serial < remains->serial) {
            at = &SLIST_NEXT(remains, entry);
        } else {
            *at = SLIST_NEXT(remains, entry);
            free(remains);
        }
    }
}

static void resume(struct tasks *tasks, struct task *task)
{
    swapcontext(&tasks->scheduler, &task->context);
}

void tasks_run(struct pilot *pilot)
{
    struct tasks *tasks = &pilot->tasks;
    do {
        tasks->stirred = false;
        for (struct task *task = TAILQ_FIRST(&tasks->all), *next = NULL; task; task = next) {
            resume(tasks, task);
            next = TAILQ_NEXT(task, entry);
            if (task->finished) {
                TAILQ_REMOVE(&tasks->all, task, entry);
                task_free(task);
                tasks->stirred = true;
            }
        }
    } while (tasks->stirred);
    free_remains(tasks);
}

static int check_session(struct task *task, const struct session *session)
{
    if (session->closed)
        return task_fail(task, "conflict", "the session was closed meanwhile");
    if (task->needs_control && *session->person && !text_equal(task->viewer, session->person))
        return task_fail(task, "person_in_control",
                         "a person has control of this session; wait until it is handed back");
    if (task->needs_control && !*session->person && task->viewer)
        return task_fail(task, "conflict", "the agent has control of this session; take it first");
    return 0;
}

static int check_tab(struct task *task, struct tab *tab)
{
    if (tab->closed)
        return task_fail(task, "tab_not_found", "tab %s was closed meanwhile", tab->id);
    if (tab->crashed) {
        tab->crash_told |= task->needs_control;
        return task_fail(task, "tab_crashed",
                         "tab %s has crashed, perhaps for lack of memory; the next call reloads it",
                         tab->id);
    }
    if (tab->dialog && !task->bears_dialog)
        return task_fail(task, "dialog_open",
                         "tab %s shows a dialog (%s); answer it first, with the action 'dialog'",
                         tab->id, get_text(tab->dialog, "type"));
    return 0;
}

int task_check(struct task *task)
{
    const struct browser *browser = &task->pilot->browser;
    if (task->cancelled && !task->must_finish)
        return error_say(&task->err, -ECANCELED, "the caller has left");
    int r = task->session && !task->must_finish ? check_session(task, task->session) : 0;
    if (r < 0)
        return r;
    if (task->epoch && (task->epoch != browser->epoch || browser->state == BROWSER_DOWN)) {
        if (task->session && task->needs_control)
            task->session->crash_untold = false;
        return task_fail(task, "browser_crashed",
                         "the browser has crashed and its tabs are lost; the next call starts it "
                         "again, with its sign-ins");
    }
    return task->tab && !task->must_finish ? check_tab(task, task->tab) : 0;
}

int task_yield(struct task *task, int64_t patience)
{
    int64_t now = clock_now_ms();
    if (now >= patience)
        return -ETIME;
    if (now >= task->deadline)
        return error_say(&task->err, -ETIMEDOUT, "%s",
                         !task->tab ? "the browser did not answer in time"
                         : task->tab->loading
                             ? "the page did not load in time; wait, or navigate elsewhere"
                             : "the page did not answer in time; if it hangs, close its tab");
    struct pilot *pilot = task->pilot;
    loop_set_timer(&pilot->loop, &task->timer, LESSER(patience, task->deadline));
    swapcontext(&task->context, &pilot->tasks.scheduler);
    loop_set_timer(&pilot->loop, &task->timer, NO_DEADLINE);
    return 0;
}

int task_proceed(struct task *task, int result)
{
    /* What it does next may be what another is waiting for. */
    task->pilot->tasks.stirred = true;
    return result;
}
