/* From the launcher's request to a sandbox that takes requests. Trusts the launcher. */
#include <limits.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "keeper/command.h"

enum { SHORT_ID_LENGTH = 12, DORMANT_PATIENCE_MS = 2000, MAX_FILE_CLOCK_LAG_MS = 50 };
enum { GUEST_START_TIMEOUT_MS = 60000 };

struct start {
    struct isolation_request request;
    struct keeper *keeper;
    struct channel *launcher;
};

int sibling_find(const char *name, char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    if (length < 0)
        return -errno;
    path[length] = '\0';
    size_t folder = (size_t)(path_last(path) - path);
    return text_format(path + folder, PATH_MAX - folder, "%s", name);
}

/* Only once the record is written: that is how anybody would find the folder again. */
static int make_folder(struct isolation_request *request, struct cloche_error *err)
{
    struct start *start = CONTAINER_OF(request, struct start, request);
    struct keeper *keeper = start->keeper;
    struct frame recorded;
    int r = channel_wait_receive(start->launcher, &recorded, -1, NO_DEADLINE);
    if (r == 0)
        r = dir_make(keeper->sandboxes_fd, keeper->id, 0700);
    if (r == 0)
        r = request->folder_fd = keeper->folder_fd = dir_open(keeper->sandboxes_fd, keeper->id);
    if (r >= 0)
        r = or_errno(fchdir(keeper->folder_fd));
    return r < 0 ? error_set(err, r, "make the sandbox's folder in %s", request->home)
                 : secrets_prepare(keeper, err);
}

/* Files are stamped by a clock that lags by up to a tick. Once it has caught up, no change that the
 * sandbox could have missed looks older than the workspace. */
static void await_file_clock(int64_t wall_ms)
{
    struct timespec now;
    while (clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0) {
        int64_t lag_ms = wall_ms - (now.tv_sec * 1000 + now.tv_nsec / 1000000);
        if (lag_ms <= 0 || lag_ms > MAX_FILE_CLOCK_LAG_MS)
            return;
        usleep(200);
    }
}

/* It is started first, so that the spec's commands run in the caller's working directory. */
static int reach_machine(struct start *start, int cancel_fd, struct cloche_error *err)
{
    struct keeper *keeper = start->keeper;
    if (stand_in_start_shell(keeper, err) < 0 || make_folder(&start->request, err) < 0 ||
        clients_listen(keeper, err) < 0 || lifecycle_begin(keeper, err) < 0)
        return negative(err->code);
    return stand_in_reach_machine(keeper, cancel_fd, err);
}

static int build(struct keeper *keeper, const char *home, struct channel *launcher,
                 json_t *warnings, struct cloche_error *err)
{
    const char *hostname = get_text(keeper->spec.json, "hostname");
    snprintf(keeper->hostname, hostname ? sizeof(keeper->hostname) : SHORT_ID_LENGTH + 1, "%s",
             hostname ? hostname : keeper->id);
    char init_path[PATH_MAX];
    bool machine = keeper->kind == KIND_VM;
    const char *program = machine ? "cloche-vm" : "cloche-init";
    if (machine && machine_prepare(keeper, warnings, err) < 0)
        return negative(err->code);
    struct start start = { .keeper = keeper, .launcher = launcher };
    start.request = (struct isolation_request){
        .id = keeper->id,
        .home = home,
        .init_path = init_path,
        .hostname = keeper->hostname,
        .spec = machine ? &keeper->machine.room : &keeper->spec,
        .machine = machine,
        .kvm = keeper->machine.shape.kvm,
        .image = keeper->image,
        .rollbacks = get_integer(keeper->launch, "rollbacks", 0),
        .first = get_flag(keeper->launch, "first"),
        .fleeting = keeper->spec.ephemeral || keeper->provisional,
        .dormant = keeper->dormant,
        .make_folder = make_folder,
        .authority = &keeper->network.authority,
    };
    int r = loop_open(&keeper->loop);
    if (r < 0)
        return error_set(err, r, "make the keeper's event loop");
    r = sibling_find(program, init_path);
    if (r < 0)
        return error_set(err, r, "find %s", program);
    int cancel_fd = get_flag(keeper->launch, "unattended") ? -1 : KEEPER_FD_CREATOR;
    if (keeper->kind == KIND_SHELL)
        return reach_machine(&start, cancel_fd, err);
    /* A guest has its limits even where the host has no cgroup. */
    auto_json json_t *unsaid = machine ? json_array() : NULL;
    if (isolation_start(&keeper->isolation, &start.request, machine ? unsaid : warnings, err) < 0 ||
        clients_listen(keeper, err) < 0 || lifecycle_begin(keeper, err) < 0 ||
        isolation_await_init(&keeper->isolation, cancel_fd, err) < 0 ||
        (!keeper->dormant && network_begin(keeper, warnings, err) < 0) ||
        (machine && machine_boot(keeper, cancel_fd, err) < 0))
        return negative(err->code);
    if (keeper->spec.workspace)
        await_file_clock(get_integer(keeper->launch, "workspace_ms", 0));
    return 0;
}

struct patience {
    struct timer timer;
    struct keeper *keeper;
};

static void on_no_start(struct timer *timer)
{
    lifecycle_stop(CONTAINER_OF(timer, struct patience, timer)->keeper, CAUSE_UNRESPONSIVE, NULL,
                   0);
}

/* The launcher hears how the main process fared, so that it can say if it did not start. */
static int start_main(struct keeper *keeper, struct cloche_error *err)
{
    const json_t *main = get_member(keeper->spec.json, "main");
    struct command *command = NULL;
    /* Restored memory has it still, or has seen it end. */
    const json_t *saved = get_member(keeper->machine.memory, "spec");
    bool wanted = main && !keeper->dormant && !get_member(keeper->launch, "command") &&
                  !json_equal(main, get_member(saved, "main"));
    int r = wanted ? command_start(keeper, main, true, &command, err) : 0;
    if (r < 0)
        return error_wrap(err, r, "the main process");
    /* A guest that comes from a snapshot has run hostile code already. */
    struct patience patience = { { on_no_start }, keeper };
    loop_set_timer(&keeper->loop, &patience.timer,
                   deadline_after(keeper->kind == KIND_VM ? GUEST_START_TIMEOUT_MS : 0));
    while (commands_are_starting(keeper))
        loop_run_once(&keeper->loop);
    loop_set_timer(&keeper->loop, &patience.timer, NO_DEADLINE);
    return 0;
}

static void answer(struct client *client, json_t *warnings)
{
    struct keeper *keeper = client->keeper;
    auto_json json_t *reply =
        json_pack("{s:O,s:O}", "status", keeper->status, "warnings", warnings);
    json_t *command = get_member(keeper->launch, "command");
    if (!command) {
        client_reply(client, reply);
        return;
    }
    BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, reply));
    set_member(command, "main", json_boolean(get_member(keeper->spec.json, "main")));
    request_dispatch(client, "exec", command);
    client_rewatch(client);
    keeper->only_command = client->command;
    if (!client->command)
        lifecycle_stop(keeper, CAUSE_FINISHED, NULL, 0);
}

int launch_sandbox(struct keeper *keeper, const char *home, struct channel *launcher,
                   struct cloche_error *err)
{
    auto_json json_t *warnings = json_array();
    keeper->image = get_member(keeper->launch, "image");
    keeper->dormant = get_flag(keeper->launch, "dormant");
    const char *provider = get_text(get_member(keeper->launch, "spec"), "provider");
    keeper->rented = text_equal(provider, "opensandbox");
    /* A stopped virtual machine's files are those of a native sandbox. */
    keeper->kind = text_equal(provider, "shell") || keeper->rented  ? KIND_SHELL
                   : text_equal(provider, "vm") && !keeper->dormant ? KIND_VM
                                                                    : KIND_NATIVE;
    keeper->auto_resume = get_flag(get_member(keeper->launch, "spec"), "auto_resume");
    keeper->provisional = get_flag(keeper->launch, "provisional");
    keeper->space.reserve_bytes = (uint64_t)get_integer(keeper->launch, "reserve_bytes", 0);
    keeper->remove_at_end = get_flag(keeper->launch, "first");
    if (spec_read(get_member(keeper->launch, "spec"), &keeper->spec, err) < 0 ||
        build(keeper, home, launcher, warnings, err) < 0)
        return negative(err->code);

    log_open(keeper);
    auto_json json_t *patience = json_pack("{s:i}", "idle_ms", DORMANT_PATIENCE_MS);
    deadlines_set(keeper, keeper->dormant ? patience : keeper->spec.json);
    if (keeper->deadlines.on_expiry == EXPIRY_PAUSE && !keeper->rented &&
        cgroup_check_freezer(&keeper->isolation.cgroup, err) < 0)
        return negative(error_blame(err, "on_expiry"));
    log_say(keeper, LEVEL_INFO, "started");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        log_say(keeper, LEVEL_WARN, "%s", json_string_value(json_array_get(warnings, i)));
    /* A creator that does not wait may be gone already. */
    if (get_flag(keeper->launch, "unattended"))
        loop_watch(&keeper->loop, &keeper->creator_watch, KEEPER_FD_CREATOR, 0);
    int r = start_main(keeper, err);
    struct client *client = r < 0 ? NULL : client_take(keeper, launcher);
    if (!client)
        return r < 0 ? r : error_oom(err);

    keeper->remove_at_end = keeper->spec.ephemeral && !keeper->dormant;
    if ((get_flag(keeper->launch, "detached") || keeper->dormant) && state_is_live(keeper->state))
        lifecycle_detach(keeper);
    answer(client, warnings);
    return 0;
}
