/* The C API is a door: it turns typed calls into operations, and their results into structs. */
#pragma once

#include <pthread.h>

#include "cloche/cloche.h"
#include "ops/ops.h"

/* Leads to a caller's function. */
struct bridge {
    struct callback callback;
    cloche_callback *call;
    void *context;
};

struct cloche_client {
    _Atomic size_t references;
    struct call base; /* its manager, or its server */
    char caller[32];
    struct bridge mock;
    struct own_provider *_Atomic providers;
};

struct cloche_sandbox {
    struct cloche_client *client;
    char id[SANDBOX_ID_LENGTH + 1];
    _Atomic pid_t owner; /* this process, while the handle owns the sandbox's lifetime */
};

struct cloche_stream {
    struct cloche_client *client;
    struct stream *stream;
    pthread_mutex_t mutex; /* held for each step of the stream, and never during a wait */
    int cancel_fd;
    struct cloche_event event;
    struct buffer json;
    json_t *item; /* the last ITEM, or the END */
    struct cloche_error failure;
};

/* Starts each public function that takes err. */
#define ERR_MAY_BE_NULL               \
    struct cloche_error unwanted_err; \
    err = err ? err : &unwanted_err

/* client.c */

struct cloche_client *client_hold(struct cloche_client *client);
struct call client_call(const struct cloche_client *client, const struct cloche_cancel *cancel);
/* Runs an operation with args, which is NULL if making it failed. out may be NULL. */
MUST_CHECK int client_run(const struct cloche_client *client, const char *operation,
                          const json_t *args, const struct cloche_cancel *cancel, json_t **out,
                          struct cloche_error *err);

/* providers.c */
struct bridge bridge_to(cloche_callback *call, void *context);
void own_providers_free(struct own_provider *first);

/* stream.c */

MUST_CHECK int stream_handle_open(struct cloche_client *client, const char *operation,
                                  const json_t *args, const struct cloche_cancel *cancel,
                                  struct cloche_stream **out, struct cloche_error *err);
DEFINE_AUTO(struct cloche_stream, cloche_stream_free)
MUST_CHECK int stream_handle_end_input(struct cloche_stream *stream, struct cloche_error *err);

/* arguments.c: builds an operation's arguments. A failure sticks, and is reported by args_check().
 */

struct args {
    json_t *json;
    struct cloche_error error;
};

/* Copies options, which may be NULL, shorter or longer, to out. */
void args_take_options(struct args *args, const void *options, void *out, size_t size);
/* Starts from a JSON object, or with NULL from an empty one. */
void args_begin(struct args *args, const char *json);
/* Each leaves out a value that is NULL or 0. */
void args_add(struct args *args, const char *key, json_t *value);
void args_add_text(struct args *args, const char *key, const char *text);
void args_add_number(struct args *args, const char *key, uint64_t number);
void args_add_pairs(struct args *args, const char *key, const char *const *pairs);
json_t *args_list(const char *const *words);
/* Sets keys[n], unless it is "", for each bit n of flags. A bit beyond the last key is refused. */
void args_add_flags(struct args *args, uint64_t flags, const char *const *keys);
MUST_CHECK int args_check(const struct args *args, struct cloche_error *err);
void args_clear(struct args *args);
#define auto_args AUTO(args_clear)

/* results.c: a struct that owns its strings. */

/* Zeroed, or NULL. */
void *result_new(size_t size);
/* These give "" for what is missing. */
const char *result_bytes(void *result, const json_t *object, const char *key, size_t *size);
const char *result_json(void *result, const json_t *value);
/* Frees it, and says so, if any string could not be kept. */
MUST_CHECK int result_check(void *result, struct cloche_error *err);
void result_free(void *result);
int64_t result_time_ms(const json_t *object, const char *key);
