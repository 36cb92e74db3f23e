/* Finding a session's thread, keeping it true, and writing to its journal. */
#include "computer/thread.h"

#define HEAD_PREFIX "thread:"
enum { MAX_KEPT_EVENTS = 10000 };

void thread_clear(struct thread *self)
{
    json_decref(take_ptr(&self->head));
    close_fd(&self->lock_fd);
    session_clear(&self->session);
}

struct phrase thread_label(const char *thread, const char *prefix)
{
    struct phrase label;
    snprintf(label.text, sizeof(label.text), "%s%s", prefix, thread);
    return label;
}

static struct manager *manager_of(const struct thread *self)
{
    return self->session.computer.call.manager;
}

static struct phrase kind_of(const struct thread *self)
{
    return computer_label(&self->session.computer, HEAD_PREFIX);
}

/* A session that takes the name of one that was removed has another thread. */
static int load(struct thread *self, struct cloche_error *err)
{
    const struct session *session = &self->session;
    char whose[256];
    snprintf(whose, sizeof(whose), "%s %s %s", session->computer.id, session->user.text,
             get_text(session->note, "created_at"));
    snprintf(self->id, sizeof(self->id), "%.*s", TURN_ID_LENGTH,
             sha256_hex(whose, strlen(whose)).text);
    json_decref(take_ptr(&self->head));
    int r = note_read(manager_of(self), kind_of(self).text, self->id, &self->head, err);
    if (r != -ENOENT)
        return r;
    self->head = json_pack("{s:s,s:s,s:i,s:i}", "id", self->id, "session", session->name, "first",
                           1, "last", 0);
    return self->head ? 0 : error_oom(err);
}

static bool has_lost_agent(const struct thread *self)
{
    return turn_is_live(latest_turn(self)) &&
           !lock_is_taken(manager_of(self), get_text(latest_turn(self), "id"));
}

int thread_lock(struct thread *self, struct cloche_error *err)
{
    if ((self->lock_fd = session_lock(&self->session, err)) < 0 || load(self, err) < 0)
        return negative(err->code);
    if (!has_lost_agent(self))
        return 0;
    return thread_end_turn(self,
                           json_pack("{s:s,s:s}", "reason", "interrupted", "message",
                                     "the server stopped; a new turn goes on from what was done"),
                           err);
}

int thread_find(struct thread *self, const struct call *call, const json_t *args,
                struct cloche_error *err)
{
    if (session_find(&self->session, call, args, err) < 0 || load(self, err) < 0)
        return negative(err->code);
    int r = has_lost_agent(self) ? thread_lock(self, err) : 0;
    close_fd(&self->lock_fd);
    return r;
}

int thread_enter(struct thread *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    int r = thread_find(self, call, args, err);
    return r < 0 || call->principal->service->resident
               ? r
               : error_typed(err, -EOPNOTSUPP, "no_model",
                             "this server has no model, and so no agent; its operator can start it "
                             "with --model-url and --model");
}

int thread_store(const struct thread *self, bool durable, struct cloche_error *err)
{
    int r = note_write(manager_of(self),
                       (struct note){ kind_of(self).text, self->id, self->head, 0, durable }, err);
    bell_ring(manager_of(self));
    return r;
}

static int put_event(struct manager *manager, const char *thread, int64_t cursor,
                     const json_t *event, struct cloche_error *err)
{
    return note_write(manager,
                      (struct note){ thread_label(thread, EVENTS_PREFIX).text,
                                     integer_format(cursor).text, event },
                      err);
}

int thread_record(struct thread *self, const char *type, json_t *details, bool durable,
                  struct cloche_error *err)
{
    int64_t first = get_integer(self->head, "first", 1);
    int64_t cursor = get_integer(self->head, "last", 0) + 1;
    bool full = cursor - first >= MAX_KEPT_EVENTS;
    const json_t *turn = text_equal(type, "reset") ? NULL : latest_turn(self);
    auto_json json_t *event =
        json_pack("{s:s,s:s?,s:s,s:o}", "cursor", integer_format(cursor).text, "turn",
                  get_text(turn, "id"), "type", type, "time", time_to_json(clock_wall_ms()));
    if (json_object_update_new(event, details) < 0 || set_integer(self->head, "last", cursor) < 0 ||
        set_integer(self->head, "first", first + full) < 0 ||
        (turn && set_integer(latest_turn(self), "last_event", cursor) < 0))
        return error_oom(err);
    if (put_event(manager_of(self), self->id, cursor, event, err) < 0 ||
        thread_store(self, durable, err) < 0)
        return negative(err->code);
    return full ? put_event(manager_of(self), self->id, first, NULL, err) : 0;
}

int thread_end_turn(struct thread *self, json_t *result, struct cloche_error *err)
{
    static const char *const passing[] = { "pass", "steering", "answers", "cancelled" };
    static const char *const told[] = { "state", "reason",    "message", "summary",
                                        "usage", "artifacts", "draft",   NULL };
    auto_json json_t *taken = result;
    auto_json json_t *details = json_object();
    json_t *turn = latest_turn(self);
    const char *reason = get_text(taken, "reason");
    if (!reason)
        return error_oom(err);
    if (pass_revoke(manager_of(self), get_text(self->head, "pass"), err) < 0 ||
        (text_equal(get_text(turn, "state"), "waiting_for_person") &&
         control_withdraw(&self->session, "the turn ended", err) < 0))
        return negative(err->code);
    for (size_t i = 0; i < ARRAY_SIZE(passing); i++)
        json_object_del(self->head, passing[i]);
    const char *state = text_has_word("completed cancelled", " ", reason) ? reason : "failed";
    if (json_object_update(turn, taken) < 0 ||
        json_object_update_new(turn, json_pack("{s:s,s:n,s:o}", "state", state, "question",
                                               "finished_at", time_to_json(clock_wall_ms()))) < 0 ||
        copy_members(details, turn, told) < 0)
        return error_oom(err);
    return thread_record(self, "ended", take_ptr(&details), true, err);
}

static int forget(struct manager *manager, const json_t *head, struct cloche_error *err)
{
    const char *id = get_text(head, "id");
    int r = notes_trim(manager, thread_label(id, TURNS_PREFIX).text, "id", 0, err);
    /* A server that was killed may have left one beyond either end. */
    for (int64_t cursor = get_integer(head, "first", 1) - 1;
         r == 0 && cursor <= get_integer(head, "last", 0) + 1; cursor++)
        r = put_event(manager, id, cursor, NULL, err);
    return r < 0 ? r : note_write(manager, (struct note){ KIND_CONTEXT, id }, err);
}

int threads_forget(const struct computer *self, const char *session, struct cloche_error *err)
{
    struct manager *manager = self->call.manager;
    struct phrase kind = computer_label(self, HEAD_PREFIX);
    auto_json json_t *heads = NULL;
    int r = notes_read(manager, kind.text, &heads, err);
    for (size_t i = 0; r == 0 && i < json_array_size(heads); i++) {
        const json_t *head = json_array_get(heads, i);
        if ((!session || text_equal(get_text(head, "session"), session)) &&
            (r = forget(manager, head, err)) == 0)
            r = note_write(manager, (struct note){ kind.text, get_text(head, "id") }, err);
    }
    bell_ring(manager);
    return r;
}
