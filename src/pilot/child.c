/* The pilot's two programs. The browser cannot do without either. */
#include "base/process.h"
#include "base/sys.h"
#include "pilot/pilot.h"

/* Nothing is inherited: the sandbox's variables are its shells' business. */
static char *const environment[] = {
    "PATH=/usr/local/bin:/usr/bin:/bin",
    "LANG=C.UTF-8",
    "HOME=" PILOT_HOME,
    "TMPDIR=" PILOT_HOME "/tmp",
    "XDG_RUNTIME_DIR=" PILOT_HOME "/tmp",
    "DISPLAY=" DISPLAY_NAME,
    "XAUTHORITY=" DISPLAY_AUTHORITY,
    "DBUS_SESSION_BUS_ADDRESS=disabled:",
    "DBUS_SYSTEM_BUS_ADDRESS=disabled:",
    NULL,
};

static void ended(struct watch *watch, uint32_t events)
{
    (void)events;
    struct child *child = CONTAINER_OF(watch, struct child, watch);
    browser_lost(child->pilot);
}

int child_launch(struct pilot *pilot, struct child *child, const char *const *argv, const int *fds,
                 size_t count, struct cloche_error *err)
{
    pid_t pid = 0;
    int r = process_spawn(argv, environment, fds, count, &pid);
    if (r < 0)
        return error_set(err, r, "start %s", argv[0]);
    *child = (struct child){ pilot, { ended }, pid, sys_pidfd_open(pid) };
    if (child->pidfd < 0) {
        r = error_errno(err, "watch %s", argv[0]);
        child_stop(child);
        return r;
    }
    loop_watch(&pilot->loop, &child->watch, child->pidfd, EPOLLIN);
    return 0;
}

int child_stop(struct child *child)
{
    if (!child->pid)
        return 0;
    loop_watch(&child->pilot->loop, &child->watch, child->pidfd, 0);
    close_fd(&child->pidfd);
    /* Until it is reaped, its id can be no other group's. */
    kill(-child->pid, SIGKILL);
    int status = sys_reap(child->pid);
    child->pid = 0;
    return status;
}
