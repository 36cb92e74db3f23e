/* One powered-on period of a computer: a sandbox of its own, which nothing outlasts but what is
 * saved. */
#include "base/fd.h"
#include "base/random.h"
#include "computer/internal.h"
#include "provider/native/native.h"
#include "rpc/pilot.h"

enum { CREDENTIAL_LENGTH = 64, DEFAULT_PIDS = 2048, PILOT_START_MS = 60000 };
#define MAX_PILOT_BYTES (64 * MIB)

static json_t *build_spec(const struct computer *self, int64_t max_age_ms)
{
    auto_json json_t *spec = json_pack("{s:s,s:i,s:b}", "provider", "native", "pids", DEFAULT_PIDS,
                                       "hide_processes", true);
    json_t *fixed = json_pack(
        "{s:s,s:b,s:b,s:b,s:s,s:s,s:I,s:O,s:s,s:{s:s},s:[{s:s,s:s,s:s}]}", "security", "restricted",
        "nested_userns", true, "ephemeral", true, "detached", true, "user", "root", "workdir", "/",
        "ttl_ms", (json_int_t)max_age_ms, "idle_ms", get_member(self->note, "idle_ms"), "on_expiry",
        "pause", "labels", "cloche.computer", self->id, "mounts", "type", "volume", "source",
        computer_label(self, OWN_VOLUME_PREFIX).text, "target", SESSIONS_ROOT);
    return json_object_update(spec, get_member(self->note, "spec")) < 0 ||
                   json_object_update_new(spec, fixed) < 0
               ? NULL
               : take_ptr(&spec);
}

static int create_sandbox(struct computer *self, int64_t max_age_ms, struct cloche_error *err)
{
    const char *place = get_text(self->note, "location");
    auto_json json_t *location = NULL;
    auto_json json_t *spec = build_spec(self, max_age_ms);
    if (place && location_find(self->call.manager, place, &location, err) < 0)
        return negative(err->code);
    struct call call = self->call;
    call.chosen_id = get_text(runtime_of(self), "id");
    struct creation creation = { spec, .computer = self->id, .proxy = get_text(location, "proxy") };
    return spec ? manager_create(&call, &creation, &self->sandbox, err) : error_oom(err);
}

static int install_pilot(struct computer *self, struct cloche_error *err)
{
    char path[PATH_MAX];
    auto_buffer struct buffer program = { 0 };
    int r = program_find("cloche-pilot", path);
    if (r < 0 || (r = file_read(AT_FDCWD, path, MAX_PILOT_BYTES, &program)) < 0)
        return program_failed(path, r, err);
    r = inside_file(
        self, "file.mkdir",
        json_pack("{s:s,s:s,s:i}", "path", PILOT_HOME, "owner", PILOT_USER, "mode", 0700), NULL,
        err);
    if (r == -EINVAL)
        return error_typed(err, -EOPNOTSUPP, "not_set_up",
                           "a computer needs an id for its browser and for each session, and this "
                           "user has only its own; give it a range in /etc/subuid and /etc/subgid");
    if (r < 0 ||
        inside_write(self, json_pack("{s:s,s:i}", "path", PILOT_PROGRAM, "mode", 0755),
                     program.data, program.size, err) < 0 ||
        inside_file(self, "file.mkdir", json_pack("{s:s,s:i}", "path", SHELLS_ROOT, "mode", 0711),
                    NULL, err) < 0)
        return negative(err->code);
    r = inside_run(self, json_pack("{s:[s,s]}", "argv", PILOT_PROGRAM, "prepare"), err);
    return r < 0 && error_is(err, "guest_command_failed")
               ? negative(error_retype(err, "not_set_up"))
               : r;
}

static int start_pilot(struct computer *self, struct cloche_error *err)
{
    auto_json json_t *started = NULL;
    auto_json json_t *command =
        json_pack("{s:[s,s,o,o],s:s,s:s,s:{s:s},s:b}", "argv", PILOT_PROGRAM, "serve",
                  json_sprintf("%d", (int)get_integer(self->note, "width", 0)),
                  json_sprintf("%d", (int)get_integer(self->note, "height", 0)), "user", PILOT_USER,
                  "cwd", PILOT_HOME, "env", "HOME", PILOT_HOME, "main", true);
    return command ? manager_call(&self->call, &self->sandbox, NEED_AWAKE, "exec", command,
                                  &started, err)
                   : error_oom(err);
}

static int bind_pilot(struct computer *self, const char *credential, json_t **out,
                      struct cloche_error *err)
{
    auto_json json_t *sign_ins = NULL;
    struct backoff backoff = { .deadline = deadline_after(PILOT_START_MS) };
    if (sign_ins_read(self, &sign_ins, err) < 0)
        return negative(err->code);
    for (;;) {
        int r = pilot_ask(self,
                          json_pack("{s:s,s:s,s:O*}", "op", "bind", "credential", credential,
                                    "sign_ins", sign_ins),
                          out, err);
        if (r != -ECONNREFUSED)
            return r;
        if (record_wait_a_little(&self->call, &self->sandbox, &backoff, err) < 0)
            return negative(err->code);
        if (get_member(get_member(self->sandbox.fields, "main"), "exit_code"))
            return error_typed(err, -EIO, "browser_crashed",
                               "the browser's pilot ended as it started");
    }
}

static int boot(struct computer *self, const char *credential, int64_t max_age_ms,
                struct cloche_error *err)
{
    auto_json json_t *bound = NULL;
    if (create_sandbox(self, max_age_ms, err) < 0 || install_pilot(self, err) < 0 ||
        start_pilot(self, err) < 0 || bind_pilot(self, credential, &bound, err) < 0)
        return negative(err->code);
    auto_json json_t *runtime = json_copy(runtime_of(self));
    int64_t ends_ms = 0;
    BEST_EFFORT(time_parse(get_text(self->sandbox.fields, "expires_at") ?: "", &ends_ms));
    if (set_text(runtime, "browser", get_text(bound, "version")) < 0 ||
        set_integer(runtime, "ends_ms", ends_ms) < 0)
        return error_oom(err);
    return computer_change(self, json_pack("{s:s,s:O}", "state", "running", "runtime", runtime),
                           err);
}

int runtime_start(struct computer *self, struct cloche_error *err)
{
    char id[SANDBOX_ID_LENGTH + 1];
    char credential[CREDENTIAL_LENGTH + 1];
    auto_json json_t *policy = NULL;
    int r = random_hex(id, sizeof(id)) | random_hex(credential, sizeof(credential));
    if (r < 0 || policy_of(&self->call, &policy, err) < 0)
        return r < 0 ? error_set(err, -EIO, "make a runtime's credential") : negative(err->code);
    /* The operator's bounds may have narrowed. */
    int64_t max_age_ms =
        LESSER(get_integer(self->note, "max_age_ms", 0), get_integer(policy, "max_age_ms", 0));
    int64_t idle_ms =
        LESSER(get_integer(self->note, "idle_ms", 0), get_integer(policy, "max_idle_ms", 0));
    json_int_t revision = get_integer(self->note, "revision", 0) + 1;
    /* The sandbox's id is noted before it exists, so that none is ever lost track of. */
    r = computer_change(self,
                        json_pack("{s:s,s:n,s:n,s:n,s:I,s:I,s:I,s:{s:s,s:I,s:o,s:s}}", "state",
                                  "starting", "reason", "message", "retryable", "revision",
                                  revision, "max_age_ms", (json_int_t)max_age_ms, "idle_ms",
                                  (json_int_t)idle_ms, "runtime", "id", id, "revision", revision,
                                  "started_at", time_to_json(clock_wall_ms()), "credential",
                                  sha256_hex(credential, CREDENTIAL_LENGTH).text),
                        err);
    struct cloche_error ignored;
    if (r == 0 && (r = boot(self, credential, max_age_ms, err)) < 0)
        BEST_EFFORT(runtime_release(self, "start_failed", err->message, &ignored));
    explicit_bzero(credential, sizeof(credential));
    return r;
}

int runtime_release(struct computer *self, const char *reason, const char *message,
                    struct cloche_error *err)
{
    self->call.cancel_fd = -1;
    struct call own = call_of_our_own(&self->call);
    const char *id = get_text(runtime_of(self), "id");
    record_clear(&self->sandbox);
    int r = id ? manager_find(&own, id, false, &self->sandbox, err) : -ENOENT;
    if (r == 0)
        r = manager_remove(&own, &self->sandbox, &(struct order){ "removed", .force = true }, err);
    record_clear(&self->sandbox);
    if ((r < 0 && r != -ENOENT) || controls_reset(self, err) < 0)
        return negative(err->code);
    return computer_change(self,
                           json_pack("{s:s,s:s,s:s?,s:n,s:n}", "state", "stopped", "reason", reason,
                                     "message", message, "retryable", "runtime"),
                           err);
}

int runtime_freeze(struct computer *self, bool frozen, struct cloche_error *err)
{
    return (frozen ? manager_pause : manager_resume)(&self->call, &self->sandbox,
                                                     &(struct order){ 0 }, err);
}

int runtime_fail_to_save(struct computer *self, const char *message, bool retryable,
                         struct cloche_error *err)
{
    return computer_change(self,
                           json_pack("{s:s,s:s,s:s,s:b}", "state", "save_failed", "reason",
                                     "save_failed", "message", message, "retryable", retryable),
                           err);
}

int runtime_tell_failure(const char *message, bool retryable, struct cloche_error *err)
{
    return error_typed(err, -EBUSY, "save_failed",
                       "the sign-ins were not saved: %s; nothing is discarded until you %s",
                       message, retryable ? "stop it again, or release it" : "release it");
}

static int save_to_stop(struct computer *self, struct cloche_error *err)
{
    /* Whoever was stopping it had saved it, and was killed while it was released. */
    if (computer_is(self, "saving") && get_flag(runtime_of(self), "saved"))
        return 0;
    if (!self->sandbox.fields)
        return error_say(err, -ESRCH, "its runtime has ended, with all that was unsaved");
    if (computer_change(
            self,
            json_pack("{s:s,s:n,s:n,s:n}", "state", "saving", "reason", "message", "retryable"),
            err) < 0 ||
        runtime_freeze(self, false, err) < 0)
        return negative(err->code);
    return sign_ins_save(self, err);
}

int runtime_stop(struct computer *self, const char *reason, struct cloche_error *err)
{
    /* Others may have joined it, so it does not end with its caller. */
    self->call.cancel_fd = -1;
    struct cloche_error cause;
    struct cloche_error ignored;
    if (save_to_stop(self, &cause) == 0)
        return runtime_release(self, reason, NULL, err);
    bool retryable = self->sandbox.fields && cause.code != -ESRCH && cause.code != -ECONNREFUSED &&
                     cause.code != -ESTALE;
    if (self->sandbox.fields)
        BEST_EFFORT(runtime_freeze(self, true, &ignored));
    /* On a full disk even this may fail, and it is then tried again by whoever looks next. */
    BEST_EFFORT(runtime_fail_to_save(self, cause.message, retryable, &ignored));
    return runtime_tell_failure(cause.message, retryable, err);
}
