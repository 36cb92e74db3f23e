/* The verbs. Names are kept for good once released. */
#include "cli/flags.h"

#define CHANGE(operation, ...)                    \
    verb_change, 0, ANY_NUMBER, false, operation, \
    {                                             \
        selection_flags, __VA_ARGS__              \
    }
#define FS(run, least, most, operation, ...) \
    run, least, most, false, operation,      \
    {                                        \
        access_flags, __VA_ARGS__            \
    }

// clang-format off
const struct verb verbs[] = {
    { "run", "IMAGE [CMD...]", "Run a command in a new sandbox, which is kept only if it is named",
      "cloche run --memory 256m --timeout 5s -v \"$PWD:/src:ro\" host python3 /src/main.py",
      verb_run, 0, ANY_NUMBER, true, NULL,
      { spec_flags, process_flags, command_flags, run_flags, identity_flags, setting_flags } },
    { "create", "IMAGE [CMD...]", "Start a sandbox that stays, with CMD as its main process",
      "cloche create --name dev --idle 30m host", verb_create, 0, ANY_NUMBER, true, NULL,
      { identity_flags, spec_flags, process_flags, create_flags, setting_flags, no_wait_flags } },
    { "exec", "SANDBOX CMD...", "Run a command in a sandbox",
      "cloche exec --timeout 1m dev make test", verb_exec, 2, ANY_NUMBER, true, NULL,
      { process_flags, command_flags, exec_flags } },
    { "shell", "SANDBOX [SCRIPT]", "Run a script in the sandbox's shell, or use that shell",
      "cloche shell --context work dev 'cd /tmp && x=1'", verb_shell, 1, 2, false, NULL,
      { shell_flags, process_flags, command_flags, exec_flags } },
    { "ps", "SANDBOX", "List a sandbox's commands, running and finished",
      "cloche ps dev", verb_ps, 1, 1 },
    { "attach", "SANDBOX ID", "Read a command's output, and exit as it does",
      "cloche attach --from 1024 dev main", verb_attach, 2, 2, .groups = { attach_flags } },
    { "signal", "SANDBOX ID [SIG]", "Send a command a signal; TERM by default",
      "cloche signal dev main INT", verb_signal, 2, 3, .groups = { signal_flags } },

    { "ls", "", "List sandboxes, newest first", "cloche ls --state running --label job=7",
      verb_ls, .groups = { selection_flags, ls_flags } },
    { "inspect", "SANDBOX", "Describe a sandbox", "cloche inspect dev",
      verb_inspect, 1, 1, false, "sandbox.get" },
    { "start", "SANDBOX...", "Start stopped sandboxes again", "cloche start dev",
      CHANGE("sandbox.start", no_wait_flags) },
    { "stop", "SANDBOX...", "Send SIGTERM, and later SIGKILL; the disk is kept",
      "cloche stop --grace 3s dev", CHANGE("sandbox.stop", grace_flags, no_wait_flags) },
    { "kill", "SANDBOX...", "Send SIGKILL; the disk is kept", "cloche kill dev",
      CHANGE("sandbox.kill", no_wait_flags) },
    { "drain", "SANDBOX...", "Refuse new commands, let the rest finish, and stop",
      "cloche drain dev", CHANGE("sandbox.drain", grace_flags, no_wait_flags) },
    { "pause", "SANDBOX...", "Freeze every process; memory is kept", "cloche pause dev",
      CHANGE("sandbox.pause", no_wait_flags) },
    { "resume", "SANDBOX...", "Thaw paused sandboxes", "cloche resume dev",
      CHANGE("sandbox.resume", no_wait_flags) },
    { "wait", "SANDBOX...", "Wait until they stop, and say how they did", "cloche wait dev",
      CHANGE("sandbox.wait", timeout_flags) },
    { "rm", "SANDBOX...", "Remove sandboxes with their disks", "cloche rm -f --label job=7",
      CHANGE("sandbox.remove", force_flags, no_wait_flags) },
    { "update", "SANDBOX", "Change deadlines, labels or settings", "cloche update --extend 1h dev",
      verb_update, 1, 1, false, "sandbox.update", { setting_flags, update_flags } },
    { "ping", "SANDBOX", "Wait until a sandbox answers", "cloche ping --timeout 5s dev",
      verb_ping, 1, 1, false, "sandbox.ping", { timeout_flags } },
    { "logs", "SANDBOX", "Print what a sandbox's commands wrote", "cloche logs -f --tail 20 dev",
      verb_logs, 1, 1, .groups = { logs_flags } },
    { "metrics", "SANDBOX", "Measure a sandbox", "cloche metrics -f --interval 5s dev",
      verb_metrics, 1, 1, .groups = { metrics_flags } },

    { "cp", "SRC DST", "Copy a file or a tree; SANDBOX:PATH is inside a sandbox",
      "cloche cp ./project dev:/workspace", FS(verb_cp, 2, 2, NULL, parents_flags) },
    { "fs read", "SANDBOX PATH...", "Print files", "cloche fs read --range 0-99 dev notes.txt",
      FS(verb_fs_read, 2, ANY_NUMBER, "file.read", range_flags) },
    { "fs write", "SANDBOX PATH", "Write stdin to a file, whole or not at all",
      "cloche fs write --mode 755 dev bin/go <go.sh",
      FS(verb_fs_write, 2, 2, NULL, attribute_flags, parents_flags, write_flags) },
    { "fs ls", "SANDBOX [PATH]", "List a folder", "cloche fs ls -l dev /etc",
      FS(verb_fs_ls, 1, 2, NULL, recursive_flags, listing_flags) },
    { "fs stat", "SANDBOX PATH...", "Describe files", "cloche fs stat --json dev notes.txt",
      FS(verb_fs_each, 2, ANY_NUMBER, "file.stat", stat_flags) },
    { "fs exists", "SANDBOX PATH...", "Exit 0 if they all exist, else 1",
      "cloche fs exists dev notes.txt", FS(verb_fs_each, 2, ANY_NUMBER, "file.exists") },
    { "fs mkdir", "SANDBOX PATH...", "Make folders", "cloche fs mkdir -p dev src/lib",
      FS(verb_fs_each, 2, ANY_NUMBER, "file.mkdir", attribute_flags, parents_flags) },
    { "fs rm", "SANDBOX PATH...", "Remove files or trees", "cloche fs rm -rf dev build",
      FS(verb_fs_each, 2, ANY_NUMBER, "file.remove", recursive_flags, missing_ok_flags) },
    { "fs mv", "SANDBOX PATH... TO", "Move files or trees", "cloche fs mv dev a.txt b.txt",
      FS(verb_fs_each, 3, ANY_NUMBER, "file.move", parents_flags) },
    { "fs cp", "SANDBOX PATH... TO", "Copy files or trees", "cloche fs cp dev src src.old",
      FS(verb_fs_each, 3, ANY_NUMBER, "file.copy", parents_flags) },
    { "fs chmod", "SANDBOX MODE PATH...", "Change modes", "cloche fs chmod dev 755 go.sh",
      FS(verb_fs_each, 3, ANY_NUMBER, "file.chmod", recursive_flags) },
    { "fs chown", "SANDBOX OWNER PATH...", "Change owners", "cloche fs chown -r dev user src",
      FS(verb_fs_each, 3, ANY_NUMBER, "file.chown", recursive_flags) },
    { "fs find", "SANDBOX [PATH] GLOB", "Search a tree", "cloche fs find dev src '**/test_*.py'",
      FS(verb_fs_find, 2, 3, NULL, listing_flags) },
    { "fs replace", "SANDBOX PATH... OLD NEW", "Replace each occurrence of some text",
      "cloche fs replace dev main.py 'DEBUG = 1' 'DEBUG = 0'",
      FS(verb_fs_each, 4, ANY_NUMBER, "file.replace") },
    { "fs watch", "SANDBOX [PATH]", "Print changes as they happen", "cloche fs watch -r dev src",
      FS(verb_fs_watch, 1, 2, NULL, recursive_flags) },

    { "doctor", "", "Say what this machine supports, and how to mend what it lacks",
      "cloche doctor", verb_doctor, .groups = { doctor_flags } },
    { "gc", "", "Delete removed sandboxes' records, and whatever has no owner", "cloche gc",
      .run = verb_gc },
    { 0 },
};
// clang-format on
