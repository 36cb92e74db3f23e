/* What cloche-image and cloche-disk share: taking a job from the manager, which they trust. */
#pragma once

#include "image/image.h"
#include "layers/copy.h"
#include "rpc/job.h"

struct job {
    struct channel channel;
    const json_t *args;
    struct pool pool;
    const char *home;
    struct lease lease; /* its fd may be closed */
    bool by_root;
    bool single_id;
    char host_layer[PATH_MAX];
};

struct job_verb {
    const char *name;
    int (*run)(struct job *job, json_t **out, struct cloche_error *err);
};

#define JOB(name) int name(struct job *job, json_t **out, struct cloche_error *err)

/* verbs ends with an empty one. Returns the exit status. */
int job_main(const struct job_verb *verbs);

/* Takes over item. */
void job_report(struct job *job, json_t *item);
const char *job_text(struct job *job, const char *key);

/* Sets host_layer. */
MUST_CHECK int job_use_host(struct job *job, struct cloche_error *err);
/* Must come before any layer is read or written. stack, unless NULL, is what will be viewed. */
MUST_CHECK int job_gain_rights(struct job *job, const json_t *stack, struct cloche_error *err);

/* Adds part of a stack to view, base and all. *top_layers becomes how many of view's layers lie
 * above the stack's layer number first_below. */
MUST_CHECK int job_view(struct job *job, const json_t *stack, const char *part, size_t first_below,
                        struct view *view, size_t *top_layers, struct cloche_error *err);
/* How a stack's files in part are to be owned. */
struct owners job_owners(const struct job *job, const json_t *stack, const char *part);

/* Gives the folder called draft in the lease its facts, and makes it the layer key. facts is taken
 * over. With durable it is whole after a power cut, if it is there at all. */
MUST_CHECK int job_publish_layer(struct job *job, const char *draft, const char *key, json_t *facts,
                                 bool durable, struct cloche_error *err);
/* Stores a stack, and gives {id, size_bytes, layers}. */
MUST_CHECK int job_publish_stack(struct job *job, const char *id, json_t *stack,
                                 const struct buffer *config, json_t **out,
                                 struct cloche_error *err);
