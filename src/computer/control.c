/* Who controls a session: its agent, or one person. The pilot is told first when a person takes it
 * and last when they hand it back, so a caller that dies between leaves the agent shut out. */
#include "computer/internal.h"

struct phrase person_of(const struct call *call)
{
    const struct principal *principal = call->principal;
    struct phrase person;
    if (principal && *principal->pass.id)
        snprintf(person.text, sizeof(person.text), "%s:%.12s",
                 pass_kind_names[principal->pass.kind], principal->pass.id);
    else
        snprintf(person.text, sizeof(person.text), "%s", call->caller ? call->caller : "local");
    return person;
}

const char *control_holder(const struct session *self)
{
    return get_text(get_member(self->note, "control"), "person");
}

int control_check_agent(const struct session *self, struct cloche_error *err)
{
    return control_holder(self)
               ? error_typed(err, -EBUSY, "person_in_control",
                             "a person has control of this session; wait until they hand it back")
               : 0;
}

json_t *control_describe(const json_t *session)
{
    const json_t *control = get_member(session, "control");
    return json_pack("{s:s,s:O?,s:O?,s:O?,s:O?,s:b,s:O}", "holder",
                     get_member(control, "person") ? "person" : "agent", "person",
                     get_member(control, "person"), "since", get_member(control, "since"),
                     "request", get_member(control, "request"), "note", get_member(control, "note"),
                     "recording", get_member(control, "person") && get_flag(control, "recording"),
                     "version", get_member(control, "version"));
}

static int answer(const struct session *self, json_t **out, struct cloche_error *err)
{
    return (*out = control_describe(self->note)) ? 0 : error_oom(err);
}

static int64_t version_of(const struct session *self)
{
    return get_integer(get_member(self->note, "control"), "version", 0);
}

/* With the lock. Takes over changes. */
static int change(struct session *self, json_t *changes, const char *event, const char *by,
                  const char *reason, struct cloche_error *err)
{
    json_t *control = get_member(self->note, "control");
    if (json_object_update_new(control, changes) < 0 ||
        set_integer(control, "version", version_of(self) + 1) < 0)
        return error_oom(err);
    int r = session_store(self, true, err);
    return r < 0 ? r : handoff_record(&self->computer, self->name, event, by, reason, err);
}

static int hand_back(struct session *self, const char *event, const char *by, const char *note,
                     struct cloche_error *err)
{
    return change(self,
                  json_pack("{s:n,s:n,s:s?,s:o}", "person", "request", "note", note, "since",
                            time_to_json(clock_wall_ms())),
                  event, by, note, err);
}

static int tell_pilot(struct session *self, const char *person, bool record,
                      struct cloche_error *err)
{
    return pilot_ask(&self->computer,
                     json_pack("{s:s,s:s,s:s?,s:b}", "op", "control", "session", self->name,
                               "person", person, "record", record),
                     NULL, err);
}

static bool has_changed(const struct session *self, const json_t *args)
{
    bool awaited = get_member(get_member(self->note, "control"), "request") || control_holder(self);
    return version_of(self) > get_integer(args, "after_version", 0) &&
           !(get_flag(args, "until_agent") && awaited);
}

MANAGER_TASK(task_control_get)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    int64_t deadline = deadline_after(get_integer(args, "timeout_ms", 0));
    bool waits = get_member(args, "after_version") || get_flag(args, "until_agent");
    if (waits && bell_listen(call->manager, &listener, err) < 0)
        return negative(err->code);
    for (;;) {
        SESSION(self);
        auto_json json_t *status = NULL;
        if (session_find(&self, call, args, err) < 0)
            return negative(err->code);
        if (has_changed(&self, args))
            return answer(&self, out, err);
        /* An agent that waits for a person is using the computer. */
        if (self.computer.sandbox.fields && get_flag(args, "until_agent"))
            BEST_EFFORT(
                manager_call(call, &self.computer.sandbox, NEED_LIVE, "touch", NULL, &status, err));
        int r = bell_await(&listener, call->cancel_fd, deadline);
        if (r < 0)
            return error_say(err, r,
                             r == -ETIMEDOUT ? "control has not changed hands yet"
                                             : "the call was cancelled");
    }
}

static int enter(struct session *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    return session_enter(self, call, args, NEEDS_BROWSER, err) < 0 ? negative(err->code)
                                                                   : session_lock(self, err);
}

MANAGER_TASK(task_control_request)
{
    SESSION(self);
    auto_close int lock_fd = enter(&self, call, args, err);
    const char *reason = get_text(args, "reason");
    if (lock_fd < 0 ||
        change(&self,
               json_pack("{s:{s:s,s:o,s:O*}}", "request", "reason", reason, "at",
                         time_to_json(clock_wall_ms()), "record", get_member(args, "record")),
               "requested", person_of(call).text, reason, err) < 0)
        return negative(err->code);
    close_fd(&lock_fd);
    auto_json json_t *control = control_describe(self.note);
    auto_json json_t *link = NULL;
    /* With a link, an agent could watch what the person types. */
    if (call->principal && call->principal->pass.kind != PASS_SESSION &&
        desktop_mint(&self, true, &link, err) < 0)
        return negative(err->code);
    if (set_member(control, "desktop", link ? json_incref(link) : json_null()) < 0)
        return error_oom(err);
    *out = take_ptr(&control);
    return 0;
}

static int check_rights(const struct call *call, const json_t *args, struct cloche_error *err)
{
    const struct pass *pass = call->principal ? &call->principal->pass : NULL;
    if (!pass || pass->kind != PASS_DESKTOP || (pass->may_control && !get_flag(args, "force")))
        return 0;
    return error_typed(err, -EACCES, "forbidden",
                       pass->may_control ? "a desktop token cannot force"
                                         : "this desktop token only shows the screen");
}

static int refuse_other(struct cloche_error *err)
{
    return error_typed(err, -EBUSY, "person_in_control",
                       "somebody else has control; whoever manages the computer can force it");
}

MANAGER_TASK(task_control_take)
{
    SESSION(self);
    struct phrase person = person_of(call);
    bool force = get_flag(args, "force");
    auto_close int lock_fd = check_rights(call, args, err) < 0 ? -1 : enter(&self, call, args, err);
    if (lock_fd < 0 ||
        version_check(call, args, version_of(&self), !force, "the session's control", err) < 0)
        return negative(err->code);
    bool consents = get_flag(args, "record");
    if (consents && !get_flag(get_member(get_member(self.note, "control"), "request"), "record"))
        return error_say(err, -EBUSY, "record: nobody has asked for a recording");
    if (text_equal(control_holder(&self), person.text))
        return answer(&self, out, err);
    if (control_holder(&self) && !force)
        return refuse_other(err);
    if (tell_pilot(&self, person.text, consents, err) < 0 ||
        change(&self,
               json_pack("{s:s,s:b,s:o}", "person", person.text, "recording", consents, "since",
                         time_to_json(clock_wall_ms())),
               force ? "forced" : "taken", person.text,
               consents ? "consented to a recording" : NULL, err) < 0)
        return negative(err->code);
    return answer(&self, out, err);
}

MANAGER_TASK(task_control_return)
{
    SESSION(self);
    struct phrase person = person_of(call);
    auto_close int lock_fd = check_rights(call, args, err) < 0 ? -1 : enter(&self, call, args, err);
    if (lock_fd < 0 ||
        version_check(call, args, version_of(&self), false, "the session's control", err) < 0)
        return negative(err->code);
    bool others = control_holder(&self) && !text_equal(control_holder(&self), person.text);
    if (others && !get_flag(args, "force"))
        return refuse_other(err);
    const char *event = others                                                    ? "forced_back"
                        : control_holder(&self)                                   ? "returned"
                        : get_member(get_member(self.note, "control"), "request") ? "declined"
                                                                                  : NULL;
    if ((event && hand_back(&self, event, person.text, get_text(args, "note"), err) < 0) ||
        tell_pilot(&self, NULL, false, err) < 0)
        return negative(err->code);
    return answer(&self, out, err);
}

int control_withdraw(struct session *self, const char *why, struct cloche_error *err)
{
    return !control_holder(self) && get_member(get_member(self->note, "control"), "request")
               ? hand_back(self, "ended", NULL, why, err)
               : 0;
}

int controls_reset(const struct computer *self, struct cloche_error *err)
{
    auto_json json_t *notes = NULL;
    auto_close int lock_fd = computer_lock(self, err);
    int r = lock_fd < 0 ? lock_fd
                        : notes_read(self->call.manager, computer_label(self, SESSION_PREFIX).text,
                                     &notes, err);
    for (size_t i = 0; r == 0 && i < json_array_size(notes); i++) {
        json_t *note = json_array_get(notes, i);
        struct session borrowed = { *self, note, get_text(note, "name") };
        if (control_holder(&borrowed) || get_member(get_member(note, "control"), "request"))
            r = hand_back(&borrowed, "ended", NULL, "the computer stopped", err);
    }
    return r;
}
