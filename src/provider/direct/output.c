/* Streams that read a ledger's log: one command's output, and the log as a whole. */
#include <signal.h>

#include "base/text.h"
#include "provider/direct/direct.h"
#include "provider/log_stream.h"

/* A copy of what is new, so that the ledger need not stay open. */
struct tail {
    struct target target;
    json_t *entries;
    size_t taken;   /* of entries */
    uint64_t known; /* how many the log had */
    bool live;
    struct buffer data; /* of the entry that was taken last */
    int ticker_fd;
};

static void tail_refill(struct tail *tail, const struct ledger *ledger)
{
    const json_t *log = get_member(ledger->json, "log");
    json_array_clear(tail->entries);
    for (tail->taken = 0; tail->known < json_array_size(log); tail->known++)
        add_item(tail->entries, json_deep_copy(json_array_get(log, tail->known)));
    tail->live = ledger->json && state_is_live(ledger_state(ledger));
    ledger_rest(tail->ticker_fd);
}

static bool tail_take(struct tail *tail, struct journal_entry *out)
{
    const json_t *entry = json_array_get(tail->entries, tail->taken);
    tail->data.size = 0;
    if (!entry || bytes_from_json(get_member(entry, "data"), &tail->data) < 0)
        return false;
    const char *id = get_text(entry, "command");
    *out = (struct journal_entry){
        { (enum source)get_integer(entry, "source", 0), (uint64_t)get_integer(entry, "offset", 0),
          get_integer(entry, "time_us", 0), tail->data.data, tail->data.size },
        id ? strtoull(id, NULL, 16) : 0,
        get_flag(entry, "main"),
        tail->known - json_array_size(tail->entries) + tail->taken++
    };
    return true;
}

static struct tail tail_begin(const struct target *target)
{
    return (struct tail){ *target, json_array(), .ticker_fd = ledger_ticker() };
}

static void tail_clear(struct tail *tail)
{
    json_decref(tail->entries);
    buffer_clear(&tail->data);
    close_fd(&tail->ticker_fd);
}

struct output {
    struct stream stream;
    struct tail tail;
    json_t *command; /* as it stood at the last look */
    bool announced;
    bool foreground;
    uint64_t offset;
};

static struct output *output_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct output, stream);
}

static int look(struct output *self, const char *id, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    json_t *command = NULL;
    if (ledger_use(&self->tail.target, IN_ANY_STATE, &ledger, err) < 0 ||
        ledger_find_command(&ledger, id, false, &command, err) < 0)
        return negative(err->code);
    json_t *shown = command_shown(command);
    json_decref(self->command);
    self->command = shown;
    tail_refill(&self->tail, &ledger);
    return shown ? 0 : error_oom(err);
}

static bool next_chunk(struct output *self, struct chunk *out)
{
    uint64_t number = strtoull(get_text(self->command, "id"), NULL, 16);
    for (struct journal_entry entry; tail_take(&self->tail, &entry);) {
        *out = entry.chunk;
        if (entry.command != number || out->offset + out->size <= self->offset)
            continue;
        size_t seen = self->offset - out->offset;
        *out = (struct chunk){ out->source, self->offset, out->time_us, out->data + seen,
                               out->size - seen };
        self->offset += out->size;
        return true;
    }
    return false;
}

static int read_output(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct output *self = output_of(stream);
    *event = (struct event){ EVENT_ITEM, .json = self->command };
    if (!self->announced)
        return self->announced = true;
    for (int looks = 0; !next_chunk(self, &event->chunk); looks++) {
        *event = (struct event){ EVENT_END, .json = self->command };
        if (!command_is_running(self->command))
            return set_integer(self->command, "dropped_bytes", 0) < 0 ? error_oom(err) : 1;
        if (looks > 0)
            return 0;
        int r = look(self, get_text(self->command, "id"), err);
        if (r < 0 && (r != -ESRCH || result_mark_lost(self->command, "it was removed") < 0))
            return r;
    }
    event->kind = EVENT_DATA;
    return 1;
}

static struct pollfd output_readiness(struct stream *stream, bool writing)
{
    (void)writing;
    return (struct pollfd){ output_of(stream)->tail.ticker_fd, POLLIN, 0 };
}

static int control(struct stream *stream, const char *verb, const json_t *args,
                   struct cloche_error *err)
{
    struct output *self = output_of(stream);
    auto_json json_t *addressed = args ? json_copy((json_t *)args) : json_object();
    if (set_text(addressed, "command", get_text(self->command, "id")) < 0)
        return error_oom(err);
    return direct_call(&self->tail.target, verb, addressed, NULL, err);
}

static ssize_t write_input(struct stream *stream, const void *data, size_t size,
                           struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:o}", "data", bytes_to_json(data, size));
    int r = control(stream, "write_stdin", args, err);
    if (r == -ENOENT || r == -ESRCH)
        return error_typed(err, -EPIPE, "stdin_closed", "the command takes no more input");
    return r < 0 ? r : (ssize_t)size;
}

static int end_input(struct stream *stream, struct cloche_error *err)
{
    int r = control(stream, "close_stdin", NULL, err);
    return r == -ENOENT || r == -ESRCH ? 0 : r;
}

static void close_output(struct stream *stream)
{
    struct output *self = output_of(stream);
    struct cloche_error ignored;
    auto_json json_t *kill = json_pack("{s:i}", "signal", SIGKILL);
    if (self->foreground && command_is_running(self->command))
        BEST_EFFORT(control(stream, "signal", kill, &ignored));
    tail_clear(&self->tail);
    json_decref(self->command);
    free(self);
}

int direct_attach(const struct target *target, const json_t *args, bool foreground,
                  struct stream **out, struct cloche_error *err)
{
    static const struct stream_methods methods = { read_output, output_readiness, write_input,
                                                   end_input,   control,          close_output };
    struct output *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct output){ { &methods },
                             tail_begin(target),
                             .foreground = foreground,
                             .offset = (uint64_t)get_integer(args, "offset", 0) };
    auto_stream struct stream *stream = &self->stream;
    if (self->tail.ticker_fd < 0)
        return error_set(err, self->tail.ticker_fd, "make a timer");
    if (look(self, get_text(args, "command"), err) < 0)
        return negative(err->code);
    int64_t end = get_integer(self->command, "output_bytes", 0);
    if (self->offset > (uint64_t)end)
        return error_invalid(err, "offset",
                             "offset %llu is past the end of the output, which is at %lld",
                             (unsigned long long)self->offset, (long long)end);
    *out = take_ptr(&stream);
    return 0;
}

struct whole_log {
    struct log_source source;
    struct tail tail;
};

static struct tail *tail_of(struct log_source *source)
{
    return &CONTAINER_OF(source, struct whole_log, source)->tail;
}

/* Returns how many entries there are. */
static size_t refill(struct tail *tail)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    struct cloche_error ignored; /* one that has gone reads as empty */
    BEST_EFFORT(ledger_open(&tail->target, false, &ledger, &ignored));
    tail_refill(tail, &ledger);
    return json_array_size(get_member(ledger.json, "log"));
}

static int seek(struct log_source *source, uint64_t position)
{
    source->position = tail_of(source)->known = position == JOURNAL_OLDEST ? 0 : position;
    return refill(tail_of(source)) < source->position ? -EINVAL : 0;
}

static int read_entry(struct log_source *source, struct journal_entry *out)
{
    bool taken = tail_take(tail_of(source), out);
    source->position += taken;
    return taken;
}

static enum log_news await(struct log_source *source)
{
    struct tail *tail = tail_of(source);
    refill(tail);
    return json_array_size(tail->entries) ? LOG_LOOK_AGAIN : tail->live ? LOG_NOT_YET : LOG_OVER;
}

static void close_log(struct log_source *source)
{
    tail_clear(tail_of(source));
    free(CONTAINER_OF(source, struct whole_log, source));
}

int direct_logs(const struct target *target, const json_t *args, struct stream **out,
                struct cloche_error *err)
{
    struct whole_log *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct whole_log){ { seek, read_entry, await, close_log }, tail_begin(target) };
    self->source.wait_fd = self->tail.ticker_fd;
    return log_stream_take(&self->source, args, out, err);
}
