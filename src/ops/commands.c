/* The operations on a sandbox's commands. */
#include <signal.h>

#include "base/text.h"
#include "ops/handlers.h"

const struct field exec_fields[] = {
    { .fields = sandbox_fields },
    { .fields = command_fields },
    { "main", "Make it the main process, in place of any other, now and at each start.",
      .type = FIELD_FLAG },
    { "metadata", "Any JSON. Lists show it while the command runs, and it is not stored.",
      FIELD_ANY, .max = MAX_COMMAND_METADATA_BYTES },
    { 0 },
};

const struct field command_list_fields[] = {
    { .fields = sandbox_fields },
    { "running", "Leave out those that have finished.", .type = FIELD_FLAG },
    { 0 },
};

const struct field command_id_fields[] = {
    { .fields = sandbox_fields },
    { "command", "A command's id, or main.", FIELD_TEXT, .required = true, .min = 1, .max = 32 },
    { 0 },
};

static const struct field reading_fields[] = {
    { .fields = command_id_fields },
    { "max_output_bytes", "Keep only this much of each stream: its head and its tail.", FIELD_SIZE,
      .min = 1, .max = 256 * MIB },
    { 0 },
};

const struct field command_wait_fields[] = {
    { .fields = reading_fields },
    { "timeout_ms", "Give up after this long, unless it is read as a stream. The command goes on.",
      FIELD_DURATION, .max = MAX_DURATION_MS },
    { 0 },
};

const struct field attach_fields[] = {
    { .fields = reading_fields },
    { "offset", "Counts both streams together. Default: the oldest output that is kept.",
      FIELD_INTEGER, .max = INT64_MAX },
    { 0 },
};

const struct field signal_fields[] = {
    { .fields = command_id_fields },
    { "signal", "Its number. Default: SIGTERM. SIGKILL takes every descendant too.", FIELD_INTEGER,
      .min = 1, .max = 64 },
    { "process_only", "Spare the rest of its process group and its descendants.",
      .type = FIELD_FLAG },
    { 0 },
};

const struct field resize_fields[] = {
    { .fields = command_id_fields },
    { "rows", "The terminal's height.", FIELD_INTEGER, .required = true, .min = 1,
      .max = UINT16_MAX },
    { "columns", "The terminal's width.", FIELD_INTEGER, .required = true, .min = 1,
      .max = UINT16_MAX },
    { 0 },
};

const struct field input_fields[] = {
    { .fields = command_id_fields },
    { "data", "The bytes.", FIELD_BYTES, .required = true, .max = 16 * MIB },
    { 0 },
};

int command_mark(const struct call *call, json_t *command, bool foreground)
{
    return set_member(command, "foreground", json_boolean(foreground)) |
           (call->principal ? set_member(command, "resumable", json_true()) : 0) |
           (call->chosen_id
                ? set_member(command, "id", json_stringn(call->chosen_id, COMMAND_ID_LENGTH))
                : 0);
}

/* The old main process goes first, since the new one will want its ports and files. */
static int prepare(const struct request *request, bool foreground, json_t **out,
                   struct cloche_error *err)
{
    auto_json json_t *command = schema_select(command_fields, request->args);
    int r = command ? command_check(command, err) : error_oom(err);
    bool main = get_flag(request->args, "main");
    if (r == 0 && main && get_flag(get_member(request->record->fields, "spec"), "stop_with_main"))
        return error_invalid(err, "main", "main: this sandbox stops with the one that it has");
    if (r == 0 && main) {
        auto_json json_t *grace = json_pack("{s:i}", "grace_ms", DEFAULT_GRACE_MS);
        r = manager_call(request->call, request->record, NEED_AWAKE, "end_main", grace, NULL, err);
    }
    if (r == 0 &&
        (set_member(command, "main", json_boolean(main)) < 0 ||
         copy_members(command, request->args, (const char *const[]){ "metadata", NULL }) < 0 ||
         command_mark(request->call, command, foreground) < 0))
        return error_oom(err);
    if (r == 0)
        *out = take_ptr(&command);
    return r;
}

/* Only one that has really started is worth starting again. */
static int keep_main(const struct request *request, struct cloche_error *err)
{
    auto_json json_t *status = NULL;
    if (!get_flag(request->args, "main"))
        return 0;
    int r = manager_call(request->call, request->record, NEED_LIVE, "touch", NULL, &status, err);
    if (r < 0 || !get_member(get_member(status, "main"), "pid"))
        return r;
    auto_json json_t *changes =
        json_pack("{s:o}", "main", schema_select(command_fields, request->args));
    return changes ? manager_update(request->call, request->record, changes, err) : error_oom(err);
}

static int open_captured(const struct request *request, enum need need, const char *verb,
                         const json_t *args, struct stream **out, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    if (manager_open_stream(request->call, request->record, need, verb, args, &stream, err) < 0 ||
        capture_wrap(request, &stream, err) < 0 || keep_main(request, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}

STREAM_HANDLER(op_exec)
{
    auto_json json_t *command = NULL;
    int r = prepare(request, true, &command, err);
    return r < 0 ? r : open_captured(request, NEED_AWAKE, "exec", command, out, err);
}

CALL_HANDLER(op_command_start)
{
    if (get_member(request->args, "max_output_bytes"))
        return error_invalid(
            err, "max_output_bytes",
            "max_output_bytes: it limits what one reader gets; give it when you attach or wait");
    auto_json json_t *command = NULL;
    int r = prepare(request, false, &command, err);
    auto_json json_t *started = NULL;
    if (r < 0 ||
        manager_call(request->call, request->record, NEED_AWAKE, "exec", command, &started, err) <
            0 ||
        keep_main(request, err) < 0)
        return negative(err->code);
    *out = take_ptr(&started);
    return 0;
}

STREAM_HANDLER(op_attach)
{
    return open_captured(request, NEED_NOTHING, "attach", request->args, out, err);
}

STREAM_HANDLER(op_command_wait)
{
    auto_json json_t *args =
        json_pack("{s:O,s:b}", "command", get_member(request->args, "command"), "skip_gaps", true);
    return args ? open_captured(request, NEED_NOTHING, "attach", args, out, err) : error_oom(err);
}

CALL_HANDLER(op_command_list)
{
    auto_json json_t *items = NULL;
    int r = manager_call(request->call, request->record, NEED_NOTHING, "commands", request->args,
                         &items, err);
    for (size_t i = json_array_size(items); get_flag(request->args, "running") && i-- > 0;)
        if (!text_equal(get_text(json_array_get(items, i), "state"), "running"))
            json_array_remove(items, i);
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

static int done(int r, json_t **out, struct cloche_error *err)
{
    return r == 0 && !(*out = json_object()) ? error_oom(err) : r;
}

static int send_signal(const struct request *request, int64_t signal, json_t **out,
                       struct cloche_error *err)
{
    auto_json json_t *args = json_copy((json_t *)request->args);
    if (set_integer(args, "signal", signal) < 0)
        return error_oom(err);
    return done(manager_call(request->call, request->record, NEED_LIVE, "signal", args, NULL, err),
                out, err);
}

CALL_HANDLER(op_signal)
{
    return send_signal(request, get_integer(request->args, "signal", SIGTERM), out, err);
}

CALL_HANDLER(op_interrupt)
{
    return send_signal(request, SIGINT, out, err);
}

CALL_HANDLER(op_resize)
{
    return done(
        manager_call(request->call, request->record, NEED_LIVE, "resize", request->args, NULL, err),
        out, err);
}

int ops_control(struct stream *stream, const char *name, const json_t *args,
                struct cloche_error *err)
{
    auto_json json_t *whole = json_pack("{s:i}", "signal", SIGTERM);
    if (schema_check(ops_find(name)->fields, args, err) < 0)
        return negative(err->code);
    return json_object_update(whole, (json_t *)args) < 0
               ? error_oom(err)
               : stream_control(stream, text_after(name, "command."), whole, err);
}

CALL_HANDLER(op_write_stdin)
{
    auto_stream struct stream *stream = NULL;
    auto_buffer struct buffer data = { 0 };
    if (bytes_from_json(get_member(request->args, "data"), &data) < 0)
        return error_oom(err);
    int r = manager_open_stream(request->call, request->record, NEED_AWAKE, "attach", request->args,
                                &stream, err);
    return done(
        r < 0 ? r : stream_write_all(stream, data.data, data.size, request->call->cancel_fd, err),
        out, err);
}

CALL_HANDLER(op_close_stdin)
{
    auto_stream struct stream *stream = NULL;
    int r = manager_open_stream(request->call, request->record, NEED_NOTHING, "attach",
                                request->args, &stream, err);
    return done(r < 0 ? r : stream_end_input(stream, err), out, err);
}
