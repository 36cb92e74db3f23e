/* What a run has come to, as it is put together. */
#pragma once

#include "model/json.h"

struct execution {
    json_t *json; /* the Execution */
    size_t result_bytes;
    size_t result_count;
};

MUST_CHECK int execution_begin(struct execution *self, const json_t *context);
void execution_note(struct execution *self, const char *kind, const char *message);
/* Keeps a result for a caller who wants them all at the end, as far as there is room. */
void execution_keep(struct execution *self, json_t *result);
/* Takes over error. */
void execution_fail(struct execution *self, const char *reason, json_t *error);
/* Says that it ran out of time, and whether its interpreter had to be killed for that. */
void execution_time_out(struct execution *self, int64_t timeout_ms, bool killed);
/* Says why the interpreter has ended, from the Result of its command. */
void execution_die(struct execution *self, const json_t *command);
/* Notes that an earlier interpreter has ended. command is NULL if nothing is known of it. */
void execution_note_restart(struct execution *self, const json_t *command);
