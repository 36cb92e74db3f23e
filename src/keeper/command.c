/* The keeper's table of commands. Every byte from init is hostile. */
#include "keeper/command.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "wire/rights.h"

enum { KILL_CONFIRM_MS = 5000, RUN_KILL_CONFIRM_MS = 500, MAX_LIVE_COMMANDS = 4096 };
/* How far output may run ahead of a slow foreground reader once the command has to end. */
#define HURRIED_BYTES (8 * MIB)

static bool must_wait_for_reader(const struct command *command)
{
    const struct client *reader = command->foreground;
    if (!reader || command->finished || reader->offset == command->output.end)
        return false;
    bool hurried = command->backstop.deadline || command->keeper->state == STATE_STOPPING;
    return !hurried || command->output.cost > HURRIED_BYTES;
}

/* Frees the command if nothing needs it any more. */
static void rewatch(struct command *command)
{
    struct keeper *keeper = command->keeper;
    if (command->stream.fd >= 0) {
        /* A frame that has been read already shows as no event, but the socket is writable. */
        bool reading = !must_wait_for_reader(command);
        bool due = channel_is_backlogged(&command->stream) ||
                   (reading && channel_has_frame(&command->stream));
        loop_watch(&keeper->loop, &command->watch, command->stream.fd,
                   (reading ? EPOLLIN : 0) | (due ? EPOLLOUT : 0));
        return;
    }
    struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link)
        if (client->command == command)
            return;
    if (keeper->only_command == command)
        keeper->only_command = NULL;
    footprint_trim_soon(keeper);
    TAILQ_REMOVE(&keeper->commands, command, link);
    output_clear(&command->output);
    json_decref(command->info);
    free(command);
}

static void feed(struct client *client)
{
    const struct command *command = client->command;
    struct chunk chunk;
    while (!channel_is_backlogged(&client->channel) &&
           output_from(&command->output, client->offset, &chunk)) {
        BEST_EFFORT(rpc_send_chunk(&client->channel, &chunk));
        client->offset += chunk.size;
    }
    /* The result of a run waits until nothing in the sandbox can touch a bind mount any more. */
    bool held_back =
        command == command->keeper->only_command && state_is_live(command->keeper->state);
    if (command->finished && client->offset >= command->output.end && !held_back)
        client_reply(client, command->info);
    else
        client_rewatch(client);
}

static void feed_all(struct command *command)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &command->keeper->clients, link)
        if (client->command == command && client->role == CLIENT_READING)
            feed(client);
}

void command_feed(struct client *client)
{
    feed(client);
    rewatch(client->command);
}

/* Tells whoever asked for the command that it has started, or why not. */
static void announce(struct command *command, const struct cloche_error *error)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &command->keeper->clients, link) {
        if (client->command != command || client->role != CLIENT_STARTING)
            continue;
        if (error) {
            client_refuse(client, error);
        } else {
            BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, command->info));
            client->role = CLIENT_READING;
            client_rewatch(client);
        }
    }
}

static void finish(struct command *command)
{
    struct keeper *keeper = command->keeper;
    const struct cgroup *cgroup = &keeper->isolation.cgroup;
    struct limit_counts counts = cgroup_counts(cgroup);
    struct outcome *outcome = &command->outcome;
    outcome->duration_ms = clock_now_ms() - command->started_ms;
    outcome->sandbox_stopping = lifecycle_stop_message(keeper);
    outcome->killed_for_memory = counts.memory_kills > command->counts_at_start.memory_kills;
    outcome->memory_limit_bytes = cgroup->memory_limit_bytes;
    outcome->memory_peak_bytes = outcome->killed_for_memory ? cgroup_memory_peak(cgroup) : 0;
    outcome->hit_process_limit = counts.refused_forks > command->counts_at_start.refused_forks;
    outcome->process_limit = cgroup->pids_limit;
    BEST_EFFORT(result_describe(outcome, command->info));
    set_text(command->info, "state", "finished");
    set_member(command->info, "finished_at", time_to_json(clock_wall_ms()));
    set_integer(command->info, "output_bytes", (int64_t)command->output.end);

    command->finished = true;
    close_fd(&command->stdin_fd);
    loop_set_timer(&keeper->loop, &command->timeout, NO_DEADLINE);
    loop_set_timer(&keeper->loop, &command->backstop, NO_DEADLINE);
    announce(command, NULL);
    feed_all(command);
    if (command == keeper->only_command)
        lifecycle_stop(keeper, CAUSE_FINISHED, NULL, 0);
}

static void on_refusal(struct command *command, const struct guest_report *report)
{
    static const enum reason reasons[FAILURE_COUNT] = {
        [FAILURE_OTHER] = REASON_NOT_EXECUTABLE,
        [FAILURE_NOT_FOUND] = REASON_NOT_FOUND,
        [FAILURE_NOT_EXECUTABLE] = REASON_NOT_EXECUTABLE,
        [FAILURE_BAD_CWD] = REASON_BAD_CWD,
    };
    if (report->failure == FAILURE_OTHER)
        announce(command, &report->error);
    command->outcome.refusal = reasons[report->failure];
    command->outcome.refusal_message = report->error.message;
    finish(command);
}

static int on_output(struct command *command, const struct guest_report *report)
{
    enum source source = command->terminal   ? SOURCE_TERMINAL
                         : report->is_stderr ? SOURCE_STDERR
                                             : SOURCE_STDOUT;
    if (command->finished)
        return 0;
    if (!output_add(&command->output, source, report->data, report->size))
        return -ENOMEM;
    feed_all(command);
    output_trim(&command->output, command->foreground ? command->foreground->offset : UINT64_MAX);
    return 0;
}

static int on_frame(struct command *command, struct frame *frame)
{
    struct guest_report report;
    int r = guest_report_decode(frame, &command->phase, &report);
    if (r < 0 || report.type == GUEST_OUTPUT)
        return r < 0 ? r : on_output(command, &report);
    if (report.type == GUEST_STARTED) {
        set_integer(command->info, "pid", report.pid);
        announce(command, NULL);
    } else if (report.type == GUEST_EXITED) {
        command->outcome.exit_code = (int)report.exit_code;
        command->outcome.signal = (int)report.signal;
        command->outcome.disk_full = report.full & FULL_DISK;
        command->outcome.full_shm_bytes =
            report.full & FULL_SHM ? command->keeper->spec.shm_bytes : 0;
        finish(command);
    } else {
        on_refusal(command, &report);
    }
    return 0;
}

/* A stream ends early only if its worker was killed, and then init kills the command. */
static void end_stream(struct command *command)
{
    loop_watch(&command->keeper->loop, &command->watch, command->stream.fd, 0);
    channel_close(&command->stream);
    if (!command->finished) {
        command->outcome.signal = SIGKILL;
        finish(command);
    }
}

/* Returns whether it got a frame. */
static bool receive(struct command *command)
{
    struct frame frame;
    int r = channel_receive(&command->stream, &frame);
    if (r == 0)
        return false;
    if (r > 0)
        r = on_frame(command, &frame);
    if (r < 0 && r != -EPIPE)
        lifecycle_stop(command->keeper, CAUSE_UNRESPONSIVE, NULL, 0);
    if (r < 0)
        end_stream(command);
    return r == 0;
}

static void on_stream(struct watch *watch, uint32_t events)
{
    (void)events;
    struct command *command = CONTAINER_OF(watch, struct command, watch);
    BEST_EFFORT(channel_flush(&command->stream));
    while (!must_wait_for_reader(command) && receive(command) &&
           channel_has_frame(&command->stream))
        continue;
    rewatch(command);
}

void command_tell(struct command *command, enum guest_frame type, uint32_t first, uint32_t second)
{
    auto_buffer struct buffer payload = { 0 };
    put_u32(&payload, first);
    put_u32(&payload, second);
    BEST_EFFORT(channel_send_buffer(&command->stream, type, &payload));
    rewatch(command);
}

void command_kill(struct command *command)
{
    if (command->finished || command->backstop.deadline)
        return;
    /* A sandbox that was made for this command has nothing else to lose. */
    int patience = command == command->keeper->only_command ? RUN_KILL_CONFIRM_MS : KILL_CONFIRM_MS;
    loop_set_timer(&command->keeper->loop, &command->backstop, deadline_after(patience));
    command_tell(command, GUEST_SIGNAL, SIGKILL, TARGET_TREE);
}

static void on_timeout(struct timer *timer)
{
    struct command *command = CONTAINER_OF(timer, struct command, timeout);
    command->outcome.fired_timeout_ms = command->timeout_ms;
    command_kill(command);
}

static void on_backstop(struct timer *timer)
{
    lifecycle_stop(CONTAINER_OF(timer, struct command, backstop)->keeper, CAUSE_UNRESPONSIVE, NULL,
                   0);
}

void command_forget_client(struct client *client)
{
    struct command *command = take_ptr(&client->command);
    if (!command)
        return;
    if (command->foreground == client) {
        command->foreground = NULL;
        command_kill(command);
    }
    rewatch(command);
}

static int open_streams(struct command *command, bool with_stdin)
{
    int stream[2];
    int input[2] = { -1, -1 };
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0)
        return -errno;
    command->stream = channel_take(stream[0], GUEST_MAX_REPORT_BYTES);
    auto_close int stream_end = stream[1];
    if (with_stdin && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) < 0)
        return -errno;
    command->stdin_fd = input[0];
    auto_close int input_end = input[1];
    return rights_send(command->keeper->isolation.control.fd, ORDER_COMMAND,
                       (int[]){ stream_end, input_end }, with_stdin ? 2 : 1);
}

static json_t *describe(const struct command *command, const json_t *args)
{
    char id[17];
    snprintf(id, sizeof(id), "%012" PRIx64, command->number);
    return json_pack("{s:s,s:s,s:s,s:n,s:O?,s:b,s:o}", "id", id, "sandbox", command->keeper->id,
                     "state", "running", "pid", "argv", get_member(args, "argv"), "tty",
                     command->terminal, "started_at", time_to_json(clock_wall_ms()));
}

static size_t count_commands(const struct keeper *keeper)
{
    size_t count = 0;
    const struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        count++;
    return count;
}

int command_start(struct keeper *keeper, const json_t *args, struct command **out,
                  struct cloche_error *err)
{
    if (count_commands(keeper) >= MAX_LIVE_COMMANDS)
        return error_say(err, -EAGAIN, "the sandbox has %d live commands; end some first",
                         MAX_LIVE_COMMANDS);
    auto_buffer struct buffer request = { 0 };
    int r = invocation_encode(keeper, args, &request, err);
    auto_free struct command *command = r < 0 ? NULL : calloc(1, sizeof(*command));
    if (!command)
        return r < 0 ? r : error_oom(err);
    *command = (struct command){
        .keeper = keeper,
        .stream.fd = -1,
        .watch.ready = on_stream,
        .phase = PHASE_STARTING,
        .stdin_fd = -1,
        .terminal = get_flag(args, "tty"),
        .started_ms = clock_now_ms(),
        .timeout_ms = get_integer(args, "timeout_ms", 0),
        .timeout.fire = on_timeout,
        .backstop.fire = on_backstop,
        .counts_at_start = cgroup_counts(&keeper->isolation.cgroup),
    };
    r = open_streams(command, get_flag(args, "open_stdin"));
    if (r == 0)
        r = channel_send_buffer(&command->stream, GUEST_EXEC, &request);
    if (r == 0)
        r = random_bytes(&command->number, sizeof(command->number));
    command->number = command->number >> 16 | 1; /* twelve digits, and never 0 */
    if (r < 0 || !(command->info = describe(command, args))) {
        channel_close(&command->stream);
        close_fd(&command->stdin_fd);
        return error_set(err, r < 0 ? r : -ENOMEM, "pass the command to the sandbox");
    }
    loop_set_timer(&keeper->loop, &command->timeout, deadline_after(command->timeout_ms));
    TAILQ_INSERT_TAIL(&keeper->commands, command, link);
    *out = take_ptr(&command);
    rewatch(*out);
    return 0;
}

struct command *command_find(const struct keeper *keeper, const char *id)
{
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (text_equal(get_text(command->info, "id"), id))
            break;
    return command;
}

void commands_hurry(struct keeper *keeper)
{
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (command->stream.fd >= 0)
            rewatch(command);
}

void commands_release_result(struct keeper *keeper)
{
    if (!keeper->only_command)
        return;
    json_object_set(keeper->only_command->info, "status", keeper->status);
    feed_all(keeper->only_command);
}

void commands_finish(struct keeper *keeper)
{
    for (struct command *command = TAILQ_FIRST(&keeper->commands), *next = NULL; command;
         command = next) {
        next = TAILQ_NEXT(command, link);
        while (command->stream.fd >= 0 && receive(command))
            continue;
        end_stream(command);
        rewatch(command);
    }
}
