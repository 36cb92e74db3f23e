/* Running cloche-image and cloche-disk, which hold what would be slow to load or must change the
 * state of its process. */
#include <sys/socket.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/tree.h"
#include "manager/storage.h"
#include "provider/native/native.h"
#include "rpc/job.h"

int work_open(const struct call *call, struct work *out, struct cloche_error *err)
{
    out->call = call;
    return out->lease.fd >= 0 ? 0 : lease_open(call->manager->home_fd, &out->lease, err);
}

int work_discard(const struct call *call, const char *name, struct cloche_error *err)
{
    auto_close int work_fd = dir_open(call->manager->home_fd, HOME_WORK);
    int r = work_fd < 0 ? work_fd : tree_remove(work_fd, name);
    if ((r != -EACCES && r != -EPERM) || geteuid() == 0)
        return r < 0 ? error_set(err, r, "remove " HOME_WORK "/%s in CLOCHE_HOME", name) : 0;
    struct call patient = { call->manager, .cancel_fd = -1 };
    return work_run(&(struct work){ &patient, NO_LEASE },
                    (struct errand){ DISK_PROGRAM, "remove", json_pack("{s:s}", "name", name) },
                    NULL, err);
}

void work_close(struct work *work)
{
    struct cloche_error ignored; /* the next collection tries again */
    if (work->lease.fd >= 0)
        BEST_EFFORT(work_discard(work->call, work->lease.name, &ignored));
    close_fd(&work->lease.fd);
}

static int spawn(const struct work *work, const struct errand *errand, int channel_fd,
                 int lifeline_fd, pid_t *pid, struct cloche_error *err)
{
    const struct loan *loan = errand->loan;
    bool stdio = get_flag(errand->args, "stdio");
    int archive_fd = work->call->archive_fd;
    const int fds[JOB_FD_COUNT] = {
        !stdio       ? -1
        : archive_fd ? archive_fd
                     : STDIN_FILENO,
        !stdio       ? -1
        : archive_fd ? archive_fd
                     : STDOUT_FILENO,
        -1,
        channel_fd,
        lifeline_fd,
        work->lease.fd,
        loan ? loan->disk_fd : -1,
        loan ? loan->workspace_fd : -1,
        loan ? loan->channel.fd : -1,
        errand->file_fd ? errand->file_fd : -1,
    };
    char path[PATH_MAX];
    int r = program_find(errand->program, path);
    if (r == 0)
        r = process_spawn((const char *const[]){ path, errand->verb, NULL }, environ, fds,
                          ARRAY_SIZE(fds), pid);
    return r < 0 ? program_failed(path, r, err) : 0;
}

static int converse(const struct call *call, struct channel *channel, const struct errand *errand,
                    json_t **out, struct cloche_error *err)
{
    int r = rpc_send_request(channel, errand->verb, errand->args);
    for (struct frame frame; r == 0 && (r = channel_wait_receive(channel, &frame, call->cancel_fd,
                                                                 call_deadline(call))) == 0;) {
        auto_json json_t *value = NULL;
        if (rpc_read_json(&frame, &value, err) < 0)
            return negative(err->code);
        if (frame.type == RPC_REPLY) {
            if (out)
                *out = take_ptr(&value);
            return 0;
        }
        if (errand->items)
            r = add_item(errand->items, take_ptr(&value));
        else if (call->progress)
            call->progress(call->progress_context, value);
    }
    return r == -EPIPE ? error_say(err, -EIO, "%s died while it was at work", errand->program)
                       : error_set(err, r, "wait for %s", errand->program);
}

int work_run(const struct work *work, struct errand errand, json_t **out, struct cloche_error *err)
{
    const struct call *call = work->call;
    auto_json json_t *args = errand.args;
    if (set_member(args, "home", text_to_json(call->manager->site.home)) < 0 ||
        set_member(args, "progress", json_boolean(call->progress)) < 0 ||
        set_member(
            args, "stdio",
            json_boolean((call->lends_stdio || call->archive_fd) && get_flag(args, "stdio"))) < 0)
        return error_oom(err);
    int pair[2];
    int lifeline[2] = { -1, -1 };
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "start %s", errand.program);
    auto_channel struct channel channel = channel_take(pair[0], RPC_MAX_BYTES);
    pid_t pid = 0;
    int r = pipe2(lifeline, O_CLOEXEC) < 0 ? error_errno(err, "start %s", errand.program)
                                           : spawn(work, &errand, pair[1], lifeline[0], &pid, err);
    close_fd(&pair[1]);
    close_fd(&lifeline[0]);
    if (errand.loan)
        channel_close(&errand.loan->channel);
    if (r == 0)
        r = converse(call, &channel, &errand, out, err);
    channel_close(&channel);
    close_fd(&lifeline[1]);
    if (pid > 0)
        sys_reap(pid);
    return r;
}
