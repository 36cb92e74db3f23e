/* Shared by the parts of the E2B door. */
#pragma once

#include <sys/queue.h>

#include "server/dialect/dialect.h"
#include "server/e2b/e2b.h"
#include "wire/files.h"

/* The lowest for which the SDKs use all that they have. */
#define ENVD_VERSION "0.6.4"
#define E2B_USER "user"
#define E2B_HOME "/home/" E2B_USER
#define TRAFFIC_HEADER "E2B-Traffic-Access-Token"
enum { ENVD_PORT = 49983, CODE_PORT = 49999, DEFAULT_TIMEOUT_S = 300 };

struct e2b_memory {
    pthread_mutex_t signers_mutex;
    json_t *signers; /* the tokens that may have signed a URL; NULL if there may be new ones */
    int64_t listed_ms;
    int64_t rest_ms; /* until when no stranger has them listed again */
    pthread_mutex_t watchers_mutex;
    LIST_HEAD(, watcher) watchers;
};

/* Of the control API. */
extern const struct dialect_route sandbox_routes[], snapshot_routes[], secret_routes[];
/* Of a sandbox. Their handlers find it running, in the parley's sandbox. */
extern const struct dialect_route process_routes[], filesystem_routes[], content_routes[],
    code_routes[];

static inline const char *sandbox_id(const struct parley *self)
{
    return get_text(self->sandbox, "id");
}

static inline json_t *spec_of(const json_t *sandbox)
{
    return get_member(sandbox, "spec");
}

/* What only this door knows of a sandbox. Its owner can write anything there. */
static inline json_t *facts_of(const json_t *sandbox)
{
    return get_member(get_member(sandbox, "metadata"), "e2b");
}

/* refusals.c */

void refuse_for_control(struct visit *visit, const struct cloche_error *error);
/* For plain HTTP to a sandbox. */
void refuse_for_sandbox(struct visit *visit, const struct cloche_error *error);
void refuse_for_rpc(struct visit *visit, const struct cloche_error *error);
/* {code, message}, as Connect has them. */
json_t *rpc_describe_error(const struct cloche_error *error);
MUST_CHECK int refuse_absent(struct cloche_error *err);

/* views.c: a sandbox, as E2B has it. */

enum standing { STANDING_RUNNING, STANDING_PAUSED, STANDING_GONE };
enum standing standing_of(const json_t *sandbox);
/* 0 if it has no such time. */
int64_t time_in(const json_t *object, const char *key);
const char *template_of(const json_t *sandbox);
/* Looks up the one in the path, as the parley's sandbox. */
MUST_CHECK int sandbox_find(struct parley *self, struct cloche_error *err);
/* What create and connect give, with its tokens. Kept; NULL is a failure. */
json_t *view_handle(struct parley *self, const json_t *sandbox, struct cloche_error *err);
json_t *view_summary(const json_t *sandbox);
json_t *view_details(const struct parley *self, const json_t *sandbox);
/* The variables that E2B gives every command, as a new object. */
json_t *view_environment(const json_t *sandbox);

/* create.c */

PARLEY_HANDLER(sandbox_create);
/* The body's timeout. */
MUST_CHECK int read_timeout(const struct parley *self, int64_t *ms, struct cloche_error *err);
MUST_CHECK int refuse_retention(const struct parley *self, struct cloche_error *err);

/* lifetime.c */

/* Gives it that long from now. Kept; NULL is a failure. */
json_t *deadline_set(struct parley *self, const json_t *sandbox, int64_t ms,
                     struct cloche_error *err);
/* The ttl_ms of a sandbox that is to have that long. */
int64_t lifetime_for(bool auto_resume, int64_t ms);
PARLEY_HANDLER(sandbox_connect);
PARLEY_HANDLER(sandbox_set_timeout);
PARLEY_HANDLER(sandbox_pause);

/* volumes.c, volume_content.c */

extern const struct dialect_route volume_routes[];
#define VOLUME_CONTENT_PATH "/volumecontent/"
MUST_CHECK int volume_content_enter(struct visit *visit, struct cloche_error *err);

/* pages.c */

/* Answers with a page of items, each of which is [key, value], in the order of their keys. */
MUST_CHECK int answer_page(struct parley *self, json_t *items, bool descending,
                           struct cloche_error *err);

/* listing.c */
PARLEY_HANDLER(sandbox_list);

/* sources.c */

/* What a template's id names, as {id, alias, fresh, spec}. A fresh one has not been E2B's before.
 * Kept; NULL is a failure. */
json_t *source_find(struct parley *self, const char *template_id, struct cloche_error *err);
/* The name of the snapshot that an id stands for. Kept; NULL if it cannot be one. */
const char *snapshot_name_of(struct parley *self, const char *id);

/* snapshots.c */
PARLEY_HANDLER(snapshot_remove);

/* templates.c */

extern const struct dialect_route template_routes[], template_build_routes[];
/* [TEAM/]NAME as {template}; with tag_key also NAME:TAG. Kept; NULL is a failure. */
json_t *template_read_name(struct parley *self, const char *given, const char *tag_key,
                           struct cloche_error *err);
/* The one in the path. Kept; NULL is a failure. */
json_t *template_fetch(struct parley *self, struct cloche_error *err);
/* Its build with that tag or id, borrowed; or NULL. */
json_t *template_tagged(const json_t *template, const char *tag);
/* A build's state, as E2B spells it. */
const char *template_view_status(const json_t *build);
json_t *template_view_names(const struct parley *self, const char *name);

/* template_builds.c: whether it is that of an upload, whose URL has its own credential. */
bool upload_has_path(const char *path);

/* network.c */

/* Fills in spec and facts from the body of a create. */
MUST_CHECK int network_read(struct parley *self, json_t *spec, json_t *facts,
                            struct cloche_error *err);
/* Adds to what getInfo gives. */
MUST_CHECK int network_describe(const json_t *sandbox, json_t *details);
PARLEY_HANDLER(network_update);

/* ports.c */

MUST_CHECK int ingress_read(const struct parley *self, json_t *spec, struct cloche_error *err);
MUST_CHECK int ingress_describe(const json_t *sandbox, json_t *network);
MUST_CHECK int port_enter(struct visit *visit, const struct port_name *name, bool own_origin,
                          struct cloche_error *err);

/* signatures.c */

/* Admits whoever has a signed URL. */
MUST_CHECK int signature_admit(struct parley *self, struct cloche_error *err);
void signers_forget(struct e2b_memory *memory);

/* rpc.c: Connect's encoding. */

#define RPC_STREAM_TYPE "application/connect+json"
/* Takes over message. */
void rpc_write(struct buffer *out, json_t *message);
/* error may be NULL. */
void rpc_write_end(struct buffer *out, const struct cloche_error *error);
/* Takes a whole message off the front of in. Returns 1, or 0 if there is none yet. */
MUST_CHECK int rpc_take(const struct visit *visit, struct span *in, json_t **out,
                        struct cloche_error *err);
/* For a method that streams: reads its one message into the body, and its headers. */
MUST_CHECK int rpc_begin_stream(struct parley *self, struct cloche_error *err);
/* How a stream ends whose sandbox has: without an end, once /health will say so too. */
MUST_CHECK int rpc_cut(struct parley *self);
/* A wording's failure. */
int rpc_end_in_failure(struct parley *self, const struct cloche_error *error, struct buffer *out);

/* actors.c: the account that a request acts as. */

struct actor {
    const char *name; /* NULL for the sandbox's own */
    const json_t *account;
};

/* From the query, or else from Authorization. */
MUST_CHECK int actor_read(struct parley *self, struct actor *out, struct cloche_error *err);
/* Makes path absolute and normal. Kept; NULL is a failure. */
const char *actor_resolve(struct parley *self, struct actor *actor, const char *path,
                          struct cloche_error *err);
/* The arguments of a file operation, which root does; more is taken over. If the actor is given,
 * what is made is theirs. */
json_t *file_arguments(const struct parley *self, const struct actor *actor, const char *path,
                       json_t *more);

/* selection.c */

/* The command that a message's "process" selects. Kept; NULL is a failure. */
json_t *process_find(struct parley *self, const json_t *message, bool or_just_ended,
                     struct cloche_error *err);
json_t *process_arguments(const struct parley *self, const json_t *command, json_t *more);
PARLEY_HANDLER(process_list);

/* input.c */
PARLEY_HANDLER(process_send_input);
PARLEY_HANDLER(process_stream_input);
PARLEY_HANDLER(process_close_stdin);

/* entries.c */

#define METADATA_PREFIX "user.e2b."
json_t *entry_describe_as(const json_t *entry, const char *path);
/* A new one; NULL is a failure. */
json_t *entry_fetch(struct parley *self, const char *path, struct cloche_error *err);

/* filesystem.c: resolves that member of the body, and reads the actor. Kept; NULL is a failure. */
const char *message_path(struct parley *self, const char *key, struct actor *actor,
                         struct cloche_error *err);

/* watches.c */
PARLEY_HANDLER(watch_stream);
PARLEY_HANDLER(watcher_create);
PARLEY_HANDLER(watcher_poll);
PARLEY_HANDLER(watcher_remove);
