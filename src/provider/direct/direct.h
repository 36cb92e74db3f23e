/* Providers that have no keeper: each call does its work in the caller's thread. All that they have
 * in common is here, which is the sandbox's state, its commands and its log. A driver does the
 * rest.
 */
#pragma once

#include "model/result.h"
#include "model/state.h"
#include "provider/provider.h"

struct driver {
    struct provider provider;
    /* Does the whole of an operation; docs/providers.md lists them. *out may stay NULL. */
    int (*perform)(const struct target *target, const char *operation, const json_t *args,
                   json_t **out, struct cloche_error *err);
    /* Unless NULL, hears of every operation first, and may fail it. */
    int (*intercept)(const struct target *target, const char *operation, const json_t *args,
                     struct cloche_error *err);
    /* Nothing really runs, so a command may stay running, and deadlines can wait for the next call.
     */
    bool pretends;
};

int direct_start(const struct target *target, const struct launch *launch, json_t **out,
                 struct cloche_error *err);
json_t *direct_observe(const struct target *target, bool unlocked);
int direct_call(const struct target *target, const char *verb, const json_t *args, json_t **out,
                struct cloche_error *err);
int direct_open(const struct target *target, const char *verb, const json_t *args,
                struct stream **out, struct cloche_error *err);
int direct_release(const struct target *target, enum release what, int lock_fd,
                   struct cloche_error *err);
/* Performs "sandbox.status". */
void direct_probe(const struct target *target, const json_t *spec);

#define DIRECT_METHODS                                                                          \
    .start = direct_start, .observe = direct_observe, .call = direct_call, .open = direct_open, \
    .release = direct_release

/* ledger.c: all that is known of one sandbox. It is in the site's memory, or else in its folder.
 *
 *     status     null between a stop that has been recorded and the next start
 *     spec, creator, started_ms, used_ms, expires_ms, stop_owed
 *     commands   oldest first; one that runs may have "due": {at_ms, exit_code, timeout_ms}
 *     log        of {time_us, source, command, main, offset, data}
 *     own        the driver's */
struct ledger {
    const struct target *target;
    json_t *json;
    int folder_fd; /* is locked */
    bool locked;
    bool changed;
    json_t *annex;
    bool annex_changed;
};
#define NO_LEDGER ((struct ledger){ .folder_fd = -1 })
/* Keeps every other caller out until it is closed, so no driver may be called meanwhile. Without
 * create, -ESRCH if there is none. Whatever has fallen due has happened by then. */
MUST_CHECK int ledger_open(const struct target *target, bool create, struct ledger *out,
                           struct cloche_error *err);
/* Keeps the changes, if changed is set, and closes it. */
MUST_CHECK int ledger_commit(struct ledger *self, struct cloche_error *err);
void ledger_close(struct ledger *self);
#define auto_ledger AUTO(ledger_close)
/* Sets annex: an object for what is large, and which most calls do without. */
MUST_CHECK int ledger_open_annex(struct ledger *self, struct cloche_error *err);
MUST_CHECK int ledger_remove(const struct target *target, struct cloche_error *err);
/* STATE_STOPPED if it has no status. */
enum state ledger_state(const struct ledger *ledger);
/* A descriptor that becomes readable again and again, for what must look at a ledger until it
 * changes. ledger_rest() empties it. */
MUST_CHECK int ledger_ticker(void);
void ledger_rest(int ticker_fd);

/* states.c */
void ledger_set_state(struct ledger *ledger, enum state state, const char *reason);
/* reason is one that a keeper could give, and by is who asked, or NULL. */
void ledger_stop(struct ledger *ledger, const char *reason, const char *by, bool killed);
void ledger_set_deadlines(struct ledger *ledger, const json_t *settings);
void ledger_catch_up(struct ledger *ledger);
/* Opens it if its state is among the bits of states, and counts that as activity; else -ESRCH. */
MUST_CHECK int ledger_use(const struct target *target, unsigned states, struct ledger *out,
                          struct cloche_error *err);
#define IN_STATE(name) (1U << STATE_##name)
#define WHILE_AWAKE (IN_STATE(RUNNING) | IN_STATE(DRAINING))
#define WHILE_LIVE (WHILE_AWAKE | IN_STATE(PAUSED))
#define IN_ANY_STATE (~0U)

/* commands.c */
/* By id, or the newest main process. Borrowed. */
MUST_CHECK int ledger_find_command(const struct ledger *ledger, const char *id, bool running,
                                   json_t **out, struct cloche_error *err);
bool command_is_running(const json_t *command);
/* Logs the stdout and stderr that source has. */
void ledger_add_output(struct ledger *ledger, json_t *command, const json_t *source);
void ledger_finish_command(struct ledger *ledger, json_t *command, struct outcome outcome);
void ledger_say(struct ledger *ledger, const char *text);
/* Gives the command as it stands once it has started. */
MUST_CHECK int direct_exec(const struct target *target, const json_t *args, json_t **out,
                           struct cloche_error *err);
MUST_CHECK int direct_signal(const struct target *target, const json_t *args,
                             struct cloche_error *err);
/* A copy of it for callers. */
json_t *command_shown(const json_t *command);

/* direct.c: these keep a driver's failure from being taken for news of the sandbox. */
MUST_CHECK int driver_perform(const struct target *target, const char *operation,
                              const json_t *args, json_t **out, struct cloche_error *err);
MUST_CHECK int driver_intercept(const struct target *target, const char *operation,
                                const json_t *args, struct cloche_error *err);
const struct driver *driver_of(const struct target *target);

/* output.c. args has command, and may have offset. A foreground command ends with its stream. */
MUST_CHECK int direct_attach(const struct target *target, const json_t *args, bool foreground,
                             struct stream **out, struct cloche_error *err);
MUST_CHECK int direct_logs(const struct target *target, const json_t *args, struct stream **out,
                           struct cloche_error *err);

/* files.c */
MUST_CHECK int direct_files(const struct target *target, const char *operation, const json_t *args,
                            struct stream **out, struct cloche_error *err);
