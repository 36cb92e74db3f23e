/* The providers that start a keeper for each sandbox, and clear up after one that has died. */
#include "provider/native/native.h"

#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "model/secrets.h"
#include "model/setting.h"
#include "model/spec.h"

#define MAX_STATUS_BYTES (8 * MIB)

/* A keeper lives long, and needs none of its creator's other variables. */
static const char *const passed_on[] = { "PATH=",
                                         "LOGNAME=",
                                         "CLOCHE_CGROUP_PARENT=",
                                         "CLOCHE_IDS=",
                                         "CLOCHE_VM_ACCEL=",
                                         "CLOCHE_VM_TEMPLATES=",
                                         "XDG_RUNTIME_DIR=",
                                         "DBUS_SESSION_BUS_ADDRESS=" };

static void select_environment(char *selected[ARRAY_SIZE(passed_on) + 1])
{
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++) {
        char **variable = environ;
        while (variable && *variable && !text_after(*variable, passed_on[i]))
            variable++;
        if (variable && *variable)
            selected[count++] = *variable;
    }
    selected[count] = NULL;
}

static int spawn_keeper(const struct target *target, int lock_fd, struct channel *out, pid_t *pid,
                        struct cloche_error *err)
{
    int pair[2];
    auto_close int creator_fd = sys_pidfd_open(getpid());
    if (creator_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare to start a keeper (Linux 6.1 or later is needed)");
    *out = channel_take(pair[0], RPC_MAX_BYTES);
    auto_close int keeper_end = pair[1];
    char path[PATH_MAX];
    char *env[ARRAY_SIZE(passed_on) + 1];
    select_environment(env);
    const int fds[KEEPER_FD_COUNT] = { -1, -1, -1, keeper_end, lock_fd, creator_fd };
    int r = program_find("cloche-keeper", path);
    /* The id is there for people who read ps. A command that leads to a machine may need any
     * variable: an agent's socket, a context, a token. */
    if (r == 0)
        r = process_spawn((const char *const[]){ path, target->id,
                                                 target->site->brief ? KEEPER_BRIEF : NULL, NULL },
                          target->provider->local ? env : environ, fds, ARRAY_SIZE(fds), pid);
    return r < 0 ? program_failed(path, r, err) : 0;
}

static int run_keeper(const struct target *target, const char *verb, json_t *args,
                      const struct launch *launch, json_t **out, struct cloche_error *err)
{
    if (set_text(args, "id", target->id) < 0 ||
        set_member(args, "home", text_to_json(target->site->home)) < 0)
        return error_oom(err);
    auto_channel struct channel channel = channel_take(-1, 0);
    pid_t pid = 0;
    int r = spawn_keeper(target, launch->lock_fd, &channel, &pid, err);
    if (r < 0)
        return r;
    r = rpc_send_request(&channel, verb, args);
    if (r < 0)
        r = keeper_lost(r, err);
    if (r == 0 && launch->record)
        r = launch->record(launch->context, err);
    /* A keeper that has failed already says why below. */
    if (r == 0)
        BEST_EFFORT(channel_send(&channel, RPC_RECORDED, NULL, 0));
    if (r == 0 && launch->meanwhile)
        launch->meanwhile(launch->context);
    if (!target->site->brief)
        sys_reap(pid); /* it forks at once */
    if (r == 0 && launch->unattended)
        r = channel_wait_flush(&channel, -1, NO_DEADLINE) < 0 ? keeper_lost(-EPIPE, err) : 0;
    else if (r == 0)
        r = keeper_await_reply(&channel, NULL, out, err);
    if (r == 0 && launch->command)
        r = command_stream_take(target, &channel, launch->stream, err);
    return r == -ESRCH ? error_say(err, -EIO, "the sandbox's keeper died while it was at work") : r;
}

static int start(const struct target *target, const struct launch *launch, json_t **out,
                 struct cloche_error *err)
{
    int64_t reserve_bytes = DEFAULT_RESERVE_BYTES;
    if (setting_read("CLOCHE_DISK_RESERVE", &reserve_bytes, err) < 0)
        return negative(err->code);
    auto_json json_t *args =
        json_pack("{s:O,s:O,s:O*,s:b,s:b,s:b,s:b,s:b,s:I,s:I,s:I}", "spec", launch->spec, "image",
                  launch->image, "command", launch->command, "first", launch->first, "detached",
                  launch->detached, "unattended", launch->unattended, "dormant", launch->dormant,
                  "provisional", launch->provisional, "rollbacks", (json_int_t)launch->rollbacks,
                  "workspace_ms", (json_int_t)launch->workspace_ms, "reserve_bytes",
                  (json_int_t)reserve_bytes);
    /* The keeper has another working directory. */
    const char *chosen = getenv("SSL_CERT_FILE");
    auto_free char *trusted = chosen && *chosen ? realpath(chosen, NULL) : NULL;
    if (chosen && *chosen && !trusted && spec_intercepts(launch->spec) && !launch->dormant)
        return error_errno(err, "SSL_CERT_FILE, '%s'", chosen);
    if ((trusted && set_member(args, "trusted_cas", text_to_json(trusted)) < 0) ||
        (launch->stored && json_object_set(args, "stored", (json_t *)launch->stored) < 0) ||
        (launch->secrets && json_object_set(args, "secrets", (json_t *)launch->secrets) < 0))
        return error_oom(err);
    return run_keeper(target, "launch", args, launch, out, err);
}

struct name {
    char text[64];
};

static struct name name_of(const struct target *target, const char *suffix)
{
    struct name name;
    snprintf(name.text, sizeof(name.text), "%s%s", target->id, suffix);
    return name;
}

static json_t *observe(const struct target *target, bool unlocked)
{
    int sandboxes_fd = target->site->sandboxes_fd;
    auto_buffer struct buffer text = { 0 };
    int r = file_read(sandboxes_fd, name_of(target, STATUS_SUFFIX).text, MAX_STATUS_BYTES, &text);
    json_t *status = r < 0 ? NULL : json_read(text.data, text.size);
    if (!unlocked || get_member(status, "stopped_at"))
        return status;
    json_decref(status);
    /* A keeper that lived to remove the folder was only left alone. */
    bool died = faccessat(sandboxes_fd, target->id, F_OK, 0) == 0;
    const char *reason = died ? "keeper_died" : "creator_exited";
    return json_pack("{s:s,s:s,s:s,s:s,s:o,s:i,s:i}", "state", "crashed", "reason", reason,
                     "stopped_by", reason, "message",
                     died ? "its keeper was killed, or the machine went down"
                          : "the process that made it exited",
                     "stopped_at", time_to_json(clock_wall_ms()), "exit_code", 128 + SIGKILL,
                     "signal", SIGKILL);
}

static int call(const struct target *target, const char *verb, const json_t *args, json_t **out,
                struct cloche_error *err)
{
    /* The history is long, and is needed for running commands only if their keeper has gone. */
    if (text_equal(verb, "commands"))
        return get_flag(args, "running") && keeper_call(target, verb, NULL, out, err) == 0
                   ? 0
                   : history_list(target, out, err);
    if (text_equal(verb, "secrets"))
        return private_read(target, args, out, err);
    if (text_equal(verb, "secrets.keep"))
        return private_keep(target, args, err);
    return keeper_call(target, verb, args, out, err);
}

static int open_stream(const struct target *target, const char *verb, const json_t *args,
                       struct stream **out, struct cloche_error *err)
{
    if (text_after(verb, "file."))
        return file_stream_open(target, text_after(verb, "file."), args, out, err);
    if (text_equal(verb, "logs"))
        return log_stream_open(target, args, out, err);
    if (text_equal(verb, "attach"))
        return command_stream_attach(target, args, out, err);
    auto_channel struct channel channel = channel_take(-1, 0);
    int r = keeper_ask(target, verb, args, &channel, err);
    return r < 0 ? r : command_stream_take(target, &channel, out, err);
}

static int release(const struct target *target, enum release what, int lock_fd,
                   struct cloche_error *err)
{
    int sandboxes_fd = target->site->sandboxes_fd;
    /* A keeper makes these before anything else, and removes them after everything else. */
    struct name remains = name_of(target, what == RELEASE_RUNTIME ? "/" SANDBOX_CGROUPS : "");
    if (faccessat(sandboxes_fd, remains.text, F_OK, 0) == 0) {
        auto_json json_t *args = json_pack("{s:b}", "remove", what != RELEASE_RUNTIME);
        struct launch launch = { .lock_fd = lock_fd,
                                 .unattended = what == RELEASE_ALL_IN_BACKGROUND };
        int r = run_keeper(target, "release", args, &launch, NULL, err);
        if (r < 0)
            return r;
    }
    unlinkat(sandboxes_fd, name_of(target, STATUS_SUFFIX).text, 0);
    unlinkat(sandboxes_fd, name_of(target, STATUS_DRAFT_SUFFIX).text, 0);
    return 0;
}

static int start_rented(const struct target *target, const struct launch *launch, json_t **out,
                        struct cloche_error *err)
{
    struct launch plan = *launch;
    auto_json json_t *terms = launch->first ? opensandbox_terms(target->id, launch) : NULL;
    plan.secrets = terms;
    return launch->first && !terms ? error_oom(err) : start(target, &plan, out, err);
}

#define BY_KEEPER .observe = observe, .call = call, .open = open_stream, .release = release

const struct provider native_provider = {
    "native",
    "Namespaces, cgroups and a system call filter, on this machine's kernel.",
    FEATURES_BELOW(SAVED_MEMORY),
    .local = true,
    .borrow = keeper_borrow,
    .dial = keeper_dial,
    .start = start,
    BY_KEEPER,
};

const struct provider vm_provider = {
    "vm",
    "A kernel of its own, under QEMU.",
    FEATURES_BELOW(VIA),
    .local = true,
    .borrow = keeper_borrow,
    .dial = keeper_dial,
    .start = start,
    BY_KEEPER,
};

const struct provider shell_provider = {
    "shell",
    "A machine that something else runs, by way of a command. It isolates nothing.",
    FEATURE(VIA) | FEATURE(DEADLINES) | FEATURE(NETWORK_ALL),
    .check = shell_check,
    .probe = shell_probe,
    .start = start,
    BY_KEEPER,
};

const struct provider opensandbox_provider = {
    "opensandbox",
    "A sandbox on an OpenSandbox server, isolated as that server does it.",
    FEATURE(OPENSANDBOX) | FEATURE(IMAGES) | FEATURE(CPUS) | FEATURE(MEMORY) | FEATURE(DEADLINES) |
        FEATURE(NETWORK_NONE) | FEATURE(NETWORK_ALL) | FEATURE(NETWORK_RULES) | FEATURE(PAUSE),
    .fixed_network = true,
    .check = opensandbox_check,
    .probe = shell_probe,
    .start = start_rented,
    BY_KEEPER,
};
