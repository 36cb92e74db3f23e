/* Shared by the parts of the OpenSandbox door. Every request is hostile. */
#pragma once

#include <limits.h>

#include "server/dialect/dialect.h"

enum { EXECD_PORT = 44772, EGRESS_PORT = 18080 };

#define KEY_HEADER "OPEN-SANDBOX-API-KEY"
#define SECURE_ACCESS_HEADER "OpenSandbox-Secure-Access"
/* This and a token come before the path of an endpoint that needs no header. */
#define SIGNED_PREFIX "/v1/signed/"
#define SNAPSHOT_PREFIX "snapshot:"
#define SESSION_PREFIX "session-"

/* An error whose type is in capitals keeps that as its code; front.c words the rest. */

/* Where a path names a sandbox, the parley has its record before the handler is called. */
static inline const char *id_of(const struct parley *self)
{
    return get_text(self->sandbox, "id");
}

static inline json_t *spec_of(const json_t *sandbox)
{
    return get_member(sandbox, "spec");
}

/* What only this dialect knows. The owner can overwrite it. */
static inline json_t *facts_of(const json_t *sandbox)
{
    return get_member(get_member(sandbox, "metadata"), "opensandbox");
}

static inline json_t *items_of(const json_t *result)
{
    return get_member(result, "items");
}

/* front.c: runs an operation on the parley's sandbox. Otherwise as parley_ask(). */
json_t *ask_sandbox(struct parley *self, const char *operation, json_t *args,
                    struct cloche_error *err);

/* create.c */
PARLEY_HANDLER(osb_create);

/* volumes.c: adds the mounts for a request's volumes to spec. */
MUST_CHECK int volumes_translate(struct parley *self, json_t *spec, struct cloche_error *err);

/* metadata.c */
int check_metadata(const char *key, const json_t *value, struct cloche_error *err);
PARLEY_HANDLER(osb_patch_metadata);

/* sandboxes.c */
const char *sandbox_state_word(const json_t *sandbox);
json_t *sandbox_describe(const json_t *sandbox);
/* Puts off the expiry of a sandbox that has asked to be renewed on access. */
void sandbox_note_access(struct visit *visit, const char *sandbox, const json_t *known);
PARLEY_HANDLER(osb_get);
PARLEY_HANDLER(osb_list);
PARLEY_HANDLER(osb_delete);
PARLEY_HANDLER(osb_pause);
PARLEY_HANDLER(osb_resume);
PARLEY_HANDLER(osb_renew);

/* pages.c: answers with one page of those of all that are in a state that the query asks for. */
MUST_CHECK int page_answer(struct parley *self, const json_t *all, struct cloche_error *err);

/* endpoints.c */
PARLEY_HANDLER(osb_endpoint);

/* snapshots.c */
PARLEY_HANDLER(osb_snapshot_create);
PARLEY_HANDLER(osb_snapshot_list);
PARLEY_HANDLER(osb_snapshot_get);
PARLEY_HANDLER(osb_snapshot_delete);

/* diagnostics.c */
PARLEY_HANDLER(osb_ping);
PARLEY_HANDLER(osb_metrics);
PARLEY_HANDLER(osb_diagnose_context);
PARLEY_HANDLER(osb_diagnose_logs);
PARLEY_HANDLER(osb_diagnose_events);

/* environment.c */

/* Gives a command the shell that execd would choose. */
MUST_CHECK int command_choose_shell(struct parley *self, json_t *command, struct cloche_error *err);
/* Gives it the variables of the file that EXECD_ENVS names, under any that it has. */
MUST_CHECK int command_add_env_file(struct parley *self, json_t *command, struct cloche_error *err);
/* An absolute path with ~ and variables expanded, as in session unless that is NULL. It is kept;
 * NULL is a failure. */
const char *path_expand(struct parley *self, const char *path, const char *session,
                        struct cloche_error *err);
/* Sets a command's cwd to the body's, if that has one. It must be a folder. */
MUST_CHECK int command_set_cwd(struct parley *self, json_t *command, struct cloche_error *err);

/* events.c */

/* Replies with the events of the parley's stream, which is that of a command. session may be NULL,
 * and must last as long as the request. */
MUST_CHECK int events_relay(struct parley *self, const char *session, struct cloche_error *err);
/* Replies that a command has started in the background. Returns 0. */
int events_acknowledge(struct parley *self, const char *id);
/* As execd gives it: -1 for a death by signal. */
int exit_code_of(const json_t *result);

/* commands.c */
/* Waits for a command to end; -ETIMEDOUT after patience_ms. */
MUST_CHECK int command_await(struct parley *self, const char *id, int64_t patience_ms,
                             struct cloche_error *err);
PARLEY_HANDLER(osb_run);
PARLEY_HANDLER(osb_interrupt);
PARLEY_HANDLER(osb_status);
PARLEY_HANDLER(osb_logs);

/* sessions.c */
MUST_CHECK int session_destroy(struct parley *self, const char *id, struct cloche_error *err);
PARLEY_HANDLER(osb_session_create);
PARLEY_HANDLER(osb_session_run);
PARLEY_HANDLER(osb_session_delete);

/* files.c */

/* Takes over args, and adds the sandbox, the path, and the identity that the request has. */
json_t *path_arguments(struct parley *self, const char *path, json_t *args);
/* The same, and runs the operation. */
json_t *ask_file(struct parley *self, const char *operation, const char *path, json_t *args,
                 struct cloche_error *err);
/* The query's path, expanded. */
const char *path_of_query(struct parley *self, struct cloche_error *err);
PARLEY_HANDLER(osb_file_info);
PARLEY_HANDLER(osb_search);
PARLEY_HANDLER(osb_list_directory);
PARLEY_HANDLER(osb_remove_files);
PARLEY_HANDLER(osb_remove_directories);
PARLEY_HANDLER(osb_move);
PARLEY_HANDLER(osb_replace);

/* permissions.c */

extern const struct field permission_fields[];
/* Of what has passed those; or -1 if it has none. */
int permission_mode(const json_t *permission);
MUST_CHECK int permission_apply(struct parley *self, const char *path, const json_t *permission,
                                struct cloche_error *err);
PARLEY_HANDLER(osb_set_permissions);
PARLEY_HANDLER(osb_make_directories);

/* upload.c */
PARLEY_HANDLER(osb_upload);

/* download.c */
PARLEY_HANDLER(osb_download);
