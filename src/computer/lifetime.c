/* What a caller can ask of a computer as a whole. */
#include "base/random.h"
#include "computer/internal.h"
#include "manager/fleet.h"
#include "model/spec.h"

enum { DEFAULT_WIDTH = 1280, DEFAULT_HEIGHT = 800 };

/* These are routes of their own. */
#define RESERVED_NAMES "capabilities policy"

static int check_room(const struct call *call, const json_t *policy, const char *name,
                      struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int64_t count = 0;
    if (name && text_has_word(RESERVED_NAMES, " ", name))
        return error_invalid(err, "name", "name: '%s' is reserved; choose another", name);
    int r = notes_read(call->manager, KIND_COMPUTER, &all, err);
    size_t i = 0;
    json_t *other = NULL;
    json_array_foreach(all, i, other) {
        bool own = realm_equal(get_text(other, "owner"), call->realm);
        if (own && text_equal(get_text(other, "name"), name))
            return error_say(err, -EEXIST, "there is a computer called '%s' already", name);
        count += own;
    }
    return r == 0 && count >= get_integer(policy, "max_computers", 0)
               ? error_typed(err, -EAGAIN, "quota_exceeded",
                             "the policy allows %lld computers; delete one",
                             (long long)get_integer(policy, "max_computers", 0))
               : r;
}

static json_t *build_note(const struct call *call, const json_t *args, const json_t *policy)
{
    static const char *const of_spec[] = { "image", "cpus",      "memory_bytes", "disk_bytes",
                                           "pids",  "shm_bytes", "network",      NULL };
    char id[COMPUTER_ID_LENGTH + 1];
    auto_json json_t *now = time_to_json(clock_wall_ms());
    auto_json json_t *note =
        random_hex(id, sizeof(id)) < 0
            ? NULL
            : json_pack(
                  "{s:s,s:n,s:s?,s:{},s:s,s:n,s:n,s:n,s:{s:s},s:n,s:I,s:I,s:O,s:O,s:n,s:n,s:O}",
                  "id", id, "name", "owner", call->realm, "labels", "state", "stopped", "reason",
                  "message", "retryable", "spec", "image", "host", "location", "width",
                  (json_int_t)DEFAULT_WIDTH, "height", (json_int_t)DEFAULT_HEIGHT, "idle_ms",
                  get_member(policy, "default_idle_ms"), "max_age_ms",
                  get_member(policy, "max_age_ms"), "runtime", "saved", "created_at", now);
    int r = copy_members(get_member(note, "spec"), args, of_spec) |
            copy_members(note, args,
                         (const char *const[]){ "name", "labels", "location", "width", "height",
                                                "idle_ms", "max_age_ms", NULL });
    return r < 0 ? NULL : take_ptr(&note);
}

static int check_location(const struct call *call, const json_t *args, struct cloche_error *err)
{
    auto_json json_t *location = NULL;
    const char *name = get_text(args, "location");
    return name && *name ? location_find(call->manager, name, &location, err) : 0;
}

static int erase(struct computer *self, struct cloche_error *err)
{
    struct manager *manager = self->call.manager;
    auto_json json_t *volume =
        json_pack("{s:s}", "name", computer_label(self, OWN_VOLUME_PREFIX).text);
    auto_json json_t *removed = NULL;
    if ((!computer_is(self, "stopped") && runtime_release(self, "removed", NULL, err) < 0) ||
        (task_volume_remove(&self->call, NULL, volume, &removed, err) < 0 &&
         err->code != -ENOENT) ||
        sign_ins_erase(self, err) < 0)
        return negative(err->code);
    auto_close int lock_fd = computer_lock(self, err);
    if (lock_fd < 0 || passes_revoke(manager, self->id, NULL, err) < 0 ||
        threads_forget(self, NULL, err) < 0 || skills_forget(self, err) < 0 ||
        computer_forget(self, SESSION_PREFIX, "name", err) < 0 ||
        computer_forget(self, LAST_USER_PREFIX, "key", err) < 0 ||
        computer_forget(self, HANDOFF_PREFIX, "cursor", err) < 0 ||
        computer_forget(self, DIAGNOSTICS_PREFIX, "id", err) < 0)
        return negative(err->code);
    return note_write(manager, (struct note){ KIND_COMPUTER, self->id, .durable = true }, err);
}

static int enrol(struct computer *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    auto_json json_t *policy = NULL;
    if (get_member(get_member(args, "network"), "proxy"))
        return error_invalid(err, "network", "network: a computer takes a location, not a proxy");
    if (policy_of(call, &policy, err) < 0 || policy_admit(policy, args, err) < 0 ||
        check_location(call, args, err) < 0)
        return negative(err->code);
    json_t *note = build_note(call, args, policy);
    if (!note)
        return error_oom(err);
    computer_adopt(self, call, note);
    struct qualified scope = qualify(call->realm, KIND_COMPUTER);
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (shared_lock_take(call, sha256_hex(scope.text, strlen(scope.text)).text, &lock, err) < 0 ||
        grants_check_spec(call, get_member(note, "spec"), false, err) < 0 ||
        check_room(call, policy, get_text(args, "name"), err) < 0)
        return negative(err->code);
    return computer_change(self, json_pack("{s:s*}", "node", manager_node(call->manager)), err);
}

MANAGER_TASK(task_computer_create)
{
    COMPUTER(self);
    struct cloche_error ignored;
    if (enrol(&self, call, args, err) < 0)
        return negative(err->code);
    int r = json_is_false(get_member(args, "start")) ? 0
            : computer_take_turn(&self, err) < 0     ? negative(err->code)
            : computer_is(&self, "stopped")          ? runtime_start(&self, err)
                                                     : 0;
    /* Its caller has not been told its id. */
    self.call.cancel_fd = -1;
    if (r < 0 && self.turn_fd >= 0)
        BEST_EFFORT(erase(&self, &ignored));
    return r < 0 ? r : computer_describe(&self, out, err);
}

typedef int computer_step(struct computer *self, const json_t *args, struct cloche_error *err);

static int in_turn(const struct call *call, const json_t *args, computer_step *step, json_t **out,
                   struct cloche_error *err)
{
    COMPUTER(self);
    if (computer_find(&self, call, args, err) < 0 || computer_take_turn(&self, err) < 0)
        return negative(err->code);
    bool discards = step == NULL;
    if (version_check(call, args, get_integer(self.note, "version", 0),
                      discards && computer_is(&self, "save_failed"), "the computer", err) < 0)
        return negative(err->code);
    int r = step                            ? step(&self, args, err)
            : computer_is(&self, "stopped") ? 0
                                            : runtime_release(&self, "killed", NULL, err);
    return r < 0 ? r : computer_describe(&self, out, err);
}

static int resume(struct computer *self, const json_t *args, struct cloche_error *err)
{
    (void)args;
    if (computer_is(self, "running"))
        return 0;
    if (computer_is(self, "stopped") || !self->sandbox.fields)
        return computer_refuse(self, err);
    int r = runtime_freeze(self, false, err);
    return r < 0 ? r
                 : computer_change(self,
                                   json_pack("{s:s,s:n,s:n,s:n}", "state", "running", "reason",
                                             "message", "retryable"),
                                   err);
}

static int start(struct computer *self, const json_t *args, struct cloche_error *err)
{
    return computer_is(self, "stopped")       ? runtime_start(self, err)
           : computer_is(self, "save_failed") ? computer_refuse(self, err)
                                              : resume(self, args, err);
}

static int checkpoint(struct computer *self, const json_t *args, struct cloche_error *err)
{
    (void)args;
    return computer_is(self, "running") ? sign_ins_save(self, err) : computer_refuse(self, err);
}

static int pause_computer(struct computer *self, const json_t *args, struct cloche_error *err)
{
    (void)args;
    if (!computer_is(self, "running"))
        return computer_is(self, "paused") ? 0 : computer_refuse(self, err);
    /* Noted first, since a resume mends a pause that was cut short, and nothing mends the reverse.
     */
    struct cloche_error ignored;
    int r = computer_change(self, json_pack("{s:s}", "state", "paused"), err);
    if (r == 0 && (r = runtime_freeze(self, true, err)) < 0)
        BEST_EFFORT(resume(self, NULL, &ignored));
    return r;
}

static int update(struct computer *self, const json_t *args, struct cloche_error *err)
{
    auto_json json_t *policy = NULL;
    auto_json json_t *changes = json_object();
    if (policy_of(&self->call, &policy, err) < 0 || policy_admit(policy, args, err) < 0 ||
        check_location(&self->call, args, err) < 0)
        return negative(err->code);
    if (get_member(args, "location") && !computer_is(self, "stopped"))
        return error_typed(err, -EBUSY, "conflict", "location: stop the computer first");
    auto_json json_t *idle = json_pack("{s:O*}", "idle_ms", get_member(args, "idle_ms"));
    if (copy_members(changes, args, (const char *const[]){ "idle_ms", "location", NULL }) < 0 ||
        (text_equal(get_text(args, "location"), "") && set_text(changes, "location", NULL) < 0))
        return error_oom(err);
    if (labels_merge(self->note, args, changes, err) < 0 ||
        (json_object_size(idle) && self->sandbox.fields &&
         manager_update(&self->call, &self->sandbox, idle, err) < 0))
        return negative(err->code);
    return computer_change(self, take_ptr(&changes), err);
}

#define IN_TURN(task, step)                         \
    MANAGER_TASK(task)                              \
    {                                               \
        return in_turn(call, args, step, out, err); \
    }

IN_TURN(task_computer_update, update)
IN_TURN(task_computer_start, start)
IN_TURN(task_computer_kill, NULL)
IN_TURN(task_computer_checkpoint, checkpoint)
IN_TURN(task_computer_pause, pause_computer)
IN_TURN(task_computer_resume, resume)

/* Whoever has had to wait for another's stop gets the outcome of that. */
MANAGER_TASK(task_computer_stop)
{
    COMPUTER(self);
    if (computer_find(&self, call, args, err) < 0)
        return negative(err->code);
    bool was_on = computer_is(&self, "running paused saving");
    if (computer_take_turn(&self, err) < 0)
        return negative(err->code);
    bool joined = was_on && computer_is(&self, "stopped save_failed");
    if (!joined && version_check(call, args, get_integer(self.note, "version", 0), false,
                                 "the computer", err) < 0)
        return negative(err->code);
    int r = computer_is(&self, "stopped") ? 0
            : joined                      ? runtime_tell_failure(get_text(self.note, "message"),
                                                                 get_flag(self.note, "retryable"), err)
                                          : runtime_stop(&self, "stopped", err);
    return r < 0 ? r : computer_describe(&self, out, err);
}

MANAGER_TASK(task_computer_release)
{
    COMPUTER(self);
    if (computer_find(&self, call, args, err) < 0 || computer_take_turn(&self, err) < 0 ||
        version_check(call, args, get_integer(self.note, "version", 0), true, "the computer", err) <
            0)
        return negative(err->code);
    if (!computer_is(&self, "save_failed"))
        return error_typed(err, -EBUSY, "conflict",
                           "the computer is %s; only one whose save has failed is released",
                           get_text(self.note, "state"));
    return runtime_release(&self, "released", NULL, err) < 0 ? negative(err->code)
                                                             : computer_describe(&self, out, err);
}

MANAGER_TASK(task_computer_remove)
{
    COMPUTER(self);
    if (computer_find(&self, call, args, err) < 0 || computer_take_turn(&self, err) < 0 ||
        version_check(call, args, get_integer(self.note, "version", 0),
                      computer_is(&self, "save_failed"), "the computer", err) < 0 ||
        erase(&self, err) < 0)
        return negative(err->code);
    return json_object_update_new(self.note, json_pack("{s:s,s:n}", "state", "removed", "saved")) <
                   0
               ? error_oom(err)
               : computer_describe(&self, out, err);
}
