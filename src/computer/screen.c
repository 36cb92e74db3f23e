/* What a person gets of a session: its screen, and what a page needs to put around that. */
#include "computer/internal.h"

enum { LINK_MS = 120000 };
#define HANDOFF_PAGE "/dashboard/handoff#"

int desktop_mint(const struct session *self, bool may_control, json_t **out,
                 struct cloche_error *err)
{
    const struct call *call = &self->computer.call;
    struct pass pass = { .kind = PASS_DESKTOP, .may_control = may_control };
    auto_json json_t *made = NULL;
    memcpy(pass.computer, self->computer.id, sizeof(pass.computer));
    snprintf(pass.session, sizeof(pass.session), "%s", self->name);
    if (pass_mint(call, &pass, LINK_MS, &made, err) < 0)
        return negative(err->code);
    /* What follows # is sent to no server, and so is in no log. */
    if (set_member(made, "url",
                   json_sprintf("%s" HANDOFF_PAGE "%s", call->principal->origin,
                                get_text(made, "token"))) < 0 ||
        set_member(made, "control", json_boolean(may_control)) < 0)
        return error_oom(err);
    *out = take_ptr(&made);
    return 0;
}

MANAGER_TASK(task_desktop_token)
{
    SESSION(self);
    int r = session_enter(&self, call, args, NEEDS_BROWSER, err);
    return r < 0 ? r : desktop_mint(&self, get_flag(args, "control"), out, err);
}

MANAGER_TASK(task_desktop_get)
{
    const struct pass *pass = &call->principal->pass;
    if (pass->kind != PASS_DESKTOP)
        return error_typed(err, -EACCES, "forbidden", "this takes a desktop token");
    *out = json_pack("{s:s,s:s,s:b,s:o}", "computer", pass->computer, "session", pass->session,
                     "control", pass->may_control, "expires_at",
                     time_to_json(call->principal->expires_ms));
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_screen_get)
{
    SESSION(self);
    auto_json json_t *tabs = NULL;
    struct phrase person = person_of(call);
    if (session_enter(&self, call, args, NEEDS_BROWSER, err) < 0 ||
        session_ask(&self, "tab.list", json_pack("{s:s}", "viewer", person.text), &tabs, err) < 0)
        return negative(err->code);
    const json_t *computer = self.computer.note;
    *out = json_pack(
        "{s:s,s:O?,s:O,s:O,s:o,s:b,s:O?}", "session", self.name, "label",
        get_member(self.note, "label"), "width", get_member(computer, "width"), "height",
        get_member(computer, "height"), "control", control_describe(self.note), "yours",
        text_equal(control_holder(&self), person.text), "tabs", get_member(tabs, "items"));
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_screen_act)
{
    SESSION(self);
    struct phrase person = person_of(call);
    const char *action = get_text(args, "action");
    if (session_enter(&self, call, args, NEEDS_BROWSER, err) < 0)
        return negative(err->code);
    if (!text_equal(control_holder(&self), person.text))
        return error_typed(err, -EBUSY, "not_in_control", "take control of the session first");
    bool moves = text_has_word("back forward reload", " ", action);
    const char *verb = text_equal(action, "dialog")              ? "act"
                       : moves || text_equal(action, "navigate") ? "tab.navigate"
                       : text_equal(action, "activate")          ? "tab.activate"
                       : text_equal(action, "close")             ? "tab.close"
                                                                 : "tab.create";
    auto_json json_t *request =
        json_pack("{s:s,s:s,s:s*,s:s*}", "viewer", person.text, "tab", "active", "history",
                  moves ? action : NULL, "action", text_equal(verb, "act") ? action : NULL);
    if (copy_members(request, args, (const char *const[]){ "tab", "url", "accept", "text", NULL }) <
        0)
        return error_oom(err);
    int r = session_ask(&self, verb, take_ptr(&request), NULL, err);
    return r == 0 && !(*out = json_object()) ? error_oom(err) : r;
}

struct screen {
    struct filter filter;
    struct buffer early; /* what came with the pilot's answer */
    bool begun;
};

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct screen *self = CONTAINER_OF(stream, struct screen, filter.stream);
    if (self->begun || self->early.size == 0)
        return stream_read(self->filter.inner, event, err);
    self->begun = true;
    *event =
        (struct event){ EVENT_DATA, { SOURCE_STDOUT, 0, 0, self->early.data, self->early.size } };
    return 1;
}

static void close_stream(struct stream *stream)
{
    struct screen *self = CONTAINER_OF(stream, struct screen, filter.stream);
    stream_close(self->filter.inner);
    buffer_clear(&self->early);
    free(self);
}

int screen_open(const struct call *call, const json_t *args, struct stream **out,
                struct cloche_error *err)
{
    static const struct stream_methods methods = FILTER_METHODS(read_event, close_stream);
    SESSION(session);
    if (session_enter(&session, call, args, NEEDS_BROWSER, err) < 0)
        return negative(err->code);
    struct screen *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->filter.stream.methods = &methods;
    auto_stream struct stream *stream = &self->filter.stream;
    int r = pilot_open(&session.computer,
                       json_pack("{s:s,s:s,s:s}", "op", "screen", "session", session.name, "viewer",
                                 person_of(call).text),
                       &self->filter.inner, &self->early, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
