/* cloche-shell: stands in for init, for a machine that a command leads to. Each call starts that
 * command, the transport, and runs remote.sh through it. Trusts the keeper and the commands in the
 * spec. All that the machine sends is hostile. */
#pragma once

#include <limits.h>
#include <poll.h>
#include <sys/types.h>

#include "files/files.h"
#include "model/json.h"
#include "shell/scanner.h"

/* What is known of the machine. These are also the exit statuses by which a worker reports it. */
enum presence { PRESENCE_UNKNOWN = 0, PRESENCE_RUNNING = 10, PRESENCE_STOPPED, PRESENCE_MISSING };

struct shell {
    const char *via, *via_start, *via_stop, *via_status; /* all but the first may be NULL */
    bool rented; /* those run cloche-opensandbox, and are not the spec's */
    char root[PATH_MAX];
    const char *project; /* on the host, or NULL */
    const char *workdir;
    const char *folder; /* ours on the machine, for this start */
    int cancel_fd;      /* ends every wait */
    int64_t deadline;   /* does too */
    int turn_fd;        /* is locked by whoever edits a file */
    enum presence presence;
};

/* Generated from remote.sh. */
extern const char remote_script[];

/* machine.c: the spec's commands for the machine itself. */
MUST_CHECK int machine_run(const struct shell *shell, const char *flag, const char *command,
                           int64_t timeout_ms, struct cloche_error *err);
/* Sets presence, and returns whether the machine is known to have gone. */
bool machine_is_gone(struct shell *shell);
/* Says that, with the type that a keeper looks for. */
int machine_explain_absence(enum presence presence, struct cloche_error *err);
/* A path of the host that is in the project, as the machine has it; any other as it is. */
const char *machine_path(const struct shell *shell, const char *path, struct pool *pool);

/* transport.c */
struct transport {
    struct shell *shell;
    pid_t pid;
    int pidfd;
    int in_fd;
    struct buffer unsent;
    int fds[2]; /* its stdout and stderr, or -1 once they have ended */
    struct scanner scanners[2];
    bool greeted[2];
    bool passes_stderr;
    struct buffer complaint; /* the end of what it has said itself */
};
#define NO_TRANSPORT ((struct transport){ .pidfd = -1, .in_fd = -1, .fds = { -1, -1 } })
/* Returns once the job has begun. nonce may be NULL. Close it even after a failure. */
MUST_CHECK int transport_open(struct shell *shell, const char *job, const char *nonce,
                              int cancel_fd, struct transport *out, struct cloche_error *err);
void transport_put(struct transport *transport, const char *value);
void transport_put_number(struct transport *transport, uint64_t number);
/* Returns 1 with a token, 0 if there is none yet, or -EPIPE at its end. Also sends what it can. */
MUST_CHECK int transport_receive(struct transport *self, struct token *out, bool *is_stderr);
enum { TRANSPORT_WATCHES = 3 };
void transport_watches(const struct transport *self, struct pollfd out[TRANSPORT_WATCHES]);
/* Waits for a token on stdout. */
MUST_CHECK int transport_next(struct transport *self, struct token *out, int cancel_fd,
                              int64_t deadline, struct cloche_error *err);
/* Describes its end, as transport_failed. */
int transport_explain(struct transport *self, int code, struct cloche_error *err);
void transport_close(struct transport *self);
#define auto_transport AUTO(transport_close)

/* steps.c: over a transport with the job "serve". */
enum { STEP_VALUES = 5 };
struct step {
    const char *name;
    const char *values[STEP_VALUES];
};
/* Takes what a step prints: each mark, with all that follows it up to the next. */
struct listener {
    int (*hear)(struct listener *listener, char letter, const char *line, struct buffer *text,
                struct cloche_error *err);
    struct sink *sink; /* if set, takes the output instead, as it comes */
};
void step_send(struct transport *transport, struct step step);
/* Waits for the end of the oldest step. listener may be NULL. doing goes before a failure. */
MUST_CHECK int step_await(struct transport *transport, struct listener *listener, const char *doing,
                          int64_t deadline, struct cloche_error *err);
/* Both, with what it prints before any mark appended to out, unless that is NULL. */
MUST_CHECK int step_take(struct transport *transport, struct step step, struct buffer *out,
                         struct cloche_error *err);
/* Signals the processes of the command with that nonce, or with NULL all of the sandbox's. Returns
 * how many there were. With SIGKILL it goes on until none is left. */
MUST_CHECK int step_sweep(struct transport *transport, const char *nonce, int signal,
                          struct cloche_error *err);

/* The workers. Each takes over its stream. */
/* command.c. stdin_fd may be -1. */
void command_serve(struct shell *shell, int stream_fd, int stdin_fd, bool lasting);
/* files.c */
void files_serve(struct shell *shell, int stream_fd);
/* metrics.c */
void metrics_serve(struct shell *shell, int stream_fd);
