/* Idempotency keys. The id of the sandbox or the command is chosen and noted before it is made, so
 * whenever the server is killed, a second request finds either it or that it never began. */
#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "ops/handlers.h"

enum { KEPT_MS = 24 * 3600 * 1000, MAX_KEPT_BYTES = 4 << 20, NEVER_BEGAN = 1 };

struct attempt {
    struct request request;
    struct call call; /* without the key */
    struct hash_hex slot;
    json_t *note; /* {fingerprint, id, begun, placed, sandbox, result} */
    struct shared_lock lock;
};

static void attempt_clear(struct attempt *self)
{
    json_decref(self->note);
    shared_lock_release(&self->lock);
}

static int hash_json(json_t *taken, struct hash_hex *out, struct cloche_error *err)
{
    auto_json json_t *value = taken;
    auto_free char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return error_oom(err);
    *out = sha256_hex(text, strlen(text));
    return 0;
}

/* It need not be synced: a record that is, is synced after it, and a power cut ends all else. */
static int save(const struct attempt *self, const json_t *note, struct cloche_error *err)
{
    return note_write(
        self->call.manager,
        (struct note){ KIND_REQUEST, self->slot.text, note, clock_wall_ms() + KEPT_MS }, err);
}

static int refuse_unknown(struct cloche_error *err)
{
    return error_typed(err, -EBUSY, "outcome_unknown",
                       "the request with that idempotency key was begun, and its result is not "
                       "kept; look at what it has done before you use a new key");
}

static int perform_other(const struct attempt *self, const char *name, const json_t *args,
                         struct answer answer, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    struct request request = { ops_find(name), &self->call, args, &record, self->request.collect };
    return args ? request_perform(&request, answer, err) : error_oom(err);
}

static int replay_sandbox(const struct attempt *self, json_t **out, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    bool begun = get_flag(self->note, "begun");
    int r = manager_find(&self->call, get_text(self->note, "id"), false, &record, err);
    if (r == 0 && !begun && record.state == STATE_CREATING)
        r = manager_await(&self->call, &record, ~(1U << STATE_CREATING), 0, err);
    if (r < 0)
        return r == -ENOENT && !begun ? NEVER_BEGAN : r;
    auto_json json_t *found = json_pack("[o]", record_to_json(&record));
    if (begun || state_is_live(record.state) || get_member(record.fields, "started_at"))
        return (*out = json_incref(json_array_get(found, 0))) ? 0 : error_oom(err);
    manager_take_back(&self->call, found);
    return NEVER_BEGAN;
}

static int replay_command(const struct attempt *self, struct answer answer,
                          struct cloche_error *err)
{
    auto_json json_t *args =
        json_pack("{s:s,s:s%,s:O*}", "sandbox", get_text(self->note, "sandbox"), "command",
                  get_text(self->note, "id"), (size_t)COMMAND_ID_LENGTH, "max_output_bytes",
                  get_member(self->request.args, "max_output_bytes"));
    auto_stream struct stream *stream = NULL;
    bool background = !self->request.operation->open;
    int r = perform_other(self, "command.wait", args, (struct answer){ .stream = &stream }, err);
    if (r == -ENOENT && !get_flag(self->note, "begun"))
        return NEVER_BEGAN;
    if (r < 0)
        return r == -ENOENT || r == -ESRCH ? refuse_unknown(err) : r;
    struct event first;
    if (background &&
        (r = stream_next(stream, &first, self->call.cancel_fd, NO_DEADLINE, err)) == 0)
        *answer.result = json_incref(first.json);
    if (!background)
        *answer.stream = take_ptr(&stream);
    return r;
}

/* Sandboxes are given as they are now, so that no note has their variables. */
static int replay_result(const struct attempt *self, json_t **out, struct cloche_error *err)
{
    json_t *result = get_member(self->note, "result");
    json_t *items = get_member(result, "items");
    if (self->call.detour)
        self->call.detour->committed = true;
    for (size_t i = 0; i < json_array_size(items); i++) {
        auto_json json_t *args = json_pack("{s:O}", "sandbox", json_array_get(items, i));
        json_t *sandbox = NULL;
        if (perform_other(self, "sandbox.get", args, (struct answer){ &sandbox }, err) < 0)
            return negative(err->code);
        json_array_set_new(items, i, sandbox);
    }
    return (*out = json_incref(result)) ? 0 : refuse_unknown(err);
}

static void keep_result(const struct attempt *self, json_t *result)
{
    struct cloche_error ignored;
    json_t *kept = json_copy(result);
    const json_t *items = get_member(result, "items");
    if (items)
        set_member(kept, "items", json_array());
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_append(get_member(kept, "items"), get_member(json_array_get(items, i), "id"));
    if (set_member(self->note, "result", kept) == 0 &&
        json_dumpb(kept, NULL, 0, 0) <= MAX_KEPT_BYTES)
        BEST_EFFORT(save(self, self->note, &ignored));
}

static int begin(struct attempt *self, const char *fingerprint, struct answer answer,
                 struct cloche_error *err)
{
    enum once once = self->request.operation->once;
    char id[SANDBOX_ID_LENGTH + 1];
    auto_record struct record sandbox = { 0 };
    if (once == ONCE_COMMAND && manager_find(&self->call, get_text(self->request.args, "sandbox"),
                                             false, &sandbox, err) < 0)
        return negative(err->code);
    int r = get_flag(self->note, "placed")
                ? text_format(id, sizeof(id), "%s", get_text(self->note, "id"))
                : random_hex(id, sizeof(id));
    json_decref(self->note);
    self->note = r < 0 ? NULL
                       : json_pack("{s:s,s:s,s:s}", "fingerprint", fingerprint, "id", id, "sandbox",
                                   once == ONCE_COMMAND ? sandbox.id : id);
    r = self->note ? save(self, self->note, err) : error_oom(err);
    if (r < 0)
        return r;
    self->call.chosen_id = once == ONCE_RESULT ? NULL : get_text(self->note, "id");
    r = request_perform(&self->request, answer, err);
    struct cloche_error ignored;
    /* Whichever node the next request comes to, it then follows this one to the same seat. */
    if (r == -EREMOTE && self->request.operation->starts &&
        set_member(self->note, "placed", json_true()) == 0)
        return save(self, self->note, err) < 0 ? negative(err->code) : r;
    /* A failure has made nothing, and leaves the key free. One that was cut short may have. */
    if (r < 0 && ((r != -ECANCELED && r != -ENOTCONN) || once == ONCE_RESULT))
        BEST_EFFORT(save(self, NULL, &ignored));
    else if (r == 0 && once == ONCE_RESULT)
        keep_result(self, *answer.result);
    else if (r == 0 && set_member(self->note, "begun", json_true()) == 0)
        BEST_EFFORT(save(self, self->note, &ignored));
    return r;
}

/* answer is a stream for an operation that has one, unless its result is kept. */
static int replay(const struct attempt *self, struct answer answer, struct cloche_error *err)
{
    enum once once = self->request.operation->once;
    return once == ONCE_SANDBOX  ? replay_sandbox(self, answer.result, err)
           : once == ONCE_RESULT ? replay_result(self, answer.result, err)
                                 : replay_command(self, answer, err);
}

int request_perform_once(const struct request *request, struct answer answer,
                         struct cloche_error *err)
{
    AUTO(attempt_clear) struct attempt self = { *request, *request->call, .lock = NO_SHARED_LOCK };
    const struct principal *principal = self.call.principal;
    const struct operation *operation = request->operation;
    const char *key = take_ptr(&self.call.idempotency_key);
    struct hash_hex fingerprint;
    self.request.call = &self.call;
    if ((self.call.detour && fleet_send_ahead(&self.request, err) < 0) ||
        hash_json(json_pack("[s?,s,s]", self.call.realm, principal ? principal->sandbox : "", key),
                  &self.slot, err) < 0 ||
        hash_json(json_pack("[s,O]", operation->name, request->args), &fingerprint, err) < 0 ||
        shared_lock_take(&self.call, self.slot.text, &self.lock, err) < 0)
        return negative(err->code);
    int r = note_read(self.call.manager, KIND_REQUEST, self.slot.text, &self.note, err);
    if (r < 0 && r != -ENOENT)
        return r;
    if (self.note && !text_equal(get_text(self.note, "fingerprint"), fingerprint.text))
        return error_typed(err, -EEXIST, "idempotency_conflict",
                           "that idempotency key was used for another request; use a new one");
    if (answer.result && get_member(self.note, "result"))
        return replay_result(&self, answer.result, err);
    auto_stream struct stream *stream = NULL;
    struct answer first =
        operation->open && answer.result ? (struct answer){ .stream = &stream } : answer;
    r = self.note ? replay(&self, first, err) : NEVER_BEGAN;
    if (r == NEVER_BEGAN)
        r = begin(&self, fingerprint.text, first, err);
    if (r < 0 || !stream)
        return r;
    /* The command is under way, and others may wait for it too. */
    shared_lock_release(&self.lock);
    self.call.chosen_id = get_text(self.note, "id");
    r = request_gather(&self.request, stream, answer.result, err);
    if (r == 0 && operation->once == ONCE_RUN)
        keep_result(&self, *answer.result);
    return r;
}
