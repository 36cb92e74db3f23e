/* Typed calls on commands. */
#include <stdio.h>

#include "library/library.h"
#include "model/spec.h"

_Static_assert(sizeof(struct cloche_exec_options) == 112, "a public layout");
_Static_assert(sizeof(struct cloche_result) == 88, "a public layout");

struct cloche_process {
    struct cloche_stream *stream;
    char sandbox[SANDBOX_ID_LENGTH + 1];
    char id[32];
    int32_t pid;
};

static void read_options(struct args *args, const struct cloche_sandbox *sandbox,
                         const char *const argv[], const struct cloche_exec_options *options,
                         struct cloche_exec_options *chosen)
{
    args_take_options(args, options, chosen, sizeof(*chosen));
    args_begin(args, chosen->json);
    args_add_flags(args, chosen->flags,
                   (const char *const[]){ "open_stdin", "tty", "", "main", NULL });
    args_add_text(args, "sandbox", sandbox->id);
    args_add_text(args, "script", chosen->script);
    args_add_text(args, "context", chosen->context);
    args_add_text(args, "cwd", chosen->cwd);
    args_add_text(args, "user", chosen->user);
    args_add_pairs(args, "env", chosen->env);
    args_add_number(args, "timeout_ms", chosen->timeout_ms);
    args_add_number(args, "max_output_bytes", chosen->max_output_bytes);
    args_add_number(args, "rows", chosen->rows);
    args_add_number(args, "columns", chosen->columns);
    if (argv)
        args_add(args, "argv", args_list(argv));
    if (chosen->stdin_data)
        args_add(args, "stdin", bytes_to_json(chosen->stdin_data, chosen->stdin_size));
}

static int describe(const json_t *json, struct cloche_result **out, struct cloche_error *err)
{
    struct cloche_result *result = result_new(sizeof(*result));
    if (!result)
        return error_oom(err);
    result->json = result_json(result, json);
    result->id = result_bytes(result, json, "id", NULL);
    result->reason = result_bytes(result, json, "reason", NULL);
    result->message = result_bytes(result, json, "message", NULL);
    result->stdout_data = result_bytes(result, json, "stdout", &result->stdout_size);
    result->stderr_data = result_bytes(result, json, "stderr", &result->stderr_size);
    result->dropped_bytes = (uint64_t)get_integer(json, "dropped_bytes", 0);
    result->duration_ms = (uint64_t)get_integer(json, "duration_ms", 0);
    result->exit_code = (int32_t)get_integer(json, "exit_code", 0);
    result->signal = (int32_t)get_integer(json, "signal", 0);
    int r = result_check(result, err);
    if (r == 0)
        *out = result;
    return r;
}

int cloche_sandbox_run(struct cloche_sandbox *sandbox, const char *const argv[],
                       const struct cloche_exec_options *options, struct cloche_result **out,
                       struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    auto_json json_t *result = NULL;
    struct cloche_exec_options chosen;
    read_options(&args, sandbox, argv, options, &chosen);
    if (chosen.flags & CLOCHE_EXEC_BACKGROUND)
        return error_invalid(
            err, "flags",
            "a command in the background has no result yet; use cloche_sandbox_exec()");
    if (args_check(&args, err) < 0 ||
        client_run(sandbox->client, "command.exec", args.json, chosen.cancel, &result, err) < 0)
        return negative(err->code);
    return describe(result, out, err);
}

void cloche_result_free(struct cloche_result *result)
{
    result_free(result);
}

static int make_handle(const struct cloche_sandbox *sandbox, const char *operation,
                       const json_t *args, const struct cloche_cancel *cancel,
                       struct cloche_process **out, struct cloche_error *err)
{
    auto_free struct cloche_process *process = calloc(1, sizeof(*process));
    AUTO(cloche_stream_free_at) struct cloche_stream *stream = NULL;
    const struct cloche_event *first = NULL;
    if (!process)
        return error_oom(err);
    if (stream_handle_open(sandbox->client, operation, args, cancel, &stream, err) < 0 ||
        cloche_stream_read(stream, 0, &first, err) < 0)
        return negative(err->code);
    snprintf(process->sandbox, sizeof(process->sandbox), "%s", sandbox->id);
    snprintf(process->id, sizeof(process->id), "%s", get_text(stream->item, "id"));
    process->pid = (int32_t)get_integer(stream->item, "pid", 0);
    process->stream = take_ptr(&stream);
    *out = take_ptr(&process);
    return 0;
}

int cloche_sandbox_exec(struct cloche_sandbox *sandbox, const char *const argv[],
                        const struct cloche_exec_options *options, struct cloche_process **out,
                        struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    struct cloche_exec_options chosen;
    read_options(&args, sandbox, argv, options, &chosen);
    int r = args_check(&args, err);
    if (r < 0 || !(chosen.flags & CLOCHE_EXEC_BACKGROUND))
        return r < 0 ? r : make_handle(sandbox, "command.exec", args.json, chosen.cancel, out, err);
    auto_json json_t *reading = json_pack("{s:s,s:O*}", "sandbox", sandbox->id, "max_output_bytes",
                                          get_member(args.json, "max_output_bytes"));
    auto_json json_t *command = NULL;
    json_object_del(args.json, "max_output_bytes");
    r = client_run(sandbox->client, "command.start", args.json, chosen.cancel, &command, err);
    if (r == 0 && set_text(reading, "command", get_text(command, "id")) < 0)
        return error_oom(err);
    return r < 0 ? r : make_handle(sandbox, "command.attach", reading, chosen.cancel, out, err);
}

int cloche_sandbox_attach(struct cloche_sandbox *sandbox, const char *id, uint64_t offset,
                          struct cloche_cancel *cancel, struct cloche_process **out,
                          struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_json json_t *args = json_pack("{s:s,s:o,s:I}", "sandbox", sandbox->id, "command",
                                       text_to_json(id), "offset", (json_int_t)offset);
    return make_handle(sandbox, "command.attach", args, cancel, out, err);
}

void cloche_process_free(struct cloche_process *process)
{
    if (process)
        cloche_stream_free(process->stream);
    free(process);
}

const char *cloche_process_id(const struct cloche_process *process)
{
    return process->id;
}

int32_t cloche_process_pid(const struct cloche_process *process)
{
    return process->pid;
}

int cloche_process_read(struct cloche_process *process, uint64_t timeout_ms,
                        const struct cloche_event **out, struct cloche_error *err)
{
    return cloche_stream_read(process->stream, timeout_ms, out, err);
}

int cloche_process_wait(struct cloche_process *process, struct cloche_result **out,
                        struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_buffer struct buffer output = { 0 };
    auto_buffer struct buffer errors = { 0 };
    int64_t dropped = 0;
    for (const struct cloche_event *event = NULL; !event || event->kind != CLOCHE_EVENT_END;) {
        int r = cloche_stream_read(process->stream, 0, &event, err);
        if (r < 0)
            return r;
        struct buffer *kept = event->source == CLOCHE_STDERR ? &errors : &output;
        size_t size = event->kind == CLOCHE_EVENT_DATA ? event->size : 0;
        size_t fits = LESSER(size, DEFAULT_MAX_OUTPUT_BYTES - kept->size);
        buffer_add(kept, event->data, fits);
        dropped += (int64_t)(size - fits);
    }
    auto_json json_t *result = json_copy(process->stream->item);
    if (output.failed || errors.failed ||
        set_bytes(result, "stdout", output.data, output.size) < 0 ||
        set_bytes(result, "stderr", errors.data, errors.size) < 0 ||
        set_integer(result, "dropped_bytes", dropped + get_integer(result, "dropped_bytes", 0)) < 0)
        return error_oom(err);
    return describe(result, out, err);
}

int cloche_process_write(struct cloche_process *process, const void *data, size_t size,
                         struct cloche_error *err)
{
    return cloche_stream_write(process->stream, data, size, err);
}

int cloche_process_close_stdin(struct cloche_process *process, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    return stream_handle_end_input(process->stream, err);
}

static int tell_take(const struct cloche_process *process, const char *operation, json_t *args,
                     struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_json json_t *addressed = args;
    if (set_text(addressed, "sandbox", process->sandbox) < 0 ||
        set_text(addressed, "command", process->id) < 0)
        return error_oom(err);
    return client_run(process->stream->client, operation, addressed, NULL, NULL, err);
}

int cloche_process_signal(struct cloche_process *process, int signal, struct cloche_error *err)
{
    return tell_take(process, "command.signal", json_pack("{s:i}", "signal", signal), err);
}

int cloche_process_interrupt(struct cloche_process *process, struct cloche_error *err)
{
    return tell_take(process, "command.interrupt", json_object(), err);
}

int cloche_process_resize(struct cloche_process *process, uint32_t rows, uint32_t columns,
                          struct cloche_error *err)
{
    return tell_take(
        process, "command.resize",
        json_pack("{s:I,s:I}", "rows", (json_int_t)rows, "columns", (json_int_t)columns), err);
}
