/* What outlasts a command: its output in the log, its result, and its mark on the status. */
#include "base/clock.h"
#include "keeper/command.h"

/* The caller of a foreground command gets it all anyway, so the log takes its head, and at its end
 * the tail that is still held. Otherwise one flood would push all else out. */
#define FOREGROUND_LOG_BYTES (8 * MIB)

static void log_up_to(struct command *command, uint64_t limit)
{
    struct journal_entry entry = { .command = command->number, .main = command->main };
    while (command->logged < limit &&
           output_from(&command->output, command->logged, &entry.chunk)) {
        log_append(command->keeper, &entry);
        command->logged += entry.chunk.size;
    }
}

void history_log_output(struct command *command)
{
    log_up_to(command, command->detached || command->resumable ? UINT64_MAX : FOREGROUND_LOG_BYTES);
}

static void log_tail(struct command *command)
{
    uint64_t start = output_start(&command->output);
    if (command->logged < start) {
        log_say(command->keeper, LEVEL_WARN, "command %s: %llu bytes of its output were not logged",
                get_text(command->info, "id"), (unsigned long long)(start - command->logged));
        command->logged = start;
    }
    log_up_to(command, UINT64_MAX);
}

static void publish_main(struct command *command)
{
    struct keeper *keeper = command->keeper;
    set_member(keeper->status, "main", result_as_main(command->info));
    if (keeper->state != STATE_STOPPING)
        status_publish(keeper);
}

static void say_what_happened(struct command *command)
{
    const json_t *info = command->info;
    const char *id = get_text(info, "id");
    const char *message = get_text(info, "message");
    enum log_level level = command->main ? LEVEL_INFO : LEVEL_DEBUG;
    if (!command->finished)
        log_say(command->keeper, level, "command %s started as pid %d", id,
                (int)get_integer(info, "pid", 0));
    else
        log_say(command->keeper, level, "command %s ended with status %d%s%s", id,
                (int)get_integer(info, "exit_code", 0), message ? ": " : "",
                message ? message : "");
    const json_t *notes = get_member(info, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        log_say(command->keeper, LEVEL_WARN, "command %s: %s", id,
                get_text(json_array_get(notes, i), "message"));
}

void history_record(struct command *command)
{
    struct keeper *keeper = command->keeper;
    if (command->finished)
        log_tail(command);
    say_what_happened(command);
    if (command == keeper->main_command)
        publish_main(command);
    /* A detached command is written at its start too, so that a crash leaves a trace of it. */
    if (command->finished ? command == keeper->only_command && keeper->remove_at_end
                          : !command->detached && !command->resumable)
        return;
    auto_buffer struct buffer text = { 0 };
    json_write(command->info, &text);
    struct journal_entry entry = { .chunk = { SOURCE_SYSTEM, 0, clock_wall_us(), text.data,
                                              text.size },
                                   .command = command->number,
                                   .main = command->main };
    if (!text.failed)
        BEST_EFFORT(journal_append(&keeper->history, &entry));
}
