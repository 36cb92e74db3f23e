/* What every door of the server shares: who is calling, and how it is answered and noted. */
#pragma once

#include "manager/fleet.h"
#include "manager/serving.h"
#include "ops/ops.h"
#include "server/http/http.h"

struct visit;

struct server {
    struct manager *manager;
    struct service service;
    struct http_server *http;
    const char *public_url; /* or NULL */
    int64_t max_body_bytes;
    int64_t max_upload_bytes;
    bool quiet;
    json_t *openapi;
    struct parking *parking;
    struct mcp_calls *mcp_calls;
    struct e2b_memory *e2b;
    /* In a fleet; else NULL. */
    struct node *node;
    void (*forward)(struct visit *visit, const struct buffer *body);
    pthread_mutex_t mutex; /* for the two below, and the log */
    json_t *tallies;
    uint64_t dropped_lines;
};

/* One exchange, as the doors see it. */
struct visit {
    struct server *server;
    struct exchange *exchange;
    const char *label; /* for the log and the metrics: an operation's name, or a door's */
    char origin[320];
    char caller[32];
    struct principal principal;
    struct call call;
    struct detour detour;
    int64_t checked_ms;        /* when its key was last known to be good */
    struct cloche_error error; /* its code is 0 unless it was refused */
    /* How its door words a refusal. */
    void (*refuse)(struct visit *visit, const struct cloche_error *error);
    struct buffer body;
    void (*on_body)(struct visit *visit);
    struct download *download;
    void *work; /* its door's */
    void (*release)(void *work);
};

static inline struct visit *visit_of(const struct exchange *exchange)
{
    return exchange->state;
}

/* visit.c */

/* NULL if there is no memory. */
struct visit *visit_begin(struct exchange *exchange);
void visit_finish(struct exchange *exchange);
/* Undoes what its door has made of it so far, but for who is calling. */
void visit_start_over(struct visit *visit);
/* What follows "Bearer" in its Authorization, or NULL. */
const char *visit_bearer(const struct visit *visit);
/* credential may be NULL. */
MUST_CHECK int visit_authenticate(struct visit *visit, const char *credential,
                                  struct cloche_error *err);
/* For a door that has filled in the principal by other means. */
void visit_admit(struct visit *visit);
/* For a long one: fails once its key is revoked, or its token has expired. */
MUST_CHECK int visit_recheck(struct visit *visit, struct cloche_error *err);
/* When a long one should next look up from its wait. */
int64_t visit_next_beat(const struct visit *visit);
/* Has its call end when the client leaves. See http_cancel_fd(). */
MUST_CHECK int visit_watch_client(struct visit *visit, bool resumable, struct cloche_error *err);
/* Zeroed memory that release, unless it is NULL, is given at the end. */
void *visit_new_work(struct visit *visit, size_t size, void (*release)(void *work));
/* Fails if a body that streams is past its limit at this many bytes. */
MUST_CHECK int visit_check_upload(const struct visit *visit, int64_t bytes,
                                  struct cloche_error *err);
/* key may be NULL. */
MUST_CHECK int idempotency_key_check(const char *key, struct cloche_error *err);
/* Reads the whole body into body, and goes on with then. */
void visit_collect(struct visit *visit, void (*then)(struct visit *visit));
/* Whether a page of another origin has had a browser send it. */
bool visit_is_foreign(const struct visit *visit);

/* answers.c */

void visit_answer(struct visit *visit, unsigned status, const json_t *value);
/* Adds the headers that keep a reply from being cached, or taken for a page. */
void visit_guard_reply(struct visit *visit);
/* The first refusal stands. */
void visit_refuse(struct visit *visit, const struct cloche_error *error);
MUST_CHECK int visit_refuse_method(struct visit *visit, const char *allowed,
                                   struct cloche_error *err);
/* Returns whether it was a browser's question about another origin, which has been answered. */
bool visit_answer_preflight(struct visit *visit);
void refuse_as_problem(struct visit *visit, const struct cloche_error *error);
unsigned error_status(const struct cloche_error *error);
/* As in RFC 9457. */
json_t *problem_describe(const struct visit *visit, const struct cloche_error *error);

/* download.c */

/* args are those of file.read. */
MUST_CHECK int visit_download(struct visit *visit, const char *operation, json_t *args,
                              struct cloche_error *err);
/* The same with a Content-Length, for a file whose size is known. */
MUST_CHECK int visit_download_whole(struct visit *visit, json_t *args, int64_t size,
                                    struct cloche_error *err);
void download_free(struct download *self);

/* paths.c */

/* Whether path fits pattern, in which {NAME} stands for one part. Unless parts is NULL, it is given
 * those, without their escapes; -EINVAL if one is broken. */
MUST_CHECK int path_match(const char *pattern, const char *path, json_t *parts);

/* log.c: a line of JSON on stderr. Takes over fields, which may be NULL. */
void server_log(struct server *server, const char *level, const char *message, json_t *fields);
void visit_log(const struct visit *visit);

/* metrics.c */
void visit_count(const struct visit *visit);
MUST_CHECK int metrics_answer(struct visit *visit, struct cloche_error *err);
