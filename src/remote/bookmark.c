/* How far a stream has come, so that another can go on from there and give nothing twice. */
#include "base/text.h"
#include "remote/remote.h"

/* In case the server's clock is set back. */
enum { CLOCK_SLACK_MS = 60000 };

static bool is_log(const struct task *task)
{
    return text_equal(task->operation->name, "sandbox.logs");
}

/* A tail would be counted anew, and miss what was written meanwhile. */
static int start_at_end(struct bookmark *self, struct task *task, struct cloche_error *err)
{
    auto_json json_t *end = NULL;
    json_t *args = json_pack("{s:O,s:i}", "sandbox", get_member(task->args, "sandbox"), "tail", 0);
    if (line_call(task->line, task->cancel_fd, "sandbox.logs", args, &end, err) < 0)
        return negative(err->code);
    json_object_del(self->args, "tail");
    return set_text(self->args, "cursor", get_text(end, "next_cursor")) < 0 ? error_oom(err) : 0;
}

int bookmark_open(struct bookmark *self, struct task *task, struct cloche_error *err)
{
    const struct operation *operation = task->operation;
    const json_t *args = task->args;
    bool counts_lines = get_flag(args, "raw") && get_member(args, "limit");
    *self = (struct bookmark){ task };
    if (!text_has_word("sandbox.logs sandbox.metrics event.list agent.events handoff.list", " ",
                       operation->name) ||
        counts_lines)
        return 0;
    self->args = json_deep_copy(args);
    if (!self->args)
        return error_oom(err);
    return get_member(args, "tail") && get_flag(args, "follow") ? start_at_end(self, task, err) : 0;
}

static int note_command(struct bookmark *self, const json_t *item, struct cloche_error *err)
{
    self->command = json_pack("{s:O,s:O}", "sandbox", get_member(item, "sandbox"), "command",
                              get_member(item, "id"));
    self->args = json_deep_copy(self->command);
    if (!self->args ||
        copy_members(self->args, self->task->args,
                     (const char *const[]){ "max_output_bytes", "offset", NULL }) < 0)
        return error_say(err, -EBADMSG, "the server did not say which command it is");
    return 1;
}

static int note_item(struct bookmark *self, struct frame frame, struct cloche_error *err)
{
    const struct operation *operation = self->task->operation;
    auto_json json_t *item = NULL;
    if (operation->commands ? self->command != NULL
                            : !self->args || !schema_find(operation->fields, "cursor"))
        return !operation->commands;
    if (rpc_read_json(&frame, &item, err) < 0)
        return negative(err->code);
    if (operation->commands)
        return note_command(self, item, err);
    if (self->repeating && get_flag(item, "ready"))
        return 0;
    int64_t left = is_log(self->task) ? get_integer(self->args, "limit", 0) : 0;
    json_object_del(self->args, "tail");
    if (set_text(self->args, "cursor", get_text(item, "cursor")) < 0 ||
        (left > 1 && set_integer(self->args, "limit", left - 1) < 0))
        return error_oom(err);
    if (left == 1)
        json_decref(take_ptr(&self->args));
    return 1;
}

/* A log's bytes come without cursors, so it is read again up to the last chunk that was passed on.
 */
static int note_logged(struct bookmark *self, const struct chunk *chunk, struct cloche_error *err)
{
    const struct chunk *last = &self->last;
    if (self->repeating && last->size) {
        self->repeating = chunk->time_us != last->time_us || chunk->source != last->source ||
                          chunk->offset + chunk->size != last->offset + last->size;
        return chunk->time_us <= last->time_us
                   ? 0
                   : error_say(err, -ERANGE,
                               "a part of the log was rotated away while the server was away");
    }
    self->repeating = false;
    self->last = *chunk;
    self->last.data = NULL;
    return 1;
}

int bookmark_note(struct bookmark *self, struct frame frame, struct cloche_error *err)
{
    struct chunk chunk;
    if (frame.type == RPC_ITEM)
        return note_item(self, frame, err);
    if (frame.type != RPC_OUTPUT || !self->args)
        return 1;
    if (rpc_read_chunk(&frame, &chunk, err) < 0)
        return negative(err->code);
    if (!self->command)
        return note_logged(self, &chunk, err);
    return chunk.source != SOURCE_SYSTEM &&
                   set_integer(self->args, "offset", (int64_t)(chunk.offset + chunk.size)) < 0
               ? error_oom(err)
               : 1;
}

const struct operation *bookmark_resume(struct bookmark *self)
{
    const struct task *task = self->task;
    self->repeating = true;
    /* A session's command cannot be attached to. */
    if (task->operation->scope == SCOPE_SESSION && task->operation->commands)
        return NULL;
    if (self->last.size) {
        json_object_del(self->args, "tail");
        json_object_del(self->args, "cursor");
        json_t *since = time_to_json(self->last.time_us / 1000 - CLOCK_SLACK_MS);
        if (set_member(self->args, "since", since) < 0)
            return NULL;
    }
    return !self->args                                          ? NULL
           : !self->command                                     ? task->operation
           : task->collect && !get_member(task->args, "offset") ? ops_find("command.wait")
                                                                : ops_find("command.attach");
}

void bookmark_clear(struct bookmark *self)
{
    json_decref(self->command);
    json_decref(self->args);
}
