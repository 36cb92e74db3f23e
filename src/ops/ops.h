/* The operations: all that Cloche does, each defined once, for every door alike. */
#pragma once

#include "manager/tasks.h"
#include "model/schema.h"

/* What an operation touches, which decides who may call it. */
enum scope {
    SCOPE_SANDBOX,  /* the one that its "sandbox" argument names */
    SCOPE_OWNER,    /* what is the caller's own */
    SCOPE_MACHINE,  /* the operator's business */
    SCOPE_COMPUTER, /* the one that its "computer" argument names */
    SCOPE_SESSION,  /* of that computer, the one that its "session" argument names */
};

/* The arguments have passed the schema. record is that of a SCOPE_SANDBOX operation. */
struct request {
    const struct operation *operation;
    const struct call *call;
    const json_t *args;
    struct record *record;
    bool collect; /* the caller wants a command's output in its result */
};

/* What of a stream goes into the result, for a caller that wants only that. */
enum gather { GATHER_NOTHING, GATHER_ITEMS, GATHER_CONTENT };

/* What the argument "owner" is. Through a server it can only be the caller. */
enum owner_use { OWNER_OTHER, OWNER_OF_SANDBOXES, OWNER_AS_REALM };

/* How a second request with the same idempotency key finds what the first has done. With
 * ONCE_OWN, the handler sees to it. */
enum once { ONCE_NEVER, ONCE_SANDBOX, ONCE_COMMAND, ONCE_RUN, ONCE_RESULT, ONCE_OWN };

/* What comes or goes beside the arguments. */
enum cargo { CARGO_NONE, CARGO_BYTES_IN, CARGO_TREE_IN, CARGO_ARCHIVE_IN, CARGO_ARCHIVE_OUT };

struct operation {
    const char *name;
    const char *route; /* "METHOD /path", under /api/v1 */
    const char *summary;
    const struct field *fields;
    const char *result; /* its type, as the OpenAPI document calls it; TYPE[] is {items} */
    enum scope scope;
    bool replayable;    /* sending it twice does no more than sending it once */
    bool starts;        /* a sandbox; so it sweeps while it waits, rather than first */
    bool finds_removed; /* by their old names, so that it can be repeated */
    bool creates;       /* something new, which its result describes */
    bool owners_only;   /* it reaches beyond its sandbox, so that sandbox's token will not do */
    bool desktop;       /* a desktop token will do */
    bool outside;       /* it does not reach into its sandbox, which so may be a computer's */
    bool served_only;   /* it means nothing without a server */
    bool endless;       /* its stream is; so it is never gathered for a caller over HTTP */
    bool commands;      /* its stream is a command's */
    bool duplex;        /* its stream is bare bytes both ways, and over HTTP a WebSocket */
    enum owner_use owner_use;
    enum once once;
    enum cargo cargo;
    const char *defaults; /* over HTTP, as a JSON object */
    enum need need;
    enum gather gather;
    /* One of these, or both if the stream gives more than the call. */
    int (*call)(const struct request *request, json_t **out, struct cloche_error *err);
    int (*open)(const struct request *request, struct stream **out, struct cloche_error *err);
    /* Or this, for one that the manager does whole. */
    MANAGER_TASK((*task));
};

/* Ends with an empty row. */
extern const struct operation operations[];

/* NULL if there is none. */
const struct operation *ops_find(const char *name);

/* Fails if the arguments are bad, or the caller may not do that at all. Does nothing. */
MUST_CHECK int ops_check(const struct call *call, const char *name, const json_t *args,
                         struct cloche_error *err);

/* Runs an operation to its end. args may be NULL. */
MUST_CHECK int ops_call(const struct call *call, const char *name, const json_t *args, json_t **out,
                        struct cloche_error *err);

/* Takes the detour to the first node, by name, that has one of these sandboxes or computers and
 * that the request has not been sent to. Does nothing if there is none. */
void ops_visit_next_node(const struct call *call, const json_t *things);

/* Starts an operation that streams. With collect, a command's output comes in its result and not
 * as events. */
MUST_CHECK int ops_open(const struct call *call, const char *name, const json_t *args, bool collect,
                        struct stream **out, struct cloche_error *err);

/* Does command.signal or command.resize to the command whose stream this is. */
MUST_CHECK int ops_control(struct stream *stream, const char *name, const json_t *args,
                           struct cloche_error *err);

/* Connects to a port of a sandbox that the caller may reach. */
MUST_CHECK int ops_dial(const struct call *call, const char *sandbox, uint16_t port,
                        struct tunnel *out, struct cloche_error *err);

/* Does what another node asks by node_ask(). Only for a message that is proved to be a node's. */
MUST_CHECK int ops_answer_node(struct manager *manager, const struct service *service,
                               const json_t *message, int cancel_fd, json_t **out,
                               struct cloche_error *err);

/* {type, message, field}, as a batch reports a failure. */
json_t *ops_error_to_json(const struct cloche_error *error);

/* remote.c */

/* Where the operations are done: at url, else with no options at CLOCHE_URL, else here. Sets one of
 * call's manager and remote. */
MUST_CHECK int ops_connect(const struct manager_options *options, const char *url, const char *key,
                           struct call *call, struct cloche_error *err);
void ops_disconnect(struct call *call);

/* routes.c */

const char *route_path(const struct operation *operation);
bool route_has_method(const struct operation *operation, const char *method);
/* Whether the field is a part of the path. */
bool route_holds(const struct operation *operation, const char *field);
/* Whether its other arguments go in the query, and not in the body. */
bool route_takes_query(const struct operation *operation);
/* A new object, which may be empty. */
json_t *route_defaults(const struct operation *operation);
/* Whether its result has a version, which is then its ETag. */
bool operation_is_versioned(const struct operation *operation);
/* Whether If-Match is about that version. */
bool operation_takes_condition(const struct operation *operation);

/* Gives visit each sandbox that filter, the arguments of sandbox.list, finds. visit may fail only
 * for lack of memory. */
MUST_CHECK int ops_each_sandbox(const struct call *call, const json_t *filter,
                                int (*visit)(json_t *sandbox, void *context), void *context,
                                struct cloche_error *err);
