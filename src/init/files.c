/* The worker behind one file request. It runs as the request's user and under the sandbox's limits,
 * with none of init's descriptors. Trusts the host; the files are hostile. */
#include <signal.h>

#include "base/fd.h"
#include "base/sys.h"
#include "init/file_job.h"

enum { STREAM_FD = 3 };

/* An id that no account has. */
enum { BAILIFF_ID = 65533 };

/* kill(-1) gets them all at once, however they fork. It reaches the processes of its real and its
 * effective id, and only those of its real id could kill it first. */
static FILE_HANDLER(expel)
{
    uid_t uid = 0;
    gid_t gid = 0;
    if (job_find_owner(job, &uid, &gid, err) < 0)
        return negative(err->code);
    if (uid == 0 || uid == (uid_t)-1)
        return error_invalid(err, "owner", "owner: give a user other than root");
    return setresuid(BAILIFF_ID, uid, BAILIFF_ID) < 0 || sys_capset(0, 0) < 0 ||
                   (kill(-1, SIGKILL) < 0 && errno != ESRCH)
               ? error_errno(err, "end the processes of user %u", uid)
               : 0;
}

static int (*const handlers[FILE_VERB_COUNT])(struct job *job, struct cloche_error *err) = {
    [FILE_READ] = job_read,
    [FILE_WRITE] = job_write,
    [FILE_STAT] = job_stat,
    [FILE_LIST] = job_list,
    [FILE_FIND] = job_list,
    [FILE_MKDIR] = job_mkdir,
    [FILE_REMOVE] = job_remove,
    [FILE_COPY] = job_copy,
    [FILE_MOVE] = job_move,
    [FILE_CHMOD] = job_change_attributes,
    [FILE_CHOWN] = job_change_attributes,
    [FILE_REPLACE] = job_replace,
    [FILE_WATCH] = job_watch,
    [FILE_PACK] = job_pack,
    [FILE_UNPACK] = job_unpack,
    [FILE_CONNECT] = job_connect,
    [FILE_EXPEL] = expel,
};

static int become_user(const struct guest_setup *setup, const char *user, struct cloche_error *err)
{
    /* Root does the caller's bidding even where the sandbox's own root may not. */
    struct guest_setup trusted = *setup;
    trusted.capabilities = setup->own_capabilities;
    struct account account;
    int r = confine_find_user(setup, *user ? user : setup->user, &account, err);
    return r < 0 ? r : confine_become(&trusted, &account, err);
}

static int carry_out(struct job *job, const struct guest_setup *setup, struct cloche_error *err)
{
    if (file_server_begin(&job->server, STREAM_FD, -1, err) < 0)
        return negative(err->code);
    job->request = &job->server.request;
    accounts_load(&job->accounts);
    int r = become_user(setup, job->request->user, err);
    if (r == 0)
        r = job_open_root(job, err);
    return r < 0 ? r : handlers[job->request->verb](job, err);
}

void files_serve(void *argument)
{
    const struct files_plan *plan = argument;
    /* A stop gives a write its grace period to finish, or to take back what it has begun. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    if (fd_arrange((int[]){ STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, plan->stream_fd },
                   STREAM_FD + 1) < 0)
        _exit(EXIT_FAILURE);
    struct job job = { .root_fd = -1 };
    struct cloche_error error;
    int r = carry_out(&job, plan->setup, &error);
    file_server_end(&job.server, r < 0 ? NULL : &job.totals, &error);
    _exit(EXIT_SUCCESS);
}
