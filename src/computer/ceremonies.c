/* Deciding on pages' WebAuthn requests, for a whole computer or for one session. The pilot holds
 * them, and is trusted with no key but the one that an approval is for. */
#include "base/random.h"
#include "computer/passkeys.h"

enum { PASSKEY_ID_LENGTH = 16, MAX_PASSKEY_BYTES = 16 << 10 };

static bool is_agent(const struct call *call)
{
    return call->principal && call->principal->pass.kind == PASS_SESSION;
}

/* With no session in args, only self->computer is set. */
static int enter(struct session *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    if (!get_member(args, "session"))
        return computer_find_running(&self->computer, call, args, err);
    int r = session_enter(self, call, args, NEEDS_BROWSER, err);
    return r == 0 && is_agent(call) ? control_check_agent(self, err) : r;
}

/* Takes over more. */
static int ask(struct session *self, const char *verb, const json_t *args, json_t *more,
               json_t **out, struct cloche_error *err)
{
    static const char *const passed[] = { "session", "ceremony", "state",  "wait", "reason",
                                          "kind",    "origin",   "ttl_ms", NULL };
    const struct call *call = &self->computer.call;
    auto_json json_t *request = more;
    if ((copy_members(request, args, passed) | set_text(request, "op", verb) |
         set_text(request, "by", person_of(call).text) |
         set_member(request, "agent", json_boolean(is_agent(call)))) < 0)
        return error_oom(err);
    return pilot_ask(&self->computer, take_ptr(&request), out, err);
}

static bool enrols(const json_t *ceremony)
{
    return text_equal(get_text(ceremony, "kind"), "enrolment");
}

/* The site's passkeys that could sign in, or for an enrolment those that rule it out. */
static json_t *matches_of(const json_t *ceremony, const json_t *passkeys)
{
    const json_t *ids = get_member(ceremony, "credentials");
    bool any = !enrols(ceremony) && json_array_size(ids) == 0;
    auto_json json_t *matches = json_array();
    size_t i = 0;
    json_t *passkey = NULL;
    json_array_foreach(passkeys, i, passkey)
        if (text_equal(get_text(passkey, "rp_id"), get_text(ceremony, "rp_id")) &&
            (any || passkey_is_among(passkey, ids)) && json_array_append(matches, passkey) < 0)
            return NULL;
    return take_ptr(&matches);
}

/* Puts the passkeys to choose from in the place of the site's list. */
static int present(json_t *ceremony, const json_t *passkeys)
{
    bool chooses = !enrols(ceremony) && text_equal(get_text(ceremony, "state"), "pending");
    auto_json json_t *matches = chooses ? matches_of(ceremony, passkeys) : json_array();
    auto_json json_t *choices = json_array();
    for (size_t i = 0; i < json_array_size(matches); i++)
        if (add_item(choices, passkey_describe(json_array_get(matches, i))) < 0)
            return -ENOMEM;
    json_object_del(ceremony, "credentials");
    return matches ? set_member(ceremony, "choices", take_ptr(&choices)) : -ENOMEM;
}

static int answer(json_t **ceremony, json_t **out, struct cloche_error *err)
{
    if (present(*ceremony, NULL) < 0)
        return error_oom(err);
    *out = take_ptr(ceremony);
    return 0;
}

MANAGER_TASK(task_ceremony_list)
{
    SESSION(self);
    auto_json json_t *listed = NULL;
    auto_json json_t *passkeys = NULL;
    if (enter(&self, call, args, err) < 0)
        return negative(err->code);
    bool waits = get_flag(args, "wait");
    int64_t timeout_ms = waits ? get_integer(args, "timeout_ms", 0) : 0;
    /* Whoever watches for requests to decide on is not using the computer. */
    self.computer.passive = !get_member(args, "session") && !waits;
    if (waits && !timeout_ms && !self.computer.call.deadline)
        self.computer.call.deadline = NO_DEADLINE;
    /* The pilot's own timeout_ms has a lower limit. */
    if (ask(&self, "ceremony.list", args, json_pack("{s:I}", "duration_ms", (json_int_t)timeout_ms),
            &listed, err) < 0 ||
        passkeys_read(&self.computer, &passkeys, err) < 0)
        return negative(err->code);
    json_t *items = get_member(listed, "items");
    for (size_t i = 0; i < json_array_size(items); i++)
        if (present(json_array_get(items, i), passkeys) < 0)
            return error_oom(err);
    *out = take_ptr(&listed);
    return 0;
}

MANAGER_TASK(task_ceremony_decline)
{
    SESSION(self);
    auto_json json_t *ceremony = NULL;
    return enter(&self, call, args, err) < 0 ||
                   ask(&self, "ceremony.decline", args, json_object(), &ceremony, err) < 0
               ? negative(err->code)
               : answer(&ceremony, out, err);
}

MANAGER_TASK(task_ceremony_declare)
{
    SESSION(self);
    return enter(&self, call, args, err) < 0
               ? negative(err->code)
               : ask(&self, "ceremony.declare", args, json_object(), out, err);
}

/* *out is borrowed. */
static int choose(const json_t *matches, const char *wanted, json_t **out, struct cloche_error *err)
{
    if (!wanted && json_array_size(matches) > 1)
        return error_invalid(err, "passkey", "passkey: %zu would do; name one of the choices",
                             json_array_size(matches));
    for (size_t i = 0; i < json_array_size(matches); i++)
        if (!wanted || text_equal(get_text(json_array_get(matches, i), "id"), wanted)) {
            *out = json_array_get(matches, i);
            return 0;
        }
    return error_typed(err, -ENOENT, "passkey_not_found", "%s",
                       wanted ? "that passkey is not among the ceremony's choices"
                              : "the computer has no passkey that the site accepts; decline");
}

static int sign_in(struct session *self, const json_t *args, const json_t *matches, json_t **out,
                   struct cloche_error *err)
{
    json_t *passkey = NULL;
    auto_json json_t *done = NULL;
    if (choose(matches, get_text(args, "passkey"), &passkey, err) < 0 ||
        ask(self, "ceremony.perform", args, json_pack("{s:O}", "key", passkey), &done, err) < 0)
        return negative(err->code);
    if (set_integer(passkey, "sign_count", get_integer(passkey, "sign_count", 0) + 1) < 0 ||
        set_member(passkey, "last_used_at", time_to_json(clock_wall_ms())) < 0)
        return error_oom(err);
    *out = json_incref(passkey);
    return 0;
}

static json_t *make_passkey(const json_t *ceremony, const json_t *key)
{
    char id[PASSKEY_ID_LENGTH + 1];
    if (random_hex(id, sizeof(id)) < 0)
        return NULL;
    return json_pack("{s:s,s:s,s:s,s:s?,s:s?,s:o,s:n,s:s,s:s,s:s,s:I}", "id", id, "rp_id",
                     get_text(ceremony, "rp_id"), "origin", get_text(ceremony, "origin"),
                     "user_name", get_text(ceremony, "user_name"), "user_display_name",
                     get_text(ceremony, "user_display_name"), "created_at",
                     time_to_json(clock_wall_ms()), "last_used_at", "credential_id",
                     get_text(key, "credential_id"), "user_handle", get_text(key, "user_handle"),
                     "private_key", get_text(key, "private_key"), "sign_count",
                     (json_int_t)(uint16_t)get_integer(key, "sign_count", 0));
}

/* An authenticator has one passkey for each account of a site. */
static int add_passkey(json_t *passkeys, json_t *passkey, struct cloche_error *err)
{
    for (size_t i = json_array_size(passkeys); i-- > 0;) {
        const json_t *other = json_array_get(passkeys, i);
        if (text_equal(get_text(other, "rp_id"), get_text(passkey, "rp_id")) &&
            text_equal(get_text(other, "user_handle"), get_text(passkey, "user_handle")))
            json_array_remove(passkeys, i);
    }
    if (json_array_size(passkeys) >= MAX_PASSKEYS)
        return error_typed(err, -EAGAIN, "quota_exceeded",
                           "a computer keeps %d passkeys; delete one", MAX_PASSKEYS);
    return json_array_append(passkeys, passkey) < 0 ? error_oom(err) : 0;
}

static int enrol(struct session *self, const json_t *args, const json_t *ceremony, bool excluded,
                 json_t **out, struct cloche_error *err)
{
    auto_json json_t *done = NULL;
    if (get_member(args, "passkey"))
        return error_invalid(err, "passkey", "passkey: an enrolment makes a new one; leave it out");
    int r =
        ask(self, "ceremony.perform", args, json_pack("{s:b}", "excluded", excluded), &done, err);
    if (r < 0)
        return r;
    auto_json json_t *passkey = make_passkey(ceremony, get_member(done, "key"));
    if (!passkey || json_dumpb(passkey, NULL, 0, JSON_COMPACT) > MAX_PASSKEY_BYTES)
        return error_say(err, -EIO, "the browser made no usable passkey");
    *out = take_ptr(&passkey);
    return 0;
}

/* The page hears nothing until the key and its count are on disk. */
static int approve(struct session *self, const json_t *args, json_t **out, struct cloche_error *err)
{
    auto_json json_t *ceremony = NULL;
    auto_json json_t *passkeys = NULL;
    auto_json json_t *used = NULL;
    if (ask(self, "ceremony.get", args, json_object(), &ceremony, err) < 0 ||
        passkeys_read(&self->computer, &passkeys, err) < 0)
        return negative(err->code);
    auto_json json_t *before = json_deep_copy(passkeys);
    auto_json json_t *matches = matches_of(ceremony, passkeys);
    if (!before || !matches)
        return error_oom(err);
    int r = enrols(ceremony) ? enrol(self, args, ceremony, json_array_size(matches) > 0, &used, err)
                             : sign_in(self, args, matches, &used, err);
    if (r < 0 || (enrols(ceremony) && add_passkey(passkeys, used, err) < 0) ||
        passkeys_write(&self->computer, passkeys, err) < 0)
        return negative(err->code);
    self->computer.call.cancel_fd = -1;
    r = ask(self, "ceremony.approve", args, json_pack("{s:O}", "passkey", get_member(used, "id")),
            out, err);
    /* Only after these is it certain that the site has not had it. */
    struct cloche_error ignored;
    if (r < 0 && (error_is(err, "ceremony_ended") || error_is(err, "person_in_control")))
        BEST_EFFORT(passkeys_write(&self->computer, before, &ignored));
    return r;
}

MANAGER_TASK(task_ceremony_approve)
{
    SESSION(self);
    auto_json json_t *ceremony = NULL;
    if (enter(&self, call, args, err) < 0)
        return negative(err->code);
    if (is_agent(call) && !get_flag(self.note, "approves_passkeys"))
        return error_typed(err, -EACCES, "forbidden",
                           "a session's token approves only if the session was created with "
                           "approves_passkeys; ask whoever manages the computer");
    if (computer_take_turn(&self.computer, err) < 0)
        return negative(err->code);
    if (!computer_is(&self.computer, "running") || !self.computer.sandbox.fields)
        return computer_refuse(&self.computer, err);
    return approve(&self, args, &ceremony, err) < 0 ? negative(err->code)
                                                    : answer(&ceremony, out, err);
}
