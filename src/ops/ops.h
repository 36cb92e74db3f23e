/* The operations: all that Cloche does, each defined once, for every door alike. */
#pragma once

#include "manager/tasks.h"
#include "model/schema.h"

/* What an operation touches, which decides who may call it. */
enum scope {
    SCOPE_SANDBOX, /* the one that its "sandbox" argument names */
    SCOPE_OWNER,   /* the caller's own sandboxes */
    SCOPE_MACHINE,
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

struct operation {
    const char *name;
    const char *route; /* "METHOD /path", under /api/v1 */
    const char *summary;
    const struct field *fields;
    enum scope scope;
    bool replayable;    /* sending it twice does no more than sending it once */
    bool starts;        /* a sandbox; so it sweeps while it waits, rather than first */
    bool finds_removed; /* by their old names, so that it can be repeated */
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

/* Runs an operation to its end. args may be NULL. */
MUST_CHECK int ops_call(const struct call *call, const char *name, const json_t *args, json_t **out,
                        struct cloche_error *err);

/* Starts an operation that streams. With collect, a command's output comes in its result and not
 * as events. */
MUST_CHECK int ops_open(const struct call *call, const char *name, const json_t *args, bool collect,
                        struct stream **out, struct cloche_error *err);

/* {type, message, field}, as a batch reports a failure. */
json_t *ops_error_to_json(const struct cloche_error *error);
