/* Starting commands, and acting on all of them at once. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "keeper/command.h"
#include "wire/rights.h"

enum { MAX_LIVE_COMMANDS = 4096, MAX_SHOWN_BYTES = 4096, MAX_NETWORK_NOTES = 10 };
enum { ADOPT_TIMEOUT_MS = 10000 };

static int open_streams(struct command *command, enum guest_order order, bool with_stdin)
{
    int stream[2];
    int input[2] = { -1, -1 };
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0)
        return -errno;
    command->stream = channel_take(stream[0], GUEST_MAX_REPORT_BYTES);
    auto_close int stream_end = stream[1];
    if (with_stdin && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) < 0)
        return -errno;
    command->input = channel_take(input[0], 0);
    auto_close int input_end = input[1];
    return rights_send(command->keeper->isolation.control.fd, (uint8_t)order,
                       (int[]){ stream_end, input_end }, with_stdin ? 2 : 1);
}

static json_t *shorten(const json_t *bytes)
{
    auto_buffer struct buffer whole = { 0 };
    char start[256];
    BEST_EFFORT(bytes_from_json(bytes, &whole));
    text_printable(start, sizeof(start), whole.data, whole.size);
    return json_sprintf("%s...", start);
}

/* Thousands of these are kept, so a very long command is shown by its start. */
static json_t *describe(const struct command *command, const json_t *args, size_t request_size)
{
    char id[17];
    snprintf(id, sizeof(id), "%012" PRIx64, command->number);
    json_t *argv = get_member(args, "argv");
    json_t *script = get_member(args, "script");
    auto_json json_t *info = json_pack(
        "{s:s,s:s,s:s,s:n,s:O?,s:O*,s:O*,s:b,s:b,s:b,s:o}", "id", id, "sandbox",
        command->keeper->id, "state", "running", "pid", "argv", argv, "script", script, "context",
        get_member(args, "context"), "tty", command->terminal, "main", command->main, "detached",
        command->detached, "started_at", time_to_json(clock_wall_ms()));
    if (request_size > MAX_SHOWN_BYTES &&
        json_dumpb(argv ? argv : script, NULL, 0, JSON_ENCODE_ANY) > MAX_SHOWN_BYTES)
        set_member(info, argv ? "argv" : "script",
                   argv ? json_pack("[o]", shorten(json_array_get(argv, 0))) : shorten(script));
    return take_ptr(&info);
}

static size_t count_commands(const struct keeper *keeper)
{
    size_t count = 0;
    const struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        count++;
    return count;
}

/* With no request, args is a bequest. */
static int send_to_init(struct command *command, const json_t *args, const struct buffer *request)
{
    const json_t *input = get_member(args, "stdin");
    bool lasting = command->main && command->detached && command->keeper->kind == KIND_SHELL;
    enum guest_order order = !request ? ORDER_ADOPT : lasting ? ORDER_MAIN : ORDER_COMMAND;
    int r = open_streams(command, order, input || get_flag(args, "open_stdin"));
    if (r == 0)
        r = request ? channel_send_buffer(&command->stream, GUEST_EXEC, request)
                    : stand_in_add_number(command->keeper, (uint32_t)get_integer(args, "pid", 0));
    if (r == 0 && input)
        r = bytes_from_json(input, &command->input.out);
    if (r == 0 && input && !channel_is_backlogged(&command->input))
        shutdown(command->input.fd, SHUT_WR);
    if (r == 0)
        r = random_bytes(&command->number, sizeof(command->number));
    command->number = command->number >> 16 | 1; /* twelve digits, and never 0 */
    if (get_text(args, "id"))
        command->number = strtoull(get_text(args, "id"), NULL, 16);
    if (r == 0 && !(command->info = describe(command, args, request ? request->size : 0)))
        r = -ENOMEM;
    if (r < 0) {
        channel_close(&command->stream);
        channel_close(&command->input);
    }
    return r;
}

static int add_command(struct keeper *keeper, const json_t *args, const struct buffer *request,
                       bool main, struct command **out, struct cloche_error *err)
{
    auto_free struct command *command = calloc(1, sizeof(*command));
    if (!command)
        return error_oom(err);
    *command = (struct command){
        .keeper = keeper,
        .stream.fd = -1,
        .input.fd = -1,
        .terminal = get_flag(args, "tty"),
        .main = main,
        .detached = !get_flag(args, "foreground"),
        .resumable = get_flag(args, "resumable"),
        .awaits_output = get_flag(args, "await_output"),
        .started_ms = clock_now_ms(),
        .timeout_ms = get_integer(args, "timeout_ms", 0),
        .counts_at_start = cgroup_counts(&keeper->isolation.cgroup),
    };
    int r = send_to_init(command, args, request);
    if (r < 0)
        return error_set(err, r, "pass the command to the sandbox");
    command->metadata = json_incref(get_member(args, "metadata"));
    if (main && keeper->main_command)
        command_kill(keeper->main_command);
    if (main)
        keeper->main_command = command;
    TAILQ_INSERT_TAIL(&keeper->commands, command, link);
    *out = take_ptr(&command);
    command_begin(*out);
    return 0;
}

int command_start(struct keeper *keeper, const json_t *args, bool main, struct command **out,
                  struct cloche_error *err)
{
    if (count_commands(keeper) >= MAX_LIVE_COMMANDS)
        return error_say(err, -EAGAIN, "the sandbox has %d live commands; end some first",
                         MAX_LIVE_COMMANDS);
    network_catch_up(keeper); /* what was denied before is not this command's doing */
    auto_buffer struct buffer request = { 0 };
    int r = invocation_encode(keeper, args, &request, err);
    return r < 0 ? r : add_command(keeper, args, &request, main, out, err);
}

static json_t *bequeath(const struct command *command)
{
    static const char *const kept[] = { "pid", "argv", "script", "context", "tty", "main", NULL };
    int64_t left_ms = command->paused_deadline - command->keeper->paused_ms;
    auto_json json_t *bequest =
        json_pack("{s:b,s:I}", "open_stdin",
                  command->input.fd >= 0 && !channel_is_backlogged(&command->input), "timeout_ms",
                  (json_int_t)(command->paused_deadline ? GREATER(left_ms, 1) : 0));
    return copy_members(bequest, command->info, kept) < 0 ? NULL : take_ptr(&bequest);
}

json_t *commands_bequeath(struct keeper *keeper)
{
    auto_json json_t *all = json_array();
    int r = 0;
    for (struct command *command = TAILQ_FIRST(&keeper->commands), *next = NULL; command;
         command = next) {
        next = TAILQ_NEXT(command, link);
        command_catch_up(command);
        if (command->phase == PHASE_RUNNING && !command->finished && !command->killed)
            r |= add_item(all, bequeath(command));
        command_rewatch(command);
    }
    return r < 0 ? NULL : take_ptr(&all);
}

int command_adopt(struct keeper *keeper, const json_t *bequest, struct cloche_error *err)
{
    /* Its orders are taken one at a time, and there may be thousands. */
    BEST_EFFORT(
        fd_wait(keeper->isolation.control.fd, POLLOUT, -1, deadline_after(ADOPT_TIMEOUT_MS)));
    return add_command(keeper, bequest, NULL, get_flag(bequest, "main"),
                       &(struct command *){ NULL }, err);
}

bool commands_are_starting(const struct keeper *keeper)
{
    const struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (!command->finished && command->phase == PHASE_STARTING)
            return true;
    return false;
}

struct command *command_find(const struct keeper *keeper, const char *id)
{
    if (text_equal(id, "main"))
        return keeper->main_command;
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (!command->finished && text_equal(get_text(command->info, "id"), id))
            break;
    return command;
}

bool commands_are_running(const struct keeper *keeper)
{
    const struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (!command->finished && (!command->main || command == keeper->only_command))
            return true;
    return false;
}

json_t *commands_list(const struct keeper *keeper)
{
    json_t *list = json_array();
    const struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link) {
        json_t *item = command->finished ? NULL : json_copy(command->info);
        set_integer(item, "output_bytes", (int64_t)command->output.end);
        if (command->metadata)
            set_member(item, "metadata", json_incref(command->metadata));
        add_item(list, item);
    }
    return list;
}

void commands_note(struct keeper *keeper, const char *kind, const char *message)
{
    auto_json json_t *note = json_pack("{s:s,s:s}", "kind", kind, "message", message);
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link) {
        size_t count = json_array_size(command->notes);
        size_t at = 0;
        while (at < count && !json_equal(json_array_get(command->notes, at), note))
            at++;
        if (command->finished || at < count || count == MAX_NETWORK_NOTES)
            continue;
        command->notes = command->notes ? command->notes : json_array();
        json_array_append(command->notes, note);
    }
}

void commands_pause(struct keeper *keeper)
{
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link) {
        command->paused_deadline = command->timeout.deadline;
        loop_set_timer(&keeper->loop, &command->timeout, NO_DEADLINE);
    }
}

void commands_resume(struct keeper *keeper, int64_t paused_for_ms)
{
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (command->paused_deadline && !command->finished)
            loop_set_timer(&keeper->loop, &command->timeout,
                           command->paused_deadline + paused_for_ms);
    /* A kill that was sent meanwhile could not be confirmed, and gets its time afresh. */
    TAILQ_FOREACH(command, &keeper->commands, link) {
        if (command->killed) {
            command->killed = false;
            command_kill(command);
        }
    }
}

void commands_hurry(struct keeper *keeper)
{
    struct command *command = NULL;
    TAILQ_FOREACH(command, &keeper->commands, link)
        if (command->stream.fd >= 0)
            command_rewatch(command);
}

void commands_finish(struct keeper *keeper)
{
    for (struct command *command = TAILQ_FIRST(&keeper->commands), *next = NULL; command;
         command = next) {
        next = TAILQ_NEXT(command, link);
        command_drain(command);
    }
}
