/* The manager owns the records and their states, and has providers do the rest. Thread-safe. */
#pragma once

#include "base/clock.h"
#include "manager/principal.h"
#include "provider/provider.h"
#include "store/store.h"

struct manager;
struct remote;

/* One request on its way through the manager. */
struct call {
    struct manager *manager;
    const char *caller; /* for the record of who stopped a sandbox */
    int cancel_fd;      /* ends a wait once it is readable; -1 for none */
    int64_t deadline;   /* does too; 0 for none */
    bool lends_stdio;   /* an archive called "-" is this process's stdin or stdout */
    /* Hears how a pull is going, if it is set. */
    void (*progress)(void *context, const json_t *progress);
    void *progress_context;
    int archive_fd;        /* unless 0, an archive called "-" is this */
    struct remote *remote; /* if set, the operations are sent there, and there is no manager */
    /* NULL for a caller on this machine, who may do anything. A server's callers' sandboxes and
     * commands outlive the call, and this process. */
    const struct principal *principal;
    const char *realm;           /* whose names are meant */
    const char *idempotency_key; /* or NULL */
    const char *chosen_id;       /* for the sandbox or the command that it makes, or NULL */
    int64_t if_version;          /* unless 0, what its sandbox must be at */
    bool uncounted;              /* its sandbox is Cloche's own, and lives for a moment */
    const json_t *login;         /* {username, password} for a pull, or NULL */
    /* In a fleet. Without a detour, it is done on this node or not at all. */
    struct detour *detour;
    const char *seat; /* reserved for the sandbox that it makes, and so that one's id; or NULL */
};

static inline int64_t call_deadline(const struct call *call)
{
    return call->deadline ? call->deadline : NO_DEADLINE;
}

/* Fails once the call is cancelled. */
MUST_CHECK int call_check(const struct call *call, struct cloche_error *err);

/* For a part of call's work that the caller's rights have no say in. */
static inline struct call call_of_our_own(const struct call *call)
{
    struct call own = *call;
    own.principal = NULL;
    own.chosen_id = own.seat = NULL;
    own.detour = NULL;
    own.uncounted = true;
    return own;
}

struct manager_options {
    const char *home; /* NULL for CLOCHE_HOME or its default. It is made if need be */
    bool brief;       /* see struct site */
    bool in_memory;   /* there is no home */
    const struct cloche_store *store;     /* or NULL for SQLite */
    const struct callback *mock_callback; /* must outlive the manager */
};
MUST_CHECK int manager_open(const struct manager_options *options, struct manager **out,
                            struct cloche_error *err);
void manager_close(struct manager *manager);
DEFINE_AUTO(struct manager, manager_close)
const char *manager_home(const struct manager *manager);
/* Borrowed. */
int manager_home_fd(const struct manager *manager);
/* Refuses what, the name of a provider or an operation, to a manager that is in memory. */
MUST_CHECK int manager_require_home(const struct manager *manager, const char *what,
                                    struct cloche_error *err);
/* provider must outlive the manager. */
MUST_CHECK int manager_add_provider(struct manager *manager, const struct provider *provider,
                                    struct cloche_error *err);

/* Finds a record that the caller may see, and brings it up to date with its sandbox. */
MUST_CHECK int manager_find(const struct call *call, const char *key, bool or_removed,
                            struct record *out, struct cloche_error *err);
MUST_CHECK int manager_list(struct manager *manager, const struct query *query,
                            struct record_list *out, struct cloche_error *err);
/* The Sandbox object. */
json_t *record_to_json(const struct record *record);

/* Clears up after sandboxes that ended unwatched, at a cost that is bounded however many run. */
void manager_sweep(struct manager *manager);

struct creation {
    const json_t *args;    /* a spec, an identity, and replace, grace_ms, detached, no_wait */
    const json_t *command; /* see struct launch */
    struct stream **stream;
    json_t *warnings; /* is added to */
    bool provisional; /* it is ephemeral, unless it has a workspace and changes that */
    /* If set, what it starts from; the spec is then one that a record has had, and is final. */
    const json_t *image;
    const json_t *secrets; /* of such a spec */
    const char *forked_from;
    const json_t *source; /* if set, what the image of a new spec has been resolved to */
    bool tethered;        /* it ends with this process, even if that is a server */
    const char *computer; /* whose runtime it is; no operation on sandboxes then reaches inside */
    const char *proxy;    /* the operator's own choice, which so needs no grant */
};

/* Returns once commands can run. Clear out even after a failure. */
MUST_CHECK int manager_create(const struct call *call, const struct creation *creation,
                              struct record *out, struct cloche_error *err);

/* Brings a record up to date. heard is a status that the provider has just answered with, or
 * NULL. */
MUST_CHECK int record_reconcile(struct manager *manager, struct record *record, const json_t *heard,
                                struct cloche_error *err);

/* Pauses, and then refreshes the record. */
MUST_CHECK int record_wait_a_little(const struct call *call, struct record *record,
                                    struct backoff *backoff, struct cloche_error *err);

/* How a change of state is asked for. Asking again for a state that is reached changes nothing. */
struct order {
    const char *reason; /* for the record: stopped, killed, removed, replaced or finished */
    int64_t grace_ms;   /* between SIGTERM and SIGKILL */
    bool no_wait;
    bool force;       /* remove it even if it is live */
    bool detached;    /* once started, it does not die with this process */
    json_t *warnings; /* is added to, if set */
    bool save;        /* a pause moves its memory to the disk */
};

#define MANAGER_CHANGE(name)                                                                       \
    MUST_CHECK int name(const struct call *call, struct record *record, const struct order *order, \
                        struct cloche_error *err)
MANAGER_CHANGE(manager_start);
MANAGER_CHANGE(manager_stop);
MANAGER_CHANGE(manager_drain);
MANAGER_CHANGE(manager_pause);
MANAGER_CHANGE(manager_resume);
MANAGER_CHANGE(manager_detach);
MANAGER_CHANGE(manager_wait);
MANAGER_CHANGE(manager_remove);

/* changes has setting_fields, extend_ms, labels, metadata, main and if_version. */
MUST_CHECK int manager_update(const struct call *call, struct record *record, const json_t *changes,
                              struct cloche_error *err);

/* What a provider's verb needs of the sandbox. With auto_resume, the last two wake it. */
enum need { NEED_NOTHING, NEED_LIVE, NEED_LAYERS, NEED_DISK, NEED_AWAKE };

MUST_CHECK int manager_call(const struct call *call, struct record *record, enum need need,
                            const char *verb, const json_t *args, json_t **out,
                            struct cloche_error *err);
MUST_CHECK int manager_open_stream(const struct call *call, struct record *record, enum need need,
                                   const char *verb, const json_t *args, struct stream **out,
                                   struct cloche_error *err);

/* Opens a sandbox's folder on the host; -EOPNOTSUPP for a provider that has no keepers. */
MUST_CHECK int manager_open_folder(const struct call *call, const struct record *record,
                                   struct cloche_error *err);

/* -ECONNREFUSED if nothing listens on that port inside. */
MUST_CHECK int manager_dial(const struct call *call, struct record *record, uint16_t port,
                            struct tunnel *out, struct cloche_error *err);
/* Waits until it is in one of states, a mask, if that is not 0, and is past after_version. */
MUST_CHECK int manager_await(const struct call *call, struct record *record, unsigned states,
                             int64_t after_version, struct cloche_error *err);
/* The changes of state that the caller may see; args has sandbox, cursor and limit. */
MUST_CHECK int manager_follow_events(const struct call *call, const json_t *args,
                                     struct stream **out, struct cloche_error *err);

/* Clears up all it can, and gives {leaks: [{kind, name, message}], purged_records} for the rest.
 * With collect set, that includes folders without a record, and the records of removed ones. */
MUST_CHECK int manager_audit(struct manager *manager, bool collect, json_t **out,
                             struct cloche_error *err);

/* Removes each of sandboxes, by its id, and adds it to removed if that is set. One that fails does
 * not keep the rest from being tried. */
MUST_CHECK int manager_remove_each(const struct call *call, const json_t *sandboxes, bool force,
                                   json_t *removed, struct cloche_error *err);
/* Removes what a call has made so far, although the call is cancelled. */
void manager_take_back(const struct call *call, const json_t *sandboxes);

/* Makes each glob that starts with folder's own path, by any spelling, start with "./". It would
 * otherwise hide nothing. */
MUST_CHECK int workspace_anchor_globs(json_t *globs, const char *folder);
/* Adds to the leaks that manager_audit() reports. */
MUST_CHECK int leak_add(json_t *leaks, const char *kind, const char *name, const char *message,
                        struct cloche_error *err);
