/* Commands in a sandbox. cloche.h has the conventions. */
#ifndef CLOCHE_PROCESS_H
#define CLOCHE_PROCESS_H

#include "cloche/sandbox.h"

struct cloche_process;

enum {
    CLOCHE_EXEC_OPEN_STDIN = 1 << 0, /* for cloche_process_write() */
    CLOCHE_EXEC_TTY = 1 << 1,
    CLOCHE_EXEC_BACKGROUND = 1 << 2, /* it outlives its handle, which is then one reader of many */
    CLOCHE_EXEC_MAIN = 1 << 3,
};

/* 0 and NULL are the defaults. Lists end with NULL. */
struct cloche_exec_options {
    size_t size;
    uint64_t flags;      /* CLOCHE_EXEC_* */
    const char *script;  /* for the sandbox's shell; argv is then NULL */
    const char *context; /* keeps the script's working directory and variables under this name */
    const char *cwd;
    const char *user;
    const char *const *env; /* NAME=VALUE */
    const void *stdin_data; /* all of its input, up to 16 MiB */
    size_t stdin_size;
    uint64_t timeout_ms;
    uint64_t max_output_bytes; /* of each stream: its head and tail are kept */
    uint32_t rows;
    uint32_t columns;
    struct cloche_cancel *cancel;
    const char *json; /* any other arguments of command.exec, such as ulimits, as a JSON object */
};
#define CLOCHE_EXEC_OPTIONS(...) CLOCHE_OPTIONS(cloche_exec_options, __VA_ARGS__)

/* Made by the library, which may add to it. Strings that do not apply are "". */
struct cloche_result {
    const char *json; /* the whole Result, with its notes */
    const char *id;
    const char *reason;
    const char *message;
    const char *stdout_data; /* exact bytes, with a NUL after them */
    size_t stdout_size;
    const char *stderr_data;
    size_t stderr_size;
    uint64_t dropped_bytes;
    uint64_t duration_ms;
    int32_t exit_code; /* as a shell would give it */
    int32_t signal;
};

/* Runs a command and collects its output, by default 1 MiB of each stream. A command that fails or
 * is not found is a result, not an error. -ESRCH if the sandbox is not running. */
CLOCHE_API int cloche_sandbox_run(struct cloche_sandbox *sandbox, const char *const argv[],
                                  const struct cloche_exec_options *options,
                                  struct cloche_result **out, struct cloche_error *err);
CLOCHE_API void cloche_result_free(struct cloche_result *result);

/* Starts a command. Unless it is in the background, none of its output is lost, it blocks while
 * that is not read, and it is killed if the handle is freed. */
CLOCHE_API int cloche_sandbox_exec(struct cloche_sandbox *sandbox, const char *const argv[],
                                   const struct cloche_exec_options *options,
                                   struct cloche_process **out, struct cloche_error *err);
/* Reads a running or finished command from offset; id may be "main". cancel may be NULL. */
CLOCHE_API int cloche_sandbox_attach(struct cloche_sandbox *sandbox, const char *id,
                                     uint64_t offset, struct cloche_cancel *cancel,
                                     struct cloche_process **out, struct cloche_error *err);
CLOCHE_API void cloche_process_free(struct cloche_process *process);

CLOCHE_API const char *cloche_process_id(const struct cloche_process *process);
/* As the sandbox sees it; 0 if the command did not start. */
CLOCHE_API int32_t cloche_process_pid(const struct cloche_process *process);

/* Gives DATA until END. As cloche_stream_read(); -ERANGE if the output is no longer kept. */
CLOCHE_API int cloche_process_read(struct cloche_process *process, uint64_t timeout_ms,
                                   const struct cloche_event **out, struct cloche_error *err);
/* Reads to the end. The result has up to 1 MiB of each stream's output that had not been read. */
CLOCHE_API int cloche_process_wait(struct cloche_process *process, struct cloche_result **out,
                                   struct cloche_error *err);
/* Waits until all is taken, so another thread must read if the command answers much. -EPIPE if it
 * takes no more. */
CLOCHE_API int cloche_process_write(struct cloche_process *process, const void *data, size_t size,
                                    struct cloche_error *err);
CLOCHE_API int cloche_process_close_stdin(struct cloche_process *process, struct cloche_error *err);
/* To its process group; SIGKILL takes every descendant. -ENOENT if it has ended. */
CLOCHE_API int cloche_process_signal(struct cloche_process *process, int signal,
                                     struct cloche_error *err);
/* As Ctrl-C does. */
CLOCHE_API int cloche_process_interrupt(struct cloche_process *process, struct cloche_error *err);
CLOCHE_API int cloche_process_resize(struct cloche_process *process, uint32_t rows,
                                     uint32_t columns, struct cloche_error *err);

#endif
