/* What an agent does to the turn that it has been given. These calls are the server's own, so that
 * a turn's end is recorded even when its pass has gone. */
#include "computer/thread.h"

enum { MINDING_MS = 1000 };

void assignment_free(struct assignment *self)
{
    if (!self)
        return;
    json_decref(self->place);
    json_decref(self->turn);
    json_decref(self->secrets);
    json_decref(self->material);
    close_fd(&self->lock_fd);
    free(self);
}

static int find(const struct assignment *self, struct thread *thread, bool locked,
                struct cloche_error *err)
{
    if (thread_find(thread, &(struct call){ self->manager, "agent", -1 }, self->place, err) < 0 ||
        (locked && thread_lock(thread, err) < 0))
        return negative(err->code);
    const json_t *turn = latest_turn(thread);
    return turn_is_live(turn) && json_equal(get_member(turn, "id"), get_member(self->turn, "id"))
               ? 0
               : error_say(err, -ENOENT, "the turn has gone with its session");
}

int assignment_record(const struct assignment *self, const char *type, json_t *details,
                      json_t *changes, struct cloche_error *err)
{
    THREAD(thread);
    auto_json json_t *told = details;
    auto_json json_t *changed = changes;
    if (find(self, &thread, true, err) < 0)
        return negative(err->code);
    if (changed && json_object_update(latest_turn(&thread), changed) < 0)
        return error_oom(err);
    return thread_record(&thread, type, take_ptr(&told), false, err);
}

int assignment_collect(const struct assignment *self, const char *box, json_t **out,
                       struct cloche_error *err)
{
    THREAD(thread);
    if (find(self, &thread, true, err) < 0)
        return negative(err->code);
    auto_json json_t *items = json_incref(member_or_new(thread.head, box, json_array));
    json_object_del(thread.head, box);
    int r = !items                   ? error_oom(err)
            : json_array_size(items) ? thread_store(&thread, false, err)
                                     : 0;
    if (r == 0)
        *out = take_ptr(&items);
    return r;
}

int assignment_await(const struct assignment *self, const char *box, int cancel_fd,
                     struct cloche_error *err)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    if (bell_listen(self->manager, &listener, err) < 0)
        return negative(err->code);
    do {
        THREAD(thread);
        int r = find(self, &thread, false, err);
        if (r < 0 || json_array_size(get_member(thread.head, box)))
            return r;
    } while (bell_await(&listener, cancel_fd, NO_DEADLINE) == 0);
    return error_say(err, -ECANCELED, "the turn is ending");
}

struct minder {
    int64_t looked_ms;
    int64_t worked_ms; /* waits for people are not in it */
    int64_t next_touch;
};

static const char *look(const struct assignment *self, struct minder *minder)
{
    THREAD(thread);
    struct computer *computer = &thread.session.computer;
    struct cloche_error error;
    int r = find(self, &thread, false, &error);
    if (r < 0)
        return r == -ENOENT ? "access_lost" : "error";
    if (get_flag(thread.head, "cancelled"))
        return "cancelled";
    if (!computer_is(computer, "running paused"))
        return "computer_stopped";
    if (pass_reauthenticate(self->manager, &self->principal.pass, &error) < 0)
        return "access_lost";
    int64_t now_ms = clock_now_ms();
    bool running = computer_is(computer, "running") && computer->sandbox.fields;
    if (running && text_equal(get_text(latest_turn(&thread), "state"), "running"))
        minder->worked_ms += now_ms - minder->looked_ms;
    minder->looked_ms = now_ms;
    if (minder->worked_ms >= get_integer(self->turn, "max_duration_ms", 0))
        return "max_duration";
    if (now_ms < minder->next_touch)
        return NULL;
    auto_json json_t *status = NULL;
    if (running)
        BEST_EFFORT(manager_call(&computer->call, &computer->sandbox, NEED_LIVE, "touch", NULL,
                                 &status, &error));
    minder->next_touch = now_ms + LESSER(get_integer(computer->note, "idle_ms", 0) / 4, MINDING_MS);
    return NULL;
}

const char *assignment_mind(const struct assignment *self, int cancel_fd)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    struct cloche_error ignored;
    struct minder minder = { clock_now_ms() };
    const char *reason = bell_listen(self->manager, &listener, &ignored) < 0 ? "error" : NULL;
    while (!reason && !(reason = look(self, &minder)))
        if (bell_await(&listener, cancel_fd, minder.next_touch) == -ECANCELED)
            break;
    return reason;
}

int assignment_load_context(const struct assignment *self, json_t **out, struct cloche_error *err)
{
    auto_json json_t *note = NULL;
    int r = note_read(self->manager, KIND_CONTEXT, self->thread, &note, err);
    if (r < 0 && r != -ENOENT)
        return r;
    *out = note ? json_incref(get_member(note, "messages")) : json_array();
    return *out ? 0 : error_oom(err);
}

int assignment_save_context(const struct assignment *self, const json_t *messages,
                            struct cloche_error *err)
{
    THREAD(thread);
    auto_json json_t *note = json_pack("{s:i,s:O}", "format", 1, "messages", messages);
    int r = note ? find(self, &thread, true, err) : error_oom(err);
    return r < 0
               ? r
               : note_write(self->manager, (struct note){ KIND_CONTEXT, self->thread, note }, err);
}

int assignment_add_draft(const struct assignment *self, const json_t *skill,
                         struct cloche_error *err)
{
    THREAD(thread);
    auto_json json_t *draft = NULL;
    if (find(self, &thread, true, err) < 0)
        return negative(err->code);
    if (get_flag(thread.head, "cancelled"))
        return error_say(err, -ECANCELED, "the turn is ending");
    if (skill_add_draft(&thread.session.computer, skill, latest_turn(&thread), &draft, err) < 0)
        return negative(err->code);
    return json_object_set(latest_turn(&thread), "draft", draft) < 0
               ? error_oom(err)
               : thread_record(&thread, "drafted", take_ptr(&draft), true, err);
}

int assignment_take_lesson(const struct assignment *self, json_t **out, struct cloche_error *err)
{
    SESSION(session);
    auto_json json_t *lesson = NULL;
    if (session_enter(&session, &(struct call){ self->manager, "agent", -1 }, self->place,
                      NEEDS_BROWSER, err) < 0 ||
        session_ask(&session, "lesson", json_object(), &lesson, err) < 0)
        return negative(err->code);
    *out = json_incref(get_member(lesson, "steps"));
    return 0;
}

int assignment_request_lesson(const struct assignment *self, const char *reason,
                              struct cloche_error *err)
{
    auto_json json_t *stale = NULL; /* of a turn that was interrupted */
    auto_json json_t *control = NULL;
    auto_json json_t *args = json_pack("{s:s,s:b}", "reason", reason, "record", true);
    if (json_object_update(args, self->place) < 0)
        return error_oom(err);
    int r = assignment_take_lesson(self, &stale, err);
    return r < 0 ? r
                 : task_control_request(&(struct call){ self->manager, "agent", -1 }, NULL, args,
                                        &control, err);
}

int assignment_end(const struct assignment *self, json_t *result, struct cloche_error *err)
{
    THREAD(thread);
    auto_json json_t *taken = result;
    if (find(self, &thread, true, err) < 0)
        return negative(err->code);
    if (text_equal(get_text(taken, "reason"), "completed") &&
        json_array_size(get_member(thread.head, "steering")))
        return 1;
    return thread_end_turn(&thread, take_ptr(&taken), err);
}
