/* A client, and every operation by name. cloche.h has the conventions. */
#ifndef CLOCHE_CLIENT_H
#define CLOCHE_CLIENT_H

#include <stddef.h>
#include <stdint.h>

#include "cloche/error.h"

#ifdef __cplusplus
#define CLOCHE_API extern "C" __attribute__((visibility("default")))
#else
#define CLOCHE_API __attribute__((visibility("default")))
#endif

/* Options are only ever added to. A library that is older than its caller refuses, with -E2BIG, any
 * that it does not know and that is set. */
#define CLOCHE_OPTIONS(type, ...) ((struct type){ .size = sizeof(struct type), __VA_ARGS__ })

struct cloche_client;
struct cloche_cancel;
struct cloche_store;
struct cloche_stream;

CLOCHE_API const char *cloche_version(void);
/* For the strings and bytes that the library returns. */
CLOCHE_API void cloche_free(void *memory);

/* Does one operation for the sandbox with that id; docs/providers.md lists them. args is a JSON
 * object. *result starts as NULL, and may be set to a JSON object from malloc(), which the library
 * frees. Returns 0, or a negative errno; it may then fill in err's message and type.
 *
 * It runs in the thread that called the library, which it may call in turn. */
typedef int cloche_callback(void *context, const char *sandbox_id, const char *operation,
                            const char *args, char **result, struct cloche_error *err);

enum {
    /* Nothing is kept on a disk, and no privilege is needed. The providers are then mock, which is
     * the default, and your own. */
    CLOCHE_CLIENT_IN_MEMORY = 1 << 0,
};

struct cloche_client_options {
    size_t size;
    const char *home;                 /* NULL: CLOCHE_HOME, or its default */
    uint64_t flags;                   /* CLOCHE_CLIENT_* */
    const struct cloche_store *store; /* NULL: SQLite */
    /* Answers each command.exec of a mock that its script does not match. */
    cloche_callback *mock_callback;
    void *mock_context;
    /* A server to do everything: http://HOST:PORT, https://HOST or unix:PATH. NULL: CLOCHE_URL,
     * unless any of the options above is set. */
    const char *url;
    const char *api_key; /* NULL: CLOCHE_API_KEY */
};
#define CLOCHE_CLIENT_OPTIONS(...) CLOCHE_OPTIONS(cloche_client_options, __VA_ARGS__)

CLOCHE_API int cloche_client_open(const struct cloche_client_options *options,
                                  struct cloche_client **out, struct cloche_error *err);
/* Handles that came from it keep working until they are freed. */
CLOCHE_API void cloche_client_free(struct cloche_client *client);

/* Once it is triggered, every call that was given it stops waiting and returns -ECANCELED. It must
 * outlive those calls, and their streams and processes. */
CLOCHE_API int cloche_cancel_new(struct cloche_cancel **out, struct cloche_error *err);
/* Safe in a signal handler. */
CLOCHE_API void cloche_cancel_trigger(struct cloche_cancel *cancel);
CLOCHE_API void cloche_cancel_free(struct cloche_cancel *cancel);

/* Runs any operation to its end. args is a JSON object or NULL; *result, unless result is NULL, is
 * JSON to be freed with cloche_free(). cancel may be NULL. docs/library.md lists the operations. */
CLOCHE_API int cloche_call(struct cloche_client *client, const char *operation, const char *args,
                           struct cloche_cancel *cancel, char **result, struct cloche_error *err);

enum cloche_event_kind { CLOCHE_EVENT_DATA, CLOCHE_EVENT_ITEM, CLOCHE_EVENT_END };
enum cloche_source { CLOCHE_STDOUT, CLOCHE_STDERR, CLOCHE_TERMINAL, CLOCHE_SYSTEM };

/* The stream owns it, until it is next read. */
struct cloche_event {
    uint32_t kind;    /* enum cloche_event_kind */
    uint32_t source;  /* of DATA: enum cloche_source */
    const void *data; /* DATA: the bytes. ITEM and END: JSON, with a NUL after it */
    size_t size;
    uint64_t offset; /* of DATA; a command's counts both of its streams together */
    int64_t time_us; /* of a command's DATA, since 1970 */
};

/* Starts an operation that streams, such as sandbox.logs, sandbox.metrics or file.watch. */
CLOCHE_API int cloche_stream_open(struct cloche_client *client, const char *operation,
                                  const char *args, struct cloche_cancel *cancel,
                                  struct cloche_stream **out, struct cloche_error *err);
/* Waits for the next event; a timeout_ms of 0 is no limit. The stream can be read again after
 * -ETIMEDOUT. Once it has ended, it gives END again. */
CLOCHE_API int cloche_stream_read(struct cloche_stream *stream, uint64_t timeout_ms,
                                  const struct cloche_event **out, struct cloche_error *err);
/* Waits until all is taken. */
CLOCHE_API int cloche_stream_write(struct cloche_stream *stream, const void *data, size_t size,
                                   struct cloche_error *err);
/* Ends the input, and waits for the operation's end. */
CLOCHE_API int cloche_stream_finish(struct cloche_stream *stream, struct cloche_error *err);
/* Abandons the operation, unless it has ended. */
CLOCHE_API void cloche_stream_free(struct cloche_stream *stream);

#endif
