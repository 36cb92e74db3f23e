/* A turn from start to end: ask the model, do what it says, and again. A second thread minds the
 * turn meanwhile, and cancels whatever the first is waiting for once it has to end. */
#include <sys/eventfd.h>

#include "agent/internal.h"
#include "base/random.h"
#include "base/thread.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
enum {
    MAX_SAID_BYTES = 32 << 10,
    MAX_JOURNALED_BYTES = 4 << 10,
    MAX_ARTIFACTS = 200,
    MAX_NAME_LENGTH = 64,
    GOES_ON = 1,
};

extern const char agent_instructions[], drafting_instructions[];

static void run_free(struct run *self)
{
    assignment_free(self->work);
    close_fd(&self->call.cancel_fd);
    json_decref(self->hidden);
    json_decref(self->messages);
    json_decref(self->tools);
    json_decref(self->skills);
    buffer_clear(&self->instructions);
    free(self);
}

static int add_words(struct run *self, const char *text, bool goal, struct cloche_error *err)
{
    return add_item(self->messages,
                    json_pack("{s:s,s:s,s:b}", "role", "user", "text", text, "goal", goal)) < 0
               ? error_oom(err)
               : 0;
}

static int save(const struct run *self, struct cloche_error *err)
{
    auto_json json_t *stored = context_to_store(self->messages);
    return self->drafts ? 0 : assignment_save_context(self->work, stored, err);
}

/* What was harmless then may be a secret now. Roles, ids and names must stay as they are. */
static int conceal_message(const struct run *self, json_t *message)
{
    int r = 0;
    for (const char *const *key = (const char *const[]){ "text", "page", NULL }; *key; key++)
        if (get_member(message, *key))
            r |= set_member(message, *key, conceal_json(self->hidden, get_member(message, *key)));
    size_t i = 0;
    json_t *call = NULL;
    json_array_foreach(get_member(message, "calls"), i, call)
        r |= set_member(call, "arguments",
                        conceal_json(self->hidden, get_member(call, "arguments")));
    return r;
}

static int prepare_goal(struct run *self, struct cloche_error *err)
{
    auto_json json_t *earlier = NULL;
    buffer_add_text(&self->instructions, agent_instructions);
    size_t i = 0;
    const json_t *secret = NULL;
    json_array_foreach(self->work->secrets, i, secret)
        buffer_add_format(&self->instructions, "\nYou have the secret %s, for %s.",
                          get_text(secret, "name"), get_text(secret, "origin"));
    if (skills_offer(self, err) < 0 || assignment_load_context(self->work, &earlier, err) < 0)
        return negative(err->code);
    self->messages = take_ptr(&earlier);
    json_t *message = NULL;
    json_array_foreach(self->messages, i, message)
        if (conceal_message(self, message) < 0)
            return error_oom(err);
    return add_words(self, get_text(self->work->turn, "goal"), true, err);
}

static int prepare_draft(struct run *self, struct cloche_error *err)
{
    auto_buffer struct buffer brief = { 0 };
    buffer_add_text(&self->instructions, drafting_instructions);
    self->messages = json_array();
    int r = skill_brief(self, &brief, err);
    return r < 0 ? r : add_words(self, buffer_text(&brief), true, err);
}

static int prepare(struct run *self, struct cloche_error *err)
{
    const struct model *model = self->model;
    const char *kind = get_text(self->work->turn, "kind");
    self->drafts = !text_equal(kind, "goal");
    if (text_equal(kind, "author"))
        return skill_save(self, json_string_value(self->work->material), err);
    if ((self->drafts ? prepare_draft : prepare_goal)(self, err) < 0)
        return negative(err->code);
    if (!buffer_text(&self->instructions) || !(self->tools = tools_offer(self)))
        return error_oom(err);
    self->room_tokens = model->context_tokens - model->output_tokens - context_tokens(self->tools) -
                        (int64_t)self->instructions.size / 3;
    return save(self, err);
}

static bool is_name(const char *text)
{
    return *text && strlen(text) <= MAX_NAME_LENGTH && !text[strspn(text, NAME_LETTERS)];
}

static bool has_call(const json_t *messages, const char *id)
{
    size_t i = 0;
    const json_t *message = NULL;
    json_array_foreach(messages, i, message)
        if (text_equal(get_text(message, "id"), id))
            return true;
    return false;
}

/* Whatever was sent, the API must accept it back. */
static json_t *tidy_call(const struct run *self, const struct tool_call *call)
{
    char id[sizeof(call->id)] = "call_";
    struct cloche_error ignored;
    auto_json json_t *arguments = call->arguments.size ? NULL : json_object();
    if (is_name(call->id) && !has_call(self->messages, call->id))
        memcpy(id, call->id, sizeof(id));
    else if (random_hex(id + strlen(id), TURN_ID_LENGTH + 1) < 0)
        return NULL;
    if (!arguments)
        BEST_EFFORT(
            json_read_bounded(call->arguments.data, call->arguments.size, &arguments, &ignored));
    bool sound = json_is_object(arguments) && !call->arguments.failed;
    return json_pack("{s:s,s:s,s:o,s:b}", "id", id, "name",
                     is_name(call->name) ? call->name : "unnamed", "arguments",
                     sound ? conceal_json(self->hidden, arguments) : json_object(), "malformed",
                     !sound);
}

/* Each call has a result from the start, so the messages are whole whenever the turn ends. */
static json_t *add_reply(struct run *self, struct reply *reply)
{
    auto_json json_t *text = conceal_text(self->hidden, buffer_text(&reply->text));
    json_t *said = json_pack("{s:s,s:o,s:[],s:O*}", "role", "assistant", "text",
                             text_clip(json_string_value(text), MAX_SAID_BYTES), "calls",
                             "thinking", reply->thinking);
    if (add_item(self->messages, said) < 0)
        return NULL;
    for (size_t i = 0; reply->stop != STOP_REFUSED && i < reply->call_count; i++) {
        json_t *call = tidy_call(self, &reply->calls[i]);
        if (add_item(get_member(said, "calls"), call) < 0 ||
            add_item(self->messages,
                     json_pack("{s:s,s:O,s:s}", "role", "tool", "id", get_member(call, "id"),
                               "text",
                               "The turn ended before this had a result. It may have been done, "
                               "wholly or in part.")) < 0)
            return NULL;
    }
    return said;
}

/* The journal has the start and the end of what is long. */
static json_t *abridge(const json_t *arguments)
{
    auto_free char *text = json_dumps(arguments, JSON_COMPACT);
    return text && strlen(text) > MAX_JOURNALED_BYTES
               ? json_pack("{s:o}", "abridged", text_clip(text, MAX_JOURNALED_BYTES))
               : json_incref((json_t *)arguments);
}

static int perform(struct run *self, const json_t *call, json_t *result, struct cloche_error *err)
{
    json_t *id = get_member(call, "id"), *name = get_member(call, "name");
    if (call_check(&self->call, err) < 0 ||
        assignment_record(self->work, "tool_call",
                          json_pack("{s:O,s:O,s:o}", "call", id, "tool", name, "arguments",
                                    abridge(get_member(call, "arguments"))),
                          NULL, err) < 0 ||
        tool_perform(self, call, result, err) < 0 || save(self, err) < 0)
        return negative(err->code);
    return assignment_record(self->work, "tool_result",
                             json_pack("{s:O,s:O,s:b,s:o,s:o?}", "call", id, "tool", name, "error",
                                       get_flag(result, "error"), "text",
                                       text_clip(get_text(result, "text"), MAX_JOURNALED_BYTES),
                                       "page",
                                       text_clip(get_text(result, "page"), MAX_JOURNALED_BYTES)),
                             NULL, err);
}

static json_t *describe_usage(int64_t input_tokens, int64_t output_tokens)
{
    return json_pack("{s:I,s:I}", "input_tokens", (json_int_t)input_tokens, "output_tokens",
                     (json_int_t)output_tokens);
}

static int hear_steering(struct run *self, struct cloche_error *err)
{
    auto_json json_t *steering = NULL;
    int r = assignment_collect(self->work, "steering", &steering, err);
    for (size_t i = 0; r == 0 && i < json_array_size(steering); i++)
        r = add_words(self, json_string_value(json_array_get(steering, i)), false, err);
    return r;
}

static int check_budgets(const struct run *self, struct cloche_error *err)
{
    int64_t tokens = self->input_tokens + self->output_tokens;
    if (self->steps >= get_integer(self->work->turn, "max_steps", 0))
        return error_typed(err, -EDQUOT, "max_steps", "the turn has taken its %lld steps",
                           (long long)self->steps);
    return tokens >= get_integer(self->work->turn, "max_tokens", 0)
               ? error_typed(err, -EDQUOT, "max_tokens", "the turn has used %lld tokens",
                             (long long)tokens)
               : 0;
}

/* Returns GOES_ON, or 0 once the model has had its last word. */
static int step(struct run *self, json_t *result, struct cloche_error *err)
{
    AUTO(reply_clear) struct reply reply = { 0 };
    if (check_budgets(self, err) < 0 || hear_steering(self, err) < 0 ||
        run_consult(self, &reply, err) < 0)
        return negative(err->code);
    size_t first = json_array_size(self->messages) + 1;
    const json_t *said = add_reply(self, &reply);
    json_t *text = get_member(said, "text");
    if (!said || (json_string_length(text) && json_object_set(result, "summary", text) < 0))
        return error_oom(err);
    self->steps++;
    if (save(self, err) < 0 ||
        assignment_record(self->work, "step",
                          json_pack("{s:I,s:O,s:o}", "step", (json_int_t)self->steps, "text", text,
                                    "usage",
                                    describe_usage(reply.input_tokens, reply.output_tokens)),
                          json_pack("{s:I,s:o}", "steps", (json_int_t)self->steps, "usage",
                                    describe_usage(self->input_tokens, self->output_tokens)),
                          err) < 0)
        return negative(err->code);
    if (reply.stop == STOP_REFUSED)
        return error_typed(err, -EPERM, "refused", "the model refused to go on");
    for (size_t i = 0; i < reply.call_count; i++)
        if (perform(self, json_array_get(get_member(said, "calls"), i),
                    json_array_get(self->messages, first + i), err) < 0)
            return negative(err->code);
    if (reply.call_count || (reply.stop == STOP_DONE && json_string_length(text) && !self->drafts))
        return reply.call_count ? GOES_ON : 0;
    int r = add_words(self,
                      self->drafts ? "Give the whole skill to save_skill, and be brief."
                                   : "Your reply was empty or cut off. Go on, and be brief.",
                      false, err);
    return r < 0 ? r : GOES_ON;
}

/* NULL if the computer cannot say. A cancelled turn has artifacts too. */
static json_t *list_artifacts(const struct run *self)
{
    struct call call = self->call;
    struct cloche_error ignored;
    auto_json json_t *listed = NULL;
    call.cancel_fd = -1;
    BEST_EFFORT(ops_call(&call, "artifact.list", self->work->place, &listed, &ignored));
    return json_incref(get_member(listed, "items"));
}

static json_t *new_artifacts(const struct run *self, const json_t *before)
{
    auto_json json_t *all = list_artifacts(self);
    json_t *made = json_array();
    for (size_t i = 0; i < json_array_size(all) && json_array_size(made) < MAX_ARTIFACTS; i++) {
        size_t at = 0;
        while (at < json_array_size(before) &&
               !json_equal(json_array_get(before, at), json_array_get(all, i)))
            at++;
        if (at == json_array_size(before))
            add_item(made, conceal_json(self->hidden, json_array_get(all, i)));
    }
    return made;
}

static json_t *explain(const struct run *self, const struct cloche_error *failure)
{
    static const char *const halts[][2] = {
        { "cancelled", "the turn was cancelled" },
        { "max_duration", "the turn has had its time" },
        { "computer_stopped", "the computer stopped" },
        { "access_lost", "the key or the token that started the turn is no longer good" },
        { "error", "the turn's record cannot be read" },
    };
    const char *halted = self->halted;
    if (!failure)
        return json_pack("{s:s}", "reason", "completed");
    halted = !halted && error_is(failure, "unauthenticated") ? "access_lost" : halted;
    halted = !halted && failure->code == -ECANCELED ? "cancelled" : halted;
    for (size_t i = 0; i < ARRAY_SIZE(halts); i++)
        if (text_equal(halted, halts[i][0]))
            return json_pack("{s:s,s:s}", "reason", halted, "message", halts[i][1]);
    bool named =
        text_has_word("max_steps max_tokens refused not_recorded context_exceeded model_error", " ",
                      failure->type);
    return json_pack("{s:s,s:o}", "reason", named ? failure->type : "error", "message",
                     conceal_text(self->hidden, failure->message));
}

/* If even the end cannot be recorded, the freed lock tells of it. */
static void work(struct run *self, int r, struct cloche_error *err)
{
    auto_json json_t *before = list_artifacts(self);
    auto_json json_t *result = json_object();
    struct cloche_error ignored;
    r = r < 0 ? r : prepare(self, err);
    do {
        while (r >= 0 && !self->drafted && (r = step(self, result, err)) == GOES_ON)
            continue;
        json_object_update_new(result, explain(self, r < 0 ? err : NULL));
        set_member(result, "usage", describe_usage(self->input_tokens, self->output_tokens));
        set_member(result, "artifacts", new_artifacts(self, before));
    } while (assignment_end(self->work, json_incref(result), &ignored) == 1);
}

static void *mind(void *argument)
{
    struct run *self = argument;
    self->halted = assignment_mind(self->work, self->call.cancel_fd);
    eventfd_write(self->call.cancel_fd, 1);
    return NULL;
}

static void *run_turn(void *argument)
{
    struct run *self = argument;
    struct cloche_error error;
    pthread_t minder;
    int r = thread_start(&minder, mind, self);
    work(self, r < 0 ? error_set(&error, r, "start a thread") : 0, &error);
    eventfd_write(self->call.cancel_fd, 1);
    if (r == 0)
        pthread_join(minder, NULL);
    run_free(self);
    return NULL;
}

int run_start(const struct model *model, struct assignment *assignment, json_t *hidden,
              struct cloche_error *err)
{
    struct run *self = calloc(1, sizeof(*self));
    if (!self) {
        assignment_free(assignment);
        json_decref(hidden);
        return error_oom(err);
    }
    self->model = model;
    self->work = assignment;
    self->hidden = hidden;
    self->vision = model->vision;
    self->call = (struct call){ assignment->manager, "agent", or_errno(eventfd(0, EFD_CLOEXEC)),
                                .principal = &assignment->principal,
                                .realm = principal_realm(&assignment->principal) };
    int r = !hidden                    ? -ENOMEM
            : self->call.cancel_fd < 0 ? self->call.cancel_fd
                                       : thread_start(NULL, run_turn, self);
    if (r < 0)
        run_free(self);
    return r < 0 ? error_set(err, r, "start the turn") : 0;
}
