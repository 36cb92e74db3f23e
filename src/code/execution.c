/* Wording what a run has come to. */
#include "code/execution.h"

#include "base/text.h"
#include "model/units.h"

#define MAX_KEPT_BYTES (32 * MIB)
#define LOST "the context's state is lost, and its next run starts afresh"
enum { MAX_KEPT_RESULTS = 1000 };

int execution_begin(struct execution *self, const json_t *context)
{
    self->json = json_pack("{s:s,s:s,s:i,s:s,s:n,s:n,s:[],s:[],s:i,s:i}", "context",
                           get_text(context, "name"), "language", get_text(context, "language"),
                           "execution_count", 0, "reason", "finished", "message", "error",
                           "results", "notes", "dropped_bytes", 0, "duration_ms", 0);
    return self->json ? 0 : -ENOMEM;
}

/* One of each kind, so that a driver cannot pile them up. */
void execution_note(struct execution *self, const char *kind, const char *message)
{
    json_t *notes = get_member(self->json, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (text_equal(get_text(json_array_get(notes, i), "kind"), kind))
            return;
    add_item(notes, json_pack("{s:s,s:s}", "kind", kind, "message", message));
}

/* What jansson holds for a value, roughly: a million empty lists are small only as text. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than MAX_JSON_DEPTH
static size_t weigh(json_t *value)
{
    enum { VALUE_BYTES = 64 };
    size_t weight = VALUE_BYTES + json_string_length(value);
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(value, key, member)
        weight += strlen(key) + weigh(member);
    for (size_t i = 0; i < json_array_size(value); i++)
        weight += weigh(json_array_get(value, i));
    return weight;
}

void execution_keep(struct execution *self, json_t *result)
{
    size_t weight = weigh(result);
    if (weight > MAX_KEPT_BYTES - self->result_bytes || self->result_count == MAX_KEPT_RESULTS ||
        json_array_append(get_member(self->json, "results"), result) < 0) {
        execution_note(self, "result_dropped",
                       "results past 32 MiB or 1000 are left out; stream the run to get them all");
        return;
    }
    self->result_bytes += weight;
    self->result_count++;
}

void execution_fail(struct execution *self, const char *reason, json_t *error)
{
    set_text(self->json, "reason", reason);
    set_member(self->json, "error", error);
}

/* Takes over message. The traceback of an interrupted run shows where it had got to. */
static void explain(struct execution *self, const char *reason, const char *name, json_t *message)
{
    json_t *traceback = get_member(get_member(self->json, "error"), "traceback");
    execution_fail(self, reason,
                   json_pack("{s:s,s:O,s:o}", "name", name, "value", message, "traceback",
                             traceback ? json_incref(traceback) : json_string("")));
    set_member(self->json, "message", message);
}

void execution_time_out(struct execution *self, int64_t timeout_ms, bool killed)
{
    explain(self, "timeout", "TimeoutError",
            json_sprintf("timeout: interrupted after %s%s", duration_format(timeout_ms).text,
                         killed ? ", and killed since it went on; " LOST
                                : "; the context keeps its state"));
}

static json_t *cause_of(const json_t *command)
{
    const char *message = get_text(command, "message");
    return message   ? json_string(message)
           : command ? json_sprintf("the interpreter exited with status %d",
                                    (int)get_integer(command, "exit_code", 0))
                     : json_string("the interpreter has gone");
}

void execution_die(struct execution *self, const json_t *command)
{
    auto_json json_t *cause = cause_of(command);
    explain(self, get_text(command, "reason"), "ContextDied",
            json_sprintf("%s; " LOST, cause ? json_string_value(cause) : "it ended"));
    set_integer(self->json, "exit_code", get_integer(command, "exit_code", 0));
    json_array_extend(get_member(self->json, "notes"), get_member(command, "notes"));
}

void execution_note_restart(struct execution *self, const json_t *command)
{
    auto_json json_t *cause = cause_of(command);
    auto_json json_t *message =
        json_sprintf("the context has started afresh, without its state: %s",
                     cause ? json_string_value(cause) : "it ended");
    execution_note(self, "context_restarted", json_string_value(message));
}
