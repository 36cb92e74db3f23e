/* The keeper: one process that builds a sandbox, runs its commands and takes it down again. */
#pragma once

#include "isolation/isolation.h"
#include "keeper/loop.h"
#include "model/state.h"
#include "rpc/rpc.h"

struct command;

/* Why a sandbox stops. */
enum cause {
    CAUSE_STOPPED,
    CAUSE_KILLED,
    CAUSE_REMOVED,
    CAUSE_FINISHED,
    CAUSE_CREATOR_EXITED,
    CAUSE_SIGNALED,
    CAUSE_INIT_DIED,
    CAUSE_UNRESPONSIVE,
    CAUSE_STUCK,
};

enum client_role {
    CLIENT_ASKING,   /* has yet to send its request */
    CLIENT_STARTING, /* waits for a command to start */
    CLIENT_READING,  /* gets a command's output and result */
    CLIENT_WAITING,  /* for the sandbox to stop */
    CLIENT_ANSWERED,
};

/* A connection from the library. */
struct client {
    struct keeper *keeper;
    struct channel channel;
    struct watch watch;
    enum client_role role;
    struct command *command;
    uint64_t offset; /* of the next byte that it is due */
    LIST_ENTRY(client) link;
};

struct keeper {
    struct loop loop;
    json_t *launch; /* the arguments that it was started with */
    const char *id;
    bool brief_creator;
    struct spec spec;
    const json_t *image;
    char hostname[65];
    int sandboxes_fd;
    int folder_fd;
    int listen_fd;
    int signal_fd;
    struct isolation isolation;

    enum state state;
    json_t *status; /* what the record should say; see status_publish() */
    char status_name[32];
    struct command *only_command; /* the one that it was made for, while that is in the table */
    enum cause cause;
    bool remove_at_end;
    bool killed;
    struct timer grace;
    struct timer trim;

    struct watch listen_watch, init_watch, creator_watch, signal_watch;
    LIST_HEAD(, client) clients;
    TAILQ_HEAD(, command) commands;
};

/* clients.c */

MUST_CHECK int clients_listen(struct keeper *keeper, struct cloche_error *err);
void clients_stop_listening(struct keeper *keeper);
/* Takes over channel, unless there is no memory. */
struct client *client_take(struct keeper *keeper, struct channel *channel);
/* Sends the last frame: value, or else error. Neither frees the client at once. */
void client_reply(struct client *client, const json_t *value);
void client_refuse(struct client *client, const struct cloche_error *error);
/* Call after sending, so that what the socket did not take follows. */
void client_rewatch(struct client *client);
/* Answers with a stream into the sandbox, if fd is one. A reply or refusal must follow. */
void client_hand_over(struct client *client, int fd);

/* footprint.c: gives memory back once the keeper has been quiet for a moment. */
void footprint_trim_soon(struct keeper *keeper);

/* requests.c */

void request_dispatch(struct client *client, const char *verb, const json_t *args);

/* lifecycle.c */

MUST_CHECK int lifecycle_begin(struct keeper *keeper, bool attached, struct cloche_error *err);
/* Sends SIGTERM, and SIGKILL after grace_ms. by is who asked, or NULL. The first cause stands. */
void lifecycle_stop(struct keeper *keeper, enum cause cause, const char *by, int64_t grace_ms);
/* The cause with that reason, else CAUSE_STOPPED. */
enum cause lifecycle_find_cause(const char *reason);
/* Why the sandbox is stopping, or NULL. */
const char *lifecycle_stop_message(const struct keeper *keeper);

/* Writes the status where the manager looks for it. */
void status_publish(struct keeper *keeper);
