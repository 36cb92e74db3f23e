/* Sandboxes. cloche.h has the conventions. */
#ifndef CLOCHE_SANDBOX_H
#define CLOCHE_SANDBOX_H

#include <stdbool.h>

#include "cloche/client.h"

struct cloche_sandbox;

enum {
    CLOCHE_SANDBOX_DETACHED = 1 << 0,  /* it outlives its handle and this process */
    CLOCHE_SANDBOX_EPHEMERAL = 1 << 1, /* it is removed when it ends */
    CLOCHE_SANDBOX_REPLACE = 1 << 2,   /* first remove the one that has its name */
    CLOCHE_SANDBOX_RESTRICTED = 1 << 3,
    CLOCHE_SANDBOX_AUTO_RESUME = 1 << 4,
};

/* 0 and NULL are the defaults. Lists end with NULL. */
struct cloche_sandbox_options {
    size_t size;
    uint64_t flags; /* CLOCHE_SANDBOX_* */
    const char *name;
    const char *user;
    const char *workdir;
    const char *const *env;    /* NAME=VALUE */
    const char *const *labels; /* KEY=VALUE */
    const char *const *main;   /* the argv of the main process */
    uint64_t memory_bytes;
    uint64_t millicpus;
    uint64_t pids;
    uint64_t ttl_ms;
    uint64_t idle_ms;
    const char *json; /* any other arguments of sandbox.create, as a JSON object */
};
#define CLOCHE_SANDBOX_OPTIONS(...) CLOCHE_OPTIONS(cloche_sandbox_options, __VA_ARGS__)

/* Returns once commands can run. -EEXIST if the name is taken. */
CLOCHE_API int cloche_sandbox_create(struct cloche_client *client, const char *image,
                                     const struct cloche_sandbox_options *options,
                                     struct cloche_sandbox **out, struct cloche_error *err);
/* By name, id or unique start of an id. */
CLOCHE_API int cloche_sandbox_open(struct cloche_client *client, const char *key,
                                   struct cloche_sandbox **out, struct cloche_error *err);
/* Kills the sandbox if the handle owns its lifetime. */
CLOCHE_API void cloche_sandbox_free(struct cloche_sandbox *sandbox);

CLOCHE_API const char *cloche_sandbox_id(const struct cloche_sandbox *sandbox);
/* Whether this handle started it without detaching it, and has not stopped it since. Such a sandbox
 * dies with the handle, and with this process however that ends. */
CLOCHE_API bool cloche_sandbox_owns_lifetime(const struct cloche_sandbox *sandbox);
CLOCHE_API int cloche_sandbox_detach(struct cloche_sandbox *sandbox, struct cloche_error *err);

enum {
    CLOCHE_CHANGE_NO_WAIT = 1 << 0,  /* only ask */
    CLOCHE_CHANGE_FORCE = 1 << 1,    /* remove: even if it is live */
    CLOCHE_CHANGE_DETACHED = 1 << 2, /* start; NO_WAIT needs this */
};

struct cloche_change_options {
    size_t size;
    uint64_t flags;    /* CLOCHE_CHANGE_* */
    uint64_t grace_ms; /* stop and drain; 0: ten seconds */
    struct cloche_cancel *cancel;
};
#define CLOCHE_CHANGE_OPTIONS(...) CLOCHE_OPTIONS(cloche_change_options, __VA_ARGS__)

/* Each is harmless to repeat. -ESRCH if the sandbox is in no state for it. */
CLOCHE_API int cloche_sandbox_start(struct cloche_sandbox *sandbox,
                                    const struct cloche_change_options *options,
                                    struct cloche_error *err);
CLOCHE_API int cloche_sandbox_stop(struct cloche_sandbox *sandbox,
                                   const struct cloche_change_options *options,
                                   struct cloche_error *err);
CLOCHE_API int cloche_sandbox_kill(struct cloche_sandbox *sandbox,
                                   const struct cloche_change_options *options,
                                   struct cloche_error *err);
CLOCHE_API int cloche_sandbox_drain(struct cloche_sandbox *sandbox,
                                    const struct cloche_change_options *options,
                                    struct cloche_error *err);
CLOCHE_API int cloche_sandbox_pause(struct cloche_sandbox *sandbox,
                                    const struct cloche_change_options *options,
                                    struct cloche_error *err);
CLOCHE_API int cloche_sandbox_resume(struct cloche_sandbox *sandbox,
                                     const struct cloche_change_options *options,
                                     struct cloche_error *err);
CLOCHE_API int cloche_sandbox_remove(struct cloche_sandbox *sandbox,
                                     const struct cloche_change_options *options,
                                     struct cloche_error *err);

/* Made by the library, which may add to it. Strings that do not apply are "". */
struct cloche_sandbox_info {
    const char *json; /* the whole Sandbox object */
    const char *state;
    const char *reason;
    const char *message;
    const char *stopped_by;
    int64_t stopped_at_ms; /* since 1970; 0 if it has not */
    int64_t expires_at_ms;
    int64_t version;
    int32_t exit_code; /* -1 if it has not stopped */
    int32_t signal;
};

CLOCHE_API int cloche_sandbox_inspect(struct cloche_sandbox *sandbox,
                                      struct cloche_sandbox_info **out, struct cloche_error *err);
/* Waits until it has stopped. out may be NULL; a timeout_ms of 0 is no limit, here and below. */
CLOCHE_API int cloche_sandbox_wait(struct cloche_sandbox *sandbox, uint64_t timeout_ms,
                                   struct cloche_sandbox_info **out, struct cloche_error *err);
CLOCHE_API void cloche_sandbox_info_free(struct cloche_sandbox_info *info);
/* Waits until it answers from inside. */
CLOCHE_API int cloche_sandbox_ping(struct cloche_sandbox *sandbox, uint64_t timeout_ms,
                                   struct cloche_error *err);
/* From now; 0 is no limit. */
CLOCHE_API int cloche_sandbox_set_ttl(struct cloche_sandbox *sandbox, uint64_t ttl_ms,
                                      struct cloche_error *err);

#endif
