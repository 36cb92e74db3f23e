/* Computers: lasting identities with a browser and shells. While one is on, its runtime is a sealed
 * sandbox, in which cloche-pilot drives the browser. Each task takes the checked arguments of the
 * operation of that name. */
#pragma once

#include "manager/tasks.h"

/* lifetime.c */
MANAGER_TASK(task_computer_create);
MANAGER_TASK(task_computer_update);
MANAGER_TASK(task_computer_start);
MANAGER_TASK(task_computer_stop);
MANAGER_TASK(task_computer_kill);
MANAGER_TASK(task_computer_checkpoint);
MANAGER_TASK(task_computer_pause);
MANAGER_TASK(task_computer_resume);
MANAGER_TASK(task_computer_release);
MANAGER_TASK(task_computer_remove);

/* records.c */
MANAGER_TASK(task_computer_get);
MANAGER_TASK(task_computer_list);
MANAGER_TASK(task_computer_token);
/* The note of one that the caller may see, by its id or its name. */
MUST_CHECK int computer_read(const struct call *call, const char *key, json_t **out,
                             struct cloche_error *err);
/* Stops those whose time is up. */
MUST_CHECK int computers_tend(struct manager *manager, struct cloche_error *err);

/* policy.c */
MANAGER_TASK(task_computer_policy_get);
MANAGER_TASK(task_computer_policy_set);
MANAGER_TASK(task_location_list);
MANAGER_TASK(task_location_set);
MANAGER_TASK(task_location_remove);

/* capabilities.c */
MANAGER_TASK(task_computer_capabilities);
/* The Debian packages that 'host' lacks for a computer, as a new array. */
json_t *computer_missing_packages(void);
extern const char *const browser_actions[];

/* diagnostics.c */
MANAGER_TASK(task_diagnostics_create);
MANAGER_TASK(task_diagnostics_list);
MANAGER_TASK(task_diagnostics_get);

/* sessions.c */
MANAGER_TASK(task_session_create);
MANAGER_TASK(task_session_list);
MANAGER_TASK(task_session_get);
MANAGER_TASK(task_session_update);
MANAGER_TASK(task_session_remove);
MANAGER_TASK(task_session_terminal);

/* browser.c: verb is the pilot's. */
MUST_CHECK int session_browse(const struct call *call, const char *verb, const json_t *args,
                              json_t **out, struct cloche_error *err);
MUST_CHECK int computer_orphans(const struct call *call, const char *verb, const json_t *args,
                                json_t **out, struct cloche_error *err);

/* passkeys.c, ceremonies.c: a ceremony's are about one session if args names it. */
MANAGER_TASK(task_passkey_list);
MANAGER_TASK(task_passkey_remove);
MANAGER_TASK(task_ceremony_list);
MANAGER_TASK(task_ceremony_approve);
MANAGER_TASK(task_ceremony_decline);
MANAGER_TASK(task_ceremony_declare);

/* transfers.c */
MANAGER_TASK(task_session_downloads);

/* shell.c */

#define ARTIFACTS_FOLDER "artifacts"
#define DOWNLOADS_FOLDER "downloads"
/* command has passed command_fields. */
MUST_CHECK int session_exec(const struct call *call, const json_t *args, const json_t *command,
                            struct stream **out, struct cloche_error *err);
/* verb is a file operation's name. */
MUST_CHECK int session_open_file(const struct call *call, const char *verb, const json_t *args,
                                 struct stream **out, struct cloche_error *err);

/* zip.c */
MUST_CHECK int artifacts_zip(const struct call *call, const json_t *args, struct stream **out,
                             struct cloche_error *err);

/* leftovers.c */

/* A computer with one of these labels lasts only while that lease does, or that lock is held. */
#define COMPUTER_LEASE_LABEL "cloche.lease"
#define COMPUTER_LOCK_LABEL "cloche.lock"
MUST_CHECK int computers_remove_abandoned(struct manager *manager, struct cloche_error *err);
/* Adds to leaks what has no owner, or with collect what it could not remove. */
MUST_CHECK int computers_audit(struct manager *manager, bool collect, json_t *leaks,
                               struct cloche_error *err);

/* control.c */
MANAGER_TASK(task_control_get);
MANAGER_TASK(task_control_request);
MANAGER_TASK(task_control_take);
MANAGER_TASK(task_control_return);

/* handoffs.c */
MANAGER_TASK(task_handoff_list);
MUST_CHECK int handoffs_follow(const struct call *call, const json_t *args, struct stream **out,
                               struct cloche_error *err);

/* turns.c, thread_events.c: each needs a server. */
MANAGER_TASK(task_agent_get);
MANAGER_TASK(task_agent_reset);
MANAGER_TASK(task_agent_events);
MANAGER_TASK(task_turn_run);
MANAGER_TASK(task_turn_list);
MANAGER_TASK(task_turn_get);
MANAGER_TASK(task_turn_steer);
MANAGER_TASK(task_turn_answer);
MANAGER_TASK(task_turn_cancel);
MUST_CHECK int agent_events_follow(const struct call *call, const json_t *args, struct stream **out,
                                   struct cloche_error *err);

/* skills.c */
MANAGER_TASK(task_agent_skills);
MANAGER_TASK(task_skill_list);
MANAGER_TASK(task_skill_drafts);
MANAGER_TASK(task_skill_get);
MANAGER_TASK(task_skill_versions);
MANAGER_TASK(task_skill_version);
MANAGER_TASK(task_skill_activate);
MANAGER_TASK(task_skill_deactivate);
MANAGER_TASK(task_skill_enable);
MANAGER_TASK(task_skill_disable);
MANAGER_TASK(task_skill_remove_version);

/* skill_runs.c: each needs a server. */
MANAGER_TASK(task_skill_author);
MANAGER_TASK(task_skill_learn);
MANAGER_TASK(task_skill_teach);
MANAGER_TASK(task_skill_refine);

/* screen.c */
MANAGER_TASK(task_desktop_token);
MANAGER_TASK(task_desktop_get);
MANAGER_TASK(task_screen_get);
MANAGER_TASK(task_screen_act);
/* Speaks RFB, both ways. */
MUST_CHECK int screen_open(const struct call *call, const json_t *args, struct stream **out,
                           struct cloche_error *err);
