/* Between a session's thread, which is kept here, and the agent that works on its turns, which only
 * a server has. */
#pragma once

#include "manager/manager.h"

enum { TURN_ID_LENGTH = SANDBOX_ID_LENGTH };

/* A turn, as its agent holds it. Once lock_fd is closed, one that has not ended is interrupted. */
struct assignment {
    struct manager *manager;
    struct principal principal; /* with a session's pass that is this turn's alone */
    char thread[TURN_ID_LENGTH + 1];
    json_t *place;    /* {computer, session} */
    json_t *turn;     /* as it began */
    json_t *secrets;  /* of {name, value, origin}, or NULL */
    json_t *material; /* a string: the SKILL.md to save or refine, or the turn to learn from */
    bool blind;
    bool approves_passkeys;
    int lock_fd;
};

void assignment_free(struct assignment *self);
DEFINE_AUTO(struct assignment, assignment_free)

/* Thread-safe. */
struct resident {
    const char *model;
    /* Has conceal() hide these too, in all of that thread's turns from now on. */
    int (*entrust)(struct resident *self, const char *thread, const json_t *secrets);
    /* A new string, without the values of that thread's secrets. */
    json_t *(*conceal)(struct resident *self, const char *thread, const char *text);
    /* Checks a SKILL.md, and gives {name, description, content}. */
    int (*read_skill)(const char *content, json_t **out, struct cloche_error *err);
    /* Takes over assignment, and returns at once. */
    int (*start)(struct resident *self, struct assignment *assignment, struct cloche_error *err);
};

/* assignments.c: what the agent does to its turn. Each takes over its JSON. */

/* Journals an event. changes, unless it is NULL, has new members for the Turn. */
MUST_CHECK int assignment_record(const struct assignment *self, const char *type, json_t *details,
                                 json_t *changes, struct cloche_error *err);
/* Takes what has come for it: "steering" or "answers". Gives an array of strings. */
MUST_CHECK int assignment_collect(const struct assignment *self, const char *box, json_t **out,
                                  struct cloche_error *err);
/* Waits until collecting from that box would give something. */
MUST_CHECK int assignment_await(const struct assignment *self, const char *box, int cancel_fd,
                                struct cloche_error *err);
/* Keeps its computer from being idle, until the turn has to end or cancel_fd is readable. Returns
 * the reason, or NULL for the latter. */
const char *assignment_mind(const struct assignment *self, int cancel_fd);
/* The thread's messages, in a form that is the agent's own. Saving borrows them. */
MUST_CHECK int assignment_load_context(const struct assignment *self, json_t **out,
                                       struct cloche_error *err);
MUST_CHECK int assignment_save_context(const struct assignment *self, const json_t *messages,
                                       struct cloche_error *err);
/* Borrows skill, which is as read_skill() gives it. */
MUST_CHECK int assignment_add_draft(const struct assignment *self, const json_t *skill,
                                    struct cloche_error *err);
/* Asks for a person, and for their consent to a recording. */
MUST_CHECK int assignment_request_lesson(const struct assignment *self, const char *reason,
                                         struct cloche_error *err);
/* Ends the recording, and gives its steps, which are hostile; NULL or none without consent. */
MUST_CHECK int assignment_take_lesson(const struct assignment *self, json_t **out,
                                      struct cloche_error *err);
/* result has reason, and may have summary, message and artifacts. Returns 1, and ends nothing, if
 * the reason is "completed" and there is steering that the model has not seen. */
MUST_CHECK int assignment_end(const struct assignment *self, json_t *result,
                              struct cloche_error *err);
