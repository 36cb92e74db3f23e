/* What the library may ask of a keeper. The arguments have been checked by the operations. */
#include <signal.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "keeper/command.h"
#include "wire/rights.h"

#define HANDLER(name) \
    static int name(struct client *client, const json_t *args, struct cloche_error *err)

static int reply(struct client *client, const json_t *value)
{
    client_reply(client, value);
    return 0;
}

HANDLER(exec)
{
    int r = command_start(client->keeper, args, get_flag(args, "main"), &client->command, err);
    if (r < 0)
        return r;
    client->role = CLIENT_STARTING;
    if (!client->command->detached)
        client->command->foreground = client;
    return 0;
}

static struct command *find_running(const struct client *client, const json_t *args,
                                    struct cloche_error *err)
{
    const char *id = get_text(args, "command");
    struct command *command = command_find(client->keeper, id);
    if (!command)
        error_typed(err, -ENOENT, "command_not_running",
                    "command '%s' is not running; 'cloche ps' lists them", id);
    return command;
}

HANDLER(attach)
{
    struct command *command = find_running(client, args, err);
    if (!command)
        return negative(err->code);
    uint64_t offset = (uint64_t)get_integer(args, "offset", 0);
    if (offset > command->output.end)
        return error_invalid(err, "offset",
                             "offset %llu is past the end of the output, which is at %llu",
                             (unsigned long long)offset, (unsigned long long)command->output.end);
    client->command = command;
    client->role = CLIENT_READING;
    client->offset =
        get_flag(args, "skip") ? GREATER(offset, output_start(&command->output)) : offset;
    BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, command->info));
    return 0;
}

HANDLER(list_commands)
{
    (void)args;
    auto_json json_t *list = commands_list(client->keeper);
    return list ? reply(client, list) : error_oom(err);
}

HANDLER(signal_command)
{
    struct command *command = find_running(client, args, err);
    if (!command)
        return negative(err->code);
    if (get_integer(args, "signal", 0) == SIGKILL && !get_flag(args, "process_only"))
        command_kill(command);
    else
        command_tell(command, GUEST_SIGNAL, (uint32_t)get_integer(args, "signal", 0),
                     get_flag(args, "process_only") ? TARGET_PROCESS : TARGET_GROUP);
    if (!command->killed)
        command_forgo_output(command);
    return reply(client, NULL);
}

HANDLER(resize)
{
    struct command *command = find_running(client, args, err);
    if (!command)
        return negative(err->code);
    if (!command->terminal)
        return error_invalid(err, "command", "the command has no terminal to resize");
    command_tell(command, GUEST_RESIZE, (uint32_t)get_integer(args, "rows", 0),
                 (uint32_t)get_integer(args, "columns", 0));
    return reply(client, NULL);
}

HANDLER(open_stdin)
{
    struct command *command = find_running(client, args, err);
    if (!command)
        return negative(err->code);
    if (command->input.fd < 0 || channel_is_backlogged(&command->input))
        return error_invalid(err, "command",
                             "the command's stdin is not open; start it with -i, or open_stdin");
    client_hand_over(client, command->input.fd);
    return reply(client, NULL);
}

HANDLER(end_main)
{
    (void)err;
    client->command = client->keeper->main_command;
    if (!client->command)
        return reply(client, NULL);
    client->role = CLIENT_AWAITING;
    command_terminate(client->command, get_integer(args, "grace_ms", 0));
    return 0;
}

static int hand_over_stream(struct client *client, enum guest_order order, struct cloche_error *err)
{
    auto_close int fd = stand_in_open(client->keeper, order, -1);
    if (fd < 0)
        return error_set(err, fd == -EPIPE ? -ESRCH : fd, "open a stream into the sandbox");
    client_hand_over(client, fd);
    client->role = CLIENT_HOLDING;
    return 0;
}

HANDLER(check_machine)
{
    (void)args;
    return hand_over_stream(client, ORDER_CHECK, err);
}

HANDLER(open_files)
{
    struct keeper *keeper = client->keeper;
    if (keeper->dormant && !get_flag(args, "reading"))
        return error_say(err, -ESRCH, "the sandbox is stopped");
    int r = hand_over_stream(client, ORDER_FILES, err);
    if (r < 0)
        return r;
    if (keeper->dormant)
        keeper->deadlines.idle_ms = 1;
    return 0;
}

/* When it will count as idle, unless it is used first. */
HANDLER(tell_idle)
{
    (void)args;
    (void)err;
    const struct keeper *keeper = client->keeper;
    int64_t deadline = keeper->deadlines.idle.deadline;
    int64_t left_ms = deadline ? deadline - clock_now_ms() : keeper->deadlines.idle_ms;
    return reply(client, keeper->state == STATE_RUNNING && keeper->deadlines.idle_ms
                             ? json_pack("{s:I}", "ends_ms", (json_int_t)clock_wall_ms() + left_ms)
                             : NULL);
}

HANDLER(await_log)
{
    (void)err;
    if (journal_end(&client->keeper->log) > (uint64_t)get_integer(args, "position", 0))
        return reply(client, NULL);
    client->role = CLIENT_FOLLOWING;
    return 0;
}

HANDLER(metrics)
{
    (void)args;
    return metrics_send(client, err);
}

HANDLER(list_samples)
{
    (void)args;
    auto_json json_t *list = samples_list(client->keeper);
    return list ? reply(client, list) : error_oom(err);
}

HANDLER(ping)
{
    (void)args;
    (void)err;
    return reply(client, client->keeper->status);
}

HANDLER(await_stop)
{
    (void)err;
    if (get_flag(args, "no_wait"))
        return reply(client, client->keeper->status);
    client->role = CLIENT_WAITING;
    return 0;
}

HANDLER(stop)
{
    struct keeper *keeper = client->keeper;
    enum cause cause = cause_find(get_text(args, "reason"));
    keeper->remove_at_end |=
        !keeper->dormant && (cause == CAUSE_REMOVED || cause == CAUSE_REPLACED);
    if (cause == CAUSE_ROLLED_BACK && keeper->state != STATE_STOPPING)
        keeper->remove_at_end = false;
    lifecycle_stop(keeper, cause, get_text(args, "by"), get_integer(args, "grace_ms", 0));
    return await_stop(client, args, err);
}

HANDLER(drain)
{
    lifecycle_drain(client->keeper, get_text(args, "by"), get_integer(args, "grace_ms", 0));
    return await_stop(client, args, err);
}

HANDLER(pause_sandbox)
{
    struct keeper *keeper = client->keeper;
    int r = lifecycle_pause(keeper, "paused", err);
    if (r == 0 && get_flag(args, "save")) {
        if (machine_shelve(keeper, err) < 0)
            r = error_advise(err, "it is paused, and still in RAM");
        status_publish(keeper);
    }
    return r < 0 ? r : ping(client, args, err);
}

HANDLER(resume)
{
    int r = lifecycle_resume(client->keeper, err);
    return r < 0 ? r : ping(client, args, err);
}

HANDLER(update)
{
    struct keeper *keeper = client->keeper;
    if (text_equal(get_text(args, "on_expiry"), "pause") && !keeper->rented &&
        cgroup_check_freezer(&keeper->isolation.cgroup, err) < 0)
        return negative(err->code);
    if (get_member(args, "network") && keeper->kind != KIND_SHELL &&
        network_update(keeper, get_member(args, "network"), get_integer(args, "version", 0), err) <
            0)
        return negative(err->code);
    if (keeper->state == STATE_STOPPING)
        return error_say(err, -ESRCH, "the sandbox is stopping");
    if (get_member(args, "auto_resume"))
        keeper->auto_resume = get_flag(args, "auto_resume");
    deadlines_set(keeper, args);
    log_set_level(keeper, args);
    status_publish(keeper);
    return ping(client, args, err);
}

HANDLER(offer_authority)
{
    auto_json json_t *offer = NULL;
    int r = secrets_offer_authority(client->keeper, get_flag(args, "needed"), &offer, err);
    return r < 0 ? r : reply(client, offer);
}

HANDLER(use_secrets)
{
    int r = secrets_use(client->keeper, args, err);
    return r < 0 ? r : ping(client, args, err);
}

HANDLER(find_port)
{
    json_t *port = NULL;
    int r = port_find(client->keeper, get_integer(args, "port", 0), &port, err);
    return r < 0 ? r : reply(client, port);
}

HANDLER(open_socket)
{
    auto_close int fd =
        port_open_socket(client->keeper, get_integer(args, "port", 0), get_flag(args, "ipv6"));
    if (fd < 0)
        return error_set(err, fd, "open a socket in the sandbox");
    client_hand_over(client, fd);
    client->role = CLIENT_HOLDING;
    return 0;
}

HANDLER(detach)
{
    lifecycle_detach(client->keeper);
    return ping(client, args, err);
}

#define IN(name) (1U << STATE_##name)
#define AWAKE (IN(RUNNING) | IN(DRAINING))
#define LIVE (AWAKE | IN(PAUSED) | IN(STOPPING))
/* Not a state: a dormant keeper counts as this one. */
#define DORMANT IN(CREATING)

enum activity { NOT_ACTIVITY, ACTIVITY };

static const struct request {
    const char *verb;
    int (*handle)(struct client *client, const json_t *args, struct cloche_error *err);
    unsigned states;
    enum activity activity;
    bool hands_over;
} requests[] = {
    { "exec", exec, IN(RUNNING), ACTIVITY },
    { "end_main", end_main, IN(RUNNING), ACTIVITY },
    { "attach", attach, LIVE, ACTIVITY },
    { "commands", list_commands, LIVE, ACTIVITY },
    { "signal", signal_command, LIVE, ACTIVITY },
    { "resize", resize, LIVE, ACTIVITY },
    { "stdin", open_stdin, LIVE, ACTIVITY, .hands_over = true },
    { "files", open_files, AWAKE | DORMANT, ACTIVITY, .hands_over = true },
    { "disk", loan_begin, AWAKE | IN(PAUSED) | DORMANT, ACTIVITY, .hands_over = true },
    { "check", check_machine, AWAKE, NOT_ACTIVITY, .hands_over = true },
    { "touch", ping, LIVE, ACTIVITY },
    { "metrics", metrics, LIVE, NOT_ACTIVITY },
    { "samples", list_samples, LIVE, NOT_ACTIVITY },
    { "idle", tell_idle, LIVE, NOT_ACTIVITY },
    { "await_log", await_log, LIVE, NOT_ACTIVITY },
    { "wait", await_stop, LIVE, NOT_ACTIVITY },
    { "stop", stop, LIVE, NOT_ACTIVITY },
    { "dismiss", stop, DORMANT, NOT_ACTIVITY },
    { "drain", drain, LIVE, NOT_ACTIVITY },
    { "pause", pause_sandbox, IN(RUNNING) | IN(PAUSED), NOT_ACTIVITY },
    { "resume", resume, AWAKE | IN(PAUSED), ACTIVITY },
    { "update", update, LIVE, ACTIVITY },
    { "secrets.authority", offer_authority, LIVE, NOT_ACTIVITY },
    { "secrets.use", use_secrets, LIVE, NOT_ACTIVITY },
    { "port", find_port, AWAKE, ACTIVITY },
    { "socket", open_socket, AWAKE, ACTIVITY, .hands_over = true },
    { "detach", detach, LIVE, ACTIVITY },
};

void request_dispatch(struct client *client, const char *verb, const json_t *args)
{
    const struct request *request = NULL;
    for (size_t i = 0; !request && i < ARRAY_SIZE(requests); i++)
        if (text_equal(requests[i].verb, verb))
            request = &requests[i];
    struct keeper *keeper = client->keeper;
    unsigned state =
        keeper->dormant && keeper->state == STATE_RUNNING ? DORMANT : 1U << keeper->state;
    /* Logging the wait for the log would end it. */
    if (request && request->handle != await_log)
        log_say(keeper, LEVEL_TRACE, "request: %s", verb);
    struct cloche_error error;
    if (!request) {
        error_say(&error, -EOPNOTSUPP,
                  "the sandbox was started by an older Cloche, which cannot do that; stop it and "
                  "start it again");
    } else if (!(request->states & state)) {
        error_say(&error, -ESRCH, "the sandbox is %s",
                  state_names[keeper->dormant ? STATE_STOPPED : keeper->state]);
    } else {
        deadlines_count_client(client, request->activity == ACTIVITY && !get_flag(args, "passive"));
        if (request->handle(client, args, &error) == 0)
            return;
    }
    if (request && request->hands_over)
        client_hand_over(client, -1);
    client_refuse(client, &error);
}
