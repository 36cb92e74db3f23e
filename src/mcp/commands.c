/* The tools for commands. */
#include "base/clock.h"
#include "base/text.h"
#include "mcp/internal.h"

enum { DEFAULT_WAIT_MS = 1000 };

static void explain(struct use *use, const json_t *result)
{
    const char *cause = get_text(result, "message");
    int code = (int)get_integer(result, "exit_code", 0);
    bool timed_out = text_equal(get_text(result, "reason"), "timeout");
    /* What follows there names a flag of the command line. */
    int length = !cause ? 0 : (int)strcspn(cause, timed_out ? ";" : "");
    use->failed = code != 0;
    buffer_add_format(&use->text, "[exit code %d%s%.*s]\n", code, cause ? ": " : "", length,
                      cause ? cause : "");
    const json_t *notes = get_member(result, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (!text_equal(get_text(json_array_get(notes, i), "message"), cause))
            buffer_add_format(&use->text, "[%s]\n", get_text(json_array_get(notes, i), "message"));
    if (timed_out)
        buffer_add_text(&use->text, "[give a larger timeout_ms, or run it in the background]\n");
}

static void show_output(struct use *use, const json_t *result)
{
    int64_t left_out = get_integer(result, "dropped_bytes", 0);
    for (enum source source = SOURCE_STDOUT; source <= SOURCE_STDERR; source++) {
        auto_buffer struct buffer bytes = { 0 };
        BEST_EFFORT(get_bytes(result, source_names[source], &bytes));
        if (source == SOURCE_STDERR && bytes.size)
            buffer_add_text(&use->text, "[stderr]\n");
        left_out += (int64_t)text_add_cut(&use->text, bytes.data, bytes.size);
    }
    if (left_out && use->tool->in_session)
        buffer_add_format(&use->text, "[%lld bytes are left out]\n", (long long)left_out);
    else if (left_out)
        buffer_add_format(&use->text,
                          "[%lld bytes are left out; read_output reads them, with command_id %s]\n",
                          (long long)left_out, get_text(result, "id"));
}

TOOL(tool_run_command)
{
    bool background = get_flag(use->given, "background");
    int64_t timeout_ms = get_integer(use->given, "timeout_ms", background ? 0 : DEFAULT_TIMEOUT_MS);
    if (!background && timeout_ms > MAX_WAIT_MS)
        return error_say(err, -EINVAL, "a call waits for %d ms at most; run it in the background",
                         MAX_WAIT_MS);
    if (set_text(use->args, "script", get_text(use->given, "command")) < 0 ||
        set_integer(use->args, "timeout_ms", timeout_ms) < 0 ||
        (!background && set_integer(use->args, "max_output_bytes", 2L * MAX_SHOWN_BYTES) < 0))
        return error_oom(err);
    auto_json json_t *result = NULL;
    if (ops_call(use->call, background ? "command.start" : use->tool->operation, use->args, &result,
                 err) < 0)
        return negative(err->code);
    show_output(use, result);
    if (get_member(result, "exit_code"))
        explain(use, result);
    else
        buffer_add_format(&use->text, "[started, with command_id %s; read_output follows it]\n",
                          get_text(result, "id"));
    return 0;
}

static int name_command(struct use *use, struct cloche_error *err)
{
    return set_text(use->args, "command", get_text(use->given, "command_id")) < 0 ? error_oom(err)
                                                                                  : 0;
}

struct reading {
    struct buffer bytes;
    uint64_t next_offset;
    bool full;
};

static void take_chunk(struct reading *self, const struct chunk *chunk)
{
    if (chunk->source == SOURCE_SYSTEM || chunk->size == 0)
        return;
    size_t size = LESSER(chunk->size, MAX_SHOWN_BYTES - self->bytes.size);
    buffer_add(&self->bytes, chunk->data, size);
    self->next_offset = chunk->offset + size;
    self->full = size < chunk->size;
}

TOOL(tool_read_output)
{
    enum { SETTLING_MS = 100 };
    auto_stream struct stream *stream = NULL;
    if (name_command(use, err) < 0 ||
        ops_open(use->call, use->tool->operation, use->args, false, &stream, err) < 0)
        return negative(err->code);
    int64_t deadline =
        deadline_after(GREATER(get_integer(use->given, "wait_ms", DEFAULT_WAIT_MS), SETTLING_MS));
    struct reading reading = { .next_offset = (uint64_t)get_integer(use->args, "offset", 0) };
    struct event event = { EVENT_ITEM };
    int r = 0;
    while (!reading.full && event.kind != EVENT_END &&
           (r = stream_next(stream, &event, use->call->cancel_fd, deadline, err)) == 0)
        if (event.kind == EVENT_DATA)
            take_chunk(&reading, &event.chunk);
    bool ended = r == 0 && event.kind == EVENT_END;
    size_t held_back = ended ? 0 : utf8_unfinished(reading.bytes.data, reading.bytes.size);
    text_add_cut(&use->text, reading.bytes.data, reading.bytes.size - held_back);
    buffer_clear(&reading.bytes);
    if (ended)
        explain(use, event.json);
    else if (r == 0 || r == -ETIMEDOUT)
        buffer_add_format(&use->text, "[%s; go on from offset %llu]\n",
                          reading.full ? "there is more" : "it is still running",
                          (unsigned long long)(reading.next_offset - held_back));
    return r == -ETIMEDOUT ? 0 : r;
}

TOOL(tool_signal_command)
{
    auto_json json_t *done = NULL;
    if (name_command(use, err) < 0 || use_call(use, &done, err) < 0)
        return negative(err->code);
    buffer_add_text(&use->text,
                    "The signal was sent; read_output says whether the command has ended.");
    return 0;
}
