/* Killing a whole tree of processes from its subreaper. The processes are hostile. */
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "init/init.h"

#define MAX_LIST_BYTES (64 * MIB)

int children_each(void (*visit)(pid_t child, void *context), void *context)
{
    auto_buffer struct buffer list = { 0 };
    int r = file_read(AT_FDCWD, "/proc/thread-self/children", MAX_LIST_BYTES, &list);
    char *rest = r < 0 ? NULL : buffer_text(&list);
    if (!rest)
        return r < 0 ? r : -ENOMEM;
    for (char *word = NULL; (word = strsep(&rest, " "));) {
        uint64_t pid = 0;
        if (text_to_u64(word, INT32_MAX, &pid) == 0)
            visit((pid_t)pid, context);
    }
    return 0;
}

struct pass {
    bool (*spare)(pid_t child, void *context);
    void *context;
    size_t seen;
    size_t alive;
};

static void kill_child(pid_t child, void *context)
{
    struct pass *pass = context;
    if (pass->spare && pass->spare(child, pass->context))
        return;
    pass->seen++;
    siginfo_t info = { 0 };
    if (waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == 0) {
        pass->alive++;
        kill(child, SIGKILL);
    }
}

/* The dead are left unreaped so that they keep their places under the process limit: a fork bomb
 * cannot grow back into them. */
int children_kill(bool (*spare)(pid_t child, void *context), void *context)
{
    struct backoff backoff = { .deadline = NO_DEADLINE };
    /* A child that died after it was listed may have left orphans. So it takes a pass that finds
     * all dead, and then one that finds no more. */
    bool all_were_dead = false;
    for (size_t seen = SIZE_MAX;;) {
        struct pass pass = { .spare = spare, .context = context };
        int r = children_each(kill_child, &pass);
        if (r < 0 || (all_were_dead && pass.alive == 0 && pass.seen == seen))
            return r;
        if (pass.seen != seen)
            backoff.pause_us = 0;
        seen = pass.seen;
        all_were_dead = pass.alive == 0;
        if (pass.alive > 0)
            backoff_pause(&backoff);
    }
}
