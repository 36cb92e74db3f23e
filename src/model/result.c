/* Turning what happened to a command into a Result that says why. */
#include "model/result.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "model/units.h"

enum { MESSAGE_BYTES = 1024, BY_SIGNAL = 128 };

static const struct {
    const char *name;
    int exit_code; /* 0: the command's own */
} reasons[] = {
    [REASON_EXITED] = { "exited", 0 },
    [REASON_SIGNALED] = { "signaled", 0 },
    [REASON_TIMEOUT] = { "timeout", EXIT_TIMEOUT },
    [REASON_OUT_OF_MEMORY] = { "out_of_memory", 0 },
    [REASON_NOT_FOUND] = { "not_found", EXIT_NOT_FOUND },
    [REASON_NOT_EXECUTABLE] = { "not_executable", EXIT_NOT_EXECUTABLE },
    [REASON_BAD_CWD] = { "bad_cwd", EXIT_CLOCHE },
    [REASON_SANDBOX_STOPPED] = { "sandbox_stopped", 0 },
    [REASON_TRANSPORT_FAILED] = { "transport_failed", EXIT_CLOCHE },
};

static int exit_status(const struct outcome *outcome)
{
    return outcome->signal ? BY_SIGNAL + outcome->signal : outcome->exit_code;
}

static enum reason decide(const struct outcome *outcome)
{
    /* A shell passes on its child's death by a signal as an exit code. */
    bool killed = exit_status(outcome) == BY_SIGNAL + SIGKILL;
    bool terminated = exit_status(outcome) == BY_SIGNAL + SIGTERM;
    if (outcome->refusal != REASON_EXITED)
        return outcome->refusal;
    if (outcome->fired_timeout_ms && outcome->signal == SIGKILL)
        return REASON_TIMEOUT;
    if (outcome->sandbox_stopping && (killed || terminated))
        return REASON_SANDBOX_STOPPED;
    if (outcome->killed_for_memory && killed)
        return REASON_OUT_OF_MEMORY;
    return outcome->signal ? REASON_SIGNALED : REASON_EXITED;
}

static void explain_memory(const struct outcome *outcome, char out[MESSAGE_BYTES])
{
    uint64_t peak = outcome->memory_peak_bytes;
    snprintf(out, MESSAGE_BYTES,
             "out of memory: limit %s%s%s; a process was killed, so use less or raise --memory",
             size_format(outcome->memory_limit_bytes).text, peak ? ", peak " : "",
             peak ? size_format(peak).text : "");
}

static const char *signal_hint(int signal)
{
    switch (signal) {
    case SIGXCPU:
        return "; it used up the CPU time that --ulimit cpu allows";
    case SIGXFSZ:
        return "; it wrote a file larger than --ulimit fsize allows";
    case SIGSYS:
        return "; the sandbox allows no system call of another architecture, such as a 32-bit one";
    default:
        return "";
    }
}

static void explain(const struct outcome *outcome, enum reason reason, char out[MESSAGE_BYTES])
{
    const char *meaning = sigdescr_np(outcome->signal);
    if (reason == REASON_TIMEOUT)
        snprintf(
            out, MESSAGE_BYTES,
            "timeout: killed after %s, with all its descendants; raise --timeout to allow more",
            duration_format(outcome->fired_timeout_ms).text);
    else if (reason == REASON_OUT_OF_MEMORY)
        explain_memory(outcome, out);
    else if (reason == REASON_SANDBOX_STOPPED)
        snprintf(out, MESSAGE_BYTES, "the sandbox stopped: %s", outcome->sandbox_stopping);
    else if (reason == REASON_SIGNALED)
        snprintf(out, MESSAGE_BYTES, "killed by %s (%s)%s", signal_format(outcome->signal).text,
                 meaning ? meaning : "real-time", signal_hint(outcome->signal));
    else
        snprintf(out, MESSAGE_BYTES, "%s", reason == REASON_EXITED ? "" : outcome->refusal_message);
}

static int add_note(json_t *notes, const char *kind, const char *message)
{
    return add_item(notes, json_pack("{s:s,s:s}", "kind", kind, "message", message));
}

static json_t *collect_notes(const struct outcome *outcome)
{
    auto_json json_t *notes = json_array();
    char message[MESSAGE_BYTES];
    int r = 0;
    if (outcome->killed_for_memory) {
        explain_memory(outcome, message);
        r |= add_note(notes, "out_of_memory", message);
    }
    if (outcome->hit_process_limit) {
        snprintf(message, sizeof(message),
                 "process limit: limit %" PRIu64 " processes and threads; one more was refused, so "
                 "start fewer or raise --pids",
                 outcome->process_limit);
        r |= add_note(notes, "process_limit", message);
    }
    if (outcome->filled_host) {
        explain(outcome, REASON_SANDBOX_STOPPED, message);
        r |= add_note(notes, "disk_full", message);
    } else if (outcome->disk_full && outcome->disk_limit_bytes) {
        snprintf(message, sizeof(message), "disk full: limit %s; write less or raise --disk",
                 size_format(outcome->disk_limit_bytes).text);
        r |= add_note(notes, "disk_full", message);
    } else if (outcome->disk_full) {
        r |= add_note(notes, "disk_full", "disk full: the sandbox's disk has no space left");
    }
    if (outcome->full_shm_bytes) {
        snprintf(message, sizeof(message), "/dev/shm is full: limit %s; use less or raise --shm",
                 size_format(outcome->full_shm_bytes).text);
        r |= add_note(notes, "disk_full", message);
    }
    return r < 0 ? NULL : take_ptr(&notes);
}

int result_describe(const struct outcome *outcome, json_t *result)
{
    enum reason reason = decide(outcome);
    char message[MESSAGE_BYTES];
    explain(outcome, reason, message);
    int fixed = reasons[reason].exit_code;
    int r = set_integer(result, "exit_code", fixed ? fixed : exit_status(outcome));
    r |=
        set_member(result, "signal", outcome->signal ? json_integer(outcome->signal) : json_null());
    r |= set_text(result, "reason", reasons[reason].name);
    r |= set_text(result, "message", *message ? message : NULL);
    r |= set_integer(result, "duration_ms", outcome->duration_ms);
    return r | set_member(result, "notes", collect_notes(outcome));
}

int result_mark_lost(json_t *command, const char *why)
{
    struct outcome outcome = { .signal = SIGKILL, .sandbox_stopping = why };
    return result_describe(&outcome, command) | set_text(command, "state", "finished") |
           set_member(command, "duration_ms", json_null());
}

json_t *result_as_main(const json_t *command)
{
    static const char *const shown[] = { "id",      "pid",        "state",       "argv",
                                         "script",  "exit_code",  "signal",      "reason",
                                         "message", "started_at", "finished_at", NULL };
    json_t *main = json_pack("{s:n,s:n}", "exit_code", "signal");
    copy_members(main, command, shown);
    return main;
}
