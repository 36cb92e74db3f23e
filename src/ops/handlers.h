/* The handlers that the table of operations names, and their arguments. */
#pragma once

#include "model/spec.h"
#include "ops/ops.h"

#define CALL_HANDLER(name) \
    int name(const struct request *request, json_t **out, struct cloche_error *err)
#define STREAM_HANDLER(name) \
    int name(const struct request *request, struct stream **out, struct cloche_error *err)

/* capture.c: applies max_output_bytes to a command's stream, and collects it if asked. */
MUST_CHECK int capture_wrap(const struct request *request, struct stream **stream,
                            struct cloche_error *err);

/* run.c */
extern const struct field run_fields[];
STREAM_HANDLER(op_run);

/* sandboxes.c */
extern const struct field sandbox_fields[], detached_fields[], replace_fields[], create_fields[],
    list_fields[], update_fields[], change_fields[], start_fields[], stop_fields[], remove_fields[],
    wait_fields[], url_fields[], pause_fields[];
CALL_HANDLER(op_create);
CALL_HANDLER(op_get);
CALL_HANDLER(op_list);
CALL_HANDLER(op_update);
/* For start, stop, kill, drain, pause, resume, detach, wait and remove. */
CALL_HANDLER(op_change);
CALL_HANDLER(op_ping);

/* commands.c */
extern const struct field exec_fields[], attach_fields[], command_wait_fields[],
    command_id_fields[], signal_fields[], resize_fields[], input_fields[];
STREAM_HANDLER(op_exec);
CALL_HANDLER(op_command_start);
STREAM_HANDLER(op_attach);
STREAM_HANDLER(op_command_wait);
CALL_HANDLER(op_command_list);
CALL_HANDLER(op_signal);
CALL_HANDLER(op_interrupt);
CALL_HANDLER(op_resize);
CALL_HANDLER(op_write_stdin);
CALL_HANDLER(op_close_stdin);

/* observe.c */
extern const struct field log_fields[], metrics_fields[];
STREAM_HANDLER(op_logs);
CALL_HANDLER(op_metrics);
STREAM_HANDLER(op_follow_metrics);

/* files.c */
extern const struct field path_fields[], read_fields[], write_fields[], stat_fields[],
    file_list_fields[], find_fields[], mkdir_fields[], file_remove_fields[], transfer_fields[],
    chmod_fields[], chown_fields[], file_replace_fields[], watch_fields[], write_tree_fields[],
    batch_fields[];
STREAM_HANDLER(op_file);
CALL_HANDLER(op_file_write);
CALL_HANDLER(op_file_exists);
CALL_HANDLER(op_file_batch);

/* storage.c */
extern const struct field image_fields[], pull_fields[], image_import_fields[],
    image_export_fields[], image_remove_fields[], name_fields[], volume_create_fields[],
    snapshot_fields[], snapshot_create_fields[], snapshot_import_fields[], snapshot_export_fields[],
    rollback_fields[], fork_fields[], diff_fields[], apply_fields[], vm_setup_fields[];

/* mock.c */
extern const struct field mock_calls_fields[], mock_rescript_fields[], mock_simulate_fields[];
CALL_HANDLER(op_mock);

/* doctor.c */
extern const struct field doctor_fields[];
CALL_HANDLER(op_doctor);
CALL_HANDLER(op_gc);
