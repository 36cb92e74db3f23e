/* Shared by the parts of the code interpreter. */
#pragma once

#include "code/code.h"

enum { MAX_CONTEXTS = 64, MARK_DIGITS = 16 };
#define MAX_MESSAGE_BYTES (16 * MIB)

/* languages.c */

/* The arguments of the command that is a context's interpreter. */
json_t *language_command(const json_t *context);
/* Words the failure of that command to start. */
MUST_CHECK int language_refuse(const json_t *context, const json_t *result,
                               struct cloche_error *err);

/* roster.c: a sandbox's contexts, in its folder on the host. Each has name, language, user, cwd,
 * env, created_at, execution_count and slot; once started, command and the offset that has been
 * read to; and until a run has been seen to end, its mark. */

struct roster {
    int folder_fd;
    int lock_fd;
    json_t *contexts; /* oldest first */
};

#define NO_ROSTER ((struct roster){ .folder_fd = -1, .lock_fd = -1 })

/* It is locked until it is closed, so wait for no sandbox meanwhile. */
MUST_CHECK int roster_open(const struct call *call, const struct record *record, struct roster *out,
                           struct cloche_error *err);
MUST_CHECK int roster_save(struct roster *roster, struct cloche_error *err);
void roster_close(struct roster *roster);
#define auto_roster AUTO(roster_close)
/* Borrowed. NULL, with err set unless it is NULL, if there is none. */
json_t *roster_find(const struct roster *roster, const char *name, struct cloche_error *err);
/* Takes over context, and gives it a slot. */
MUST_CHECK int roster_add(struct roster *roster, json_t *context, struct cloche_error *err);
void roster_drop(struct roster *roster, const json_t *context);

/* A place in a context's queue, which is given up by closing fd. */
struct turn {
    int fd;
    int64_t first;
    int64_t own;
};

MUST_CHECK int turn_take(const struct roster *roster, const json_t *context, struct turn *out,
                         struct cloche_error *err);
bool turn_has_come(const struct turn *turn);

/* contexts.c */

/* Finds the context that a run's arguments mean, or else adds it and returns 1. *out is borrowed.
 */
MUST_CHECK int context_choose(struct roster *roster, const struct record *record,
                              const json_t *args, json_t **out, struct cloche_error *err);
/* Waits for the sandbox to be running, and refuses one that cannot have contexts. */
MUST_CHECK int context_wake(const struct call *call, struct record *record,
                            struct cloche_error *err);
/* Starts its interpreter, or finds the one that came with a vm's memory. Gives that command,
 * in the second case with "adopted". */
MUST_CHECK int context_start(const struct call *call, struct record *record, const json_t *context,
                             json_t **out, struct cloche_error *err);
/* One that has ended already is no failure. */
MUST_CHECK int context_signal(const struct call *call, struct record *record, const char *command,
                              int signal, struct cloche_error *err);

/* protocol.c: what a driver and the host say to each other.
 *
 * A request is fields that each end in NUL: a mark, the run's number, the code, NAME=VALUE for each
 * variable, and an empty one. The code writes to the command's own stdout and stderr. Amid that,
 * the driver writes lines of \x1e, the mark, a letter and data, each short enough for a pipe to
 * keep it whole:
 *
 *     B, E    on both streams: the run begins, and ends
 *     { + }   on stdout: the first piece of a JSON message, a further one, and its end
 *
 * Interpreters outlive upgrades, so this may only be added to. */

MUST_CHECK int request_encode(const char *mark, int64_t number, const json_t *args,
                              struct buffer *out);

enum stage { STAGE_BEFORE, STAGE_WITHIN, STAGE_AFTER };

struct decoder {
    char mark[1 + MARK_DIGITS + 1];
    struct lane {
        struct buffer held;
        size_t used;
        enum stage stage;
    } lanes[2];
    struct buffer message;
    bool overflowed;
    struct buffer prelude; /* the end of what came on stderr before the run began */
};

enum finding { FOUND_NOTHING, FOUND_OUTPUT, FOUND_MESSAGE, FOUND_BAD_MESSAGE };

void decoder_reset(struct decoder *decoder, const char *mark, enum stage stage);
MUST_CHECK int decoder_feed(struct decoder *decoder, const struct chunk *chunk);
/* Output is in whole characters, and is borrowed until the next feed. With last, nothing is held
 * back for more. */
enum finding decoder_next(struct decoder *decoder, bool last, struct chunk *output,
                          json_t **message);
bool decoder_has_begun(const struct decoder *decoder);
bool decoder_has_ended(const struct decoder *decoder);
void decoder_clear(struct decoder *decoder);

/* Only what is known of a message's "result" or "error", with the right types; else NULL. */
json_t *message_result(const json_t *message);
json_t *message_error(const json_t *message);
