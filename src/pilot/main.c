/* cloche-pilot. What it prints is logged, so it prints only why it cannot run. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "pilot/pilot.h"
#include "pilot/screen.h"

static void link_lost(struct cdp *cdp)
{
    browser_lost(CONTAINER_OF(cdp, struct pilot, cdp));
}

static int read_side(const char *text, int *out, struct cloche_error *err)
{
    uint64_t side = 0;
    if (text_to_u64(text, PILOT_MAX_SIDE, &side) < 0 || side < PILOT_MIN_SIDE)
        return error_say(err, -EINVAL, "the viewport's sides must be from %d to %d pixels",
                         PILOT_MIN_SIDE, PILOT_MAX_SIDE);
    *out = (int)side;
    return 0;
}

static int move_in(struct cloche_error *err)
{
    struct stat home;
    umask(077);
    if (chdir(PILOT_HOME) < 0 || stat(".", &home) < 0)
        return error_errno(err, "enter " PILOT_HOME);
    if (geteuid() == 0 || home.st_uid != geteuid() || (home.st_mode & 077))
        return error_say(err, -EPERM, PILOT_HOME " must be this user's alone, who may not be root");
    /* A core would hold the sign-ins. */
    int r = or_errno(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
    if (r == 0)
        r = dir_make(AT_FDCWD, PILOT_HOME "/tmp", 0700);
    if (r == 0)
        r = dir_make(AT_FDCWD, PILOT_DOWNLOADS, 0700);
    return r < 0 ? error_set(err, r, "furnish " PILOT_HOME) : display_reserve(err);
}

static int serve(const char *width, const char *height, struct cloche_error *err)
{
    struct pilot pilot = {
        .cdp = { .loop = &pilot.loop, .event = events_dispatch, .lost = link_lost, .fd = -1 },
        .browser.stderr_fd = -1,
    };
    TAILQ_INIT(&pilot.tasks.all);
    TAILQ_INIT(&pilot.tabs);
    TAILQ_INIT(&pilot.downloads);
    TAILQ_INIT(&pilot.ceremonies);
    int r = read_side(width, &pilot.width, err);
    if (r == 0)
        r = read_side(height, &pilot.height, err);
    if (r == 0)
        r = move_in(err);
    if (r == 0 && (r = loop_open(&pilot.loop)) < 0)
        return error_set(err, r, "make an event loop");
    if (r == 0)
        r = requests_listen(&pilot, err);
    if (r < 0)
        return r;
    for (;;) {
        loop_run_once(&pilot.loop);
        do {
            tasks_run(&pilot);
            screens_update(&pilot);
        } while (pilot.tasks.stirred);
    }
}

int main(int argc, char **argv)
{
    struct cloche_error err = { 0 };
    int r = 0;
    if (argc == 2 && text_equal(argv[1], "prepare"))
        r = pilot_prepare(&err);
    else if (argc == 4 && text_equal(argv[1], "serve"))
        r = serve(argv[2], argv[3], &err);
    else
        r = error_say(&err, -EINVAL, "cloche-pilot is started by cloche, not by hand");
    if (r < 0)
        fprintf(stderr, "%s\n", err.message);
    return r < 0;
}
