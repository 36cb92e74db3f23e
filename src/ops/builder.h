/* Running a template's build. Each step has a sandbox of its own, made from the step before. */
#pragma once

#include "manager/templates.h"
#include "ops/handlers.h"

struct builder {
    struct call call;
    struct principal principal; /* a copy, since it may outlive the request */
    json_t *args;
    struct running_build build;
    struct work work; /* keeps every stack that it has had */
    struct record sandbox;
    char step[24]; /* base, its number from 1, or finalize */
    bool forced;   /* from here on, the cache is not read */
    json_t *image; /* the disk so far */
    /* What the steps so far have set: {user, workdir, env, sudo}. No workdir means the home. */
    json_t *context;
    json_t *failure; /* the members of the build if it fails */
};

/* builder.c */

/* Opens an operation on the step's sandbox. Takes over args. */
MUST_CHECK int builder_open(struct builder *self, const char *operation, json_t *args,
                            struct stream **out, struct cloche_error *err);
/* Logs a command's output until it ends or the deadline passes, and fails if the command does. */
MUST_CHECK int builder_follow(struct builder *self, struct stream *stream, int64_t deadline,
                              struct cloche_error *err);

/* build_steps.c */

/* The account of user, or with NULL of the context's, in the step's sandbox. */
MUST_CHECK int step_find_account(struct builder *self, const char *user, json_t **out,
                                 struct cloche_error *err);
/* A command that runs script as the context and user, unless that is NULL, have it. */
MUST_CHECK int step_make_command(struct builder *self, const char *script, const char *user,
                                 json_t **out, struct cloche_error *err);

/* Runs command, logs its output, and fails if it does. */
MUST_CHECK int step_execute(struct builder *self, json_t *command, struct cloche_error *err);

struct step_kind {
    const char *type;
    const char *needs[4]; /* the members that it must have; the first is shown in the log */
    const char *takes;    /* and those that it may */
    /* Changes the context. This is done even when the rest is cached. May be NULL. */
    int (*note)(struct builder *self, const json_t *step, struct cloche_error *err);
    /* Changes the disk, in the step's sandbox. NULL if it has no need of one. */
    int (*perform)(struct builder *self, const json_t *step, struct cloche_error *err);
};

extern const struct step_kind base_step;
/* NULL if there is none. */
const struct step_kind *step_kind_of(const json_t *step);

/* build_copy.c */
MUST_CHECK int step_copy(struct builder *self, const json_t *step, struct cloche_error *err);
