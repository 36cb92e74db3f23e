/* The worker behind one file request. It runs as the request's user and under the sandbox's limits,
 * with none of init's descriptors. Trusts the host; the files are hostile. */
#include <signal.h>

#include "base/clock.h"
#include "base/fd.h"
#include "init/file_job.h"

enum { STREAM_FD = 3 };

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
};

static int send_frame(struct job *job, enum file_frame type, const void *data, size_t size,
                      struct cloche_error *err)
{
    int r = channel_send(&job->stream, type, data, size);
    if (r == 0)
        r = channel_wait_flush(&job->stream, -1, NO_DEADLINE);
    return r < 0 ? error_set(err, r, "send to the host") : 0;
}

static int send_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    auto_buffer struct buffer payload = { 0 };
    file_entry_encode(entry, &payload);
    return payload.failed ? error_oom(err)
                          : send_frame(CONTAINER_OF(sink, struct job, to_host), FILE_ENTRY,
                                       payload.data, payload.size, err);
}

static int send_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return send_frame(CONTAINER_OF(sink, struct job, to_host), FILE_DATA, data, size, err);
}

int job_receive(struct job *job, struct sink *sink, struct cloche_error *err)
{
    for (int r = 0; r == 0;) {
        struct frame frame;
        struct file_entry entry;
        r = channel_wait_receive(&job->stream, &frame, -1, NO_DEADLINE);
        if (r < 0 || frame.type == FILE_END)
            return r < 0 ? error_set(err, r, "receive from the host") : 0;
        if (frame.type == FILE_DATA)
            r = sink->data(sink, frame.payload.next, frame.payload.left, err);
        else if (frame.type == FILE_ENTRY && sink->entry &&
                 file_entry_decode(&frame.payload, &entry) == 0)
            r = sink->entry(sink, &entry, err);
        else
            r = error_say(err, -EBADMSG, "the host sent a frame out of place");
    }
    return negative(err->code);
}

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
    struct frame frame;
    struct file_request request;
    /* A copy, since later frames take the place of this one. */
    auto_buffer struct buffer kept = { 0 };
    int r = channel_wait_receive(&job->stream, &frame, -1, NO_DEADLINE);
    if (r == 0)
        buffer_add(&kept, frame.payload.next, frame.payload.left);
    if (r < 0 || frame.type != FILE_REQUEST ||
        file_request_decode(&(struct reader){ .next = kept.data, .left = kept.size }, &request) < 0)
        return error_say(err, -EBADMSG,
                         "the sandbox cannot read the request; stop it and start it again");
    job->request = &request;
    accounts_load(&job->accounts);
    r = become_user(setup, request.user, err);
    if (r == 0)
        r = job_open_root(job, err);
    if (r == 0)
        r = handlers[request.verb](job, err);
    job->request = NULL;
    return r;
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
    struct job job = { .stream = channel_take(STREAM_FD, GUEST_MAX_REQUEST_BYTES),
                       .to_host = { send_entry, send_data },
                       .root_fd = -1 };
    struct guest_report failure = { .type = GUEST_FAILED };
    if (carry_out(&job, plan->setup, &failure.error) < 0) {
        /* Elsewhere that code means a socket's peer, or nothing at all. */
        if (failure.error.code == -ENXIO) {
            error_advise(&failure.error, "it is not a regular file");
            error_retype(&failure.error, "invalid_path");
        }
        BEST_EFFORT(guest_report_send(&job.stream, &failure));
    } else {
        struct buffer totals = { 0 };
        file_totals_encode(&job.totals, &totals);
        BEST_EFFORT(send_frame(&job, FILE_DONE, totals.data, totals.size, &failure.error));
    }
    _exit(EXIT_SUCCESS);
}
