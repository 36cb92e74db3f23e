/* From init's rights down to a command's. The sandbox's files are hostile. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/clone.h"
#include "base/fd.h"
#include "base/sys.h"
#include "init/init.h"

struct confined {
    uint32_t join_count;
    void (*body)(void *argument);
    void *argument;
};

static void join_and_run(void *argument)
{
    const struct confined *confined = argument;
    for (uint32_t i = 0; i < confined->join_count; i++)
        if (write(GUEST_FD_FIRST_JOIN + (int)i, "0", 1) < 0)
            _exit(125);
    confined->body(confined->argument);
}

static pid_t start_confined(const struct guest_setup *setup, struct child_stack *stack,
                            void (*body)(void *argument), void *argument)
{
    uint64_t flags = stack ? CLONE_VFORK : 0;
    /* At the process limit this fails, and the slower way below lets the caller in to mend it. */
    pid_t pid = setup->has_cgroup ? clone_child(flags, GUEST_FD_CGROUP, stack, body, argument) : -1;
    struct confined confined = { setup->join_count, body, argument };
    return pid >= 0 ? pid : clone_child(flags, -1, stack, join_and_run, &confined);
}

pid_t confine_spawn(const struct guest_setup *setup, void (*body)(void *argument), void *argument)
{
    auto_free struct child_stack *stack = malloc(sizeof(*stack));
    return stack ? start_confined(setup, stack, body, argument) : -1;
}

pid_t confine_fork(const struct guest_setup *setup, void (*body)(void *argument), void *argument)
{
    return start_confined(setup, NULL, body, argument);
}

int confine_find_user(const struct guest_setup *setup, const char *user, struct account *out,
                      struct cloche_error *err)
{
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    accounts_load(&accounts);
    int r = accounts_find(&accounts, user, out, err);
    if (r == 0 && setup->single_id && (out->uid != getuid() || out->gid != getgid()))
        return error_invalid(err, "user",
                             "cannot be user %u:%u: this sandbox has only its own user, %u:%u, "
                             "because you have no subordinate ids; 'cloche doctor' says how to "
                             "get them",
                             out->uid, out->gid, getuid(), getgid());
    return r;
}

static void append_line(const char *path, const char *line)
{
    auto_close int fd = open(path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        BEST_EFFORT(write_all(fd, line, strlen(line)));
}

static void list_account(const struct account *account)
{
    char line[512];
    snprintf(line, sizeof(line), "%s:*:%u:%u::%s:/bin/bash\n", account->name, account->uid,
             account->gid, account->home);
    append_line("/etc/passwd", line);

    AUTO(accounts_clear) struct accounts accounts = { 0 };
    accounts_load(&accounts);
    char group[MAX_ACCOUNT_NAME];
    accounts_name_of(&accounts.group, account->gid, group);
    snprintf(line, sizeof(line), "group%u:*:%u:\n", account->gid, account->gid);
    if (!group[strspn(group, "0123456789")])
        append_line("/etc/group", line);
}

void confine_welcome(const struct guest_setup *setup, const struct account *account)
{
    if (setup->add_accounts && !account->listed)
        list_account(account);
    struct stat status;
    struct stat root;
    bool made = lstat(account->home, &status) < 0;
    if (made && dir_make_all(AT_FDCWD, account->home, 0755) < 0)
        return;
    /* The host image has no homes, so one that is root's was made on the way to a mount point. */
    if (made || (setup->add_accounts && account->uid != 0 && status.st_uid == 0 &&
                 stat("/", &root) == 0 && status.st_dev == root.st_dev))
        BEST_EFFORT(lchown(account->home, account->uid, account->gid));
}

int confine_become(const struct guest_setup *setup, const struct account *account,
                   struct cloche_error *err)
{
    /* Raw calls: the C library does not know that this is another process. */
    if (!setup->single_id &&
        (syscall(SYS_setgroups, account->group_count, account->groups) < 0 ||
         syscall(SYS_setresgid, account->gid, account->gid, account->gid) < 0 ||
         syscall(SYS_setresuid, account->uid, account->uid, account->uid) < 0))
        return error_errno(err, "become user %u:%u", account->uid, account->gid);
    /* A change of ids resets this to a machine-wide default. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
        sys_capset(account->uid == 0 ? setup->capabilities : 0, 0) < 0)
        return error_errno(err, "drop capabilities");
    return 0;
}
