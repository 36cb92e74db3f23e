/* cloche-remote: a library's or a command line's operations, done by a server. It is the caller's
 * process in all but name, so a path here is one of the caller's disk. */
#pragma once

#include <curl/curl.h>

#include "base/fd.h"
#include "ops/ops.h"
#include "rpc/remote.h"

enum { MAX_IDLE_HANDLES = 16 };

/* A connection to the server, which is kept between trips. */
struct handle {
    CURLM *multi;
    CURL *easy;
};

/* The server, as all of the caller's calls share it. */
struct line {
    const char *url;
    const char *key;
    _Atomic bool reached;
    pthread_mutex_t mutex; /* for the rest */
    struct handle idle[MAX_IDLE_HANDLES];
    size_t idle_count;
    json_t *attached; /* by id, the sandboxes that die with the caller */
    size_t task_count;
};

/* One call, in a thread of its own. */
struct task {
    struct line *line;
    int fd;         /* to the caller */
    int archive_fd; /* the caller's stdin or stdout, or -1 */
    int cancel_fd;  /* readable once the caller has left */
    struct channel input;
    const struct operation *operation;
    json_t *args;
    bool collect;
};

/* One request, which may be sent more than once. Only the first four must be set. */
struct trip {
    struct line *line;
    const struct operation *operation;
    const json_t *args;
    int cancel_fd;
    const char *accept;
    char key[33]; /* for Idempotency-Key, or "" */
    /* Once cancelled, it goes on for this long, to learn the id of what it has started. */
    int64_t linger_ms;
    bool resuming; /* it takes up what a lost one had begun, so it waits longer for the server */

    /* A body that is not the arguments: a file, unless give is set. */
    const char *body_type;
    int body_fd;
    ssize_t (*give)(struct trip *trip, uint8_t *out, size_t size, struct cloche_error *err);
    /* Takes a successful answer, which otherwise goes to answer. */
    int (*take)(struct trip *trip, const uint8_t *data, size_t size, struct cloche_error *err);
    void (*restart)(struct trip *trip); /* before each sending, unless it is NULL */

    struct buffer answer;
    json_t *said;   /* in RESULT_HEADER */
    bool lost;      /* it failed for want of the server */
    bool sent;      /* the server may have seen it */
    bool committed; /* give or take has done what cannot be repeated */
};

/* request.c */

struct request_parts {
    struct buffer url;
    struct buffer body;
    struct curl_slist *headers;
    char method[8];
};

MUST_CHECK int request_build(const struct trip *trip, struct request_parts *out);
void request_clear(struct request_parts *parts);

/* trip.c */

/* Sends it once. */
MUST_CHECK int trip_send(struct trip *trip, struct cloche_error *err);
void trip_clear(struct trip *trip);
int line_refuse_stranger(const struct line *line, struct cloche_error *err);

/* resend.c */

/* Gives it a key, if its operation takes one. */
struct trip trip_for(struct line *line, const struct operation *operation, const json_t *args,
                     int cancel_fd);
/* Sends it, and again for as long as that is safe and could help. */
MUST_CHECK int trip_make(struct trip *trip, struct cloche_error *err);
/* The same, for an answer in JSON. out may be NULL. */
MUST_CHECK int trip_call(struct trip *trip, json_t **out, struct cloche_error *err);
/* Takes over args. */
MUST_CHECK int line_call(struct line *line, int cancel_fd, const char *operation, json_t *args,
                         json_t **out, struct cloche_error *err);

/* task.c */

/* Takes over both descriptors. */
void task_start(struct line *line, int fd, int archive_fd);
MUST_CHECK int task_send(struct task *task, uint32_t type, const void *data, size_t size,
                         struct cloche_error *err);
/* The call that the task asks for, as it is now. */
MUST_CHECK int task_call(struct task *task, json_t **out, struct cloche_error *err);

/* relay.c: passes a stream on, its last frame included unless that is left in *out. */
MUST_CHECK int relay_stream(struct task *task, json_t **out, struct cloche_error *err);

/* bookmark.c */

struct bookmark {
    const struct task *task;
    json_t *args;      /* those that go on from here; NULL if none can */
    json_t *command;   /* {sandbox, command}, once a command's stream has said so */
    struct chunk last; /* of a log's bytes, without the data */
    bool repeating;
};

MUST_CHECK int bookmark_open(struct bookmark *self, struct task *task, struct cloche_error *err);
/* Returns whether the frame is news to the caller. */
MUST_CHECK int bookmark_note(struct bookmark *self, struct frame frame, struct cloche_error *err);
/* The operation that goes on, with args; or NULL. */
const struct operation *bookmark_resume(struct bookmark *self);
void bookmark_clear(struct bookmark *self);

/* input.c */

struct pump {
    struct task *task;
    const json_t *command;
    int stop_fd;
    int alarm_fd;
    pthread_t thread;
    bool started;
    bool failed; /* this and the error may be read once it has stopped */
    struct cloche_error error;
};

/* Passes the caller's input on, from a thread. If that fails, the task is cancelled. */
MUST_CHECK int pump_start(struct pump *self, struct task *task, const json_t *command,
                          struct cloche_error *err);
/* It may be all zero. */
void pump_stop(struct pump *self);

/* upload.c: passes the caller's input on as the body. */
MUST_CHECK int upload_stream(struct task *task, json_t **out, struct cloche_error *err);
MUST_CHECK int upload_content(struct task *task, json_t **out, struct cloche_error *err);

/* attached.c */

/* Whether what the task starts is to die with the caller. */
bool attached_wanted(struct task *task);
/* Notes what result says of sandboxes, and has it say which are not detached. */
void attached_review(struct task *task, bool wanted, json_t *result);
/* Removes the sandboxes that the task has made, for a caller that will never learn of them. */
void attached_take_back(struct task *task, const json_t *result);
void attached_kill_all(struct line *line);

/* archives.c */

/* A file without a name. */
MUST_CHECK int scratch_open(struct cloche_error *err);
/* For image.import and snapshot.import. */
MUST_CHECK int archive_import(struct task *task, const char *operation, json_t *args, json_t **out,
                              struct cloche_error *err);
/* Sends an image that the spec has as a source, unless the server has it, and names that instead.
 */
MUST_CHECK int archive_replace_image(struct task *task, struct cloche_error *err);
/* Has the answer of the task's operation, with args, go to fd. */
MUST_CHECK int archive_receive(struct task *task, const json_t *args, int fd, json_t **out,
                               struct cloche_error *err);
/* For an operation whose argument key is a file to write, or "-". */
MUST_CHECK int archive_save(struct task *task, const char *key, json_t **out,
                            struct cloche_error *err);

/* tar.c: each returns a descriptor. */
MUST_CHECK int tar_of_folder(const char *path, struct cloche_error *err);
/* As docker save would write an image that has only that tree. */
MUST_CHECK int tar_of_image(const char *root, struct cloche_error *err);

/* commits.c */

MUST_CHECK int run_git(const char *folder, const char *const *args, struct cloche_error *err);
#define GIT(folder, err, ...) run_git(folder, (const char *const[]){ __VA_ARGS__, NULL }, err)
struct fd_path path_for_child(int fd);
/* Sets the result's branches. */
MUST_CHECK int commits_fetch(const char *folder, const char *branch, int bundle_fd, json_t *result,
                             struct cloche_error *err);

/* workspace.c */

/* Sends the spec's workspace, and names the upload instead. */
MUST_CHECK int workspace_send(struct task *task, struct cloche_error *err);
MUST_CHECK int workspace_diff(struct task *task, json_t **out, struct cloche_error *err);
MUST_CHECK int workspace_apply(struct task *task, json_t **out, struct cloche_error *err);
