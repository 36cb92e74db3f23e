/* The course of a build: its base, its steps and their cache, and a trial of its start command. */
#include "ops/builder.h"

#include <stdarg.h>

#include "base/accounts.h"
#include "base/text.h"
#include "base/thread.h"

enum { MAX_LINE_BYTES = 2000, CHECK_MS = 1000, LAST_OUTPUT_MS = 100 };

static PRINTF_LIKE(3, 4) void builder_say(struct builder *self, const char *level,
                                          const char *format, ...)
{
    char line[MAX_LINE_BYTES];
    va_list list;
    va_start(list, format);
    vsnprintf(line, sizeof(line), format, list);
    va_end(list);
    build_log(&self->build, level, self->step, line, strlen(line));
}

int builder_open(struct builder *self, const char *operation, json_t *args, struct stream **out,
                 struct cloche_error *err)
{
    auto_json json_t *taken = args;
    return set_text(taken, "sandbox", self->sandbox.id) < 0
               ? error_oom(err)
               : ops_open(&self->call, operation, taken, false, out, err);
}

static void end_line(struct builder *self, struct buffer *line)
{
    if (line->size)
        build_log(&self->build, "info", self->step, line->data, line->size);
    line->size = 0;
}

static void log_output(struct builder *self, struct buffer *line, const struct chunk *chunk)
{
    for (const uint8_t *byte = chunk->data; byte < chunk->data + chunk->size; byte++) {
        bool ends = *byte == '\n' || *byte == '\r';
        /* A character is given three bytes to end in. */
        if (ends || line->size >= MAX_LINE_BYTES + 3 ||
            (line->size >= MAX_LINE_BYTES && !utf8_unfinished(line->data, line->size)))
            end_line(self, line);
        if (!ends)
            buffer_add(line, *byte == '\t' ? (const uint8_t *)" " : byte, 1);
    }
}

int builder_follow(struct builder *self, struct stream *stream, int64_t deadline,
                   struct cloche_error *err)
{
    auto_buffer struct buffer out = { 0 };
    auto_buffer struct buffer errors = { 0 };
    struct event event = { .kind = EVENT_ITEM };
    int64_t check_at = deadline_after(CHECK_MS);
    int r = 0;
    while (r >= 0 && event.kind != EVENT_END) {
        r = stream_next(stream, &event, self->call.cancel_fd, LESSER(deadline, check_at), err);
        if (r >= 0 && event.kind == EVENT_DATA)
            log_output(self, event.chunk.source == SOURCE_STDERR ? &errors : &out, &event.chunk);
        if (clock_now_ms() >= deadline) {
            r = error_say(err, -ETIMEDOUT, "it is still running");
        } else if ((r >= 0 || r == -ETIMEDOUT) && clock_now_ms() >= check_at) {
            /* The template may have been removed. */
            r = build_keep(&self->build, NULL, err);
            check_at = deadline_after(CHECK_MS);
        }
    }
    end_line(self, &out);
    end_line(self, &errors);
    int64_t code = r < 0 ? 0 : get_integer(event.json, "exit_code", 1);
    if (code == 0)
        return LESSER(r, 0);
    const char *why = get_text(event.json, "message");
    return error_say(err, -EIO, "exit status %lld%s%s", (long long)code, why ? ": " : "",
                     why ? why : "");
}

/* It is its owner's like any other, but ends with this process. main may be NULL. */
static int start_sandbox(struct builder *self, json_t *main, struct cloche_error *err)
{
    const json_t *build = self->build.json;
    const char *user = get_text(self->context, "user");
    const char *workdir = get_text(self->context, "workdir");
    auto_json json_t *spec =
        json_pack("{s:s+,s:b,s:s*,s:b,s:O*,s:s,s:O*,s:O*,s:O*,s:O*,s:o*,s:{s:O}}", "image",
                  TEMPLATE_PREFIX, get_text(build, "template"), "ephemeral", true, "user", user,
                  "add_user", user && account_name_is_valid(user), "sudo",
                  get_member(self->context, "sudo"), "workdir", workdir ? workdir : "/", "cpus",
                  get_member(build, "cpus"), "memory_bytes", get_member(build, "memory_bytes"),
                  "network", get_member(self->args, "network"), "main", main, "entrypoint",
                  main ? json_array() : NULL, "labels", "cloche.build", get_member(build, "id"));
    struct creation creation = { spec, .source = self->image, .tethered = true };
    return spec ? manager_create(&self->call, &creation, &self->sandbox, err) : error_oom(err);
}

static void end_sandbox(struct builder *self)
{
    auto_json json_t *made =
        *self->sandbox.id ? json_pack("[{s:s}]", "id", self->sandbox.id) : NULL;
    manager_take_back(&self->call, made);
    record_clear(&self->sandbox);
    self->sandbox = (struct record){ 0 };
}

static int keep(struct builder *self, const char *name, struct cloche_error *err)
{
    return build_keep(&self->build, qualify(self->call.realm, name).text, err);
}

static int go_on_from(struct builder *self, const char *key, struct cloche_error *err)
{
    json_t *image = NULL;
    int r = image_of_entry(&self->work, shelf_of(&self->call, HOME_STEPS), key, &image, err);
    if (r == 0) {
        json_decref(self->image);
        self->image = image;
    }
    return r;
}

/* All that the step's result depends on. A disk that is made again has a new id, so whatever
 * follows it misses the cache too. */
static int cache_key(const struct builder *self, const json_t *step, struct hash_hex *out)
{
    auto_json json_t *plain = json_copy((json_t *)step);
    json_object_del(plain, "force");
    auto_json json_t *inputs = json_pack("[O?,O?,O,O]", get_member(self->image, "id"),
                                         get_member(self->image, "base"), self->context, plain);
    auto_free char *text = inputs ? json_dumps(inputs, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    if (!text)
        return -ENOMEM;
    *out = sha256_hex(text, strlen(text));
    return 0;
}

static int perform(struct builder *self, const struct step_kind *kind, const json_t *step,
                   const char *key, struct cloche_error *err)
{
    auto_work struct work work = NO_WORK;
    auto_json json_t *made = NULL;
    if (start_sandbox(self, NULL, err) < 0 || kind->perform(self, step, err) < 0 ||
        work_open(&self->call, &work, err) < 0 ||
        disk_capture(&work, &self->sandbox, (struct capture){ 0 }, &made, err) < 0)
        return negative(err->code);
    end_sandbox(self);
    /* Of builds that race, all go on from the first, so that none has the cache move under it. */
    int r = entry_add(&work, HOME_STEPS, key, made, json_object(), self->forced, err);
    return r < 0 && r != -EEXIST ? r : go_on_from(self, key, err);
}

static int run_step(struct builder *self, const struct step_kind *kind, const json_t *step,
                    struct cloche_error *err)
{
    struct hash_hex key;
    self->forced |= get_flag(step, "force");
    if (kind->note && kind->note(self, step, err) < 0)
        return negative(err->code);
    if (cache_key(self, step, &key) < 0)
        return error_oom(err);
    const char *hash = get_text(step, "archive");
    if ((hash &&
         build_keep(&self->build, build_archive_name(self->call.realm, hash).text, err) < 0) ||
        (kind->perform && keep(self, key.text, err) < 0))
        return negative(err->code);
    int r = !kind->perform || self->forced ? -ENOENT : go_on_from(self, key.text, err);
    const char *subject = get_text(step, kind->needs[0]);
    builder_say(self, "info", "%s[%s] %s%s%s", r == 0 ? "CACHED " : "", self->step, kind->type,
                subject ? " " : "", subject ? subject : "");
    return r != -ENOENT ? r : kind->perform ? perform(self, kind, step, key.text, err) : 0;
}

static int find_base(struct builder *self, struct cloche_error *err)
{
    auto_json json_t *spec = json_pack("{s:O,s:O*}", "image", get_member(self->args, "image"),
                                       "pull", get_member(self->args, "pull"));
    if (!spec)
        return error_oom(err);
    bool from_machine = spec_is_from_machine(&self->call, spec);
    self->call.login = get_member(self->args, "login");
    int r = image_resolve(spec, &self->work, NULL, &self->image, err);
    self->call.login = NULL;
    json_object_del(self->args, "login");
    if (r < 0 || work_open(&self->call, &self->work, err) < 0)
        return negative(err->code);
    if (from_machine || get_member(self->image, "workspace"))
        return error_invalid(err, "image",
                             "a template cannot start from a snapshot of a virtual machine, or "
                             "of a workspace");
    const char *id = get_text(self->image, "id");
    return id ? lease_want(&self->work.lease, id, err) : 0;
}

/* *parent is the build that it starts from, if it starts from one. */
static int run_base(struct builder *self, json_t **parent, struct cloche_error *err)
{
    if (find_base(self, err) < 0)
        return negative(err->code);
    *parent = json_incref(get_member(self->image, "template"));
    json_object_del(self->image, "template");
    const json_t *own = get_member(*parent, "own");
    json_t *user = get_member(self->args, "user");
    json_t *env = get_member(own, "env");
    bool sudo = get_flag(self->args, "sudo") || get_flag(get_member(own, "settings"), "sudo");
    self->context = json_pack("{s:O*,s:O*,s:o,s:b}", "user",
                              user ? user : get_member(self->image, "user"), "workdir",
                              own    ? get_member(own, "workdir")
                              : user ? NULL
                                     : get_member(self->image, "workdir"),
                              "env", env ? json_copy(env) : json_object(), "sudo", sudo);
    auto_json json_t *step = json_pack("{s:O,s:O*}", "image", get_member(self->args, "image"),
                                       "open_folders", get_member(self->args, "open_folders"));
    return self->context && step ? run_step(self, &base_step, step, err) : error_oom(err);
}

static int set_command(struct builder *self, json_t *settings, const char *key, const char *script,
                       struct cloche_error *err)
{
    json_t *command = NULL;
    int r = script ? step_make_command(self, script, NULL, &command, err) : 0;
    return command && set_member(settings, key, command) < 0 ? error_oom(err) : r;
}

/* A start command that is given drops the ready command of the one that it replaces. */
static int settle(struct builder *self, const json_t *parent, json_t *outcome,
                  struct cloche_error *err)
{
    const char *start = get_text(self->args, "start");
    json_t *inherited = get_member(get_member(parent, "own"), "settings");
    auto_json json_t *settings = inherited && !start ? json_copy(inherited) : json_object();
    auto_json json_t *account = NULL;
    if (start_sandbox(self, NULL, err) < 0 || step_find_account(self, NULL, &account, err) < 0 ||
        set_command(self, settings, "main", start, err) < 0 ||
        set_command(self, settings, "ready", get_text(self->args, "ready"), err) < 0)
        return negative(err->code);
    end_sandbox(self);
    json_t *workdir = get_member(self->context, "workdir");
    int r =
        copy_members(settings, self->args, (const char *const[]){ "ready_timeout_ms", NULL }) |
        set_member(settings, "sudo", json_boolean(get_flag(self->context, "sudo"))) |
        json_object_update_new(
            outcome,
            json_pack("{s:O*,s:O,s:{s:O,s:O,s:O*}}", "user", get_member(self->context, "user"),
                      "workdir", workdir ? workdir : get_member(account, "home"), "own", "settings",
                      settings, "env", get_member(self->context, "env"), "workdir", workdir));
    return r < 0 ? error_oom(err) : 0;
}

/* What it writes is not kept, since it will run again in each sandbox. */
static int try_start(struct builder *self, const json_t *settings, struct cloche_error *err)
{
    json_t *main = get_member(settings, "main");
    if (!main && !get_member(settings, "ready"))
        return 0;
    builder_say(self, "info", "[finalize] waiting for the template to be ready");
    if (start_sandbox(self, main, err) < 0)
        return negative(err->code);
    int r = template_await_ready(&self->call, &self->sandbox, settings, err);
    struct cloche_error ignored;
    auto_stream struct stream *output = NULL;
    if (main && builder_open(self, "command.attach", json_pack("{s:s}", "command", "main"), &output,
                             &ignored) == 0)
        BEST_EFFORT(builder_follow(self, output, deadline_after(LAST_OUTPUT_MS), &ignored));
    return r;
}

static int run_all(struct builder *self, json_t *outcome, struct cloche_error *err)
{
    auto_json json_t *parent = NULL;
    snprintf(self->step, sizeof(self->step), "base");
    int r = run_base(self, &parent, err);
    const json_t *steps = get_member(self->args, "steps");
    for (size_t i = 0; r == 0 && i < json_array_size(steps); i++) {
        snprintf(self->step, sizeof(self->step), "%zu", i + 1);
        r = run_step(self, step_kind_of(json_array_get(steps, i)), json_array_get(steps, i), err);
    }
    if (r < 0)
        return r;
    snprintf(self->step, sizeof(self->step), "finalize");
    const char *id = get_text(self->build.json, "id");
    auto_json json_t *made = json_pack("{s:O}", "id", get_member(self->image, "id"));
    if (settle(self, parent, outcome, err) < 0 ||
        try_start(self, get_member(get_member(outcome, "own"), "settings"), err) < 0 ||
        keep(self, id, err) < 0 || build_share(&self->work, self->image, outcome, err) < 0 ||
        entry_add(&self->work, HOME_STEPS, id, made, json_object(), true, err) < 0)
        return negative(err->code);
    return json_object_set(outcome, "image_id", get_member(made, "id")) < 0 ? error_oom(err) : 0;
}

/* A build that fails is a result like any other. */
static int run(struct builder *self, json_t **out, struct cloche_error *err)
{
    auto_json json_t *outcome = json_object();
    int r = run_all(self, outcome, err);
    end_sandbox(self);
    if (r < 0) {
        char message[sizeof(err->message)];
        text_printable(message, sizeof(message), err->message, strlen(err->message));
        builder_say(self, "error", "%s", message);
        json_object_clear(outcome);
        if (set_text(self->failure, "message", message) < 0 ||
            set_text(self->failure, "step", self->step) < 0 ||
            json_object_update(outcome, self->failure) < 0)
            return error_oom(err);
    }
    r = build_end(&self->build, outcome, out, err);
    work_close(&self->work);
    templates_collect(&self->call);
    return r;
}

static void builder_free(struct builder *self)
{
    if (!self)
        return;
    work_close(&self->work);
    build_close(&self->build);
    json_decref(self->args);
    json_decref(self->image);
    json_decref(self->context);
    json_decref(self->failure);
    free(self);
}
DEFINE_AUTO(struct builder, builder_free)

/* If its end cannot be written, it shows as cut short. */
static void *run_unattended(void *argument)
{
    struct cloche_error ignored;
    auto_json json_t *result = NULL;
    BEST_EFFORT(run(argument, &result, &ignored));
    builder_free(argument);
    return NULL;
}

/* With this, it borrows nothing from the request. */
static void detach(struct builder *self)
{
    self->principal = *self->call.principal;
    self->principal.origin = "";
    self->call =
        (struct call){ self->call.manager, "template build", -1, .principal = &self->principal,
                       .realm = principal_realm(&self->principal) };
}

CALL_HANDLER(op_template_build)
{
    const struct call *call = request->call;
    bool waits = !get_flag(request->args, "no_wait");
    if (!waits && !call->principal)
        return error_invalid(err, "no_wait", "no_wait: only a server can build unattended");
    AUTO(builder_free_at) struct builder *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct builder){ *call,
                              .args = json_deep_copy(request->args),
                              NO_BUILD,
                              { &self->call, NO_LEASE },
                              .forced = get_flag(request->args, "force"),
                              .failure = json_object() };
    self->call.idempotency_key = self->call.chosen_id = NULL;
    self->call.if_version = 0;
    self->call.detour = NULL;
    if (!waits)
        detach(self);
    if (!self->args || !self->failure)
        return error_oom(err);
    if (manager_require_home(call->manager, "template.build", err) < 0 ||
        grants_check_network(call, self->args, false, err) < 0 ||
        build_begin(&self->call, self->args, &self->build, err) < 0)
        return negative(err->code);
    if (waits)
        return run(self, out, err);
    auto_json json_t *shown = build_describe(self->build.json);
    auto_json json_t *begun = json_deep_copy(shown);
    json_decref(take_ptr(&shown));
    int r = begun ? thread_start(NULL, run_unattended, self) : -ENOMEM;
    if (r < 0)
        return error_set(err, r, "start the build");
    self = NULL; /* the thread's */
    *out = take_ptr(&begun);
    return 0;
}
