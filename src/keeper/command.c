/* One command's stream, from its start to its result. Every byte from init is hostile. */
#include "keeper/command.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"

enum { KILL_CONFIRM_MS = 5000, RUN_KILL_CONFIRM_MS = 500, SLOW_KILL_CONFIRM_MS = 30000 };
/* How far output may run ahead of a slow foreground reader once the command has to end. */
#define HURRIED_BYTES (8 * MIB)

static bool must_wait_for_reader(const struct command *command)
{
    const struct client *reader = command->foreground;
    if (!reader || command->finished || reader->offset == command->output.end)
        return false;
    bool hurried = command->killed || command->keeper->state == STATE_STOPPING;
    return !hurried || command->output.cost > HURRIED_BYTES;
}

void command_rewatch(struct command *command)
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
    json_decref(command->notes);
    json_decref(command->metadata);
    free(command);
}

static void close_input(struct command *command)
{
    loop_watch(&command->keeper->loop, &command->input_watch, command->input.fd, 0);
    channel_close(&command->input);
}

static void on_input_writable(struct watch *watch, uint32_t events)
{
    (void)events;
    struct command *command = CONTAINER_OF(watch, struct command, input_watch);
    if (channel_flush(&command->input) < 0 || !channel_is_backlogged(&command->input))
        close_input(command);
}

/* A guest has said which of its limits struck. */
static void read_limits(struct command *command)
{
    const struct keeper *keeper = command->keeper;
    const struct cgroup *cgroup = &keeper->isolation.cgroup;
    struct outcome *outcome = &command->outcome;
    if (keeper->kind == KIND_VM) {
        outcome->memory_limit_bytes = spec_memory_bytes(&keeper->spec);
        outcome->process_limit = spec_pids(&keeper->spec);
        return;
    }
    struct limit_counts counts = cgroup_counts(cgroup);
    outcome->killed_for_memory = counts.memory_kills > command->counts_at_start.memory_kills;
    outcome->memory_limit_bytes = cgroup->memory_limit_bytes;
    outcome->memory_peak_bytes = outcome->killed_for_memory ? cgroup_memory_peak(cgroup) : 0;
    outcome->hit_process_limit = counts.refused_forks > command->counts_at_start.refused_forks;
    outcome->process_limit = cgroup->pids_limit;
}

static void finish(struct command *command)
{
    struct keeper *keeper = command->keeper;
    struct outcome *outcome = &command->outcome;
    read_limits(command);
    outcome->duration_ms = clock_now_ms() - command->started_ms;
    outcome->sandbox_stopping = lifecycle_stop_message(keeper);
    outcome->disk_limit_bytes = keeper->spec.disk_bytes;
    outcome->filled_host = outcome->sandbox_stopping && keeper->cause == CAUSE_DISK_FULL;
    BEST_EFFORT(result_describe(outcome, command->info));
    network_catch_up(keeper);
    json_array_extend(get_member(command->info, "notes"), command->notes);
    set_text(command->info, "state", "finished");
    set_member(command->info, "finished_at", time_to_json(clock_wall_ms()));
    set_integer(command->info, "output_bytes", (int64_t)command->output.end);

    command->finished = true;
    close_input(command);
    loop_set_timer(&keeper->loop, &command->timeout, NO_DEADLINE);
    loop_set_timer(&keeper->loop, &command->backstop, NO_DEADLINE);
    history_record(command);
    readers_announce(command, NULL);
    readers_feed(command);
    if (command == keeper->main_command)
        keeper->main_command = NULL;
    if (command == keeper->only_command ||
        (command->main && keeper->spec.stop_with_main && keeper->state != STATE_STOPPING))
        lifecycle_stop(keeper, CAUSE_FINISHED, NULL, 0);
    lifecycle_check_drained(keeper);
}

static void on_refusal(struct command *command, const struct guest_report *report)
{
    static const enum reason reasons[FAILURE_COUNT] = {
        [FAILURE_OTHER] = REASON_NOT_EXECUTABLE,          [FAILURE_NOT_FOUND] = REASON_NOT_FOUND,
        [FAILURE_NOT_EXECUTABLE] = REASON_NOT_EXECUTABLE, [FAILURE_BAD_CWD] = REASON_BAD_CWD,
        [FAILURE_TRANSPORT] = REASON_TRANSPORT_FAILED,
    };
    if (report->failure == FAILURE_OTHER || report->failure == FAILURE_TRANSPORT)
        readers_announce(command, &report->error);
    command->outcome.refusal = reasons[report->failure];
    command->outcome.refusal_message = report->error.message;
    finish(command);
}

static int on_output(struct command *command, const struct guest_report *report)
{
    enum source source = command->terminal   ? SOURCE_TERMINAL
                         : report->is_stderr ? SOURCE_STDERR
                                             : SOURCE_STDOUT;
    /* What its descendants write after it has ended is only logged. */
    if (command->finished) {
        struct journal_entry entry = { { source, command->logged, clock_wall_us(), report->data,
                                         report->size },
                                       command->number,
                                       command->main };
        log_append(command->keeper, &entry);
        command->logged += report->size;
        return 0;
    }
    /* Many programs remove what they could not finish, and the disk is then no longer full. */
    static const char complaint[] = "o space left on device";
    if (command->keeper->spec.disk_bytes && source != SOURCE_STDOUT)
        command->outcome.disk_full |=
            memmem(report->data, report->size, complaint, strlen(complaint)) != NULL;
    if (!output_add(&command->output, source, report->data, report->size))
        return -ENOMEM;
    readers_feed(command);
    history_log_output(command);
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
        readers_announce(command, NULL);
        history_record(command);
    } else if (report.type == GUEST_LIMITED) {
        command->outcome.killed_for_memory = report.struck & STRUCK_MEMORY;
        command->outcome.hit_process_limit = report.struck & STRUCK_PROCESSES;
        command->outcome.memory_peak_bytes = report.memory_peak_bytes;
    } else if (report.type == GUEST_EXITED) {
        command->outcome.exit_code = (int)report.exit_code;
        command->outcome.signal = (int)report.signal;
        command->outcome.disk_full |= report.full & FULL_DISK;
        command->outcome.full_shm_bytes =
            report.full & FULL_SHM ? command->keeper->spec.shm_bytes : 0;
        if (!command->awaits_output || command->killed)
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
        if (command->phase != PHASE_EXITED)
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
    command_rewatch(command);
}

void command_tell(struct command *command, enum guest_frame type, uint32_t first, uint32_t second)
{
    auto_buffer struct buffer payload = { 0 };
    put_u32(&payload, first);
    put_u32(&payload, second);
    BEST_EFFORT(channel_send_buffer(&command->stream, type, &payload));
    command_rewatch(command);
}

void command_forgo_output(struct command *command)
{
    command->awaits_output = false;
    if (command->phase == PHASE_EXITED && !command->finished)
        finish(command);
}

void command_kill(struct command *command)
{
    if (command->finished || command->killed)
        return;
    command->killed = true;
    /* A sandbox that was made for this command has nothing else to lose. */
    const struct keeper *keeper = command->keeper;
    int patience = command == keeper->only_command && keeper->kind != KIND_SHELL
                       ? RUN_KILL_CONFIRM_MS
                   : keeper->kind == KIND_NATIVE ? KILL_CONFIRM_MS
                                                 : SLOW_KILL_CONFIRM_MS;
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
    struct keeper *keeper = CONTAINER_OF(timer, struct command, backstop)->keeper;
    if (!keeper->frozen)
        lifecycle_stop(keeper, CAUSE_UNRESPONSIVE, NULL, 0);
}

void command_terminate(struct command *command, int64_t grace_ms)
{
    command->timeout_ms = 0; /* so that it does not count as one */
    loop_set_timer(&command->keeper->loop, &command->timeout, deadline_after(GREATER(grace_ms, 1)));
    command_tell(command, GUEST_SIGNAL, SIGTERM, TARGET_GROUP);
}

void command_begin(struct command *command)
{
    struct loop *loop = &command->keeper->loop;
    command->phase = PHASE_STARTING;
    command->watch.ready = on_stream;
    command->input_watch.ready = on_input_writable;
    command->timeout.fire = on_timeout;
    command->backstop.fire = on_backstop;
    loop_set_timer(loop, &command->timeout, deadline_after(command->timeout_ms));
    space_watch(command->keeper);
    loop_watch(loop, &command->input_watch, command->input.fd,
               channel_is_backlogged(&command->input) ? EPOLLOUT : 0);
    command_rewatch(command);
}

void command_catch_up(struct command *command)
{
    while (command->stream.fd >= 0 && receive(command))
        continue;
}

void command_drain(struct command *command)
{
    command_catch_up(command);
    end_stream(command);
    command_rewatch(command);
}
