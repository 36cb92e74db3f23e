/* Between fork and exec of a command. Init has one thread, so the C library may be used.
 * Nothing in the sandbox is trusted: init's descriptors go before any of its paths is followed. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/rlimits.h"
#include "base/sys.h"
#include "base/text.h"
#include "init/init.h"

enum { REPORT_FD = 3, TTY_GROUP = 5 };

_Static_assert((int)GUEST_RLIMIT_COUNT == (int)RLIMIT_NAME_COUNT, "one place for each limit");

static bool is_set(char *const *env, const char *prefix)
{
    for (; *env; env++)
        if (text_after(*env, prefix))
            return true;
    return false;
}

static char **add_account_variables(char *const *env, const struct account *account)
{
    const char *const defaults[][2] = { { "HOME=", account->home },
                                        { "USER=", account->name },
                                        { "LOGNAME=", account->name } };
    size_t count = 0;
    while (env[count])
        count++;
    char **all = calloc(count + ARRAY_SIZE(defaults) + 1, sizeof(*all));
    if (!all)
        return NULL;
    memcpy(all, env, count * sizeof(*all));
    for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
        if (!is_set(env, defaults[i][0]) &&
            asprintf(&all[count++], "%s%s", defaults[i][0], defaults[i][1]) < 0)
            return NULL;
    return all;
}

static int apply_rlimits(const struct guest_exec *exec, struct cloche_error *err)
{
    for (size_t i = 0; i < RLIMIT_NAME_COUNT; i++) {
        struct rlimit limit = { exec->rlimits[i].soft, exec->rlimits[i].hard };
        if (!exec->rlimits[i].set || setrlimit(rlimit_resources[i], &limit) == 0)
            continue;
        struct rlimit held = { 0 };
        getrlimit(rlimit_resources[i], &held);
        return error_invalid(err, "ulimits",
                             "cannot raise the %s ulimit to %lld: the hard limit that Cloche was "
                             "started with is %llu; ask for less, or raise that first",
                             rlimit_names[i], (long long)limit.rlim_max,
                             (unsigned long long)held.rlim_max);
    }
    return 0;
}

static int take_terminal(const struct account *account, struct cloche_error *err)
{
    if (fchown(STDIN_FILENO, account->uid, TTY_GROUP) < 0)
        BEST_EFFORT(fchown(STDIN_FILENO, account->uid, account->gid));
    return ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0 ? error_errno(err, "take the terminal") : 0;
}

static enum guest_failure become(const struct guest_setup *setup, const struct guest_exec *exec,
                                 struct cloche_error *err)
{
    struct account account;
    if (confine_find_user(setup, exec->user, &account, err) < 0)
        return FAILURE_OTHER;
    confine_welcome(setup, &account);
    char **env = add_account_variables(exec->env, &account);
    if (!env || setsid() < 0) {
        error_errno(err, "prepare the command");
        return FAILURE_OTHER;
    }
    if ((exec->terminal && take_terminal(&account, err) < 0) ||
        confine_become(setup, &account, err) < 0)
        return FAILURE_OTHER;
    if (chdir(exec->cwd) < 0) {
        error_errno(err, "bad working directory '%s'", exec->cwd);
        error_advise(err, "make or mount it, or choose another");
        return FAILURE_BAD_CWD;
    }
    if (apply_rlimits(exec, err) < 0)
        return FAILURE_OTHER;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return program_execute(exec->argv, env, err);
}

void command_become(void *argument)
{
    const struct command_plan *plan = argument;
    if (fd_arrange(plan->fds, ARRAY_SIZE(plan->fds)) < 0 ||
        fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC) < 0)
        _exit(125);
    struct guest_report report = { .type = GUEST_FAILED };
    report.failure = become(plan->setup, plan->exec, &report.error);
    BEST_EFFORT(write_all(REPORT_FD, &report, sizeof(report)));
    _exit(125);
}
