/* Writing a sandbox's log. A log that cannot be written never stops a command. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "keeper/command.h"

#define LOG_SEGMENT_BYTES (4 * MIB)
#define HISTORY_SEGMENT_BYTES MIB

void log_open(struct keeper *keeper)
{
    keeper->log = journal_at(keeper->folder_fd, JOURNAL_LOG, LOG_SEGMENT_BYTES);
    keeper->history = journal_at(keeper->folder_fd, JOURNAL_COMMANDS, HISTORY_SEGMENT_BYTES);
    /* The log of a run that goes well is removed before anybody could read it. */
    bool fleeting =
        (keeper->spec.ephemeral || keeper->provisional) && get_member(keeper->launch, "command");
    keeper->log_level = fleeting ? LEVEL_WARN : LEVEL_INFO;
    log_set_level(keeper, keeper->spec.json);
}

void log_set_level(struct keeper *keeper, const json_t *settings)
{
    int level = text_index(log_level_names, get_text(settings, "log_level"));
    if (level >= 0)
        keeper->log_level = (enum log_level)level;
}

void log_append(struct keeper *keeper, const struct journal_entry *entry)
{
    if (journal_append(&keeper->log, entry) == 0)
        clients_reply(keeper, CLIENT_FOLLOWING, NULL);
}

void log_say(struct keeper *keeper, enum log_level level, const char *format, ...)
{
    if (level > keeper->log_level || keeper->dormant)
        return;
    char said[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(said, sizeof(said), format, args);
    va_end(args);
    char line[sizeof(said) + 16];
    int size = snprintf(line, sizeof(line), "%s: %s\n", log_level_names[level], said);
    struct journal_entry entry = { .chunk = { SOURCE_SYSTEM, 0, clock_wall_us(), (uint8_t *)line,
                                              (size_t)size } };
    log_append(keeper, &entry);

    /* Whoever asks a run for a level wants to see it there. */
    struct client *reader = keeper->only_command ? keeper->only_command->foreground : NULL;
    if (reader && reader->role == CLIENT_READING && get_member(keeper->spec.json, "log_level")) {
        BEST_EFFORT(rpc_send_chunk(&reader->channel, &entry.chunk));
        client_rewatch(reader);
    }
}
