/* The keeper: one process that builds a sandbox, runs its commands and takes it down again. */
#pragma once

#include <limits.h>

#include "isolation/isolation.h"
#include "journal/journal.h"
#include "keeper/machine.h"
#include "keeper/network.h"
#include "model/cause.h"
#include "model/state.h"
#include "wire/guest.h"

struct command;

/* By its provider. With the last two, another program stands in for init. */
enum kind { KIND_NATIVE, KIND_VM, KIND_SHELL };

enum client_role {
    CLIENT_ASKING,    /* has yet to send its request */
    CLIENT_STARTING,  /* waits for a command to start */
    CLIENT_READING,   /* gets a command's output and result */
    CLIENT_AWAITING,  /* a command's end */
    CLIENT_HOLDING,   /* uses a stream into the sandbox */
    CLIENT_BORROWING, /* works on the disk, from the host */
    CLIENT_FOLLOWING, /* waits for the log to grow */
    CLIENT_WAITING,   /* for the sandbox to stop */
    CLIENT_ANSWERED,
};

/* A connection from the library. */
struct client {
    struct keeper *keeper;
    struct channel channel;
    struct watch watch;
    enum client_role role;
    bool freezes; /* keeps the sandbox's processes still */
    bool active;  /* keeps the sandbox from being idle */
    struct command *command;
    uint64_t offset; /* of the next byte that it is due */
    LIST_ENTRY(client) link;
};

enum on_expiry { EXPIRY_STOP, EXPIRY_PAUSE, EXPIRY_REMOVE }; /* in the order of expiry_names */

struct deadlines {
    int64_t ttl_ms;
    int64_t idle_ms;
    enum on_expiry on_expiry;
    struct timer ttl;
    struct timer idle;
    size_t active_clients;
};

/* The watch on the host's free space. */
struct space {
    struct timer timer;
    struct watch watch;
    int answer_fd; /* from the child that is measuring, or -1 */
    uint64_t reserve_bytes;
    uint64_t free_at_start;
    uint64_t used_at_first; /* what the disk held when it was first measured */
    uint64_t own_bytes;     /* what the sandbox had written at the last look */
    bool measured;
};

struct samples {
    struct timer timer;
    struct buffer kept; /* oldest first */
    struct cgroup_usage last;
    int64_t last_ms;
};

struct keeper {
    struct loop loop;
    json_t *launch; /* the arguments that it was started with */
    const char *id;
    enum kind kind;
    bool rented; /* its machine is a sandbox on an OpenSandbox server */
    bool brief_creator;
    bool dormant; /* the sandbox counts as stopped, and is here only for its files to be read */
    struct spec spec;
    const json_t *image;
    char hostname[65];
    int sandboxes_fd;
    int folder_fd;
    int listen_fd;
    int signal_fd;
    struct isolation isolation;
    struct machine machine;

    enum state state;
    json_t *status; /* what the record should say */
    char status_name[32];
    enum cause cause;
    bool remove_at_end;
    bool provisional; /* it is removed at its end unless its workspace has changed */
    bool killed;
    bool frozen;
    bool auto_resume;
    size_t freezers; /* clients that keep it frozen */
    int64_t started_ms;
    int64_t paused_ms;
    int64_t drain_grace_ms;
    struct deadlines deadlines;
    struct space space;
    struct samples samples;
    struct network network;
    struct timer grace;
    struct timer trim;
    struct timer republish;
    bool status_is_behind;

    struct journal log;
    struct journal history;
    enum log_level log_level;

    struct watch listen_watch, init_watch, creator_watch, signal_watch;
    LIST_HEAD(, client) clients;
    TAILQ_HEAD(, command) commands;
    struct command *main_command; /* while it runs */
    struct command *only_command; /* the one that the sandbox was made for, while in the table */
};

/* launch.c: builds the sandbox and answers the launcher. After a failure, tear it down first. */
MUST_CHECK int launch_sandbox(struct keeper *keeper, const char *home, struct channel *launcher,
                              struct cloche_error *err);

/* Finds another of Cloche's programs, beside this one. */
MUST_CHECK int sibling_find(const char *name, char path[PATH_MAX]);

/* rental.c */
/* For cloche-shell: the program that reaches the sandbox, and the folder to give it. */
json_t *rental_describe(const struct keeper *keeper);
MUST_CHECK int rental_order(const struct keeper *keeper, const char *verb,
                            struct cloche_error *err);
/* Deletes what a server has for the sandbox, if anything. It needs only the sandbox's folder. */
MUST_CHECK int rental_end(const struct keeper *keeper, struct cloche_error *err);

/* stand_in.c */
/* Sends an order with a new stream, and with file_fd unless that is -1. Returns the stream. */
MUST_CHECK int stand_in_open(const struct keeper *keeper, enum guest_order order, int file_fd);
/* For an order that has just been sent, and takes one. */
MUST_CHECK int stand_in_add_number(const struct keeper *keeper, uint32_t number);
/* As guest_await_answer(). If it exits instead, err has its last words. */
MUST_CHECK int stand_in_await(struct keeper *keeper, struct channel *stream, const char *what,
                              int cancel_fd, int64_t deadline, struct cloche_error *err);
/* Call once it has exited. Returns whether it said why. */
bool stand_in_last_words(struct keeper *keeper, struct cloche_error *out);
/* In place of isolation_start() and isolation_await_init(). */
MUST_CHECK int stand_in_start_shell(struct keeper *keeper, struct cloche_error *err);
MUST_CHECK int stand_in_reach_machine(struct keeper *keeper, int cancel_fd,
                                      struct cloche_error *err);

/* clients.c */

MUST_CHECK int clients_listen(struct keeper *keeper, struct cloche_error *err);
void clients_stop_listening(struct keeper *keeper);
/* Takes over channel, unless there is no memory. */
struct client *client_take(struct keeper *keeper, struct channel *channel);
/* Sends the last frame: value, or else error. Neither frees the client at once. */
void client_reply(struct client *client, const json_t *value);
void client_refuse(struct client *client, const struct cloche_error *error);
/* Replies to every client that has the role. */
void clients_reply(struct keeper *keeper, enum client_role role, const json_t *value);
/* Call after sending, so that what the socket did not take follows. */
void client_rewatch(struct client *client);
/* Answers with a stream into the sandbox. Without one, pass -1 and then refuse. */
void client_hand_over(struct client *client, int fd);

/* requests.c */

void request_dispatch(struct client *client, const char *verb, const json_t *args);

/* lifecycle.c. by is who asked, or NULL. */

MUST_CHECK int lifecycle_begin(struct keeper *keeper, struct cloche_error *err);
/* From now on the sandbox does not die with its creator. */
void lifecycle_detach(struct keeper *keeper);
/* Sends SIGTERM, and SIGKILL after grace_ms. The first cause stands, unless a kill cuts the grace
 * short. */
void lifecycle_stop(struct keeper *keeper, enum cause cause, const char *by, int64_t grace_ms);
void lifecycle_drain(struct keeper *keeper, const char *by, int64_t grace_ms);
/* Call when a command has ended: it may have been the last that a drain was waiting for. */
void lifecycle_check_drained(struct keeper *keeper);
MUST_CHECK int lifecycle_pause(struct keeper *keeper, const char *reason, struct cloche_error *err);
MUST_CHECK int lifecycle_resume(struct keeper *keeper, struct cloche_error *err);
/* Freezes the processes if paused is set or a client needs that, and else thaws them. */
MUST_CHECK int lifecycle_settle_freezer(struct keeper *keeper, bool paused,
                                        struct cloche_error *err);
/* Why the sandbox is stopping, or NULL. */
const char *lifecycle_stop_message(const struct keeper *keeper);

/* status.c */
void status_publish(struct keeper *keeper);

/* deadlines.c */

/* Applies those of ttl_ms, expires_in_ms, extend_ms, idle_ms and on_expiry that settings has. */
void deadlines_set(struct keeper *keeper, const json_t *settings);
/* Starts the idle time afresh, if the sandbox is running and has no active client. */
void deadlines_touch(struct keeper *keeper);
void deadlines_resume(struct keeper *keeper);
void deadlines_clear(struct keeper *keeper);
void deadlines_count_client(struct client *client, bool active);

/* log.c */

void log_open(struct keeper *keeper);
void log_set_level(struct keeper *keeper, const json_t *settings);
/* Cloche's own diagnostics, as the source "system". */
void log_say(struct keeper *keeper, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);
void log_append(struct keeper *keeper, const struct journal_entry *entry);

/* metrics.c: answers client from a process of its own. */
MUST_CHECK int metrics_send(struct client *client, struct cloche_error *err);

/* Runs body in a process that nothing waits for. It has only fd, as its stdin, and other_fd, unless
 * that is -1, as its stdout. */
MUST_CHECK int metrics_in_child(int fd, int other_fd,
                                void (*body)(const struct keeper *keeper,
                                             struct cgroup_usage usage),
                                const struct keeper *keeper);

/* samples.c */

void samples_begin(struct keeper *keeper);
/* Those that are kept, and one of now. */
json_t *samples_list(struct keeper *keeper);

/* loans.c */

/* Hands client the sandbox's disk, which stays as it is for as long as a freezing client stays. */
MUST_CHECK int loan_begin(struct client *client, const json_t *args, struct cloche_error *err);
void loan_end(struct client *client);
/* Tells every borrower that the disk may change from now on. */
void loans_recall(struct keeper *keeper);
bool workspace_is_untouched(const struct keeper *keeper);

/* space.c: stops a sandbox that is filling the host's disk. */

/* Call when a command starts. The watch ends by itself once no process is left. */
void space_watch(struct keeper *keeper);

/* footprint.c: gives memory back once the keeper has been quiet for a moment. */
void footprint_trim_soon(struct keeper *keeper);
