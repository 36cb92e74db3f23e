/* A session's thread: its turns, their journal, and what its agent remembers. All are notes.
 *
 * The head has the latest turn and the bounds of the journal, so one write commits both. It is
 * {id, turn, first, last}, and while that turn lasts also {pass, steering, answers, cancelled}. */
#pragma once

#include "computer/internal.h"
#include "computer/resident.h"

#define TURNS_PREFIX "turn:"
#define EVENTS_PREFIX "turn-event:"
#define KIND_CONTEXT "turn-context"

struct thread {
    struct session session;
    char id[TURN_ID_LENGTH + 1];
    json_t *head;
    int lock_fd;
};

void thread_clear(struct thread *self);
#define THREAD(name) \
    AUTO(thread_clear) struct thread name = { .session.computer.turn_fd = -1, .lock_fd = -1 }

static inline json_t *latest_turn(const struct thread *self)
{
    return get_member(self->head, "turn");
}

static inline bool turn_is_live(const json_t *turn)
{
    return turn && !get_member(turn, "finished_at");
}

/* threads.c */

/* That of the session that args names, as it really is by now. */
MUST_CHECK int thread_find(struct thread *self, const struct call *call, const json_t *args,
                           struct cloche_error *err);
/* The same for a server's caller, who is refused if the server has no model. */
MUST_CHECK int thread_enter(struct thread *self, const struct call *call, const json_t *args,
                            struct cloche_error *err);
/* Reads it afresh, and holds the lock until it is cleared. What follows needs that. */
MUST_CHECK int thread_lock(struct thread *self, struct cloche_error *err);
MUST_CHECK int thread_store(const struct thread *self, bool durable, struct cloche_error *err);
/* Adds an event of the latest turn, and stores the head. Takes over details. */
MUST_CHECK int thread_record(struct thread *self, const char *type, json_t *details, bool durable,
                             struct cloche_error *err);
/* Takes over result, which is as assignment_end() has it. */
MUST_CHECK int thread_end_turn(struct thread *self, json_t *result, struct cloche_error *err);

struct phrase thread_label(const char *thread, const char *prefix);

/* turns.c */

/* As it is stored. */
MUST_CHECK int turn_find(const struct thread *self, const char *id, json_t **out,
                         struct cloche_error *err);
/* As callers see it. */
json_t *turn_describe(const json_t *turn);

struct turn_order {
    const char *kind; /* goal, or author, learn, teach or refine */
    const char *goal;
    const char *skill;    /* the name that its draft must have, or NULL */
    const char *material; /* see struct assignment */
};

/* For a thread that has been entered. args may have secrets and budgets. Gives the Turn. */
MUST_CHECK int turn_start(struct thread *self, const struct call *call, const json_t *args,
                          const struct turn_order *order, json_t **out, struct cloche_error *err);

/* skills.c */

/* Gives a SkillVersion. With no version, the active one, or else the newest. */
MUST_CHECK int skill_read(const struct computer *computer, const char *name, const char *version,
                          json_t **out, struct cloche_error *err);
/* With the lock. skill is {name, description, content}. Gives {skill, version}. */
MUST_CHECK int skill_add_draft(const struct computer *computer, const json_t *skill,
                               const json_t *turn, json_t **out, struct cloche_error *err);
