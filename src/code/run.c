/* One run, as a stream: it waits for its turn, sees that the interpreter is there and free, sends
 * the code, and follows the output to its end. The interpreter is hostile. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "code/execution.h"
#include "code/internal.h"

enum {
    QUEUE_POLL_MS = 10,
    INTERRUPT_AGAIN_MS = 2500,
    INTERRUPTS = 2, /* before it is killed */
    START_PATIENCE_MS = 30000,
    MAX_STEPS_PER_READ = 64,
};

enum phase {
    PHASE_QUEUED,
    PHASE_CLEARING, /* a run whose caller has left must end first */
    PHASE_RUNNING,
    PHASE_OVER,
};

struct run {
    struct stream stream;
    struct call call;
    struct record record;
    json_t *args;
    bool collect;
    bool probe;
    bool made; /* the context, which goes again if its interpreter cannot start */
    int epoll_fd;
    int timer_fd;
    struct turn turn;
    enum phase phase;

    json_t *context; /* a copy of what the roster has */
    struct stream *interpreter;
    bool fresh; /* it was started for this run */
    uint64_t offset;
    json_t *ending; /* its Result, once it has ended */
    struct buffer request;
    size_t sent;
    struct decoder decoder;
    bool begun;

    int64_t started_ms;
    int64_t deadline; /* for the next interrupt, or the kill */
    int strikes;

    uint64_t given_bytes;
    json_t *item;
    struct execution execution;
};

/* A step returns one of these, or fails. */
enum { WAIT, EVENT, AGAIN };

static struct run *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct run, stream);
}

static const char *command_of(const struct run *self)
{
    return get_text(self->context, "command");
}

static int send_signal(struct run *self, int signal, struct cloche_error *err)
{
    return context_signal(&self->call, &self->record, command_of(self), signal, err);
}

/* Reads the context anew. With changes, it stores those first, unless a restart has come between.
 */
static int sync_context(struct run *self, json_t *changes, struct cloche_error *err)
{
    auto_roster struct roster roster = NO_ROSTER;
    json_t *stored = NULL;
    if (roster_open(&self->call, &self->record, &roster, err) < 0 ||
        !(stored = roster_find(&roster, get_text(self->context, "name"), err)))
        return negative(err->code);
    if (!json_equal(get_member(stored, "created_at"), get_member(self->context, "created_at")))
        return error_typed(err, -ENOENT, "context_not_found", "the context has been removed");
    const char *command = get_text(stored, "command");
    bool same = command ? text_equal(command, command_of(self)) : !command_of(self);
    if (changes && !same)
        return error_say(err, -EBUSY, "the context was restarted just now; try again");
    if (changes && json_object_update(stored, changes) < 0)
        return error_oom(err);
    json_decref(self->context);
    self->context = json_incref(stored);
    return changes ? roster_save(&roster, err) : 0;
}

static int store(struct run *self, json_t *changes, struct cloche_error *err)
{
    auto_json json_t *taken = changes;
    return taken ? sync_context(self, taken, err) : error_oom(err);
}

static int forget_interpreter(struct run *self, struct cloche_error *err)
{
    stream_close(take_ptr(&self->interpreter));
    json_decref(take_ptr(&self->ending));
    return store(self, json_pack("{s:n,s:n,s:n}", "command", "offset", "mark"), err);
}

static void unmake(struct run *self)
{
    auto_roster struct roster roster = NO_ROSTER;
    struct cloche_error ignored;
    if (!self->made || roster_open(&self->call, &self->record, &roster, &ignored) < 0)
        return;
    roster_drop(&roster, roster_find(&roster, get_text(self->context, "name"), NULL));
    BEST_EFFORT(roster_save(&roster, &ignored));
}

/* Gives the command as it stands, which is borrowed until the next read. */
static int attach(struct run *self, const json_t **out, struct cloche_error *err)
{
    self->offset = (uint64_t)get_integer(self->context, "offset", 0);
    auto_json json_t *args = json_pack("{s:s,s:I,s:b}", "command", command_of(self), "offset",
                                       (json_int_t)self->offset, "skip_gaps", true);
    struct event first = { 0 };
    int r = args ? manager_open_stream(&self->call, &self->record, NEED_LIVE, "attach", args,
                                       &self->interpreter, err)
                 : error_oom(err);
    if (r == 0)
        r = stream_read(self->interpreter, &first, err);
    *out = first.json;
    return LESSER(r, 0);
}

/* before is the Result of the interpreter that the context has had, if any is known. */
static int start(struct run *self, const json_t *before, struct cloche_error *err)
{
    auto_json json_t *command = NULL;
    if (context_start(&self->call, &self->record, self->context, &command, err) < 0) {
        unmake(self);
        return negative(err->code);
    }
    self->fresh = true;
    if (command_of(self) && !get_flag(command, "adopted"))
        execution_note_restart(&self->execution, before);
    stream_close(take_ptr(&self->interpreter));
    json_t *changes =
        json_pack("{s:s,s:n,s:n}", "command", get_text(command, "id"), "offset", "mark");
    if (!get_flag(command, "adopted"))
        set_integer(changes, "execution_count", 0);
    if (store(self, changes, err) < 0) {
        struct cloche_error ignored;
        BEST_EFFORT(
            context_signal(&self->call, &self->record, get_text(command, "id"), SIGKILL, &ignored));
        return negative(err->code);
    }
    return attach(self, &before, err);
}

static int submit(struct run *self, struct cloche_error *err)
{
    char mark[MARK_DIGITS + 1];
    int64_t number = get_integer(self->context, "execution_count", 0) + !self->probe;
    int r = random_hex(mark, sizeof(mark));
    if (r == 0)
        r = request_encode(mark, number, self->args, &self->request);
    if (r < 0)
        return error_set(err, r, "prepare the run");
    decoder_reset(&self->decoder, mark, STAGE_BEFORE);
    int64_t timeout_ms = get_integer(self->args, "timeout_ms", 0);
    self->phase = PHASE_RUNNING;
    self->started_ms = clock_now_ms();
    self->deadline = deadline_after(timeout_ms || self->probe ? START_PATIENCE_MS + timeout_ms : 0);
    self->strikes = 0;
    set_integer(self->execution.json, "execution_count", number);
    r = store(self, json_pack("{s:s,s:I}", "mark", mark, "execution_count", (json_int_t)number),
              err);
    return r < 0 ? r : AGAIN;
}

static int take_turn(struct run *self, struct cloche_error *err)
{
    if (!turn_has_come(&self->turn))
        return WAIT;
    const json_t *command = NULL;
    int r = sync_context(self, NULL, err);
    if (r < 0)
        return r;
    r = command_of(self) ? attach(self, &command, err) : 0;
    if (r < 0 && r != -ENOENT)
        return r;
    if (!text_equal(get_text(command, "state"), "running") && start(self, command, err) < 0)
        return negative(err->code);
    if (!get_text(self->context, "mark"))
        return submit(self, err);
    decoder_reset(&self->decoder, get_text(self->context, "mark"), STAGE_WITHIN);
    self->phase = PHASE_CLEARING;
    self->deadline = deadline_after(INTERRUPT_AGAIN_MS / 10);
    return AGAIN;
}

static bool is_sending(const struct run *self)
{
    return self->phase == PHASE_RUNNING && self->sent < self->request.size;
}

/* An interpreter that takes no more is ending, and its output will say why. */
static int send_more(struct run *self, struct cloche_error *err)
{
    ssize_t taken = 1;
    while (is_sending(self) && taken > 0) {
        taken = stream_write(self->interpreter, self->request.data + self->sent,
                             self->request.size - self->sent, err);
        self->sent = taken == -EPIPE ? self->request.size : self->sent + (size_t)GREATER(taken, 0);
        if (!is_sending(self))
            epoll_ctl(self->epoll_fd, EPOLL_CTL_DEL, stream_readiness(self->interpreter, true).fd,
                      NULL);
    }
    return taken < 0 && taken != -EPIPE ? (int)taken : 0;
}

/* Frozen code cannot answer an interrupt, and should not be killed for that. */
static int strike(struct run *self, struct cloche_error *err)
{
    auto_json json_t *status = NULL;
    int r = manager_call(&self->call, &self->record, NEED_LIVE, "touch", NULL, &status, err);
    self->deadline = deadline_after(INTERRUPT_AGAIN_MS);
    if (r < 0 || text_equal(get_text(status, "state"), "paused"))
        return r;
    return send_signal(self, ++self->strikes > INTERRUPTS ? SIGKILL : SIGINT, err);
}

static int refuse(struct run *self, const char *why, size_t size, struct cloche_error *err)
{
    char said[600];
    struct cloche_error ignored;
    text_one_line(said, sizeof(said), why, size);
    BEST_EFFORT(send_signal(self, SIGKILL, &ignored));
    BEST_EFFORT(self->ending ? 0 : stream_finish(self->interpreter, -1, NULL, &ignored));
    BEST_EFFORT(forget_interpreter(self, &ignored));
    unmake(self);
    return error_say(err, -EOPNOTSUPP, "the sandbox cannot run %s: %s",
                     get_text(self->context, "language"), said);
}

static int take_message(struct run *self, const json_t *message, struct event *event,
                        struct cloche_error *err)
{
    const char *refusal = get_text(message, "refusal");
    if (refusal && self->fresh && !self->begun)
        return refuse(self, refusal, strlen(refusal), err);
    if (get_member(message, "error"))
        execution_fail(&self->execution, get_flag(message, "interrupted") ? "interrupted" : "error",
                       message_error(message));
    json_decref(self->item);
    if (!(self->item = message_result(message)))
        return AGAIN;
    if (self->collect)
        execution_keep(&self->execution, self->item);
    *event = (struct event){ EVENT_ITEM, .json = self->item };
    return self->collect ? AGAIN : EVENT;
}

static int decode(struct run *self, struct event *event, struct cloche_error *err)
{
    auto_json json_t *message = NULL;
    struct chunk chunk = { 0 };
    enum finding found = decoder_next(&self->decoder, self->ending != NULL, &chunk, &message);
    if (self->phase == PHASE_CLEARING)
        return found == FOUND_NOTHING ? WAIT : AGAIN;
    if (!self->begun && decoder_has_begun(&self->decoder)) {
        self->begun = true;
        self->deadline = deadline_after(get_integer(self->args, "timeout_ms", 0));
    }
    if (found == FOUND_MESSAGE)
        return take_message(self, message, event, err);
    if (found == FOUND_BAD_MESSAGE)
        execution_note(&self->execution, "result_dropped",
                       "a result is left out: it has more than 16 MiB, or cannot be read");
    if (found != FOUND_OUTPUT)
        return found == FOUND_NOTHING ? WAIT : AGAIN;
    chunk.offset = self->given_bytes;
    chunk.time_us = clock_wall_us();
    self->given_bytes += chunk.size;
    *event = (struct event){ EVENT_DATA, .chunk = chunk };
    return EVENT;
}

/* Output that was not read in time is gone. */
static void pass_gap(struct run *self, uint64_t size)
{
    json_t *execution = self->execution.json;
    if (self->phase != PHASE_RUNNING || size == 0 || !self->begun)
        return;
    set_integer(execution, "dropped_bytes",
                get_integer(execution, "dropped_bytes", 0) + (int64_t)size);
}

static int receive(struct run *self, struct cloche_error *err)
{
    struct event event;
    int r = stream_read(self->interpreter, &event, err);
    if (r <= 0)
        return r;
    if (event.kind == EVENT_END)
        self->ending = json_incref(event.json);
    if (event.kind != EVENT_DATA || event.chunk.source == SOURCE_SYSTEM)
        return AGAIN;
    pass_gap(self, event.chunk.offset - self->offset);
    self->offset = event.chunk.offset + event.chunk.size;
    return decoder_feed(&self->decoder, &event.chunk) < 0 ? error_oom(err) : AGAIN;
}

static int mark_free(struct run *self, struct cloche_error *err)
{
    return store(self, json_pack("{s:n,s:I}", "mark", "offset", (json_int_t)self->offset), err);
}

static int finish_clearing(struct run *self, struct cloche_error *err)
{
    auto_json json_t *ending = take_ptr(&self->ending);
    if (ending && self->strikes > INTERRUPTS)
        set_text(ending, "message", "a run that was abandoned went on, and was killed");
    int r = ending ? start(self, ending, err) : mark_free(self, err);
    return r < 0 ? r : submit(self, err);
}

static int refuse_stillborn(struct run *self, struct cloche_error *err)
{
    const char *message = get_text(self->ending, "message");
    const struct buffer *prelude = &self->decoder.prelude;
    message = message ? message : "its interpreter exited at once";
    return prelude->size ? refuse(self, (const char *)prelude->data, prelude->size, err)
                         : refuse(self, message, strlen(message), err);
}

static int finish(struct run *self, struct event *event, struct cloche_error *err)
{
    bool died = !decoder_has_ended(&self->decoder);
    if (died && self->fresh && !self->begun &&
        (self->probe || text_equal(get_text(self->ending, "reason"), "exited")))
        return refuse_stillborn(self, err);
    if (self->strikes)
        execution_time_out(&self->execution, get_integer(self->args, "timeout_ms", 0), died);
    else if (died)
        execution_die(&self->execution, self->ending);
    /* What has run is reported even if its context has been removed meanwhile. */
    struct cloche_error ignored;
    BEST_EFFORT(died ? forget_interpreter(self, &ignored) : mark_free(self, &ignored));
    set_integer(self->execution.json, "duration_ms", clock_now_ms() - self->started_ms);
    self->phase = PHASE_OVER;
    stream_close(take_ptr(&self->interpreter));
    close_fd(&self->turn.fd);
    *event = (struct event){ EVENT_END, .json = self->execution.json };
    return EVENT;
}

static int step(struct run *self, struct event *event, struct cloche_error *err)
{
    if (self->phase == PHASE_QUEUED)
        return take_turn(self, err);
    int r = decode(self, event, err);
    if (r != WAIT)
        return r;
    if (self->ending || decoder_has_ended(&self->decoder))
        return self->phase == PHASE_CLEARING ? finish_clearing(self, err)
                                             : finish(self, event, err);
    r = send_more(self, err);
    if (r == 0 && deadline_left_ms(self->deadline) == 0)
        r = strike(self, err);
    return r < 0 ? r : receive(self, err);
}

static void wake_at(struct run *self, int64_t deadline)
{
    struct itimerspec when = { 0 };
    if (deadline != NO_DEADLINE)
        when.it_value = (struct timespec){ deadline / 1000, deadline % 1000 * 1000000 };
    timerfd_settime(self->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/* The number of steps is bounded so that a caller gets its turn during a flood that gives no event.
 */
static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct run *self = self_of(stream);
    int r = AGAIN;
    for (int i = 0; r == AGAIN && i < MAX_STEPS_PER_READ; i++)
        r = step(self, event, err);
    if (r != WAIT && r != AGAIN)
        return r;
    wake_at(self, r == AGAIN                    ? clock_now_ms()
                  : self->phase == PHASE_QUEUED ? deadline_after(QUEUE_POLL_MS)
                                                : self->deadline);
    return 0;
}

/* The interpreter's descriptors come and go; one that is closed leaves the set by itself. */
static struct pollfd readiness(struct stream *stream, bool writing)
{
    (void)writing;
    struct run *self = self_of(stream);
    if (self->interpreter)
        epoll_ctl(self->epoll_fd, EPOLL_CTL_ADD, stream_readiness(self->interpreter, false).fd,
                  &(struct epoll_event){ .events = EPOLLIN });
    if (self->interpreter && is_sending(self))
        epoll_ctl(self->epoll_fd, EPOLL_CTL_ADD, stream_readiness(self->interpreter, true).fd,
                  &(struct epoll_event){ .events = EPOLLOUT });
    return (struct pollfd){ self->epoll_fd, POLLIN, 0 };
}

/* Code that is abandoned is interrupted; the next run sees to it that it has ended. Half a request
 * cannot be taken back, so an interpreter that has one must go. */
static void close_stream(struct stream *stream)
{
    struct run *self = self_of(stream);
    struct cloche_error ignored;
    if (self->phase == PHASE_RUNNING && self->interpreter && self->sent == 0)
        BEST_EFFORT(mark_free(self, &ignored));
    else if (self->phase == PHASE_RUNNING && self->interpreter)
        BEST_EFFORT(send_signal(self, is_sending(self) ? SIGKILL : SIGINT, &ignored));
    stream_close(self->interpreter);
    close_fd(&self->turn.fd);
    close_fd(&self->epoll_fd);
    close_fd(&self->timer_fd);
    decoder_clear(&self->decoder);
    buffer_clear(&self->request);
    record_clear(&self->record);
    json_t *const held[] = { self->args, self->context, self->ending, self->item,
                             self->execution.json };
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        json_decref(held[i]);
    free(self);
}

static int enqueue(struct run *self, struct cloche_error *err)
{
    auto_roster struct roster roster = NO_ROSTER;
    json_t *context = NULL;
    int r = roster_open(&self->call, &self->record, &roster, err);
    if (r == 0 && self->probe && roster_find(&roster, get_text(self->args, "context"), NULL))
        return error_say(err, -EEXIST, "the sandbox has a context '%s' already",
                         get_text(self->args, "context"));
    if (r < 0 || (r = context_choose(&roster, &self->record, self->args, &context, err)) < 0)
        return r;
    self->made = r > 0;
    self->context = json_incref(context);
    if ((self->probe && copy_members(context, self->args, (const char *const[]){ "env", NULL })) ||
        execution_begin(&self->execution, context) < 0)
        return error_oom(err);
    r = turn_take(&roster, context, &self->turn, err);
    return r == 0 && self->made ? roster_save(&roster, err) : r;
}

/* The stream outlasts the call, and so keeps nothing of it but the manager. */
static struct run *make(const struct call *call, const struct record *record, const json_t *args)
{
    static const struct stream_methods methods = { read_event, readiness, .close = close_stream };
    struct run *self = calloc(1, sizeof(*self));
    if (!self)
        return NULL;
    self->stream.methods = &methods;
    self->call = (struct call){ .manager = call->manager, .caller = "cloche", .cancel_fd = -1 };
    self->record = *record;
    self->record.fields = json_deep_copy(record->fields);
    self->args = json_deep_copy(args);
    self->turn.fd = -1;
    self->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return self;
}

int code_run(const struct call *call, struct record *record, const json_t *args, bool collect,
             struct stream **out, struct cloche_error *err)
{
    int r = context_wake(call, record, err);
    if (r < 0)
        return r;
    struct run *self = make(call, record, args);
    auto_stream struct stream *stream = self ? &self->stream : NULL;
    if (!self || !self->args || !self->record.fields)
        return error_oom(err);
    if (epoll_ctl(self->epoll_fd, EPOLL_CTL_ADD, self->timer_fd,
                  &(struct epoll_event){ .events = EPOLLIN }) < 0)
        return error_errno(err, "prepare the run");
    self->collect = collect;
    self->probe = !get_member(args, "code");
    /* At once if it can be, so that an interpreter that is missing fails the call itself. */
    if (enqueue(self, err) < 0 || take_turn(self, err) < 0 || send_more(self, err) < 0)
        return negative(err->code);
    wake_at(self, clock_now_ms());
    *out = take_ptr(&stream);
    return 0;
}
