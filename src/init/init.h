/* The parts of init. PID 1 only forks and reaps; a worker process carries out each operation. */
#pragma once

#include <sys/types.h>

#include "base/accounts.h"
#include "wire/guest.h"
#include "wire/rights.h"

/* command.c: runs one command and stays until its last descendant has gone. */
_Noreturn void command_serve(const struct guest_setup *setup, const int fds[MAX_PASSED_FDS]);

struct command_plan {
    const struct guest_setup *setup;
    const struct guest_exec *exec;
    int fds[4]; /* stdin, stdout, stderr, and where to write a struct guest_report on failure */
};

/* command_child.c: becomes the command of a struct command_plan. */
_Noreturn void command_become(void *argument);

struct files_plan {
    const struct guest_setup *setup;
    int stream_fd;
};

/* files.c: carries out the one file request on the stream of a struct files_plan. */
_Noreturn void files_serve(void *argument);

/* program.c: executes argv as a shell would find it. Returns only to say why it could not. */
enum guest_failure program_execute(char *const *argv, char *const *env, struct cloche_error *err);

/* furnish.c: gives the sandbox's user its account, its sudo and its working directory. */
MUST_CHECK int furnish(const struct guest_setup *setup, struct cloche_error *err);

/* confine.c */

/* Runs body in a child that is under the sandbox's limits, which init and its workers are not.
 * Returns the child's pid once it has executed a program or exited. See clone_child(). */
pid_t confine_spawn(const struct guest_setup *setup, void (*body)(void *argument), void *argument);
/* The same for a child that has memory of its own; this returns at once. */
pid_t confine_fork(const struct guest_setup *setup, void (*body)(void *argument), void *argument);
/* Finds user in the sandbox's own accounts. */
MUST_CHECK int confine_find_user(const struct guest_setup *setup, const char *user,
                                 struct account *out, struct cloche_error *err);
/* Gives the account a home folder, and an entry in /etc/passwd if the image asks for that. */
void confine_welcome(const struct guest_setup *setup, const struct account *account);
/* Becomes account for good, with no more capabilities than the security profile gives it. */
MUST_CHECK int confine_become(const struct guest_setup *setup, const struct account *account,
                              struct cloche_error *err);

/* children.c */

/* Calls visit for each child of this process, dead or alive. */
MUST_CHECK int children_each(void (*visit)(pid_t child, void *context), void *context);
/* Kills the children for which spare, unless NULL, is false, and those that they leave to this
 * process in turn. Returns once all are dead, and reaps none. */
MUST_CHECK int children_kill(bool (*spare)(pid_t child, void *context), void *context);
