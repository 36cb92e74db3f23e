/* Turning what happened to a command into a Result that says why. */
#pragma once

#include "model/json.h"

enum { EXIT_TIMEOUT = 124, EXIT_CLOCHE = 125, EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127 };

enum reason {
    REASON_EXITED,
    REASON_SIGNALED,
    REASON_TIMEOUT,
    REASON_OUT_OF_MEMORY,
    REASON_NOT_FOUND,
    REASON_NOT_EXECUTABLE,
    REASON_BAD_CWD,
    REASON_SANDBOX_STOPPED,
    REASON_TRANSPORT_FAILED,
};

struct outcome {
    enum reason refusal; /* why it never ran, or was lost; else REASON_EXITED */
    const char *refusal_message;
    int exit_code;
    int signal;
    int64_t duration_ms;
    int64_t fired_timeout_ms;     /* 0 unless the timeout passed */
    const char *sandbox_stopping; /* why, if it was */
    bool killed_for_memory;       /* some process was, while the command ran */
    uint64_t memory_limit_bytes;
    uint64_t memory_peak_bytes; /* 0 if unknown */
    bool hit_process_limit;
    uint64_t process_limit;
    bool disk_full;
    uint64_t disk_limit_bytes; /* 0 if it has none */
    bool filled_host;          /* which is why the sandbox was stopping */
    uint64_t full_shm_bytes;   /* 0 unless /dev/shm is full */
};

/* Sets exit_code, signal, reason, message, duration_ms and notes. */
MUST_CHECK int result_describe(const struct outcome *outcome, json_t *result);
/* Ends the record of a command that was lost with its sandbox. */
MUST_CHECK int result_mark_lost(json_t *command, const char *why);
/* What a Sandbox says of its main process. */
json_t *result_as_main(const json_t *command);
