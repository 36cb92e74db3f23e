/* The flags. Names are kept for good once released. Defaults are in brackets. */
#include "cli/flags.h"

#include "model/serve.h"

const struct option spec_flags[] = {
    { "cpus", 0, "N", "cpus", set_decimal_option, "CPU time, such as 2 or 0.5 (a fair share)" },
    { "memory", 'm', "SIZE", "memory_bytes", set_mebibytes_option, "Memory (2GiB)" },
    { "pids", 0, "N", "pids", set_count_option, "Processes and threads at once (1024)" },
    { "shm", 0, "SIZE", "shm_bytes", set_mebibytes_option, "Size of /dev/shm (half the memory)" },
    { "disk", 0, "SIZE", "disk_bytes", set_mebibytes_option, "A hard limit on what it writes" },
    { "volume", 'v', "SOURCE:PATH[:ro]", "mounts", add_mount,
      "Show a host folder or file, or a volume" },
    { "tmpfs", 0, "PATH[:size=SIZE]", "mounts", add_tmpfs, "Mount an empty folder in memory" },
    { "workspace", 0, "DIR", "workspace", set_text_option,
      "Show a folder at /workspace, copy-on-write" },
    { "exclude", 0, "GLOB[,GLOB]", "exclude", add_words, "Hide files of the workspace" },
    { "pull", 0, "POLICY", "pull", set_text_option, "if-missing, always or never (if-missing)" },
    { "disk-only", 0, NULL, "disk_only", set_flag_option,
      "Leave out the memory that a snapshot has" },
    { "hostname", 0, "NAME", "hostname", set_text_option, "Host name (the start of the id)" },
    { "security", 0, "PROFILE", "security", set_text_option, "default or restricted" },
    { "add-user", 0, NULL, "add_user", set_flag_option, "Make the account of --user if need be" },
    { "sudo", 0, NULL, "sudo", set_flag_option, "Let that user become root by sudo" },
    { "nested-userns", 0, NULL, "nested_userns", set_flag_option, "Allow user namespaces inside" },
    { "hide-processes", 0, NULL, "hide_processes", set_flag_option, "Each user sees only its own" },
    { "shell", 0, "PATH", "shell", set_text_option, "What runs scripts (the image's shell)" },
    { "entrypoint", 0, "PROGRAM", "entrypoint", set_entrypoint, "Goes before CMD" },
    { "script", 0, "NAME=FILE", "scripts", add_script, "Put a script on PATH" },
    { "spec", 0, "FILE.json", NULL, set_spec_file, "Read a spec; flags win over it" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Say and log only errors" },
    { "provider", 0, "NAME", "provider", set_text_option,
      "native, vm, shell, opensandbox or mock (native)" },
    { "via", 0, "COMMAND", "via", set_text_option,
      "shell: runs a command there, as ssh HOST does" },
    { "via-start", 0, "COMMAND", "via_start", set_text_option, "shell: starts the machine" },
    { "via-stop", 0, "COMMAND", "via_stop", set_text_option, "shell: stops it" },
    { "via-status", 0, "COMMAND", "via_status", set_text_option, "shell: says whether it runs" },
    { "via-root", 0, "DIR", "via_root", set_text_option,
      "shell: file calls stay in it (/workspace)" },
    { "project", 0, "DIR", "project", set_text_option,
      "shell: your folder, which is ROOT/ITS-NAME there" },
    { "opensandbox-domain", 0, "URL", "domain", set_opensandbox_domain,
      "opensandbox: its server (OPEN_SANDBOX_DOMAIN)" },
    { "opensandbox-key-file", 0, "FILE", "api_key", set_opensandbox_key,
      "opensandbox: has its key (OPEN_SANDBOX_API_KEY)" },
    { "mock", 0, "FILE.json", "mock", set_json_file, "mock: its files, answers and faults" },
    { 0 },
};

#define SECRET_FLAGS                                                            \
    { "secret",  0,          "NAME@HOST[,HOST]",                                \
      "secrets", add_secret, "Send your variable NAME there, and only there" }, \
        { "secret-in",       0,                                                 \
          "NAME=PLACES",     NULL,                                              \
          set_secret_places, "header, path, query, body (header)" },            \
        { "secret-header",   0,                                                 \
          "NAME=HEADER",     NULL,                                              \
          add_secret_header, "Set a header, with {value} in it, instead" },     \
        { "secret-from",     0,                                                 \
          "NAME=STORED",     NULL,                                              \
          set_secret_source, "Use a stored secret in place of your variable" }, \
    {                                                                           \
        "inject", 0, "JSON", "injections", add_injection,                       \
            "Put headers into the requests that match"                          \
    }

const struct option network_flags[] = {
    { "net", 0, "MODE", "mode", set_network_option, "none, public, non-local or all (public)" },
    { "allow", 0, "DEST", NULL, add_rule_option,
      "Allow only NAME, *.NAME, ADDRESS or CIDR [:PORT]" },
    { "deny", 0, "DEST", NULL, add_rule_option, "Deny it, whatever allows it" },
    { "publish", 'p', "[ADDR:]HOST:GUEST[/udp]", "ports", add_port,
      "Publish a port; HOST 0 is a free one" },
    SECRET_FLAGS,
    { "proxy", 0, "URL", "proxy", set_network_option, "Go through this HTTP or SOCKS5 proxy" },
    { "no-proxy", 0, "DEST", "no_proxy", add_no_proxy, "But not to these" },
    { 0 },
};

const struct option process_flags[] = {
    { "env", 'e', "NAME[=VALUE]", "env", add_variable, "Set a variable, or pass on your own" },
    { "env-file", 0, "FILE", NULL, add_env_file, "Read variables from a file" },
    { "user", 'u', "USER[:GROUP]", "user", set_text_option, "By name or number (root)" },
    { "ulimit", 0, "NAME=SOFT[:HARD]", "ulimits", add_ulimit, "Set a resource limit" },
    { 0 },
};

const struct option command_flags[] = {
    { "workdir", 'w', "DIR", "cwd", set_text_option, "Working directory (/workspace)" },
    { "interactive", 'i', NULL, "open_stdin", set_flag_option, "Pass stdin on" },
    { "tty", 't', NULL, "tty", set_flag_option, "Give the command a terminal" },
    { "timeout", 0, "DURATION", "timeout_ms", set_duration_option, "Kill it after this long" },
    { "max-output", 0, "SIZE", "max_output_bytes", set_bytes_option,
      "Keep only the head and tail of each stream" },
    { 0 },
};

const struct option identity_flags[] = {
    { "name", 0, "NAME", "name", set_text_option, "A name to call it by" },
    { "replace", 0, "[=GRACE]", "replace", set_replace,
      "Stop and remove the one that has the name" },
    { "label", 'l', "KEY=VALUE", "labels", add_label, "A label to find it by" },
    { "metadata", 0, "JSON", "metadata", set_json_option, "Anything to keep with it" },
    { "owner", 0, "OWNER", "owner", set_text_option, "Whose it is" },
    { "lease", 0, "ID", "lease", set_text_option, "On a server: remove it when this lease lapses" },
    { "rm", 0, NULL, "ephemeral", set_flag_option, "Remove it when it ends" },
    { 0 },
};

const struct option setting_flags[] = {
    { "ttl", 0, "DURATION", "ttl_ms", set_duration_option,
      "How long it may live from now; 0 is no limit" },
    { "idle", 0, "DURATION", "idle_ms", set_duration_option, "How long it may go without a call" },
    { "on-expiry", 0, "ACTION", "on_expiry", set_text_option, "stop, pause or remove (stop)" },
    { "auto-resume", 0, NULL, "auto_resume", set_flag_option, "A call wakes it" },
    { "log-level", 0, "LEVEL", "log_level", set_text_option,
      "error, warn, info, debug or trace (info)" },
    { 0 },
};

const struct option run_flags[] = {
    { "detach", 'd', NULL, NULL, set_local_flag, "Leave it running, and print its id" },
    { 0 },
};

const struct option create_flags[] = {
    { "workdir", 'w', "DIR", "workdir", set_text_option,
      "Working directory, made if need be (/workspace)" },
    { 0 },
};

const struct option exec_flags[] = {
    { "detach", 'd', NULL, NULL, set_local_flag, "Leave it running, and print its id" },
    { "main", 0, NULL, "main", set_flag_option, "Make it the main process" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Say only errors" },
    { 0 },
};

const struct option shell_flags[] = {
    { "context", 0, "NAME", "context", set_text_option,
      "Keep the folder and variables between calls" },
    { "command", 'c', "SCRIPT", "script", set_text_option, "The same as the operand SCRIPT" },
    { 0 },
};

const struct option context_flags[] = {
    { "language", 'l', "LANGUAGE", "language", set_text_option,
      "python, javascript, typescript or bash (python)" },
    { "workdir", 'w', "DIR", "cwd", set_text_option, "Where a new context starts (/workspace)" },
    { "user", 'u', "USER[:GROUP]", "user", set_text_option, "Who a new context runs as" },
    { "env", 'e', "NAME[=VALUE]", "env", add_variable, "Set a variable, or pass on your own" },
    { "env-file", 0, "FILE", NULL, add_env_file, "Read variables from a file" },
    { 0 },
};

const struct option code_flags[] = {
    { "context", 0, "NAME", "context", set_text_option,
      "Whose state it shares; made if need be (the language's name)" },
    { "timeout", 0, "DURATION", "timeout_ms", set_duration_option, "Interrupt it after this long" },
    { "max-output", 0, "SIZE", "max_output_bytes", set_bytes_option,
      "Keep only the head and tail of each stream" },
    { "images", 0, "DIR", NULL, set_images_option, "Save figures and other images there" },
    { 0 },
};

const struct option attach_flags[] = {
    { "from", 0, "OFFSET", "offset", set_count_option, "Start at this byte (the oldest kept)" },
    { "interactive", 'i', NULL, NULL, set_local_flag, "Pass on stdin, its end, and signals" },
    { "max-output", 0, "SIZE", "max_output_bytes", set_bytes_option,
      "Keep only the head and tail of each stream" },
    { 0 },
};

const struct option signal_flags[] = {
    { "process-only", 0, NULL, "process_only", set_flag_option, "Spare its group and descendants" },
    { 0 },
};

const struct option selection_flags[] = {
    { "label", 'l', "KEY=VALUE", "labels", add_label, "Those that have this label" },
    { 0 },
};

const struct option no_wait_flags[] = {
    { "no-wait", 0, NULL, "no_wait", set_flag_option, "Only ask" },
    { 0 },
};

const struct option grace_flags[] = {
    { "grace", 0, "DURATION", "grace_ms", set_duration_option,
      "Between SIGTERM and SIGKILL (10s)" },
    { 0 },
};

const struct option force_flags[] = {
    { "force", 'f', NULL, "force", set_flag_option, "Kill it first if it is live" },
    { 0 },
};

const struct option timeout_flags[] = {
    { "timeout", 0, "DURATION", "timeout_ms", set_duration_option, "Give up after this long" },
    { 0 },
};

const struct option ls_flags[] = {
    { "state", 0, "STATE", "states", add_choice, "Those in this state (all but removed)" },
    { "owner", 0, "OWNER", "owner", set_text_option, "This owner's" },
    { "provider", 0, "NAME", "provider", set_text_option, "This provider's" },
    { "limit", 'n', "N", "limit", set_count_option, "One page of this size" },
    { "cursor", 0, "CURSOR", "cursor", set_text_option, "Where the last page ended" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Ids only" },
    { 0 },
};

const struct option update_flags[] = {
    { "extend", 0, "DURATION", "extend_ms", set_duration_option, "Add to the deadline" },
    { "label", 'l', "KEY=VALUE", "labels", add_label, "Set a label" },
    { "unlabel", 0, "KEY", "labels", drop_label, "Remove a label" },
    { "metadata", 0, "JSON", "metadata", set_json_option, "Replace the metadata" },
    { "net", 0, "MODE", "mode", set_network_option, "Set the mode, and drop the rules" },
    { "allow", 0, "DEST", "allow", add_rule_change, "From now on, allow only these" },
    { "deny", 0, "DEST", "deny", add_rule_change, "Also deny these" },
    SECRET_FLAGS,
    { "unsecret", 0, "NAME", "secrets", drop_secret, "Remove a secret" },
    { "no-injections", 0, NULL, "injections", drop_injections, "Remove all injections" },
    { "proxy", 0, "URL", "proxy", set_text_option, "Change the proxy; '' for the default" },
    { "if-version", 0, "N", "if_version", set_count_option, "Refuse if it has changed since" },
    { 0 },
};

const struct option logs_flags[] = {
    { "follow", 'f', NULL, "follow", set_flag_option, "Wait for more, until it stops" },
    { "tail", 'n', "N", "tail", set_count_option, "Start N lines before the end" },
    { "since", 0, "TIME", "since", set_time_option, "A time, or how long ago" },
    { "until", 0, "TIME", "until", set_time_option, "A time, or how long ago" },
    { "source", 0, "SOURCE", "sources", add_choice,
      "stdout, stderr, output, system, network or all" },
    { "command", 0, "ID", "command", set_text_option, "One command's, or main" },
    { "cursor", 0, "CURSOR", "cursor", set_text_option, "Start after this entry" },
    { "timestamps", 't', NULL, NULL, set_local_flag, "Put the time and source before each line" },
    { 0 },
};

const struct option metrics_flags[] = {
    { "follow", 'f', NULL, NULL, set_local_flag, "Go on until it stops" },
    { "interval", 0, "DURATION", "interval_ms", set_duration_option, "Between samples (1s)" },
    { 0 },
};

const struct option access_flags[] = {
    { "root", 0, "DIR", "root", set_text_option, "Reach nothing outside this folder" },
    { "user", 'u', "USER[:GROUP]", "user", set_text_option, "Who does it (the sandbox's user)" },
    { 0 },
};

const struct option range_flags[] = {
    { "range", 0, "FIRST-LAST", NULL, set_range, "These bytes, counted from 0; both are included" },
    { 0 },
};

const struct option write_flags[] = {
    { "no-parents", 0, NULL, NULL, set_local_flag, "Fail if its folder is missing" },
    { 0 },
};

const struct option attribute_flags[] = {
    { "mode", 'm', "MODE", "mode", set_mode_option, "In octal" },
    { "owner", 0, "USER[:GROUP]", "owner", set_text_option, "Whose it is" },
    { 0 },
};

const struct option parents_flags[] = {
    { "parents", 'p', NULL, "parents", set_flag_option, "Make the folders above it too" },
    { 0 },
};

const struct option recursive_flags[] = {
    { "recursive", 'r', NULL, "recursive", set_flag_option, "And all that is below it" },
    { 0 },
};

const struct option listing_flags[] = {
    { "long", 'l', NULL, NULL, set_local_flag, "With details" },
    { "depth", 0, "N", "depth", set_count_option, "How many levels to go down" },
    { 0 },
};

const struct option stat_flags[] = {
    { "follow", 'L', NULL, "follow", set_flag_option, "Describe what a symlink leads to" },
    { 0 },
};

const struct option missing_ok_flags[] = {
    { "force", 'f', NULL, "force", set_flag_option, "A missing path is no error" },
    { 0 },
};

const struct option build_flags[] = {
    { "tag", 't', "TAG", "tags", add_word, "A tag for the build; default: default" },
    { "no-cache", 0, NULL, "force", set_flag_option, "Run every step again" },
    { 0 },
};

const struct option keep_flags[] = {
    { "keep", 0, NULL, "keep", set_flag_option, "Never evict or prune it" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Show no progress" },
    { 0 },
};

const struct option catalog_flags[] = {
    { "quiet", 'q', NULL, NULL, set_local_flag, "Names only" },
    { 0 },
};

const struct option image_rm_flags[] = {
    { "force", 'f', NULL, "force", set_flag_option, "Drop the name even if sandboxes use it" },
    { 0 },
};

const struct option export_flags[] = {
    { "output", 'o', "FILE", "path", set_text_option, "The same as the operand FILE" },
    { 0 },
};

const struct option label_flags[] = {
    { "label", 'l', "KEY=VALUE", "labels", add_label, "Set a label" },
    { 0 },
};

const struct option secret_flags[] = {
    { "from-env", 0, "VARIABLE", "from_env", set_value_variable,
      "Take the value from there (stdin)" },
    { "metadata", 0, "JSON", "metadata", set_json_option, "Anything to keep with it" },
    { 0 },
};

const struct option keep_value_flags[] = {
    { "keep-value", 0, NULL, "keep_value", set_local_flag, "Change only the metadata" },
    { 0 },
};

const struct option snapshot_flags[] = {
    { "replace", 0, NULL, "replace", set_flag_option, "Take the name from the one that has it" },
    { 0 },
};

const struct option fork_flags[] = {
    { "count", 'n', "N", "count", set_count_option, "How many (1)" },
    { "name", 0, "NAME", "name", set_text_option, "Its name; several get NAME-1 and so on" },
    { 0 },
};

const struct option review_flags[] = {
    { "ignored", 0, NULL, "ignored", set_flag_option, "Also what git ignores" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Do not say what was left out" },
    { 0 },
};

const struct option diff_flags[] = {
    { "patch", 'p', NULL, "patch", set_flag_option, "Print a patch that git apply takes" },
    { "whole-root", 0, NULL, "whole_root", set_flag_option,
      "The root's changes, not the workspace's" },
    { 0 },
};

const struct option apply_flags[] = {
    { "force", 'f', NULL, "force", set_flag_option, "Overwrite what the host may have changed" },
    { "only-commits", 0, NULL, "only_commits", set_flag_option, "Write no file" },
    { "branch", 0, "NAME", "branch", set_text_option, "Where the commits go (cloche/SANDBOX)" },
    { "bundle", 0, "FILE", "bundle", set_text_option, "Write the commits to a file instead" },
    { 0 },
};

const struct option doctor_flags[] = {
    { "leaks", 0, NULL, "leaks", set_flag_option, "Exit 1 if anything of ours has no owner" },
    { 0 },
};

const struct option pause_flags[] = {
    { "save", 0, NULL, "save", set_flag_option,
      "vm: move its memory to the disk, and free the RAM" },
    { 0 },
};

const struct option memory_flags[] = {
    { "memory", 0, NULL, "memory", set_flag_option, "Fail unless running processes are kept too" },
    { 0 },
};

const struct option disk_only_flags[] = {
    { "disk-only", 0, NULL, "disk_only", set_flag_option, "vm: leave out memory and processes" },
    { 0 },
};

const struct option vm_setup_flags[] = {
    { "package", 0, "FILE.deb", "package", set_text_option,
      "A kernel's package (the distribution's)" },
    { "kernel", 0, "FILE", "kernel", set_text_option, "A kernel's image, instead" },
    { "modules", 0, "DIR", "modules", set_text_option, "Its modules (/lib/modules/ITS-VERSION)" },
    { 0 },
};

const struct option mock_calls_flags[] = {
    { "clear", 0, NULL, "clear", set_flag_option, "Start the record afresh" },
    { 0 },
};

const struct option mock_event_flags[] = {
    { "command", 0, "ID", "command", set_text_option, "Whose output or exit it is (main)" },
    { "stdout", 0, "TEXT", "stdout", set_text_option, "What it writes there" },
    { "stderr", 0, "TEXT", "stderr", set_text_option, "What it writes there" },
    { "exit-code", 0, "N", "exit_code", set_count_option, "What it exits with (0)" },
    { 0 },
};

const struct option count_flags[] = {
    { "count", 'n', "N", "count", set_count_option,
      "Make this many, or none; they get NAME-1 and so on" },
    { 0 },
};

const struct option await_flags[] = {
    { "state", 0, "STATE", "states", add_choice, "Until they are in this state instead" },
    { 0 },
};

const struct option ttl_flags[] = {
    { "ttl", 0, "DURATION", "ttl_ms", set_duration_option, "How long it is good for" },
    { 0 },
};

const struct option cursor_flags[] = {
    { "cursor", 0, "CURSOR", "cursor", set_text_option, "Start after this event (now)" },
    { 0 },
};

const struct option realm_flags[] = {
    { "owner", 0, "OWNER", "owner", set_text_option,
      "Among a key's owner's, and not the operator's" },
    { 0 },
};

const struct option key_flags[] = {
    { "owner", 0, "OWNER", "owner", set_text_option, "Whose it is (the operator's)" },
    { "name", 0, "NAME", "name", set_text_option, "What to know it by" },
    { 0 },
};

const struct option quota_flags[] = {
    { "sandboxes", 0, "N", "max_sandboxes", set_count_option,
      "Running or paused at once; 0 is no limit" },
    { "memory", 'm', "SIZE", "max_memory_bytes", set_mebibytes_option,
      "The sum of their limits; 0 is no limit" },
    { 0 },
};

const struct option mcp_flags[] = {
    { "sandbox", 0, "SANDBOX", "sandbox", set_text_option, "Work in this one, and make none" },
    { "computer", 0, "NAME", NULL, set_local_text,
      "Browse in this one, which stays; made if need be" },
    { 0 },
};

const struct option serve_flags[] = {
    { "listen", 0, "ADDRESS", "listen", add_word, "HOST:PORT or unix:PATH (" DEFAULT_LISTEN ")" },
    { "tls-cert", 0, "FILE", "tls_certificate", set_text_option, "Serve HTTPS with this chain" },
    { "tls-key", 0, "FILE", "tls_key", set_text_option, "And this key" },
    { "public-url", 0, "URL", "public_url", set_text_option,
      "How callers reach it, behind a proxy" },
    { "domain", 0, "NAME", "domain", set_text_option, "Give ports the host names PORT-ID.NAME" },
    { "allow", 0, "WHAT[,WHAT]", "allow", add_words,
      "host-image, host-ports, shell, network-non-local, network-all, shared-images, "
      "registry-credentials, opensandbox" },
    { "allow-folder", 0, "DIR[:ro]", "folders", add_word, "For binds, workspaces and images" },
    { "allow-registry", 0, "HOST[,HOST]", "registries", add_words,
      "To pull from, such as docker.io, or *" },
    { "node-url", 0, "URL", "node_url", set_text_option, "In a fleet: how other nodes reach it" },
    { "lost-after", 0, "DURATION", "lost_after_ms", set_duration_option,
      "In a fleet: the silence after which it is lost (30s)" },
    { "max-sandboxes", 0, "N", "max_sandboxes", set_count_option,
      "Running or frozen at once (no limit)" },
    { "max-memory", 0, "SIZE", "max_memory_bytes", set_mebibytes_option,
      "The sum of their limits (8 times the RAM)" },
    { "min-free-memory", 0, "SIZE", "min_free_bytes", set_mebibytes_option,
      "Start none below this (5% of the RAM, up to 1GiB)" },
    { "queue", 0, "N", "queue_length", set_count_option, "Starts that may wait for room (256)" },
    { "queue-timeout", 0, "DURATION", "queue_timeout_ms", set_duration_option,
      "How long each may (30s)" },
    { "quota-sandboxes", 0, "N", "quota_sandboxes", set_count_option, "For each owner (no limit)" },
    { "quota-memory", 0, "SIZE", "quota_memory_bytes", set_mebibytes_option,
      "For each owner (no limit)" },
    { "max-body", 0, "SIZE", "max_body_bytes", set_bytes_option, "Of JSON (24MiB)" },
    { "max-upload", 0, "SIZE", "max_upload_bytes", set_bytes_option,
      "Of a file, a tree or an archive (64GiB)" },
    { "max-connections", 0, "N", "max_connections", set_count_option, "For each address (4096)" },
    { "client-timeout", 0, "DURATION", "client_timeout_ms", set_duration_option,
      "With a client that stalls (30s)" },
    { "grace", 0, "DURATION", "grace_ms", set_duration_option,
      "For the calls in hand, at a stop (10s)" },
    { "model-url", 0, "URL", "model_url", set_text_option, "The API of the agent's model" },
    { "model", 0, "NAME", "model", set_text_option, "The model's name there" },
    { "model-api", 0, "API", "model_api", set_text_option, "openai or anthropic (by the URL)" },
    { "model-key-file", 0, "FILE", "model_key_file", set_text_option,
      "Has its key (else CLOCHE_MODEL_KEY)" },
    { "model-context", 0, "TOKENS", "model_context_tokens", set_count_option,
      "The size of its context (128000)" },
    { "model-output", 0, "TOKENS", "model_output_tokens", set_count_option,
      "The most for one reply (8192)" },
    { "model-no-vision", 0, NULL, "model_no_vision", set_flag_option, "Send it no screenshots" },
    { "private-ports", 0, NULL, "private_ports", set_flag_option,
      "Let no sandbox have public ports" },
    { "quiet", 'q', NULL, "quiet", set_flag_option, "Log only errors" },
    { 0 },
};
