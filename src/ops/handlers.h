/* The handlers that the table of operations names, and their arguments. */
#pragma once

#include "code/code.h"
#include "computer/computer.h"
#include "manager/fleet.h"
#include "manager/serving.h"
#include "model/spec.h"
#include "ops/ops.h"

/* The longest that a sandbox can be called. */
enum { MAX_KEY_BYTES = MAX_OWNER_BYTES + 1 + MAX_NAME_BYTES };

#define CALL_HANDLER(name) \
    int name(const struct request *request, json_t **out, struct cloche_error *err)
#define STREAM_HANDLER(name) \
    int name(const struct request *request, struct stream **out, struct cloche_error *err)

/* capture.c: applies max_output_bytes to a command's stream, and collects it if asked. */
MUST_CHECK int capture_wrap(const struct request *request, struct stream **stream,
                            struct cloche_error *err);

/* dispatch.c: where the answer goes; one of the two is set. */
struct answer {
    json_t **result;
    struct stream **stream;
};

/* Does a request that has been allowed. Its record is found here. */
MUST_CHECK int request_perform(const struct request *request, struct answer answer,
                               struct cloche_error *err);
/* Its two halves. */
MUST_CHECK int request_find_sandbox(const struct request *request, struct cloche_error *err);
MUST_CHECK int request_perform_here(const struct request *request, struct answer answer,
                                    struct cloche_error *err);
/* Reads a stream to its end. */
MUST_CHECK int request_gather(const struct request *request, struct stream *stream, json_t **out,
                              struct cloche_error *err);

/* fleet.c: each gives -EREMOTE once the call's detour leads to another node. */

extern const struct field node_fields[];
/* As request_perform(), on the node that it is for. */
MUST_CHECK int fleet_perform(const struct request *request, struct answer answer,
                             struct cloche_error *err);
/* Only takes the detour, if it is sure to be taken later. */
MUST_CHECK int fleet_send_ahead(const struct request *request, struct cloche_error *err);
/* Returns 0 if the record's sandbox is here. */
MUST_CHECK int fleet_reach(const struct call *call, struct record *record,
                           struct cloche_error *err);

/* once.c: the same, unless a request with its idempotency key has been done already. */
MUST_CHECK int request_perform_once(const struct request *request, struct answer answer,
                                    struct cloche_error *err);

/* remote.c */
/* Sends a request, and waits for the first frame of its answer. */
MUST_CHECK int remote_ask(const struct request *request, bool stream, struct channel *out,
                          struct frame *first, struct cloche_error *err);
/* Describes a failure to send or receive. */
MUST_CHECK int remote_lost(int code, struct cloche_error *err);
CALL_HANDLER(remote_call);

/* remote_stream.c */
STREAM_HANDLER(remote_open);

/* run.c */
extern const struct field run_fields[];
STREAM_HANDLER(op_run);

/* sandboxes.c */
extern const struct field sandbox_fields[], detached_fields[], replace_fields[], create_fields[],
    list_fields[], update_fields[], change_fields[], start_fields[], stop_fields[], remove_fields[],
    wait_fields[], await_fields[], url_fields[], pause_fields[];
CALL_HANDLER(op_create);
CALL_HANDLER(op_get);
CALL_HANDLER(op_list);
CALL_HANDLER(op_update);
/* For start, stop, kill, drain, pause, resume, detach, wait and remove. */
CALL_HANDLER(op_change);
CALL_HANDLER(op_ping);

/* commands.c */
extern const struct field exec_fields[], command_list_fields[], attach_fields[],
    command_wait_fields[], command_id_fields[], signal_fields[], resize_fields[], input_fields[];
/* Adds what the call says of a command that it starts. */
MUST_CHECK int command_mark(const struct call *call, json_t *command, bool foreground);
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

/* code.c */
extern const struct field code_run_fields[], code_create_fields[], code_context_fields[];
STREAM_HANDLER(op_code_run);
/* manager_drain(), for a sandbox that may have interpreters. */
MANAGER_CHANGE(drain_with_contexts);

/* observe.c */
extern const struct field log_fields[], metrics_fields[], sample_fields[], event_fields[];
CALL_HANDLER(op_samples);
STREAM_HANDLER(op_logs);
CALL_HANDLER(op_metrics);
STREAM_HANDLER(op_follow_metrics);
CALL_HANDLER(op_events);
STREAM_HANDLER(op_follow_events);

/* files.c */
extern const struct field path_fields[], read_fields[], write_fields[], stat_fields[],
    file_list_fields[], find_fields[], mkdir_fields[], file_remove_fields[], transfer_fields[],
    move_fields[], chmod_fields[], chown_fields[], file_replace_fields[], watch_fields[],
    write_tree_fields[], batch_fields[];
STREAM_HANDLER(op_file);
/* Sends the argument "content" as all of the input of the operation's stream. */
CALL_HANDLER(op_file_write);
CALL_HANDLER(op_file_exists);
CALL_HANDLER(op_file_batch);

/* storage.c */
extern const struct field image_fields[], pull_fields[], image_import_fields[],
    image_export_fields[], image_remove_fields[], realm_fields[], volume_fields[],
    volume_create_fields[], snapshot_fields[], snapshot_create_fields[], snapshot_import_fields[],
    snapshot_export_fields[], rollback_fields[], fork_fields[], diff_fields[], apply_fields[],
    vm_setup_fields[];
STREAM_HANDLER(op_upload);

/* templates.c, builder.c */
extern const struct field template_fields[], template_reserve_fields[], template_build_fields[],
    template_status_fields[], template_tag_fields[], template_untag_fields[],
    template_archive_fields[], template_upload_fields[];
STREAM_HANDLER(op_template_receive);
CALL_HANDLER(op_template_build);

/* batches.c */
extern const struct field create_batch_fields[], remove_all_fields[];
CALL_HANDLER(op_create_batch);
CALL_HANDLER(op_remove_all);

/* tenancy.c */
extern const struct field lease_create_fields[], lease_fields[], lease_renew_fields[],
    token_fields[], key_create_fields[], key_fields[], quota_fields[];

/* computers.c */
extern const struct field computer_fields[], version_fields[], computer_change_fields[],
    computer_create_fields[], computer_update_fields[], computer_list_fields[],
    computer_token_fields[], computer_policy_fields[], location_fields[], location_set_fields[],
    report_fields[], orphan_fields[], orphan_claim_fields[], handoff_fields[];
CALL_HANDLER(op_orphans);
STREAM_HANDLER(op_follow_handoffs);

/* sessions.c */
#define SESSION_AND(...)                           \
    {                                              \
        { .fields = session_fields }, __VA_ARGS__, \
        {                                          \
            0                                      \
        }                                          \
    }
extern const struct field session_fields[], session_create_fields[], session_update_fields[],
    session_exec_fields[], session_read_fields[], session_write_fields[], session_stat_fields[],
    session_list_fields[], session_mkdir_fields[], session_remove_fields[], session_move_fields[],
    artifact_read_fields[], artifact_stat_fields[], artifact_write_fields[], control_get_fields[],
    control_request_fields[], control_take_fields[], control_return_fields[], desktop_fields[];
STREAM_HANDLER(op_session_exec);
STREAM_HANDLER(op_session_file);
STREAM_HANDLER(op_artifact);
CALL_HANDLER(op_artifact_list);
STREAM_HANDLER(op_artifact_zip);

/* browser.c */
extern const struct field tab_fields[], tab_create_fields[], tab_label_fields[],
    tab_navigate_fields[], observe_fields[], act_fields[], screen_act_fields[];
CALL_HANDLER(op_browse);
STREAM_HANDLER(op_screen);

/* passkeys.c */
extern const struct field passkey_fields[], ceremony_list_fields[], ceremony_approve_fields[],
    ceremony_decline_fields[], session_ceremony_list_fields[], session_ceremony_approve_fields[],
    session_ceremony_decline_fields[], session_ceremony_declare_fields[];

/* turns.c */
extern const struct field budget_fields[], turn_run_fields[], turn_fields[], turn_get_fields[],
    turn_steer_fields[], turn_answer_fields[], agent_event_fields[];
int check_origin(const char *key, const json_t *value, struct cloche_error *err);
STREAM_HANDLER(op_follow_agent);

/* skills.c */
extern const struct field skill_fields[], skill_version_fields[], skill_author_fields[],
    skill_learn_fields[], skill_teach_fields[], skill_refine_fields[];

/* table.c */
CALL_HANDLER(op_operations);

/* mock.c */
extern const struct field mock_calls_fields[], mock_rescript_fields[], mock_simulate_fields[];
CALL_HANDLER(op_mock);

/* doctor.c */
extern const struct field doctor_fields[];
CALL_HANDLER(op_doctor);
CALL_HANDLER(op_gc);

/* secrets.c */
extern const struct field stored_fields[], stored_create_fields[], stored_update_fields[];

/* accounts.c */

extern const struct field account_fields[];
CALL_HANDLER(op_account);

/* The name or id of the volume that a file operation takes in place of a sandbox, or NULL. */
const char *request_volume(const struct request *request);
