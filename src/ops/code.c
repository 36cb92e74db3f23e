/* The operations of the code interpreter. */
#include "ops/handlers.h"

#define CONTEXT_NAME(name, about, ...)                                                 \
    {                                                                                  \
        name, about, FIELD_TEXT, .min = 1, .max = 64, .check = check_name, __VA_ARGS__ \
    }
#define VARIABLES(about)                                                                          \
    {                                                                                             \
        "env", about, FIELD_NAME, SHAPE_MAP, .max = MAX_ARGUMENT_BYTES - 1025, .max_items = 1000, \
                                             .check = check_variable                              \
    }

static const struct field birth_fields[] = {
    { .fields = sandbox_fields },
    { "language", "python (the default), javascript, typescript or bash.", FIELD_TEXT, .min = 1,
      .max = 32, .check = code_check_language },
    { "cwd", "Where a new context starts. It must exist.", FIELD_TEXT, .min = 1,
      .max = MAX_PATH_BYTES },
    { "user", "Who a new context runs as: USER[:GROUP], by name or number.", FIELD_TEXT, .min = 1,
      .max = 127 },
    { 0 },
};

const struct field code_run_fields[] = {
    { .fields = birth_fields },
    { "code", "The code. The value of its last expression is the main result.", FIELD_TEXT,
      .required = true, .max = 4 * MIB },
    CONTEXT_NAME("context", "Whose state it shares; made if need be. Default: the language's own."),
    VARIABLES("Environment variables, for this run only."),
    { "timeout_ms", "Interrupt it after this long. 0 is no limit.", FIELD_DURATION,
      .max = MAX_DURATION_MS },
    { "max_output_bytes", "Keep only this much of each stream: its head and its tail.", FIELD_SIZE,
      .min = 1, .max = 256 * MIB },
    { 0 },
};

const struct field code_create_fields[] = {
    { .fields = birth_fields },
    CONTEXT_NAME("name", "Default: a random one."),
    VARIABLES("Environment variables, for all its runs."),
    { 0 },
};

const struct field code_context_fields[] = {
    { .fields = sandbox_fields },
    CONTEXT_NAME("context", "A context's name.", .required = true),
    { 0 },
};

STREAM_HANDLER(op_code_run)
{
    auto_stream struct stream *stream = NULL;
    if (code_run(request->call, request->record, request->args, request->collect, &stream, err) <
            0 ||
        capture_wrap(request, &stream, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}

/* New commands are refused first, so that no interpreter can start after the others are told. */
MANAGER_CHANGE(drain_with_contexts)
{
    struct order first = *order;
    first.no_wait = true;
    int r = manager_drain(call, record, &first, err);
    if (r == 0)
        code_dismiss(call, record);
    return r < 0 || order->no_wait ? r : manager_drain(call, record, order, err);
}
