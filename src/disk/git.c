/* Running the host's git. It is told which repository to use and never looks for one: files that a
 * sandbox wrote could make a folder pass for a repository, whose settings can run programs. */
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/sys.h"
#include "base/text.h"
#include "disk/disk.h"
#include "isolation/plan.h"
#include "model/branches.h"

enum { MAX_ARGUMENTS = 256, NOT_FOUND = 127, MATCHING_SECONDS = 20 };
#define SCRATCH "scratch.git"
#define MAX_ANSWER_BYTES GIB

/* Its settings may be a server's caller's, so only its .gitignore files count. */
static int stand_in_for_repository(struct job *job, struct git *git, struct cloche_error *err)
{
    struct id_pair owner = git->owner;
    if (faccessat(git->dir_fd, ".git", F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    int r = git_make_scratch(job, git->dir_fd, git, err);
    git->owner = owner;
    git->rules_only = false;
    return r;
}

int git_find(struct job *job, struct git *out, struct cloche_error *err)
{
    const char *workspace = pool_text(
        &job->pool, get_member(get_member(get_member(job->args, "image"), "workspace"), "path"));
    *out = (struct git){ .dir_fd = workspace ? mount_open_source(workspace) : -ENOMEM };
    struct stat top;
    if (out->dir_fd < 0 || fstat(out->dir_fd, &top) < 0)
        return error_set(err, out->dir_fd < 0 ? out->dir_fd : -errno, "open the workspace '%s'",
                         workspace);
    out->owner = (struct id_pair){ top.st_uid, top.st_gid };
    out->as_owner = job->by_root && top.st_uid != 0;
    if (get_flag(job->args, "foreign_repository"))
        return stand_in_for_repository(job, out, err);
    snprintf(out->work_tree, sizeof(out->work_tree), "%s", workspace);
    for (out->at_top = true; *out->work_tree; out->at_top = false) {
        struct stat status;
        bool found =
            text_format(out->git_dir, sizeof(out->git_dir), "%s/.git", out->work_tree) == 0 &&
            stat(out->git_dir, &status) == 0;
        if (found &&
            (status.st_uid == 0 || status.st_uid == (job->by_root ? top.st_uid : geteuid())))
            return 0;
        if (found && out->at_top)
            return error_say(err, -EACCES,
                             "'%s' is somebody else's, whose settings git would obey; make it the "
                             "workspace's owner's",
                             out->git_dir);
        *strrchr(out->work_tree, '/') = '\0';
    }
    *out->git_dir = '\0';
    return 0;
}

int git_make_scratch(struct job *job, int tree_fd, struct git *out, struct cloche_error *err)
{
    static const char head[] = "ref: refs/heads/main\n";
    *out = (struct git){ .dir_fd = tree_fd, .work_tree = ".", .scratch = true, .rules_only = true };
    int r = tree_fd < 0 ? tree_fd : dir_make_all(job->lease.fd, SCRATCH "/objects", 0700);
    if (r == 0)
        r = dir_make(job->lease.fd, SCRATCH "/refs", 0700);
    if (r == 0)
        r = file_create(job->lease.fd, SCRATCH "/HEAD", 0600, head, strlen(head));
    if (r == 0 || r == -EEXIST)
        r = realpath(fd_path(job->lease.fd, SCRATCH).text, out->git_dir) ? 0 : negative(-errno);
    return r < 0 ? error_set(err, r, "write to CLOCHE_HOME") : 0;
}

static bool become_owner(struct id_pair owner)
{
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    struct account account;
    struct cloche_error ignored;
    char user[16];
    snprintf(user, sizeof(user), "%u", owner.uid);
    accounts_load(&accounts);
    bool listed = accounts_find(&accounts, user, &account, &ignored) == 0 && account.listed;
    return setenv("HOME", listed ? account.home : "/nonexistent", 1) == 0 &&
           unsetenv("XDG_CONFIG_HOME") == 0 && setgroups(0, NULL) == 0 && setgid(owner.gid) == 0 &&
           setuid(owner.uid) == 0;
}

static _Noreturn void execute(const struct git *git, const char *const *args, const int fds[4])
{
    static const char *const fixed[] = { "git", GIT_SAFE_SETTINGS };
    const char *argv[ARRAY_SIZE(fixed) + MAX_ARGUMENTS + 1] = { 0 };
    memcpy(argv, fixed, sizeof(fixed));
    for (size_t i = 0; i < MAX_ARGUMENTS && args[i]; i++)
        argv[ARRAY_SIZE(fixed) + i] = args[i];
    for (const char *const *name = GIT_ARGS("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY",
                                            "GIT_COMMON_DIR", "GIT_EXTERNAL_DIFF", "GIT_DIFF_OPTS");
         *name; name++)
        unsetenv(*name);
    int r = setenv("GIT_DIR", git->git_dir, 1) | setenv("GIT_WORK_TREE", git->work_tree, 1) |
            setenv("GIT_ALLOW_PROTOCOL", "file", 1) | setenv("LC_ALL", "C", 1);
    if (git->scratch)
        r |= setenv("GIT_CONFIG_GLOBAL", "/dev/null", 1) | setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
    /* Some patterns take it exponential time. */
    if (text_equal(args[0], "check-ignore"))
        r |= setrlimit(RLIMIT_CPU, &(struct rlimit){ MATCHING_SECONDS, MATCHING_SECONDS });
    signal(SIGPIPE, SIG_DFL);
    if (r == 0 && fchdir(git->dir_fd) == 0 && (!git->as_owner || become_owner(git->owner)) &&
        prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0) == 0 && fd_arrange(fds, 4) == 0)
        execvp("git", (char *const *)argv);
    _exit(NOT_FOUND);
}

int git_run(const struct git *git, const char *const *args, int in_fd, int out_fd, int tolerated,
            struct cloche_error *err)
{
    auto_close int said_fd = memfd_create("git", MFD_CLOEXEC);
    pid_t pid = said_fd < 0 ? -1 : fork();
    if (pid == 0)
        execute(git, args, (int[]){ in_fd, out_fd, said_fd, JOB_FD_FILE });
    int status = pid < 0 ? -1 : sys_reap(pid);
    if (status < 0)
        return error_errno(err, "run git");
    if (WIFEXITED(status) && WEXITSTATUS(status) <= tolerated)
        return WEXITSTATUS(status);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND)
        return error_say(err, -EOPNOTSUPP, "this needs git, which cannot be run here; install it");
    if (WIFSIGNALED(status))
        return error_say(err, -EIO, "git %s was killed, or took too long", args[0]);
    char said[512] = "";
    ssize_t length = pread(said_fd, said, sizeof(said) - 1, 0);
    for (ssize_t i = 0; i < length; i++)
        if (said[i] == '\n')
            said[i] = i + 1 < length ? ' ' : '\0';
    return error_say(err, -EIO, "git %s failed: %s", args[0], said);
}

int git_ask(const struct git *git, const char *const *args, const struct buffer *input,
            struct buffer *out, int tolerated, struct cloche_error *err)
{
    auto_close int in_fd = memfd_create("git", MFD_CLOEXEC);
    auto_close int out_fd = memfd_create("git", MFD_CLOEXEC);
    if (in_fd < 0 || out_fd < 0 ||
        (input && (input->failed || write_all(in_fd, input->data, input->size) < 0)))
        return error_oom(err);
    lseek(in_fd, 0, SEEK_SET);
    int status = git_run(git, args, in_fd, out_fd, tolerated, err);
    lseek(out_fd, 0, SEEK_SET);
    int r = status < 0 ? 0 : read_all(out_fd, MAX_ANSWER_BYTES, out);
    return r < 0 ? error_set(err, r, "read what git says") : status;
}
