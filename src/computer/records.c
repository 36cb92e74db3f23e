/* Finding a computer, and keeping what is noted of it true. */
#include "computer/internal.h"
#include "manager/fleet.h"

void computer_clear(struct computer *self)
{
    json_decref(take_ptr(&self->note));
    record_clear(&self->sandbox);
    close_fd(&self->turn_fd);
}

struct phrase computer_label(const struct computer *self, const char *prefix)
{
    struct phrase label;
    snprintf(label.text, sizeof(label.text), "%s%s", prefix, self->id);
    return label;
}

void computer_adopt(struct computer *self, const struct call *call, json_t *note)
{
    const char *owner = get_text(note, "owner");
    *self = (struct computer){ *call, .note = note, .turn_fd = -1 };
    snprintf(self->id, sizeof(self->id), "%s", get_text(note, "id"));
    snprintf(self->owner, sizeof(self->owner), "%s", owner ? owner : "");
    self->call.realm = owner ? self->owner : NULL;
    self->call.chosen_id = self->call.idempotency_key = NULL;
    self->call.if_version = 0;
}

static bool is_visible(const struct call *call, const json_t *note)
{
    const struct principal *principal = call->principal;
    return !principal || (realm_equal(get_text(note, "owner"), call->realm) &&
                          (!*principal->pass.computer ||
                           text_equal(principal->pass.computer, get_text(note, "id"))));
}

static int refuse_key(const char *key, struct cloche_error *err)
{
    return error_typed(err, -ENOENT, "computer_not_found",
                       "there is no computer '%s'; 'cloche computer ls' lists them", key);
}

static int read_by_name(const struct call *call, const char *key, json_t **out,
                        struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(call->manager, KIND_COMPUTER, &all, err);
    size_t i = 0;
    json_t *note = NULL;
    json_array_foreach(all, i, note) {
        const char *name = get_text(note, "name");
        const char *realm = call->principal ? NULL : get_text(note, "owner");
        if (name && is_visible(call, note) && text_equal(qualify(realm, name).text, key)) {
            *out = json_incref(note);
            return 0;
        }
    }
    return r < 0 ? r : refuse_key(key, err);
}

/* Leaves its fields NULL if the runtime's sandbox has ended. */
static int find_sandbox(struct computer *self, struct cloche_error *err)
{
    const char *id = get_text(runtime_of(self), "id");
    struct call own = call_of_our_own(&self->call);
    record_clear(&self->sandbox);
    int r = id ? manager_find(&own, id, false, &self->sandbox, err) : -ENOENT;
    if (r < 0 || self->sandbox.state >= STATE_STOPPING)
        record_clear(&self->sandbox);
    return r == -ENOENT ? 0 : r;
}

static int reload(struct computer *self, struct cloche_error *err)
{
    json_t *note = NULL;
    int r = note_read(self->call.manager, KIND_COMPUTER, self->id, &note, err);
    if (r < 0)
        return r == -ENOENT ? refuse_key(self->id, err) : r;
    json_decref(self->note);
    self->note = note;
    return find_sandbox(self, err);
}

static bool has_lost_runtime(const struct computer *self)
{
    return !self->sandbox.fields ||
           get_member(get_member(self->sandbox.fields, "main"), "exit_code");
}

/* The keeper freezes it at either deadline, whoever else is running. NULL if its time is not up. */
static const char *expiry_of(const struct computer *self)
{
    const char *reason = get_text(self->sandbox.fields, "reason");
    bool frozen = self->sandbox.fields && self->sandbox.state == STATE_PAUSED;
    return get_integer(runtime_of(self), "ends_ms", 0) <= clock_wall_ms() ||
                   (frozen && text_equal(reason, "ttl"))
               ? "max_age"
           : frozen && text_equal(reason, "idle") ? "idle"
                                                  : NULL;
}

static bool is_settled(const struct computer *self)
{
    if (computer_is(self, "running paused"))
        return !has_lost_runtime(self) && !expiry_of(self);
    return computer_is(self, "stopped") ||
           (computer_is(self, "save_failed") &&
            (!has_lost_runtime(self) || !get_flag(self->note, "retryable")));
}

/* With the turn. A failure to save is the computer's state, and not this caller's failure. */
static int settle(struct computer *self, struct cloche_error *err)
{
    if (is_settled(self))
        return 0;
    if (computer_is(self, "starting"))
        return runtime_release(self, "start_failed", "whoever was starting it was killed", err);
    if (computer_is(self, "save_failed"))
        return runtime_fail_to_save(self, "its runtime has ended since, with all that was unsaved",
                                    false, err);
    if (has_lost_runtime(self) && !computer_is(self, "saving"))
        return runtime_release(
            self, "crashed",
            "its runtime ended by itself; it has the sign-ins that were last saved", err);
    /* A stop whose caller was killed is carried on. */
    const char *reason = computer_is(self, "saving") ? "stopped" : expiry_of(self);
    int r = runtime_stop(self, reason, err);
    return r < 0 && error_is(err, "save_failed") ? 0 : r;
}

static struct hash_hex turn_of(const struct computer *self)
{
    struct hash_hex key = sha256_hex(self->id, COMPUTER_ID_LENGTH);
    key.text[SANDBOX_ID_LENGTH] = '\0';
    return key;
}

int computer_take_turn(struct computer *self, struct cloche_error *err)
{
    self->turn_fd = note_lock(&self->call, turn_of(self).text, err);
    if (self->turn_fd < 0 || reload(self, err) < 0)
        return negative(err->code);
    return settle(self, err);
}

/* Only its own node changes it, and will come to the same. */
static int view_from_afar(struct computer *self, struct cloche_error *err)
{
    return computer_is(self, "running paused") && !self->sandbox.fields &&
                   json_object_update_new(self->note, json_pack("{s:s,s:s,s:n}", "state", "stopped",
                                                                "reason", "crashed", "runtime")) < 0
               ? error_oom(err)
               : 0;
}

/* Whoever has the turn is seeing to it. */
static int refresh(struct computer *self, struct cloche_error *err)
{
    int r = find_sandbox(self, err);
    if (r == 0 && !fleet_is_here(self->call.manager, self->note))
        return view_from_afar(self, err);
    if (r < 0 || is_settled(self) ||
        (self->turn_fd = lock_take(self->call.manager, turn_of(self).text)) < 0)
        return r;
    r = reload(self, err) < 0 ? negative(err->code) : settle(self, err);
    close_fd(&self->turn_fd);
    return r;
}

int computer_read(const struct call *call, const char *key, json_t **out, struct cloche_error *err)
{
    auto_json json_t *note = NULL;
    int r = note_read(call->manager, KIND_COMPUTER, key, &note, err);
    if (r == 0 && !is_visible(call, note)) {
        json_decref(take_ptr(&note));
        r = -ENOENT;
    }
    if (r == -ENOENT)
        r = read_by_name(call, key, &note, err);
    if (r == 0)
        *out = take_ptr(&note);
    return r;
}

int computer_find(struct computer *self, const struct call *call, const json_t *args,
                  struct cloche_error *err)
{
    json_t *note = NULL;
    if (computer_read(call, get_text(args, "computer"), &note, err) < 0)
        return negative(err->code);
    computer_adopt(self, call, note);
    return refresh(self, err);
}

int computer_refuse(const struct computer *self, struct cloche_error *err)
{
    const char *name = get_text(self->note, "name");
    const char *advice = computer_is(self, "stopped")  ? "start it"
                         : computer_is(self, "paused") ? "resume it"
                         : computer_is(self, "save_failed")
                             ? "stop it again, resume it, or release it"
                             : "wait for that";
    return error_typed(err, -EBUSY, "computer_not_running", "computer '%s' is %s; %s",
                       name ? name : self->id, get_text(self->note, "state"), advice);
}

int computer_find_running(struct computer *self, const struct call *call, const json_t *args,
                          struct cloche_error *err)
{
    int r = computer_find(self, call, args, err);
    return r == 0 && (!computer_is(self, "running") || !self->sandbox.fields)
               ? computer_refuse(self, err)
               : r;
}

int computer_lock(const struct computer *self, struct cloche_error *err)
{
    return note_lock(&self->call, self->id, err);
}

int computer_change(struct computer *self, json_t *changes, struct cloche_error *err)
{
    auto_json json_t *next = json_copy(self->note);
    if (json_object_update_new(next, changes) < 0 ||
        set_integer(next, "version", get_integer(next, "version", 0) + 1) < 0 ||
        set_member(next, "updated_at", time_to_json(clock_wall_ms())) < 0)
        return error_oom(err);
    int r = note_write(self->call.manager,
                       (struct note){ KIND_COMPUTER, self->id, next, .durable = true }, err);
    if (r == 0) {
        json_decref(self->note);
        self->note = take_ptr(&next);
    }
    return r;
}

int computer_forget(const struct computer *self, const char *prefix, const char *key,
                    struct cloche_error *err)
{
    return notes_trim(self->call.manager, computer_label(self, prefix).text, key, 0, err);
}

int version_check(const struct call *call, const json_t *args, int64_t version, bool required,
                  const char *what, struct cloche_error *err)
{
    int64_t given = get_integer(args, "if_version", call->if_version);
    if (!given && required)
        return error_typed(
            err, -EINVAL, "precondition_required",
            "for this, read %s and send its version, as If-Match, if_version or --if-version",
            what);
    return given && given != version
               ? error_say(err, -ESTALE, "%s is at version %lld, not %lld; read it again", what,
                           (long long)version, (long long)given)
               : 0;
}

/* Unless it is used before then. 0 if it is not on. */
static int64_t stops_ms(struct computer *self, const char **why)
{
    auto_json json_t *deadlines = NULL;
    struct cloche_error ignored;
    if (!computer_is(self, "running paused") || !self->sandbox.fields)
        return 0;
    BEST_EFFORT(
        manager_call(&self->call, &self->sandbox, NEED_LIVE, "idle", NULL, &deadlines, &ignored));
    int64_t end_ms = get_integer(runtime_of(self), "ends_ms", 0);
    int64_t idle_ms = get_integer(deadlines, "ends_ms", INT64_MAX);
    *why = idle_ms < end_ms ? "idle" : "max_age";
    return LESSER(idle_ms, end_ms);
}

int computer_describe(struct computer *self, json_t **out, struct cloche_error *err)
{
    static const char *const shown[] = { "id", "revision", "started_at", "browser", NULL };
    const char *why = NULL;
    auto_json json_t *described = json_copy(self->note);
    auto_json json_t *runtime = runtime_of(self) ? json_object() : json_null();
    int r = copy_members(runtime, runtime_of(self), shown) |
            set_member(described, "stops_at", time_to_json(stops_ms(self, &why)));
    if (runtime_of(self))
        r |= set_member(runtime, "expires_at",
                        time_to_json(get_integer(runtime_of(self), "ends_ms", 0)));
    json_object_del(described, "revision");
    if (r < 0 || set_text(described, "stops_for", why) < 0 ||
        json_object_set(described, "runtime", runtime) < 0)
        return error_oom(err);
    *out = take_ptr(&described);
    return 0;
}

MANAGER_TASK(task_computer_get)
{
    COMPUTER(self);
    return computer_find(&self, call, args, err) < 0 ? negative(err->code)
                                                     : computer_describe(&self, out, err);
}

static bool has_labels(const json_t *note, json_t *wanted)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(wanted, key, value)
        if (!json_equal(value, get_member(get_member(note, "labels"), key)))
            return false;
    return true;
}

static int newest_first(const void *a, const void *b)
{
    return strcmp(get_text(*(json_t *const *)b, "created_at"),
                  get_text(*(json_t *const *)a, "created_at"));
}

MANAGER_TASK(task_computer_list)
{
    auto_json json_t *all = NULL;
    auto_json json_t *items = json_array();
    if (notes_read(call->manager, KIND_COMPUTER, &all, err) < 0)
        return negative(err->code);
    if (json_sort(all, newest_first) < 0)
        return error_oom(err);
    size_t i = 0;
    json_t *note = NULL;
    json_array_foreach(all, i, note) {
        if (!is_visible(call, note) || !has_labels(note, get_member(args, "labels")) ||
            (call->realm && !realm_equal(get_text(note, "owner"), call->realm)))
            continue;
        COMPUTER(each);
        json_t *described = NULL;
        computer_adopt(&each, call, json_incref(note));
        int r = refresh(&each, err) < 0 ? negative(err->code)
                                        : computer_describe(&each, &described, err);
        if (r < 0 ? !error_is(err, "computer_not_found") : add_item(items, described) < 0)
            return r < 0 ? r : error_oom(err);
    }
    return (*out = json_pack("{s:O}", "items", items)) ? 0 : error_oom(err);
}

MANAGER_TASK(task_computer_token)
{
    enum { DEFAULT_TTL_MS = 86400000 };
    COMPUTER(self);
    struct pass pass = { .kind = PASS_COMPUTER };
    if (computer_find(&self, call, args, err) < 0)
        return negative(err->code);
    memcpy(pass.computer, self.id, sizeof(pass.computer));
    return pass_mint(&self.call, &pass, get_integer(args, "ttl_ms", DEFAULT_TTL_MS), out, err);
}

int computers_tend(struct manager *manager, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(manager, KIND_COMPUTER, &all, err);
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (!fleet_is_here(manager, json_array_get(all, i)))
            continue;
        COMPUTER(each);
        struct cloche_error error;
        computer_adopt(&each, &(struct call){ manager, "timeout", -1 },
                       json_incref(json_array_get(all, i)));
        if (refresh(&each, &error) < 0 && !error_is(&error, "computer_not_found")) {
            *err = error;
            r = negative(err->code);
        }
    }
    return r;
}
