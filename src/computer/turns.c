/* What callers do to a session's thread and its turns. */
#include "base/random.h"
#include "computer/thread.h"

enum {
    MAX_KEPT_TURNS = 200,
    MAX_STEERING = 32,
    DEFAULT_STEPS = 50,
    DEFAULT_TOKENS = 2000000,
    DEFAULT_DURATION_MS = 30 * 60 * 1000,
};

static struct resident *resident_of(const struct call *call)
{
    return call->principal->service->resident;
}

static json_t *conceal(const struct thread *self, const char *text)
{
    struct resident *resident = resident_of(&self->session.computer.call);
    return resident->conceal(resident, self->id, text);
}

json_t *turn_describe(const json_t *turn)
{
    json_t *described = json_copy((json_t *)turn);
    json_object_del(described, "first_event");
    json_object_del(described, "last_event");
    json_object_del(described, "material_hash");
    return described;
}

static int answer(const json_t *turn, json_t **out, struct cloche_error *err)
{
    return (*out = turn_describe(turn)) ? 0 : error_oom(err);
}

int turn_find(const struct thread *self, const char *id, json_t **out, struct cloche_error *err)
{
    if (text_equal(get_text(latest_turn(self), "id"), id)) {
        *out = json_incref(latest_turn(self));
        return 0;
    }
    int r = note_read(self->session.computer.call.manager,
                      thread_label(self->id, TURNS_PREFIX).text, id, out, err);
    return r == -ENOENT ? error_typed(err, r, "turn_not_found", "the session has no turn '%s'", id)
                        : r;
}

static int check_idle(const struct thread *self, struct cloche_error *err)
{
    return turn_is_live(latest_turn(self))
               ? error_typed(err, -EBUSY, "busy",
                             "the agent is at work on turn %s; steer it, wait for it, or cancel it",
                             get_text(latest_turn(self), "id"))
               : 0;
}

/* A key decides the id, so the turn itself is the record that the key has been used. */
static int choose_id(const struct thread *self, const char *key, char *out,
                     struct cloche_error *err)
{
    if (key) {
        snprintf(out, TURN_ID_LENGTH + 1, "%.*s", TURN_ID_LENGTH,
                 hmac_sha256_hex(self->id, key).text);
        return 0;
    }
    int r = random_hex(out, TURN_ID_LENGTH + 1);
    return r < 0 ? error_set(err, r, "choose an id") : 0;
}

/* What is asked for, as a Turn has it. */
static json_t *describe_request(const struct thread *self, const json_t *args,
                                const struct turn_order *order)
{
    auto_json json_t *secrets = json_array();
    size_t i = 0;
    const json_t *secret = NULL;
    json_array_foreach(get_member(args, "secrets"), i, secret)
        if (add_item(secrets, json_pack("{s:O,s:O}", "name", get_member(secret, "name"), "origin",
                                        get_member(secret, "origin"))) < 0)
            return NULL;
    return json_pack("{s:s,s:s?,s:s,s:o,s:O,s:I,s:I,s:I}", "kind", order->kind, "skill",
                     order->skill, "material_hash",
                     sha256_hex(order->material, strlen(order->material)).text, "goal",
                     conceal(self, order->goal), "secrets", secrets, "max_steps",
                     (json_int_t)get_integer(args, "max_steps", DEFAULT_STEPS), "max_tokens",
                     (json_int_t)get_integer(args, "max_tokens", DEFAULT_TOKENS), "max_duration_ms",
                     (json_int_t)get_integer(args, "max_duration_ms", DEFAULT_DURATION_MS));
}

static int replay(const json_t *turn, json_t *request, json_t **out, struct cloche_error *err)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(request, key, value)
        if (!json_equal(value, json_object_get(turn, key)))
            return error_typed(err, -EEXIST, "idempotency_conflict",
                               "that idempotency key was used for another request; use a new one");
    return answer(turn, out, err);
}

static int shelve_latest(const struct thread *self, struct cloche_error *err)
{
    struct manager *manager = self->session.computer.call.manager;
    struct phrase kind = thread_label(self->id, TURNS_PREFIX);
    const json_t *turn = latest_turn(self);
    if (!turn)
        return 0;
    int r = note_write(manager, (struct note){ kind.text, get_text(turn, "id"), turn }, err);
    return r < 0 ? r : notes_trim(manager, kind.text, "id", MAX_KEPT_TURNS - 1, err);
}

/* Whoever starts a turn, its agent has the session's rights, and loses them as the caller would. */
static int empower(const struct thread *self, struct principal *out, struct cloche_error *err)
{
    const struct call *call = &self->session.computer.call;
    struct pass pass = { .kind = PASS_SESSION };
    auto_json json_t *minted = NULL;
    memcpy(pass.computer, self->session.computer.id, sizeof(pass.computer));
    snprintf(pass.session, sizeof(pass.session), "%s", self->session.name);
    *out = (struct principal){ call->principal->service, "" };
    return pass_mint(call, &pass, 0, &minted, err) < 0
               ? negative(err->code)
               : pass_authenticate(call->manager, get_text(minted, "token") + strlen(PASS_PREFIX),
                                   out, err);
}

static json_t *build_turn(const struct thread *self, const char *id, json_t *request)
{
    const struct computer *computer = &self->session.computer;
    auto_json json_t *turn =
        json_pack("{s:s,s:s,s:s,s:s,s:s,s:n,s:n,s:n,s:n,s:n,s:i,s:{s:i,s:i},s:[],s:o,s:n,s:I}",
                  "id", id, "computer", computer->id, "session", self->session.name, "model",
                  resident_of(&computer->call)->model, "state", "running", "question", "draft",
                  "reason", "message", "summary", "steps", 0, "usage", "input_tokens", 0,
                  "output_tokens", 0, "artifacts", "created_at", time_to_json(clock_wall_ms()),
                  "finished_at", "first_event", (json_int_t)get_integer(self->head, "last", 0) + 1);
    return json_object_update(turn, request) < 0 ? NULL : take_ptr(&turn);
}

static int begin(struct thread *self, const char *id, json_t *request, const json_t *secrets,
                 const char *material, struct cloche_error *err)
{
    const struct computer *computer = &self->session.computer;
    struct resident *resident = resident_of(&computer->call);
    AUTO(assignment_free_at) struct assignment *work = calloc(1, sizeof(*work));
    if (!work)
        return error_oom(err);
    *work = (struct assignment){
        .manager = computer->call.manager,
        .place = json_pack("{s:s,s:s}", "computer", computer->id, "session", self->session.name),
        .turn = build_turn(self, id, request),
        .secrets = json_deep_copy(secrets),
        .material = conceal(self, material),
        .blind = get_flag(self->session.note, "blind"),
        .approves_passkeys = get_flag(self->session.note, "approves_passkeys"),
        .lock_fd = lock_take(computer->call.manager, id),
    };
    memcpy(work->thread, self->id, sizeof(work->thread));
    if (work->lock_fd < 0)
        return error_set(err, work->lock_fd, "take the turn's lock");
    if (shelve_latest(self, err) < 0 || empower(self, &work->principal, err) < 0)
        return negative(err->code);
    if (!work->place || !work->material || (secrets && !work->secrets) ||
        set_member(self->head, "turn", json_deep_copy(work->turn)) < 0 ||
        set_text(self->head, "pass", work->principal.pass.id) < 0)
        return error_oom(err);
    int r = thread_record(self, "started", json_pack("{s:O}", "goal", get_member(request, "goal")),
                          true, err);
    return r < 0 ? r : resident->start(resident, take_ptr(&work), err);
}

static int check_secrets(const json_t *secrets, struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const char *name = get_text(json_array_get(secrets, i), "name");
        for (size_t j = 0; j < i; j++)
            if (text_equal(get_text(json_array_get(secrets, j), "name"), name))
                return error_invalid(err, "secrets", "secrets: two are called '%s'", name);
    }
    return 0;
}

int turn_start(struct thread *self, const struct call *call, const json_t *args,
               const struct turn_order *order, json_t **out, struct cloche_error *err)
{
    char id[TURN_ID_LENGTH + 1];
    struct resident *resident = resident_of(call);
    const json_t *secrets = get_member(args, "secrets");
    if (thread_lock(self, err) < 0 || choose_id(self, call->idempotency_key, id, err) < 0)
        return negative(err->code);
    auto_json json_t *request = resident->entrust(resident, self->id, secrets) < 0
                                    ? NULL
                                    : describe_request(self, args, order);
    auto_json json_t *earlier = NULL;
    int r = request ? turn_find(self, id, &earlier, err) : error_oom(err);
    if (r != -ENOENT)
        return r < 0 ? r : replay(earlier, request, out, err);
    if (!computer_is(&self->session.computer, "running"))
        return computer_refuse(&self->session.computer, err);
    return check_idle(self, err) < 0 || begin(self, id, request, secrets, order->material, err) < 0
               ? negative(err->code)
               : answer(latest_turn(self), out, err);
}

MANAGER_TASK(task_turn_run)
{
    THREAD(self);
    if (check_secrets(get_member(args, "secrets"), err) < 0 ||
        thread_enter(&self, call, args, err) < 0)
        return negative(err->code);
    return turn_start(&self, call, args,
                      &(struct turn_order){ "goal", get_text(args, "goal"), NULL, "" }, out, err);
}

/* Until it has ended, or with or_waiting needs somebody. */
static int await_turn(const struct call *call, const json_t *args, bool or_waiting, json_t **out,
                      struct cloche_error *err)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    int64_t deadline = deadline_after(get_integer(args, "timeout_ms", 0));
    int r = bell_listen(call->manager, &listener, err);
    while (r == 0) {
        THREAD(self);
        auto_json json_t *turn = NULL;
        if (thread_enter(&self, call, args, err) < 0 ||
            turn_find(&self, get_text(args, "turn"), &turn, err) < 0)
            return negative(err->code);
        if (or_waiting ? !text_equal(get_text(turn, "state"), "running") : !turn_is_live(turn))
            return answer(turn, out, err);
        if ((r = bell_await(&listener, call->cancel_fd, deadline)) < 0)
            return error_say(
                err, r, r == -ETIMEDOUT ? "the turn is still running" : "the call was cancelled");
    }
    return r;
}

MANAGER_TASK(task_turn_get)
{
    if (get_flag(args, "wait"))
        return await_turn(call, args, true, out, err);
    THREAD(self);
    auto_json json_t *turn = NULL;
    return thread_enter(&self, call, args, err) < 0 ||
                   turn_find(&self, get_text(args, "turn"), &turn, err) < 0
               ? negative(err->code)
               : answer(turn, out, err);
}

MANAGER_TASK(task_turn_list)
{
    THREAD(self);
    auto_json json_t *earlier = NULL;
    auto_json json_t *items = json_array();
    if (thread_enter(&self, call, args, err) < 0 ||
        notes_read(call->manager, thread_label(self.id, TURNS_PREFIX).text, &earlier, err) < 0)
        return negative(err->code);
    const json_t *latest = latest_turn(&self);
    int r = latest ? add_item(items, turn_describe(latest)) : 0;
    for (size_t i = json_array_size(earlier); i-- > 0;) {
        const json_t *turn = json_array_get(earlier, i);
        if (!text_equal(get_text(turn, "id"), get_text(latest, "id")))
            r |= add_item(items, turn_describe(turn));
    }
    return r < 0 || !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : 0;
}

/* Locks the thread, whose latest turn is then the one that args names. */
static int enter_live(struct thread *self, const struct call *call, const json_t *args,
                      struct cloche_error *err)
{
    auto_json json_t *turn = NULL;
    if (thread_enter(self, call, args, err) < 0 || thread_lock(self, err) < 0 ||
        turn_find(self, get_text(args, "turn"), &turn, err) < 0)
        return negative(err->code);
    return turn_is_live(turn)
               ? 0
               : error_typed(err, -EBUSY, "turn_ended",
                             "the turn has ended; run another, which goes on from it");
}

static int post(struct thread *self, const char *box, const char *type, const json_t *args,
                json_t **out, struct cloche_error *err)
{
    auto_json json_t *text = conceal(self, get_text(args, "text"));
    if (json_array_append(member_or_new(self->head, box, json_array), text) < 0)
        return error_oom(err);
    int r = thread_record(self, type, json_pack("{s:O}", "text", text), true, err);
    return r < 0 ? r : answer(latest_turn(self), out, err);
}

MANAGER_TASK(task_turn_steer)
{
    THREAD(self);
    if (enter_live(&self, call, args, err) < 0)
        return negative(err->code);
    if (!text_equal(get_text(latest_turn(&self), "kind"), "goal"))
        return error_say(err, -EBUSY, "this turn writes a skill; refine its draft instead");
    if (json_array_size(get_member(self.head, "steering")) >= MAX_STEERING)
        return error_say(err, -EAGAIN, "the agent has yet to read %d messages; wait for that",
                         MAX_STEERING);
    return post(&self, "steering", "steered", args, out, err);
}

MANAGER_TASK(task_turn_answer)
{
    THREAD(self);
    if (enter_live(&self, call, args, err) < 0)
        return negative(err->code);
    json_t *turn = latest_turn(&self);
    const char *open = get_text(get_member(turn, "question"), "id");
    const char *meant = get_text(args, "question");
    if (!open || (meant && !text_equal(meant, open)))
        return error_typed(err, -EBUSY, "no_question",
                           open ? "that is not the question that the agent is asking now"
                                : "the agent is not asking anything; steer it instead");
    if (json_object_update_new(turn, json_pack("{s:s,s:n}", "state", "running", "question")) < 0)
        return error_oom(err);
    return post(&self, "answers", "answered", args, out, err);
}

static int ask_to_cancel(const struct call *call, const json_t *args, struct cloche_error *err)
{
    THREAD(self);
    if (enter_live(&self, call, args, err) < 0)
        return error_is(err, "turn_ended") ? 0 : negative(err->code);
    return set_member(self.head, "cancelled", json_true()) < 0 ? error_oom(err)
                                                               : thread_store(&self, false, err);
}

MANAGER_TASK(task_turn_cancel)
{
    int r = ask_to_cancel(call, args, err);
    return r < 0 ? r : await_turn(call, args, false, out, err);
}

static int describe_agent(const struct thread *self, json_t **out, struct cloche_error *err)
{
    const json_t *turn = latest_turn(self);
    *out = json_pack("{s:s,s:s,s:o,s:s}", "state",
                     turn_is_live(turn) ? get_text(turn, "state") : "idle", "model",
                     resident_of(&self->session.computer.call)->model, "turn",
                     turn ? turn_describe(turn) : json_null(), "cursor",
                     integer_format(get_integer(self->head, "last", 0)).text);
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_agent_get)
{
    THREAD(self);
    int r = thread_enter(&self, call, args, err);
    return r < 0 ? r : describe_agent(&self, out, err);
}

MANAGER_TASK(task_agent_reset)
{
    THREAD(self);
    if (thread_enter(&self, call, args, err) < 0 || thread_lock(&self, err) < 0 ||
        check_idle(&self, err) < 0 ||
        note_write(call->manager, (struct note){ KIND_CONTEXT, self.id }, err) < 0 ||
        thread_record(&self, "reset", json_object(), true, err) < 0)
        return negative(err->code);
    return describe_agent(&self, out, err);
}
