/* The handlers that the table of operations names. */
#pragma once

#include "ops/ops.h"

/* capture.c: applies max_output_bytes to a command's stream, and collects it if asked. */
MUST_CHECK int capture_wrap(const struct request *request, struct stream **stream,
                            struct cloche_error *err);

/* run.c */
extern const struct field run_fields[];
int op_run(const struct request *request, struct stream **out, struct cloche_error *err);

/* doctor.c */
extern const struct field doctor_fields[];
int op_doctor(const struct request *request, json_t **out, struct cloche_error *err);
int op_gc(const struct request *request, json_t **out, struct cloche_error *err);
