/* Shared by the parts of the agent. */
#pragma once

#include "agent/agent.h"
#include "agent/model.h"
#include "ops/ops.h"

/* One turn, on a thread of its own. */
struct run {
    const struct model *model;
    struct assignment *work;
    struct call call;             /* with the session's rights */
    _Atomic(const char *) halted; /* why it must end, once call.cancel_fd is readable */
    json_t *hidden;               /* see conceal.c */
    json_t *messages;
    json_t *tools;
    json_t *skills; /* those that are offered */
    struct buffer instructions;
    bool drafts;  /* it writes a skill, apart from the thread's messages */
    bool drafted; /* and has done */
    bool vision;
    int64_t room_tokens; /* for the messages */
    int64_t steps, input_tokens, output_tokens;
};

/* run.c: takes over assignment and hidden. */
MUST_CHECK int run_start(const struct model *model, struct assignment *assignment, json_t *hidden,
                         struct cloche_error *err);

/* consult.c: asks until the model answers, or never will. */
MUST_CHECK int run_consult(struct run *self, struct reply *reply, struct cloche_error *err);

/* tools.c */

/* Those that this turn has, as a prompt takes them. */
json_t *tools_offer(const struct run *run);
/* Fills in result, a tool's message. Fails only if the turn cannot go on. */
MUST_CHECK int tool_perform(struct run *run, const json_t *call, json_t *result,
                            struct cloche_error *err);

/* steps.c: each takes over args. */

/* An operation on the turn's session. */
MUST_CHECK int step_call(struct run *run, const char *operation, json_t *args, json_t **out,
                         struct cloche_error *err);
/* Sets a member of result to what has come from the computer, marked as data. Takes over data. */
MUST_CHECK int step_report(const struct run *run, json_t *result, const char *key, json_t *data,
                           struct cloche_error *err);
MUST_CHECK int step_observe(struct run *run, json_t *args, json_t *result,
                            struct cloche_error *err);
MUST_CHECK int step_ask(struct run *run, const char *question, json_t *result,
                        struct cloche_error *err);
/* Returns once no person has control, and none is asked for. Appends their note, if there is one,
 * to said, which may be NULL. */
MUST_CHECK int step_await_person(struct run *run, const char *reason, struct buffer *said,
                                 struct cloche_error *err);
/* Returns once the computer is not paused. */
MUST_CHECK int step_await_computer(struct run *run, struct cloche_error *err);

/* skills.c */

/* Adds the active skills to the instructions. */
MUST_CHECK int skills_offer(struct run *run, struct cloche_error *err);
/* Appends what the model needs to write this turn's skill. It may wait for a person. */
MUST_CHECK int skill_brief(struct run *run, struct buffer *out, struct cloche_error *err);
MUST_CHECK int skill_save(struct run *run, const char *content, struct cloche_error *err);

/* skill_file.c: gives {name, description, content}. */
MUST_CHECK int skill_file_read(const char *content, json_t **out, struct cloche_error *err);

/* context.c */

/* A guess, on the high side. */
int64_t context_tokens(const json_t *messages);
/* Leaves only that many of the newest. */
void context_keep_images(json_t *messages, size_t count);
/* Drops old pages and pictures, and then whatever must go for it to fit, as far as anything can. */
void context_fit(json_t *messages, int64_t tokens);
/* A new array without pictures. */
json_t *context_to_store(const json_t *messages);
/* A new string with the head and the tail of text. */
json_t *text_clip(const char *text, size_t max_bytes);

/* conceal.c: hidden maps each secret's value to its name. */

/* A new string. What is not UTF-8 is replaced. */
json_t *conceal_text(const json_t *hidden, const char *text);
/* The same for an accessibility tree, in which long texts are cut. */
json_t *conceal_tree(const json_t *hidden, const char *tree);
/* A copy, with every string in it concealed. */
json_t *conceal_json(const json_t *hidden, const json_t *value);
