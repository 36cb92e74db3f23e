/* cloche-keeper: builds one sandbox, serves it until it ends, and leaves nothing of it behind.
 * Trusts the library that starts it. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "model/home.h"

enum { SHORT_ID_LENGTH = 12, CREATOR_EXIT_MS = 20 };

static void prepare_process(void)
{
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Held back until they can be handled: dying half way would leave things behind. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    for (int fd = KEEPER_FD_LAUNCHER; fd < KEEPER_FD_COUNT; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static int find_init(char path[PATH_MAX], struct cloche_error *err)
{
    if (!realpath("/proc/self/exe", path))
        return error_errno(err, "find cloche-keeper's own folder");
    size_t folder = (size_t)(path_last(path) - path);
    int r = text_format(path + folder, PATH_MAX - folder, "cloche-init");
    return r < 0 ? error_set(err, r, "find cloche-init") : 0;
}

struct start {
    struct isolation_request request;
    struct keeper *keeper;
    struct channel *launcher;
};

/* Only once the record is written: that is how anybody would find the folder again. */
static int make_folder(struct isolation_request *request, struct cloche_error *err)
{
    struct start *start = CONTAINER_OF(request, struct start, request);
    struct keeper *keeper = start->keeper;
    struct frame recorded;
    int r = channel_wait_receive(start->launcher, &recorded, KEEPER_FD_CREATOR, NO_DEADLINE);
    if (r == 0)
        r = dir_make(keeper->sandboxes_fd, keeper->id, 0700);
    if (r == 0)
        r = request->folder_fd = keeper->folder_fd = dir_open(keeper->sandboxes_fd, keeper->id);
    if (r >= 0)
        r = or_errno(fchdir(keeper->folder_fd));
    return r < 0 ? error_set(err, r, "make the sandbox's folder in %s", request->home) : 0;
}

static int launch(struct keeper *keeper, const char *home, struct channel *launcher,
                  json_t *warnings, struct cloche_error *err)
{
    int r = spec_read(get_member(keeper->launch, "spec"), &keeper->spec, err);
    if (r < 0)
        return r;
    keeper->image = get_member(keeper->launch, "image");
    keeper->remove_at_end = keeper->spec.ephemeral || get_flag(keeper->launch, "first");
    const char *hostname = get_text(keeper->spec.json, "hostname");
    snprintf(keeper->hostname, hostname ? sizeof(keeper->hostname) : SHORT_ID_LENGTH + 1, "%s",
             hostname ? hostname : keeper->id);
    char init_path[PATH_MAX];
    if (find_init(init_path, err) < 0)
        return negative(err->code);
    struct start start = { .keeper = keeper, .launcher = launcher };
    start.request = (struct isolation_request){
        .id = keeper->id,
        .home = home,
        .init_path = init_path,
        .hostname = keeper->hostname,
        .spec = &keeper->spec,
        .image = keeper->image,
        .make_folder = make_folder,
    };
    r = loop_open(&keeper->loop);
    if (r < 0)
        return error_set(err, r, "make the keeper's event loop");
    if (isolation_start(&keeper->isolation, &start.request, warnings, err) < 0 ||
        clients_listen(keeper, err) < 0 || lifecycle_begin(keeper, true, err) < 0 ||
        isolation_await_init(&keeper->isolation, KEEPER_FD_CREATOR, err) < 0)
        return negative(err->code);
    keeper->remove_at_end = keeper->spec.ephemeral;
    return 0;
}

static int tear_down(struct keeper *keeper, struct cloche_error *err)
{
    BEST_EFFORT(chdir("/"));
    isolation_close(&keeper->isolation);
    close_fd(&keeper->folder_fd);
    return isolation_destroy(keeper->sandboxes_fd, keeper->id, keeper->remove_at_end, err);
}

static void answer(struct channel *launcher, const json_t *reply, const struct cloche_error *error)
{
    if ((reply ? rpc_send_json(launcher, RPC_REPLY, reply) : rpc_send_error(launcher, error)) == 0)
        BEST_EFFORT(channel_wait_flush(launcher, -1, NO_DEADLINE));
    channel_close(launcher);
}

static void begin_serving(struct keeper *keeper, struct channel *launcher, json_t *warnings)
{
    auto_json json_t *reply =
        json_pack("{s:O,s:o}", "status", keeper->status, "warnings", warnings);
    const json_t *command = get_member(keeper->launch, "command");
    struct client *client = reply ? client_take(keeper, launcher) : NULL;
    if (!client) {
        lifecycle_stop(keeper, CAUSE_KILLED, NULL, 0);
    } else if (!command) {
        client_reply(client, reply);
    } else {
        BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, reply));
        request_dispatch(client, "exec", command);
        client_rewatch(client);
        keeper->only_command = client->command;
        if (!client->command)
            lifecycle_stop(keeper, CAUSE_FINISHED, NULL, 0);
    }
}

static int keep(struct keeper *keeper, const char *home, struct channel *launcher)
{
    struct cloche_error error;
    struct cloche_error ignored; /* what cannot be removed now is tried again by a later call */
    json_t *warnings = json_array();
    if (launch(keeper, home, launcher, warnings, &error) < 0) {
        BEST_EFFORT(tear_down(keeper, &ignored));
        answer(launcher, NULL, &error);
        return EXIT_FAILURE;
    }
    begin_serving(keeper, launcher, warnings);
    footprint_trim_soon(keeper);
    while (state_is_live(keeper->state))
        loop_run_once(&keeper->loop);
    /* Somebody is waiting for the creator to exit, and nobody for what follows. */
    if (keeper->brief_creator && keeper->cause == CAUSE_FINISHED)
        BEST_EFFORT(fd_wait(KEEPER_FD_CREATOR, POLLIN, -1, deadline_after(CREATOR_EXIT_MS)));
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

    struct keeper keeper = {
        .brief_creator = brief, .folder_fd = -1, .listen_fd = -1, .signal_fd = -1
    };
    isolation_init(&keeper.isolation);
    LIST_INIT(&keeper.clients);
    TAILQ_INIT(&keeper.commands);
    struct channel launcher = channel_take(KEEPER_FD_LAUNCHER, RPC_MAX_BYTES);
    struct frame frame;
    struct cloche_error error;
    json_t *request = NULL;
    if (channel_wait_receive(&launcher, &frame, KEEPER_FD_CREATOR, NO_DEADLINE) < 0 ||
        rpc_read_json(&frame, &request, &error) < 0)
        return EXIT_FAILURE;
    _exit(serve(&keeper, &launcher, request));
}
