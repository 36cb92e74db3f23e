/* One call: reading it, choosing how it travels, and answering. */
#include <sched.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/thread.h"
#include "remote/remote.h"
#include "wire/guest.h"

int task_send(struct task *task, uint32_t type, const void *data, size_t size,
              struct cloche_error *err)
{
    auto_buffer struct buffer frame = { 0 };
    frame_encode(type, &(struct iovec){ (void *)data, size }, 1, &frame);
    if (frame.failed)
        return error_oom(err);
    return write_all(task->fd, frame.data, frame.size) < 0
               ? error_say(err, -ECANCELED, "the caller has left")
               : 0;
}

int task_call(struct task *task, json_t **out, struct cloche_error *err)
{
    return line_call(task->line, task->cancel_fd, task->operation->name, json_incref(task->args),
                     out, err);
}

/* Returns whether it is a stream. Each thread has a working directory of its own. */
static int read_request(struct task *self, struct cloche_error *err)
{
    struct frame frame;
    auto_json json_t *request = NULL;
    int r = channel_wait_receive(&self->input, &frame, -1, NO_DEADLINE);
    if (r < 0 || rpc_read_json(&frame, &request, err) < 0)
        return r < 0 ? error_set(err, r, "read the call") : negative(err->code);
    const json_t *asked = get_member(request, "args");
    auto_pool struct pool pool = { 0 };
    const char *cwd = pool_text(&pool, get_member(asked, "cwd"));
    self->operation = ops_find(get_text(request, "verb"));
    self->args = json_incref(get_member(asked, "args"));
    self->collect = get_flag(asked, "collect");
    if (!self->operation || !self->args || !cwd)
        return error_say(err, -EOPNOTSUPP, "cloche-remote is of another version; reinstall Cloche");
    if (unshare(CLONE_FS) < 0)
        return error_errno(err, "enter the working directory");
    /* Where nothing can be found or made, rather than somewhere else. */
    if (chdir(cwd) < 0 && chdir("/proc/self/fdinfo") < 0)
        return error_errno(err, "enter the working directory");
    return get_flag(asked, "stream");
}

static int call_whole(struct task *self, json_t **out, struct cloche_error *err)
{
    const struct operation *operation = self->operation;
    if (operation->task == task_apply)
        return workspace_apply(self, out, err);
    if (operation->task == task_diff)
        return workspace_diff(self, out, err);
    if (operation->cargo == CARGO_ARCHIVE_OUT)
        return archive_save(self, "path", out, err);
    if (operation->cargo == CARGO_ARCHIVE_IN)
        return archive_import(self, operation->name, self->args, out, err);
    if (operation->cargo == CARGO_BYTES_IN)
        return upload_content(self, out, err);
    bool attached = attached_wanted(self);
    int r = task_call(self, out, err);
    if (r == 0)
        attached_review(self, attached, *out);
    return r;
}

/* *out stays NULL if the answer has been passed on already. */
static int perform(struct task *self, json_t **out, struct cloche_error *err)
{
    int stream = read_request(self, err);
    if (stream < 0)
        return stream;
    const struct field *fields = self->operation->fields;
    if ((schema_find(fields, "pull") && archive_replace_image(self, err) < 0) ||
        (schema_find(fields, "workspace") && workspace_send(self, err) < 0))
        return negative(err->code);
    return !stream                  ? call_whole(self, out, err)
           : self->operation->cargo ? upload_stream(self, out, err)
                                    : relay_stream(self, out, err);
}

static void finish(struct task *self)
{
    struct line *line = self->line;
    channel_close(&self->input);
    close_fd(&self->archive_fd);
    close_fd(&self->cancel_fd);
    json_decref(self->args);
    free(self);
    pthread_mutex_lock(&line->mutex);
    line->task_count--;
    pthread_mutex_unlock(&line->mutex);
}

static void *run(void *argument)
{
    struct task *self = argument;
    struct cloche_error error;
    auto_json json_t *result = NULL;
    auto_buffer struct buffer last = { 0 };
    int r = perform(self, &result, &error);
    /* Whoever reads the caller's stdout waits for this copy of it too. */
    close_fd(&self->archive_fd);
    if (r < 0)
        guest_error_encode(&error, &last);
    else if (result)
        json_write(result, &last);
    if (last.size && !last.failed &&
        task_send(self, r < 0 ? RPC_ERROR : RPC_REPLY, last.data, last.size, &error) < 0 && r >= 0)
        attached_take_back(self, result);
    finish(self);
    return NULL;
}

void task_start(struct line *line, int fd, int archive_fd)
{
    struct task *self = malloc(sizeof(*self));
    if (!self) {
        close_fd(&fd);
        close_fd(&archive_fd);
        return;
    }
    *self = (struct task){ line, fd, archive_fd, epoll_create1(EPOLL_CLOEXEC),
                           channel_take(fd, REMOTE_MAX_BYTES) };
    pthread_mutex_lock(&line->mutex);
    line->task_count++;
    pthread_mutex_unlock(&line->mutex);
    /* With no event asked for, only a hang-up shows. */
    if (epoll_ctl(self->cancel_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }) < 0 ||
        thread_start(NULL, run, self) < 0)
        finish(self);
}
