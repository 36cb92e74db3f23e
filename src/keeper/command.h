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
    int stdin_fd;
    bool terminal;
    bool finished;
    struct output output;
    struct client
        *foreground; /* loses none of the output, and takes the command along on leaving */

    int64_t started_ms;
    int64_t timeout_ms;
    struct timer timeout;
    struct timer backstop; /* runs from a kill until init confirms it */
    struct limit_counts counts_at_start;
    struct outcome outcome;
    TAILQ_ENTRY(command) link;
};

/* args has passed command_fields. */
MUST_CHECK int command_start(struct keeper *keeper, const json_t *args, struct command **out,
                             struct cloche_error *err);
struct command *command_find(const struct keeper *keeper, const char *id);
/* Sends GUEST_SIGNAL or GUEST_RESIZE. */
void command_tell(struct command *command, enum guest_frame type, uint32_t first, uint32_t second);
/* Kills it with all its descendants. If init does not confirm that, the sandbox is killed. */
void command_kill(struct command *command);

/* Sends a reader what it is due and its socket takes, and in the end the result. */
void command_feed(struct client *client);
void command_forget_client(struct client *client);

/* Call when the sandbox starts to stop. */
void commands_hurry(struct keeper *keeper);
/* Call when init has gone. */
void commands_finish(struct keeper *keeper);
/* Call once the status is final. */
void commands_release_result(struct keeper *keeper);

/* invocation.c: encodes a command for init, with the defaults of its sandbox and image. */
MUST_CHECK int invocation_encode(const struct keeper *keeper, const json_t *args,
                                 struct buffer *out, struct cloche_error *err);
