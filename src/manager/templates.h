/* Templates. Each is a note in the store, which holds its builds and its tags:
 *
 *     a template  {name, owner, created_at, updated_at, build_count, tags, builds}
 *     a build     what the type Build has, and under "own" what is never shown:
 *                 keeps     the steps and the archives that it has used
 *                 settings  {sudo, main, ready, ready_timeout_ms}, for its sandboxes
 *                 node, parcel   in a fleet: where it is built, and how it travels
 *                 env, workdir   as its steps left them, for a template that starts from it
 *
 * The disk after each step, and each build's result, is an entry on the shelf HOME_STEPS. Logs and
 * archives are files in HOME_BUILDS. Whoever runs a build holds its lock, so one that is building
 * while its lock is free was cut short. */
#pragma once

#include "manager/storage.h"

#define TEMPLATE_PREFIX "template:"
#define DEFAULT_TAG "default"
#define LOG_SUFFIX ".log"
enum { BUILD_ID_LENGTH = 36, MAX_TAGS = 100, DEFAULT_READY_MS = 5 * 60 * 1000 };
/* How long a reserved build waits to be started, and an archive to be used. */
enum { RESERVATION_MS = 2 * 60 * 60 * 1000 };

/* templates.c */

/* A template that nobody else can change meanwhile. */
struct held_template {
    struct manager *manager;
    int lock_fd;
    json_t *json;
};

#define NO_TEMPLATE ((struct held_template){ .lock_fd = -1 })
void template_release(struct held_template *held);
#define auto_template AUTO(template_release)

/* Returns a descriptor of HOME_BUILDS that holds the lock of all templates. */
MUST_CHECK int templates_lock(const struct manager *manager, struct cloche_error *err);
MUST_CHECK int templates_read(struct manager *manager, json_t **out, struct cloche_error *err);
MUST_CHECK int template_hold(const struct call *call, const char *name, bool or_new,
                             struct held_template *out, struct cloche_error *err);
MUST_CHECK int template_save(const struct held_template *held, struct cloche_error *err);
/* The ready build that NAME, NAME:TAG or NAME:BUILD stands for. It takes no lock. */
MUST_CHECK int template_find_build(const struct call *call, const char *reference, json_t **out,
                                   struct cloche_error *err);
/* Moves each of tags to build. */
MUST_CHECK int template_set_tags(json_t *template, const json_t *build, const json_t *tags,
                                 struct cloche_error *err);

/* builds.c */

/* Borrowed; NULL if there is none. */
json_t *build_in(const json_t *template, const char *id);
bool build_has_ended(const json_t *build);
bool build_is_tagged(const json_t *template, const json_t *build);
/* Ends, as failed, those that nobody is at work on. Needs the lock. */
void builds_reconcile(struct manager *manager, json_t *template);
json_t *build_describe(const json_t *build);

/* A build, for the one who runs it. */
struct running_build {
    const struct call *call;
    json_t *json; /* as it was when it began */
    int lock_fd;
    int log_fd;
    size_t logged_bytes;
};

#define NO_BUILD ((struct running_build){ .lock_fd = -1, .log_fd = -1 })
/* args are those of template.build. */
MUST_CHECK int build_begin(const struct call *call, const json_t *args, struct running_build *out,
                           struct cloche_error *err);
/* Keeps a step or an archive from being collected. With NULL, only fails if the build has gone. */
MUST_CHECK int build_keep(const struct running_build *build, const char *name,
                          struct cloche_error *err);
/* outcome has a failure's message, or else the members of a build that is ready. */
MUST_CHECK int build_end(struct running_build *build, json_t *outcome, json_t **out,
                         struct cloche_error *err);
void build_close(struct running_build *build);

/* build_logs.c */

MUST_CHECK int build_log_open(int builds_fd, const char *id);
/* Adds one line. Past the log's limit, only errors are added. */
void build_log(struct running_build *build, const char *level, const char *step, const void *data,
               size_t size);
MUST_CHECK int build_log_read(const struct manager *manager, const char *id, int64_t offset,
                              int64_t limit, json_t **out, struct cloche_error *err);

/* build_archives.c */

/* Its file in HOME_BUILDS. */
struct qualified build_archive_name(const char *realm, const char *hash);
MUST_CHECK int build_archive_open(const struct call *call, const char *hash,
                                  struct cloche_error *err);
MUST_CHECK int build_archive_receive(const struct call *call, const char *hash, struct stream **out,
                                     struct cloche_error *err);

/* template_collect.c: drops the steps, logs and archives that no template needs. Their layers are
 * left to storage_collect(). */
MUST_CHECK int templates_prune(struct manager *manager, struct cloche_error *err);
/* Both, for a caller who has done what was asked whether or not this works. Returns the bytes. */
int64_t templates_collect(const struct call *call);

/* template_start.c */

/* A build that is ready, as entry_stack() takes one. */
json_t *build_as_entry(const struct call *call, const json_t *build);
/* In a fleet, sends a build's result to the registry, and notes that in its outcome. */
MUST_CHECK int build_share(const struct work *work, const json_t *image, json_t *outcome,
                           struct cloche_error *err);
/* The stack of a template, with the build as its member "template". */
MUST_CHECK int template_resolve(const struct work *work, const char *reference, json_t **out,
                                struct cloche_error *err);
/* Gives a new spec what it leaves out and the build has. Returns 1 if the main process is the
 * template's, or it has none. */
MUST_CHECK int template_apply(const json_t *build, json_t *spec);
/* Runs the ready command of settings, if there is one, until it passes. */
MUST_CHECK int template_await_ready(const struct call *call, struct record *record,
                                    const json_t *settings, struct cloche_error *err);
