/* The verbs and their flags. Names are kept for good once released. */
#include "cli/cli.h"

static const struct option spec_options[] = {
    { "cpus", 0, "N", "cpus", set_decimal_option, "CPU time, such as 2 or 0.5 (a fair share)" },
    { "memory", 'm', "SIZE", "memory_bytes", set_mebibytes_option, "Memory (2GiB)" },
    { "pids", 0, "N", "pids", set_count_option, "Processes and threads at once (1024)" },
    { "shm", 0, "SIZE", "shm_bytes", set_mebibytes_option, "Size of /dev/shm (half the memory)" },
    { "volume", 'v', "SOURCE:PATH[:ro]", "mounts", add_mount, "Show a host folder or file" },
    { "hostname", 0, "NAME", "hostname", set_text_option, "Host name (the start of the id)" },
    { "security", 0, "PROFILE", "security", set_text_option, "default or restricted" },
    { "nested-userns", 0, NULL, "nested_userns", set_flag_option, "Allow user namespaces inside" },
    { "net", 0, "none", "network", set_network_option, "Sandboxes have loopback only" },
    { "provider", 0, "NAME", "provider", set_text_option, "What runs the sandbox (native)" },
    { 0 },
};

static const struct option process_options[] = {
    { "env", 'e', "NAME[=VALUE]", "env", add_variable, "Set a variable, or pass on your own" },
    { "env-file", 0, "FILE", NULL, add_env_file, "Read variables from a file" },
    { "user", 'u', "USER[:GROUP]", "user", set_text_option, "By name or number (root)" },
    { "ulimit", 0, "NAME=SOFT[:HARD]", "ulimits", add_ulimit, "Set a resource limit" },
    { 0 },
};

static const struct option command_options[] = {
    { "workdir", 'w', "DIR", "cwd", set_text_option, "Working directory (/workspace)" },
    { "interactive", 'i', NULL, "open_stdin", set_flag_option, "Pass stdin on" },
    { "tty", 't', NULL, "tty", set_flag_option, "Give the command a terminal" },
    { "timeout", 0, "DURATION", "timeout_ms", set_duration_option, "Kill it after this long" },
    { "max-output", 0, "SIZE", "max_output_bytes", set_bytes_option,
      "Keep only the head and tail of each stream" },
    { 0 },
};

static const struct option run_options[] = {
    { "rm", 0, NULL, "ephemeral", set_flag_option, "Remove the sandbox afterwards (the default)" },
    { 0 },
};

static const struct option doctor_options[] = {
    { "leaks", 0, NULL, "leaks", set_flag_option, "Exit 1 if anything of ours has no owner" },
    { 0 },
};

const struct verb verbs[] = {
    { "run",
      "IMAGE [CMD...]",
      "Run a command in a new sandbox, and remove it",
      "cloche run --memory 256m --timeout 5s -v \"$PWD:/src:ro\" host python3 /src/main.py",
      verb_run,
      1,
      ANY_NUMBER,
      true,
      { spec_options, process_options, command_options, run_options } },
    { "doctor", "", "Say what this machine supports, and how to mend what it lacks",
      "cloche doctor", verb_doctor, .groups = { doctor_options } },
    { "gc", "", "Delete removed sandboxes' records, and whatever has no owner", "cloche gc",
      .run = verb_gc },
    { 0 },
};
