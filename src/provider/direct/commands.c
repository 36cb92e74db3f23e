/* A ledger's commands, and what they have written. */
#include <signal.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "model/spec.h"
#include "model/units.h"
#include "provider/direct/direct.h"

enum { ID_SIZE = 13, FIRST_PID = 100 };

bool command_is_running(const json_t *command)
{
    return text_equal(get_text(command, "state"), "running");
}

json_t *command_shown(const json_t *command)
{
    json_t *shown = json_deep_copy(command);
    json_object_del(shown, "due");
    return shown;
}

int ledger_find_command(const struct ledger *ledger, const char *id, bool running, json_t **out,
                        struct cloche_error *err)
{
    const json_t *commands = get_member(ledger->json, "commands");
    for (size_t i = json_array_size(commands); i-- > 0;) {
        *out = json_array_get(commands, i);
        if ((text_equal(id, "main") ? get_flag(*out, "main")
                                    : text_equal(get_text(*out, "id"), id)) &&
            (!running || command_is_running(*out)))
            return 0;
    }
    return running ? error_typed(err, -ENOENT, "command_not_running",
                                 "command '%s' is not running; 'cloche ps' lists them", id)
                   : error_typed(err, -ENOENT, "command_not_found",
                                 "the sandbox has no command '%s'; 'cloche ps' lists them", id);
}

static void add_entry(struct ledger *ledger, json_t *command, enum source source, const void *data,
                      size_t size)
{
    int64_t offset = get_integer(command, "output_bytes", 0);
    add_item(get_member(ledger->json, "log"),
             json_pack("{s:I,s:i,s:s?,s:b,s:I,s:o}", "time_us", (json_int_t)clock_wall_us(),
                       "source", source, "command", get_text(command, "id"), "main",
                       get_flag(command, "main"), "offset", (json_int_t)offset, "data",
                       bytes_to_json(data, size)));
    set_integer(command, "output_bytes", offset + (int64_t)size);
    ledger->changed = true;
}

void ledger_say(struct ledger *ledger, const char *text)
{
    add_entry(ledger, NULL, SOURCE_SYSTEM, text, strlen(text));
}

void ledger_add_output(struct ledger *ledger, json_t *command, const json_t *source)
{
    for (enum source each = SOURCE_STDOUT; each <= SOURCE_STDERR; each++) {
        auto_buffer struct buffer bytes = { 0 };
        if (bytes_from_json(get_member(source, source_names[each]), &bytes) == 0 && bytes.size > 0)
            add_entry(ledger, command, get_flag(command, "tty") ? SOURCE_TERMINAL : each,
                      bytes.data, bytes.size);
    }
}

static void publish_main(struct ledger *ledger, const json_t *command)
{
    if (get_flag(command, "main"))
        set_member(get_member(ledger->json, "status"), "main", result_as_main(command));
    ledger->changed = true;
}

void ledger_finish_command(struct ledger *ledger, json_t *command, struct outcome outcome)
{
    int64_t now = clock_wall_ms();
    int64_t started_ms = now;
    BEST_EFFORT(time_parse(get_text(command, "started_at"), &started_ms));
    outcome.duration_ms = now - started_ms;
    BEST_EFFORT(result_describe(&outcome, command));
    set_text(command, "state", "finished");
    set_member(command, "finished_at", time_to_json(now));
    json_object_del(command, "due");
    publish_main(ledger, command);
}

/* With the sandbox's defaults in it. */
static int complete(const struct target *target, json_t *command, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_use(target, IN_STATE(RUNNING), &ledger, err) < 0)
        return negative(err->code);
    const json_t *spec = get_member(ledger.json, "spec");
    auto_json json_t *defaults = json_pack(
        "{s:O*,s:O*,s:o}", "env", get_member(spec, "env"), "user", get_member(spec, "user"), "cwd",
        get_member(spec, "workdir") ? json_incref(get_member(spec, "workdir"))
                                    : json_string(DEFAULT_WORKDIR));
    auto_json json_t *own = json_deep_copy(defaults);
    if (json_object_update_recursive(own, command) < 0 || json_object_update(command, own) < 0)
        return error_oom(err);
    return ledger_commit(&ledger, err);
}

/* answer has stdout, stderr and exit_code; and from a driver that pretends, delay_ms and running.
 */
static void schedule(struct ledger *ledger, json_t *command, const json_t *args,
                     const json_t *answer)
{
    bool pretends = driver_of(ledger->target)->pretends;
    bool stays = pretends && get_flag(answer, "running");
    int64_t delay_ms = pretends ? get_integer(answer, "delay_ms", 0) : 0;
    int64_t timeout_ms = get_integer(args, "timeout_ms", 0);
    bool late = timeout_ms && (stays || delay_ms > timeout_ms || get_flag(answer, "timed_out"));
    int64_t at_ms = clock_wall_ms() + (late && pretends ? timeout_ms : delay_ms);
    ledger_add_output(ledger, command, answer);
    publish_main(ledger, command);
    if (late || !stays)
        set_member(command, "due",
                   json_pack("{s:I,s:I,s:I}", "at_ms", (json_int_t)at_ms, "exit_code",
                             (json_int_t)(get_integer(answer, "exit_code", 0) & 0xff), "timeout_ms",
                             (json_int_t)(late ? timeout_ms : 0)));
}

int direct_exec(const struct target *target, const json_t *args, json_t **out,
                struct cloche_error *err)
{
    auto_json json_t *asked = json_deep_copy(args);
    auto_json json_t *answer = NULL;
    auto_ledger struct ledger ledger = NO_LEDGER;
    char id[ID_SIZE];
    if (!asked || random_hex(id, sizeof(id)) < 0)
        return error_oom(err);
    if (get_text(args, "id"))
        snprintf(id, sizeof(id), "%s", get_text(args, "id"));
    json_object_del(asked, "id");
    json_object_del(asked, "resumable");
    if (get_flag(args, "open_stdin") && !driver_of(target)->pretends)
        return error_say(err, -EOPNOTSUPP, "the %s provider cannot keep stdin open; give it whole",
                         target->provider->name);
    auto_json json_t *command = json_pack(
        "{s:s,s:s,s:s,s:O?,s:O*,s:O*,s:b,s:b,s:b,s:o,s:i}", "id", id, "sandbox", target->id,
        "state", "running", "argv", get_member(args, "argv"), "script", get_member(args, "script"),
        "context", get_member(args, "context"), "tty", get_flag(args, "tty"), "main",
        get_flag(args, "main"), "detached", !get_flag(args, "foreground"), "started_at",
        time_to_json(clock_wall_ms()), "output_bytes", 0);
    if (complete(target, asked, err) < 0 ||
        driver_intercept(target, "command.exec", asked, err) < 0 ||
        driver_perform(target, "command.exec", asked, &answer, err) < 0 ||
        ledger_open(target, false, &ledger, err) < 0)
        return negative(err->code);
    json_t *commands = get_member(ledger.json, "commands");
    json_t *kept = json_deep_copy(command);
    set_integer(kept, "pid", FIRST_PID + (int64_t)json_array_size(commands));
    if (add_item(commands, kept) < 0)
        return error_oom(err);
    schedule(&ledger, kept, args, answer);
    *out = command_shown(kept);
    if (state_is_live(ledger_state(&ledger)))
        ledger_catch_up(&ledger);
    else
        ledger_finish_command(
            &ledger, kept,
            (struct outcome){ .signal = SIGKILL, .sandbox_stopping = "it has stopped" });
    int r = *out ? ledger_commit(&ledger, err) : error_oom(err);
    if (r < 0)
        json_decref(take_ptr(out));
    return r;
}

int direct_signal(const struct target *target, const json_t *args, struct cloche_error *err)
{
    static const int harmless[] = { SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP,
                                    SIGTTIN, SIGTTOU, SIGURG,  SIGWINCH };
    auto_ledger struct ledger ledger = NO_LEDGER;
    json_t *command = NULL;
    if (ledger_use(target, WHILE_LIVE, &ledger, err) < 0 ||
        ledger_find_command(&ledger, get_text(args, "command"), true, &command, err) < 0)
        return negative(err->code);
    int signal = (int)get_integer(args, "signal", 0);
    for (size_t i = 0; i < ARRAY_SIZE(harmless); i++)
        signal = signal == harmless[i] ? 0 : signal;
    if (signal)
        ledger_finish_command(&ledger, command, (struct outcome){ .signal = signal });
    return ledger_commit(&ledger, err);
}
