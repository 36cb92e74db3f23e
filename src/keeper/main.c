/* cloche-keeper: builds one sandbox, serves it until it ends, and leaves nothing of it behind.
 * Trusts the library that starts it. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/rlimits.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "model/home.h"

enum { CREATOR_EXIT_MS = 20 };

static void prepare_process(void)
{
    umask(022);
    /* Chunks of output come and go quickly, and should not each be mapped afresh. */
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Held back until they can be handled: dying half way would leave things behind. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    rlimit_raise_open_files();
    for (int fd = KEEPER_FD_LAUNCHER; fd < KEEPER_FD_COUNT; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static int tear_down(struct keeper *keeper, struct cloche_error *err)
{
    BEST_EFFORT(chdir("/"));
    network_end(keeper);
    isolation_close(&keeper->isolation);
    journal_close(&keeper->log);
    journal_close(&keeper->history);
    close_fd(&keeper->folder_fd);
    /* The folder stays for as long as it is needed to try that again. */
    if (keeper->remove_at_end && rental_end(keeper, err) < 0)
        return negative(err->code);
    return isolation_destroy(keeper->sandboxes_fd, keeper->id, keeper->remove_at_end, err);
}

static void answer(struct channel *launcher, const json_t *reply, const struct cloche_error *error)
{
    if ((reply ? rpc_send_json(launcher, RPC_REPLY, reply) : rpc_send_error(launcher, error)) == 0)
        BEST_EFFORT(channel_wait_flush(launcher, -1, NO_DEADLINE));
    channel_close(launcher);
}

/* A launcher that did not wait learns of it from the record. */
static void publish_failure(struct keeper *keeper, const struct cloche_error *error)
{
    json_decref(keeper->status);
    keeper->status =
        json_pack("{s:s,s:s,s:s,s:o}", "state", state_names[STATE_FAILED], "reason", "start_failed",
                  "message", error->message, "stopped_at", time_to_json(clock_wall_ms()));
    status_publish(keeper);
}

static int keep(struct keeper *keeper, const char *home, struct channel *launcher)
{
    struct cloche_error error;
    struct cloche_error ignored; /* what cannot be removed now is tried again by a later call */
    if (launch_sandbox(keeper, home, launcher, &error) < 0) {
        BEST_EFFORT(tear_down(keeper, &ignored));
        if (get_flag(keeper->launch, "unattended"))
            publish_failure(keeper, &error);
        answer(launcher, NULL, &error);
        return EXIT_FAILURE;
    }
    footprint_trim_soon(keeper);
    while (state_is_live(keeper->state))
        loop_run_once(&keeper->loop);
    /* Somebody is waiting for the creator to exit, and nobody for what follows. */
    if (keeper->brief_creator && keeper->cause == CAUSE_FINISHED)
        BEST_EFFORT(fd_wait(KEEPER_FD_CREATOR, POLLIN, -1, deadline_after(CREATOR_EXIT_MS)));
    /* Its overlays were volatile, so their unmounting will not do this. */
    if (keeper->provisional && !keeper->remove_at_end)
        syncfs(keeper->folder_fd);
    BEST_EFFORT(tear_down(keeper, &ignored));
    close(KEEPER_FD_LOCK);
    /* A slow reader still gets all of its output. */
    while (!LIST_EMPTY(&keeper->clients))
        loop_run_once(&keeper->loop);
    return EXIT_SUCCESS;
}

static int serve(struct keeper *keeper, struct channel *launcher, const json_t *request)
{
    struct cloche_error error;
    keeper->launch = get_member(request, "args");
    keeper->id = get_text(keeper->launch, "id");
    auto_pool struct pool pool = { 0 };
    const char *home = pool_text(&pool, get_member(keeper->launch, "home"));
    if (!home || !keeper->id)
        return EXIT_FAILURE;
    snprintf(keeper->status_name, sizeof(keeper->status_name), "%s" STATUS_SUFFIX, keeper->id);
    auto_close int home_fd = dir_open(AT_FDCWD, home);
    int r = keeper->sandboxes_fd = home_fd < 0 ? home_fd : dir_open(home_fd, HOME_SANDBOXES);
    close_fd(&home_fd);
    if (r < 0) {
        error_set(&error, r, "open %s", home);
    } else if (text_equal(get_text(request, "verb"), "launch")) {
        return keep(keeper, home, launcher);
    } else {
        keeper->remove_at_end = get_flag(keeper->launch, "remove");
        r = tear_down(keeper, &error);
    }
    answer(launcher, r < 0 ? NULL : json_null(), &error);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int type = 0;
    if (getsockopt(KEEPER_FD_LAUNCHER, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) })) {
        fputs("cloche-keeper is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    prepare_process();
    /* A creator that lives on cannot wait for its keepers, so none is its child. */
    bool brief = argc > 2 && text_equal(argv[2], KEEPER_BRIEF);
    pid_t child = brief ? 0 : fork();
    if (child != 0)
        _exit(child < 0 ? EXIT_FAILURE : EXIT_SUCCESS);

    struct keeper keeper = { .brief_creator = brief,
                             .folder_fd = -1,
                             .listen_fd = -1,
                             .signal_fd = -1,
                             .space.answer_fd = -1 };
    keeper.log.fd = keeper.history.fd = keeper.log.dir_fd = -1;
    keeper.status = json_object();
    isolation_init(&keeper.isolation);
    network_init(&keeper.network);
    LIST_INIT(&keeper.clients);
    TAILQ_INIT(&keeper.commands);
    struct channel launcher = channel_take(KEEPER_FD_LAUNCHER, RPC_MAX_BYTES);
    struct frame frame;
    struct cloche_error error;
    json_t *request = NULL;
    if (channel_wait_receive(&launcher, &frame, -1, NO_DEADLINE) < 0 ||
        rpc_read_json(&frame, &request, &error) < 0)
        return EXIT_FAILURE;
    _exit(serve(&keeper, &launcher, request));
}
