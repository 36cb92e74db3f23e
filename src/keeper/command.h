/* The keeper's table of commands. A command belongs to the sandbox, not to a connection. */
#pragma once

#include "keeper/keeper.h"
#include "keeper/output.h"
#include "model/result.h"
#include "wire/guest.h"

struct command {
    struct keeper *keeper;
    uint64_t number; /* its id, which info has in hex */
    json_t *info;    /* as callers see it; once finished, its Result */
    struct channel stream;
    struct watch watch;
    enum guest_phase phase;
    struct channel input; /* its backlog is stdin that came with the request */
    struct watch input_watch;
    bool terminal;
    bool main;
    bool detached;
    bool resumable; /* it goes on when its foreground client leaves, and is logged whole */
    bool awaits_output;
    bool finished;
    struct output output;
    uint64_t logged; /* the offset up to which output is in the log */
    struct client
        *foreground; /* loses none of the output, and takes the command along on leaving */

    int64_t started_ms;
    int64_t timeout_ms;
    int64_t paused_deadline; /* of timeout, while the sandbox is paused */
    struct timer timeout;
    bool killed;
    struct timer backstop; /* runs from a kill until init confirms it */
    struct limit_counts counts_at_start;
    struct outcome outcome;
    json_t *metadata; /* the caller's, which is never written down; or NULL */
    json_t *notes;    /* from the gateway, or NULL */
    TAILQ_ENTRY(command) link;
};

/* command_table.c */

/* args has passed command_fields. Unless it is given a foreground client, it is detached. */
MUST_CHECK int command_start(struct keeper *keeper, const json_t *args, bool main,
                             struct command **out, struct cloche_error *err);
/* What another keeper must know to go on with the running commands, in a copy of their memory. */
json_t *commands_bequeath(struct keeper *keeper);
/* Takes one item of that. */
MUST_CHECK int command_adopt(struct keeper *keeper, const json_t *bequest,
                             struct cloche_error *err);
bool commands_are_starting(const struct keeper *keeper);
/* One that is running, by its id or "main"; or NULL. */
struct command *command_find(const struct keeper *keeper, const char *id);
/* Whether any but the main process is. */
bool commands_are_running(const struct keeper *keeper);
json_t *commands_list(const struct keeper *keeper);
/* Which command sent a packet cannot be told, so each that is running gets the note. */
void commands_note(struct keeper *keeper, const char *kind, const char *message);
/* Timeouts do not run while the sandbox is paused. */
void commands_pause(struct keeper *keeper);
void commands_resume(struct keeper *keeper, int64_t paused_for_ms);
/* Call when the sandbox starts to stop. */
void commands_hurry(struct keeper *keeper);
/* Call when init has gone. */
void commands_finish(struct keeper *keeper);

/* command.c */

/* Sets the callbacks of a new command, and puts it to work. */
void command_begin(struct command *command);
/* Call after anything has changed. Frees the command if nothing needs it any more. */
void command_rewatch(struct command *command);
/* Sends GUEST_SIGNAL or GUEST_RESIZE. */
void command_tell(struct command *command, enum guest_frame type, uint32_t first, uint32_t second);
/* From now on it ends when its process has, whoever still holds its output. */
void command_forgo_output(struct command *command);
/* Kills it with all its descendants. If init does not confirm that, the sandbox is killed. */
void command_kill(struct command *command);
/* Sends SIGTERM, and kills it after grace_ms. */
void command_terminate(struct command *command, int64_t grace_ms);
/* Takes in what its stream holds by now. */
void command_catch_up(struct command *command);
/* That, and ends it. */
void command_drain(struct command *command);

/* readers.c */

/* Tells whoever asked for the command that it has started, or with error why not. */
void readers_announce(struct command *command, const struct cloche_error *error);
/* Sends each reader what it is due and its socket takes, and in the end the result. */
void readers_feed(struct command *command);
void reader_feed(struct client *client);
void reader_forget(struct client *client);
/* Call once the status is final. */
void commands_release_result(struct keeper *keeper);

/* history.c */

/* Logs new output, as far as a command may. */
void history_log_output(struct command *command);
/* Call when the command has started, and when it has finished. */
void history_record(struct command *command);

/* invocation.c: encodes a command for init, with the defaults of its sandbox and image. */
MUST_CHECK int invocation_encode(const struct keeper *keeper, const json_t *args,
                                 struct buffer *out, struct cloche_error *err);

/* context.c: the argv that runs args's script in its named context. env is all of its variables. */
json_t *context_argv(const json_t *shell, const json_t *args, json_t *env);
