/* Shared by the parts of a computer. All that it is between runtimes is notes in the store, the
 * file of its sign-ins, and a volume with its sessions' folders.
 *
 * It has two locks. The turn is held for the whole of a start, a save or a stop, so a state such as
 * "saving" with a free turn has lost whoever was at work. The other is held only to edit a note. */
#pragma once

#include "base/text.h"
#include "computer/computer.h"
#include "manager/bell.h"
#include "manager/serving.h"
#include "model/units.h"

#define SESSIONS_ROOT "/computer/sessions"
#define SHELLS_ROOT "/computer/shells"
enum { COMPUTER_ID_LENGTH = SANDBOX_ID_LENGTH };

struct computer {
    struct call call; /* the caller's, for the computer's owner */
    char id[COMPUTER_ID_LENGTH + 1];
    char owner[MAX_OWNER_BYTES + 1];
    json_t *note;
    struct record sandbox; /* its runtime's, if its fields are set */
    int turn_fd;
    int64_t browser_epoch; /* as the pilot last said */
    bool passive;          /* asking the pilot does not put off its idle timeout */
};

void computer_clear(struct computer *self);
#define COMPUTER(name) AUTO(computer_clear) struct computer name = { .turn_fd = -1 }

static inline bool computer_is(const struct computer *self, const char *states)
{
    return text_has_word(states, " ", get_text(self->note, "state"));
}

static inline json_t *runtime_of(const struct computer *self)
{
    return get_member(self->note, "runtime");
}

/* A name for a note's kind, a volume or a folder. */
struct phrase computer_label(const struct computer *self, const char *prefix);
#define OWN_VOLUME_PREFIX "computer-"

/* records.c */

/* Takes over note. */
void computer_adopt(struct computer *self, const struct call *call, json_t *note);
/* The one that args names, if the caller may see it; as it really is by now. */
MUST_CHECK int computer_find(struct computer *self, const struct call *call, const json_t *args,
                             struct cloche_error *err);
/* The same, and refuses one that is not running. */
MUST_CHECK int computer_find_running(struct computer *self, const struct call *call,
                                     const json_t *args, struct cloche_error *err);
MUST_CHECK int computer_refuse(const struct computer *self, struct cloche_error *err);
/* Waits for its turn, and reads it afresh. */
MUST_CHECK int computer_take_turn(struct computer *self, struct cloche_error *err);
/* Returns the lock for editing any of its notes. */
MUST_CHECK int computer_lock(const struct computer *self, struct cloche_error *err);
/* Stores changes, which it takes over, under a new version. It needs the turn. */
MUST_CHECK int computer_change(struct computer *self, json_t *changes, struct cloche_error *err);
MUST_CHECK int computer_describe(struct computer *self, json_t **out, struct cloche_error *err);
/* Refuses unless the caller has named that version, or with required unset has named none. */
MUST_CHECK int version_check(const struct call *call, const json_t *args, int64_t version,
                             bool required, const char *what, struct cloche_error *err);
/* Deletes all its notes of one kind. */
MUST_CHECK int computer_forget(const struct computer *self, const char *prefix, const char *key,
                               struct cloche_error *err);

/* runtime.c: each needs the turn. */

MUST_CHECK int runtime_start(struct computer *self, struct cloche_error *err);
/* Saves, and then releases. */
MUST_CHECK int runtime_stop(struct computer *self, const char *reason, struct cloche_error *err);
/* message may be NULL. */
MUST_CHECK int runtime_release(struct computer *self, const char *reason, const char *message,
                               struct cloche_error *err);
MUST_CHECK int runtime_fail_to_save(struct computer *self, const char *message, bool retryable,
                                    struct cloche_error *err);
MUST_CHECK int runtime_tell_failure(const char *message, bool retryable, struct cloche_error *err);
/* Pauses or resumes its sandbox. */
MUST_CHECK int runtime_freeze(struct computer *self, bool frozen, struct cloche_error *err);

/* sign_ins.c */

/* NULL in *out if it has none. */
MUST_CHECK int sign_ins_read(const struct computer *self, json_t **out, struct cloche_error *err);
/* From its running browser. It needs the turn. */
MUST_CHECK int sign_ins_save(struct computer *self, struct cloche_error *err);
/* One of their files: "" has the cookies and local storage. Reading gives NULL, and errno. */
#define PASSKEYS_PART ".passkeys"
json_t *sign_ins_read_part(const struct computer *self, const char *part);
MUST_CHECK int sign_ins_write_part(const struct computer *self, const char *part,
                                   const json_t *sign_ins);
MUST_CHECK int sign_ins_erase(const struct computer *self, struct cloche_error *err);

/* inside.c: calls into the runtime. Each takes over its JSON, and what comes back is hostile. */

MUST_CHECK int inside_open(struct computer *self, const char *verb, json_t *args,
                           struct stream **out, struct cloche_error *err);
/* A file operation that takes no input. out may be NULL. */
MUST_CHECK int inside_file(struct computer *self, const char *verb, json_t *args, json_t **out,
                           struct cloche_error *err);
MUST_CHECK int inside_write(struct computer *self, json_t *args, const void *data, size_t size,
                            struct cloche_error *err);
MUST_CHECK int inside_copy(struct computer *self, json_t *from, json_t *to,
                           struct cloche_error *err);
/* Fails with what it says on stderr, unless it exits with 0. */
MUST_CHECK int inside_run(struct computer *self, json_t *command, struct cloche_error *err);

/* pilot.c */

/* Takes over request. out may be NULL. */
MUST_CHECK int pilot_ask(struct computer *self, json_t *request, json_t **out,
                         struct cloche_error *err);
/* The same for one after whose answer the connection goes on; rest has what came with that. */
MUST_CHECK int pilot_open(struct computer *self, json_t *request, struct stream **out,
                          struct buffer *rest, struct cloche_error *err);

/* policy.c */

MUST_CHECK int policy_of(const struct call *call, json_t **out, struct cloche_error *err);
/* Checks the idle_ms and max_age_ms that args has. */
MUST_CHECK int policy_admit(const json_t *policy, const json_t *args, struct cloche_error *err);
MUST_CHECK int location_find(struct manager *manager, const char *name, json_t **out,
                             struct cloche_error *err);

/* sessions.c */

#define SESSION_PREFIX "session:"
#define LAST_USER_PREFIX "last-user:"

struct session {
    struct computer computer;
    json_t *note;
    const char *name; /* borrowed from the arguments */
    struct phrase user;
    struct phrase folder;
};

void session_clear(struct session *self);
#define SESSION(name) AUTO(session_clear) struct session name = { .computer.turn_fd = -1 }

MUST_CHECK int session_find(struct session *self, const struct call *call, const json_t *args,
                            struct cloche_error *err);
enum session_need { NEEDS_SHELL, NEEDS_BROWSER };
/* The same for using it: its computer runs, and it has its folders there. */
MUST_CHECK int session_enter(struct session *self, const struct call *call, const json_t *args,
                             enum session_need need, struct cloche_error *err);
/* Returns the lock, with its note read afresh. */
MUST_CHECK int session_lock(struct session *self, struct cloche_error *err);
MUST_CHECK int session_store(const struct session *self, bool durable, struct cloche_error *err);
/* What its shell keeps for as long as the runtime lasts, and then rest. */
struct phrase shell_folder(const struct session *self, const char *rest);
/* Asks the pilot about this session, and notes a restart of the browser. */
MUST_CHECK int session_ask(struct session *self, const char *verb, json_t *request, json_t **out,
                           struct cloche_error *err);

/* transfers.c */

/* Brings finished downloads into its folder. out, the list of them all, may be NULL. */
MUST_CHECK int downloads_deliver(struct session *self, json_t **out, struct cloche_error *err);
/* Copies files of its folder to where the browser can read them. Gives their paths there. */
MUST_CHECK int attachments_stage(struct session *self, const json_t *paths, json_t **out,
                                 struct cloche_error *err);
MUST_CHECK int attachments_remove(struct session *self, struct cloche_error *err);

/* shell.c: the arguments of a file operation on a path in its folder; more is taken over. */
json_t *session_file_arguments(const struct session *self, json_t *more);
MUST_CHECK int session_check_path(const json_t *path, struct cloche_error *err);
/* Takes the session's folder out of the message, and returns the code. */
int session_veil_error(struct cloche_error *err);

/* screen.c: gives {token, url, control, expires_at}. It needs a server. */
MUST_CHECK int desktop_mint(const struct session *self, bool may_control, json_t **out,
                            struct cloche_error *err);

/* control.c */

/* Who the caller is, as a person. */
struct phrase person_of(const struct call *call);
/* The person who has control, or NULL. */
const char *control_holder(const struct session *self);
/* Refuses while there is one. */
MUST_CHECK int control_check_agent(const struct session *self, struct cloche_error *err);
json_t *control_describe(const json_t *session);
/* Gives every session back to its agent, since the runtime has ended. */
MUST_CHECK int controls_reset(const struct computer *self, struct cloche_error *err);
/* With the lock: drops a request for a person, unless one has come. */
MUST_CHECK int control_withdraw(struct session *self, const char *why, struct cloche_error *err);

/* threads.c: with the lock, deletes that of one session, or with NULL of all. */
MUST_CHECK int threads_forget(const struct computer *self, const char *session,
                              struct cloche_error *err);

/* skills.c: with the lock. */
MUST_CHECK int skills_forget(const struct computer *self, struct cloche_error *err);

/* handoffs.c */

#define HANDOFF_PREFIX "handoff:"
/* With the lock. by and reason may be NULL. */
MUST_CHECK int handoff_record(const struct computer *self, const char *session, const char *event,
                              const char *by, const char *reason, struct cloche_error *err);

#define DIAGNOSTICS_PREFIX "diagnostics:"
