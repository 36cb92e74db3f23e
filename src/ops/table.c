/* The table of operations. Names, routes and fields are kept for good once released. */
#include "ops/handlers.h"

static const struct field no_fields[] = { { 0 } };

const struct operation operations[] = {
    { "sandbox.run", "POST /run", "Create a sandbox, run one command in it, and end it.",
      run_fields, SCOPE_OWNER, .starts = true, .open = op_run },
    { "system.doctor", "POST /doctor", "Say what this machine supports and how to mend the rest.",
      doctor_fields, SCOPE_MACHINE, .replayable = true, .call = op_doctor },
    { "system.gc", "POST /gc", "Delete removed records, and whatever has no owner.", no_fields,
      SCOPE_MACHINE, .replayable = true, .call = op_gc },
    { 0 },
};
