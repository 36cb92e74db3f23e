/* What runs sandboxes. A provider keeps no records: it does as it is told, and says what it sees.
 *
 * What it sees is a status: an object with "state" and any other fields of the Sandbox that have
 * changed. Every method may be called from any thread. */
#pragma once

#include <pthread.h>

#include "model/features.h"
#include "model/home.h"
#include "provider/stream.h"

/* A caller's own code. *out may stay NULL. */
struct callback {
    int (*call)(const struct callback *callback, const char *id, const char *operation,
                const json_t *args, json_t **out, struct cloche_error *err);
};

struct ledgers {
    pthread_mutex_t mutex;
    json_t *by_id;
};

/* Where a provider works. It outlives every stream. */
struct site {
    char *home;
    int sandboxes_fd;
    struct ledgers *ledgers; /* in place of those two, where there is no disk; else NULL */
    const struct callback *mock_callback; /* or NULL */
    bool brief; /* this process exits as soon as its one call is done, and so need not reap */
};

struct target {
    const struct provider *provider;
    const struct site *site;
    char id[SANDBOX_ID_LENGTH + 1];
    int cancel_fd; /* ends a wait, unless it is -1 */
    int64_t deadline;
};

struct launch {
    const json_t *spec;
    const json_t *image;
    const json_t *labels;
    const json_t *secrets; /* {values, proxy}, at a first start; the provider keeps them */
    const json_t *stored;  /* the values of its stored secrets, which are not to be kept */
    int64_t rollbacks;     /* each gives it a new disk */
    int64_t workspace_ms;  /* when its workspace was made, or 0 */
    bool provisional;      /* it is removed at its end unless its workspace has changed */
    bool first;            /* nothing is worth keeping if this start fails */
    bool detached;         /* it does not die with this process */
    bool unattended;       /* do not wait for it: its status will say how the start went */
    bool dormant;          /* it stays stopped; only make its files readable, for a moment */
    int lock_fd;           /* to be kept open for as long as the sandbox runs */
    /* If set, the sandbox runs this command at once and ends with it. The stream is that of "exec",
     * with the last status under "status" in its result. */
    const json_t *command;
    struct stream **stream;
    /* Writes the record, and must succeed before anything is made that could be left behind. */
    int (*record)(void *context, struct cloche_error *err);
    /* For a moment when the provider is waiting anyway. */
    void (*meanwhile)(void *context);
    void *context;
};

/* A sandbox's disk, lent to the host's side for as long as channel stays open and silent. */
struct loan {
    struct channel channel;
    int disk_fd;      /* its upper layers, by part */
    int workspace_fd; /* as the sandbox sees it, or -1 */
    json_t *terms;    /* image, uid and gid; and the ids that have traded places with root's */
};

#define NO_LOAN ((struct loan){ .channel.fd = -1, .disk_fd = -1, .workspace_fd = -1 })

static inline void loan_close(struct loan *loan)
{
    close_fd(&loan->disk_fd);
    close_fd(&loan->workspace_fd);
    channel_close(&loan->channel);
    json_decref(take_ptr(&loan->terms));
}

#define auto_loan AUTO(loan_close)

/* A TCP connection to a port inside. The sandbox counts as in use for as long as it is open. */
struct tunnel {
    int fd; /* does not block */
    struct channel held;
    bool https;     /* the spec says that the program there speaks TLS */
    char host[256]; /* what the spec has requests say that they are for, or "" */
};

#define NO_TUNNEL ((struct tunnel){ .fd = -1, .held.fd = -1 })

static inline void tunnel_close(struct tunnel *tunnel)
{
    close_fd(&tunnel->fd);
    channel_close(&tunnel->held);
}

enum release { RELEASE_RUNTIME, RELEASE_ALL, RELEASE_ALL_IN_BACKGROUND };

struct provider {
    const char *name;
    const char *summary;
    uint64_t features;
    /* It runs on this machine. For any other, the manager prepares no image, volume or folder. */
    bool local;
    bool fixed_network; /* a sandbox keeps the policy that it was made with */
    bool homeless;      /* it can do without CLOCHE_HOME */
    /* Unless NULL: the features that it has for a spec, which may be fewer. */
    uint64_t (*features_for)(const struct provider *provider, const json_t *spec);
    /* A further rule for specs, or NULL. */
    int (*check)(const struct provider *provider, const json_t *spec, struct cloche_error *err);
    /* Unless NULL: finds out whether a running sandbox was ended from outside, so that observe()
     * says so. That may be slow, so it is asked only about sandboxes that a caller is to see. */
    void (*probe)(const struct target *target, const json_t *spec);

    /* Returns {"status": ..., "warnings": [...]} once commands can run. */
    int (*start)(const struct target *target, const struct launch *launch, json_t **out,
                 struct cloche_error *err);
    /* The newest status, or NULL if there has been none since start. With unlocked set, the lock
     * has been let go, and the status says how the sandbox ended. */
    json_t *(*observe)(const struct target *target, bool unlocked);
    /* These three return -ESRCH if the sandbox is in no state for verb. */
    int (*call)(const struct target *target, const char *verb, const json_t *args, json_t **out,
                struct cloche_error *err);
    int (*open)(const struct target *target, const char *verb, const json_t *args,
                struct stream **out, struct cloche_error *err);
    /* With freeze "always" or "if-possible" in args, the sandbox stands still meanwhile. */
    int (*borrow)(const struct target *target, const json_t *args, struct loan *out,
                  struct cloche_error *err);
    /* Unless NULL: connects to the port that args has; -ECONNREFUSED if nothing listens there. */
    int (*dial)(const struct target *target, const json_t *args, struct tunnel *out,
                struct cloche_error *err);
    /* Frees what a sandbox that no longer runs has left; ALL includes its disk. Idempotent. */
    int (*release)(const struct target *target, enum release what, int lock_fd,
                   struct cloche_error *err);
};

extern const struct provider native_provider, vm_provider, shell_provider, opensandbox_provider;
extern const struct provider *const mock_provider;
