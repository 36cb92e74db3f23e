/* The operations by which a test steers a sandbox of the mock provider. */
#include "model/mock.h"

#include "ops/handlers.h"

const struct field mock_calls_fields[] = {
    { .fields = sandbox_fields },
    { "clear", "Start the record afresh.", .type = FIELD_FLAG },
    { 0 },
};

const struct field mock_rescript_fields[] = {
    { .fields = sandbox_fields },
    { .fields = mock_script_fields },
    { 0 },
};

const struct field mock_simulate_fields[] = {
    { .fields = sandbox_fields },
    { "event", "stop or delete, from outside; or a running command's output or exit.", FIELD_TEXT,
      .required = true,
      .choices = (const char *const[]){ "stop", "delete", "output", "exit", NULL } },
    { "command", "A command's id. Default: main.", FIELD_TEXT, .min = 1, .max = 32 },
    { .fields = mock_output_fields },
    { 0 },
};

CALL_HANDLER(op_mock)
{
    return manager_call(request->call, request->record, NEED_NOTHING, request->operation->name,
                        request->args, out, err);
}
