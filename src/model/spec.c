/* What a caller asks of a sandbox and of a command. Trusts no input. */
#include "model/spec.h"

#include <ctype.h>

#include "base/accounts.h"
#include "base/rlimits.h"
#include "base/text.h"
#include "model/mock.h"
#include "model/network.h"
#include "model/opensandbox.h"

/* The kernel takes no longer argument or variable. */
enum { MAX_ARGUMENTS = 100000 };
enum { MAX_HOST_COMMAND = 16 << 10 };

static bool is_made_of(const char *text, const char *punctuation)
{
    if (!isalnum((unsigned char)*text))
        return false;
    for (; *text; text++)
        if ((unsigned char)*text > 127 || !(isalnum(*text) || strchr(punctuation, *text)))
            return false;
    return true;
}

static int check_word(const char *text, const char *punctuation, struct cloche_error *err)
{
    if (is_made_of(text, punctuation))
        return 0;
    return error_say(err, -EINVAL,
                     "'%s' is not allowed; start with a letter or digit, and use only those and "
                     "any of %s",
                     text, punctuation);
}

int check_name(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return check_word(json_string_value(value), "_.-", err);
}

int check_owner(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return check_word(json_string_value(value), "_.-@+", err);
}

static int check_script_name(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)value;
    return strlen(key) > MAX_NAME_BYTES ? error_say(err, -EINVAL, "the name is too long")
                                        : check_word(key, "_.-+", err);
}

int check_label(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)value;
    if (!*key || strchr(key, '=') || strlen(key) > 256)
        return error_say(err, -EINVAL, "a label's key has 1 to 256 bytes and no '='");
    return 0;
}

int labels_merge(const json_t *old, const json_t *changes, json_t *fields, struct cloche_error *err)
{
    auto_json json_t *labels = json_copy(get_member(old, "labels"));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(changes, "labels"), key, value) {
        if (json_is_null(value))
            json_object_del(labels, key);
        else if (json_object_set(labels, key, value) < 0)
            return error_oom(err);
    }
    if (json_object_size(labels) > MAX_LABELS)
        return error_invalid(err, "labels", "labels: that makes more than %d; remove some",
                             MAX_LABELS);
    return set_member(fields, "labels", take_ptr(&labels)) < 0 ? error_oom(err) : 0;
}

static int check_main(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return command_check(value, err);
}

int check_variable(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)value;
    if (!*key || strchr(key, '=') || strlen(key) > 1024)
        return error_say(err, -EINVAL, "a variable's name has 1 to 1024 bytes and no '='");
    return 0;
}

static int check_exclude(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *glob = json_string_value(value);
    if (text_has_word(glob, "/", "..") || !glob[strspn(glob, "./")])
        return error_say(err, -EINVAL,
                         "'%s' can match nothing; give a glob such as .env or keys/*.pem", glob);
    return 0;
}

void ulimit_read(const json_t *limit, uint64_t *soft, uint64_t *hard)
{
    *soft = (uint64_t)get_integer(limit, "soft", 0);
    *hard = (uint64_t)get_integer(limit, "hard", (int64_t)*soft);
}

static int check_ulimit(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    uint64_t soft = 0;
    uint64_t hard = 0;
    ulimit_read(value, &soft, &hard);
    if (soft > hard)
        return error_say(err, -EINVAL, "the soft limit %lld is above the hard limit %lld; lower it",
                         (long long)soft, (long long)hard);
    return 0;
}

static const struct field ulimit_fields[] = {
    { "soft", "The limit in force; -1 is none.", FIELD_INTEGER, .required = true, .min = -1,
      .max = INT64_MAX },
    { "hard", "The most that a program may raise it to. Default: soft.", FIELD_INTEGER, .min = -1,
      .max = INT64_MAX },
    { 0 },
};

/* A spec gives these as defaults, and a command may override them. */
static const struct field process_fields[] = {
    { "env", "Environment variables.", FIELD_NAME, SHAPE_MAP, .max = MAX_ARGUMENT_BYTES - 1025,
      .max_items = 10000, .check = check_variable },
    { "user", "USER[:GROUP], by name or number.", FIELD_TEXT, .min = 1, .max = 127 },
    { "shell", "What runs scripts. Default: the image's.", FIELD_NAME, .min = 1,
      .max = MAX_PATH_BYTES },
    { "ulimits", "Resource limits by name.", FIELD_OBJECT, SHAPE_MAP,
      .max_items = RLIMIT_NAME_COUNT, .choices = rlimit_names, .fields = ulimit_fields,
      .check = check_ulimit },
    { 0 },
};

const char *const usual_bundles[] = { USUAL_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt",
                                      "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", NULL };
const char *const log_level_names[] = { "error", "warn", "info", "debug", "trace", NULL };
const char *const expiry_names[] = { "stop", "pause", "remove", NULL };

const struct field setting_fields[] = {
    { "ttl_ms", "How long it may live, from now and from each later start. 0 is no limit.",
      FIELD_DURATION, .max = MAX_DURATION_MS },
    { "idle_ms", "How long it may go without a call. 0 is no limit.", FIELD_DURATION,
      .max = MAX_DURATION_MS },
    { "on_expiry", "What happens after either. Default: stop.", FIELD_TEXT,
      .choices = expiry_names },
    { "auto_resume", "A call wakes it when it is paused or stopped.", .type = FIELD_FLAG },
    { "log_level", "How much Cloche says in its log. Default: info.", FIELD_TEXT,
      .choices = log_level_names },
    { 0 },
};

const struct field relabel_fields[] = {
    { "labels", "Labels to set, or with null to remove.", FIELD_TEXT, SHAPE_MAP,
      .nullable_items = true, .max = MAX_LABEL_BYTES, .max_items = MAX_LABELS,
      .check = check_label },
    { 0 },
};

const struct field identity_fields[] = {
    { "owner", "Whose it is.", FIELD_TEXT, .min = 1, .max = 256 },
    { "labels", "Strings to search by.", FIELD_TEXT, SHAPE_MAP, .max = MAX_LABEL_BYTES,
      .max_items = MAX_LABELS, .check = check_label },
    { "metadata", "Any JSON.", FIELD_ANY, .max = MAX_METADATA_BYTES },
    { "name", "Unique among sandboxes that are not removed.", FIELD_TEXT, .min = 1,
      .max = MAX_NAME_BYTES, .check = check_name },
    { "lease", "The id of a lease, with whose end it is removed.", FIELD_TEXT, .min = 1,
      .max = 32 },
    { 0 },
};

#define HOST_COMMAND(name, about)                                  \
    {                                                              \
        name, about, FIELD_NAME, .min = 1, .max = MAX_HOST_COMMAND \
    }

static const struct field via_fields[] = {
    HOST_COMMAND("via", "For the shell provider: what runs a command there, such as ssh HOST."),
    HOST_COMMAND("via_start", "A command of the host that starts that machine."),
    HOST_COMMAND("via_stop", "One that stops it."),
    HOST_COMMAND("via_status", "One that says whether it is running, stopped or missing."),
    { "via_root", "File calls reach nothing outside this folder there. Default: /workspace.",
      FIELD_NAME, .max = MAX_PATH_BYTES, .check = check_absolute },
    { "project", "A folder of the host, which the machine has under via_root by its base name.",
      FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { 0 },
};

const struct field size_fields[] = {
    { "cpus", "CPU time, in CPUs. Default: a fair share of all.", FIELD_NUMBER, .min = 10,
      .max = 1024000 },
    { "memory_bytes", "Default: 2 GiB.", FIELD_SIZE, .min = 4 * MIB, .max = 65536 * GIB },
    { "disk_bytes", "A hard limit on what it writes, outside its mounts.", FIELD_SIZE,
      .min = 4 * MIB, .max = 16000 * GIB },
    { "pids", "Processes and threads at once. Default: 1024.", FIELD_INTEGER, .min = 1,
      .max = 4000000 },
    { "shm_bytes", "The size of /dev/shm. Default: half the memory.", FIELD_SIZE, .min = 4 * KIB,
      .max = 65536 * GIB },
    { 0 },
};

const struct field spec_fields[] = {
    { "image",
      "host, the name of an image, snapshot:NAME, template:NAME[:TAG], or a source such as "
      "oci:DIR.",
      FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { "pull", "When to ask the image's registry. Default: if-missing.", FIELD_TEXT,
      .choices = (const char *const[]){ "if-missing", "always", "never", NULL } },
    { "disk_only", "Start from a snapshot's disk alone, even if it holds memory.",
      .type = FIELD_FLAG },
    { "provider", "What runs the sandbox: native, vm, shell, opensandbox or mock. Default: native.",
      FIELD_TEXT, .min = 1, .max = 64 },
    { .fields = via_fields },
    { "opensandbox", "For the opensandbox provider: its server.", FIELD_OBJECT,
      .fields = opensandbox_fields },
    { "mock", "What the mock provider starts with, and how it answers.", FIELD_OBJECT,
      .fields = mock_fields },
    { .fields = size_fields },
    { .fields = process_fields },
    { "add_user", "If the image lacks the user, give it an account and a home.",
      .type = FIELD_FLAG },
    { "sudo", "Let the user become root by sudo, which the image need not have.",
      .type = FIELD_FLAG },
    { "workdir", "Where commands start; it is made if need be.", FIELD_NAME, .max = MAX_PATH_BYTES,
      .check = check_absolute },
    { "hostname", "Default: the start of the id.", FIELD_TEXT, .min = 1, .max = 64,
      .check = check_name },
    { "mounts", "Folders of the host, volumes and tmpfs.", FIELD_OBJECT, SHAPE_LIST,
      .max_items = MAX_MOUNTS, .fields = mount_fields, .check = check_mount },
    { "workspace", "A folder of the host to show at /workspace, copy-on-write.", FIELD_NAME,
      .min = 1, .max = MAX_PATH_BYTES },
    { "exclude", "Globs for what the workspace hides.", FIELD_TEXT, SHAPE_LIST, .min = 1,
      .max = 1024, .max_items = MAX_EXCLUDES, .check = check_exclude },
    { "network", "The network policy.", FIELD_OBJECT, .fields = network_fields },
    { "ports", "Ports to publish on the host.", FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_PORTS,
      .fields = port_fields },
    { "ingress", "How a server passes requests on to its ports.", FIELD_OBJECT,
      .fields = ingress_fields },
    { "secrets", "By the variable that holds each one's placeholder.", FIELD_OBJECT, SHAPE_MAP,
      .max_items = MAX_SECRETS, .fields = secret_fields, .check = check_secret },
    { "injections", "Headers and swaps for requests. The first that matches one applies.",
      FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_INJECTIONS, .fields = injection_fields,
      .check = check_injection },
    { "security", "The security profile.", FIELD_TEXT,
      .choices = (const char *const[]){ "default", "restricted", NULL } },
    { "nested_userns", "Let programs make user namespaces.", .type = FIELD_FLAG },
    { "hide_processes", "Each user sees only its own in /proc.", .type = FIELD_FLAG },
    { "entrypoint", "Goes before the argv of the command that the sandbox is made with.",
      FIELD_NAME, SHAPE_LIST, .max = MAX_ARGUMENT_BYTES, .max_items = 1024 },
    { "main", "The main process, which starts whenever the sandbox does.", FIELD_OBJECT,
      .fields = command_fields, .check = check_main },
    { "stop_with_main", "Stop the sandbox when its main process ends.", .type = FIELD_FLAG },
    { "scripts", "Programs to put on PATH, by name.", FIELD_BYTES, SHAPE_MAP, .max = 128 * KIB,
      .max_items = 32, .check = check_script_name },
    { .fields = setting_fields },
    { "sample_ms", "Measure it this often, and keep the last 720 samples.", FIELD_DURATION,
      .min = 100, .max = 86400000 },
    { "ephemeral", "Remove the sandbox when it ends.", .type = FIELD_FLAG },
    { 0 },
};

const struct field command_fields[] = {
    { "argv", "The program and its arguments.", FIELD_NAME, SHAPE_LIST, .max = MAX_ARGUMENT_BYTES,
      .max_items = MAX_ARGUMENTS },
    { "script",
      "Text for the sandbox's shell, instead of argv. With neither, the shell itself runs.",
      FIELD_NAME, .max = MAX_ARGUMENT_BYTES },
    { "context", "Keep the script's working directory and variables under this name.", FIELD_TEXT,
      .min = 1, .max = 64, .check = check_name },
    { "stdin", "All of its input.", FIELD_BYTES, .max = 16 * MIB },
    { .fields = process_fields },
    { "cwd", "The working directory, which must exist.", FIELD_NAME, .min = 1,
      .max = MAX_PATH_BYTES },
    { "timeout_ms", "Kill the command and its descendants after this long. 0 is no limit.",
      FIELD_DURATION, .max = MAX_DURATION_MS },
    { "open_stdin", "Keep stdin open until it is closed by a call.", .type = FIELD_FLAG },
    { "await_output",
      "End only once all that it has started has closed its output too, or it is signalled.",
      .type = FIELD_FLAG },
    { "tty", "Give the command a terminal.", .type = FIELD_FLAG },
    { "rows", "The terminal's height. Default: 24.", FIELD_INTEGER, .min = 1, .max = UINT16_MAX },
    { "columns", "The terminal's width. Default: 80.", FIELD_INTEGER, .min = 1, .max = UINT16_MAX },
    { "max_output_bytes", "Keep only this much of each stream: its head and its tail.", FIELD_SIZE,
      .min = 1, .max = 256 * MIB },
    { 0 },
};

int command_check(const json_t *command, struct cloche_error *err)
{
    const json_t *argv = get_member(command, "argv");
    if (argv && json_array_size(argv) == 0)
        return error_invalid(err, "argv", "argv is empty; name a program");
    if (argv && get_member(command, "script"))
        return error_invalid(err, "script", "give argv or a script, not both");
    if (get_member(command, "context") && !get_member(command, "script"))
        return error_invalid(err, "context", "a context keeps the state of scripts; give one");
    if (get_member(command, "stdin") && get_flag(command, "open_stdin"))
        return error_invalid(err, "stdin", "give stdin or open_stdin, not both");
    return 0;
}

int spec_read(const json_t *json, struct spec *out, struct cloche_error *err)
{
    const char *user = get_text(json, "user");
    uint64_t memory = (uint64_t)get_integer(json, "memory_bytes", 0);
    uint64_t default_shm = (memory ? memory : DEFAULT_MEMORY_BYTES) / 2;
    *out = (struct spec){
        .json = json,
        .user = user ? user : "",
        .millicpus = (uint64_t)(json_number_value(get_member(json, "cpus")) * 1000),
        .memory_bytes = memory,
        .disk_bytes = (uint64_t)get_integer(json, "disk_bytes", 0),
        .default_tmpfs_bytes = default_shm,
        .pids = (uint64_t)get_integer(json, "pids", 0),
        .usual_memory_bytes = DEFAULT_MEMORY_BYTES,
        .usual_pids = DEFAULT_PIDS,
        .shm_bytes = (uint64_t)get_integer(json, "shm_bytes", (int64_t)default_shm),
        .restricted = text_equal(get_text(json, "security"), "restricted"),
        .hide_processes = get_flag(json, "hide_processes"),
        .nested_userns = get_flag(json, "nested_userns"),
        .add_user = get_flag(json, "add_user"),
        .sudo = get_flag(json, "sudo"),
        .ephemeral = get_flag(json, "ephemeral"),
        .stop_with_main = get_flag(json, "stop_with_main"),
    };
    out->workdir = pool_text(&out->pool, get_member(json, "workdir"));
    out->workspace = pool_text(&out->pool, get_member(json, "workspace"));
    out->mount_count = mounts_read(get_member(json, "mounts"), &out->pool, out->mounts);
    out->shows_host_files = out->workspace != NULL;
    for (size_t i = 0; i < out->mount_count; i++) {
        out->shows_host_files |= out->mounts[i].type == MOUNT_BIND;
        out->has_writable_bind |= out->mounts[i].type == MOUNT_BIND && !out->mounts[i].read_only;
    }
    return out->pool.failed ? error_oom(err) : 0;
}

static void spec_clear(struct spec *spec)
{
    pool_clear(&spec->pool);
}

int spec_check(const json_t *json, struct cloche_error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };
    int r = spec_read(json, &spec, err);
    if (r < 0)
        return r;
    for (size_t i = 1; i < spec.mount_count; i++)
        if (text_equal(spec.mounts[i].target, spec.mounts[i - 1].target))
            return error_invalid(err, "mounts", "two mounts are at '%s'; drop or move one",
                                 spec.mounts[i].target);
    for (size_t i = 0; spec.workspace && i < spec.mount_count; i++)
        if (text_equal(spec.mounts[i].target, DEFAULT_WORKDIR))
            return error_invalid(err, "mounts",
                                 "a mount would cover the workspace; drop or move it");
    if (!spec.workspace && json_array_size(get_member(json, "exclude")))
        return error_invalid(err, "exclude",
                             "exclude: it hides files of a workspace; give --workspace DIR");
    if (spec.stop_with_main && !get_member(json, "main"))
        return error_invalid(err, "stop_with_main", "stop_with_main: give a main process");
    if (spec.sudo && spec.restricted)
        return error_invalid(err, "sudo", "sudo: the restricted profile lets nobody gain rights");
    if (spec.add_user && !account_name_is_valid(spec.user))
        return error_invalid(
            err, "add_user",
            "add_user: give the user as a name of up to 32 letters, digits and any of _ - .");
    if (spec.nested_userns && spec.has_writable_bind)
        return error_invalid(err, "nested_userns",
                             "nested user namespaces would let the sandbox leave privileged files "
                             "in a writable bind mount; make the mounts read-only");
    return 0;
}
