/* The pilot's socket: a line in, a task, a line out. Only the host can reach it. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "pilot/pilot.h"
#include "pilot/screen.h"

#define READ_BYTES (64 * KIB)

struct request {
    struct watch watch;
    struct task *task;
    int fd;
    struct buffer in;
};

static void ready(struct watch *watch, uint32_t events)
{
    struct request *request = CONTAINER_OF(watch, struct request, watch);
    if (!(events & (EPOLLHUP | EPOLLERR)))
        return;
    request->task->cancelled = true;
    loop_watch(&request->task->pilot->loop, watch, request->fd, 0);
}

/* Waits for the socket, through one turn of the loop. */
static int await_socket(struct request *request, uint32_t events)
{
    struct task *task = request->task;
    if (task->cancelled)
        return -ECANCELED;
    loop_watch(&task->pilot->loop, &request->watch, request->fd, events);
    int r = task_yield(task, NO_DEADLINE);
    if (!task->cancelled)
        loop_watch(&task->pilot->loop, &request->watch, request->fd, EPOLLHUP);
    return r;
}

/* What follows the line is left in request->in. */
static int read_request(struct request *request, json_t **out)
{
    struct task *task = request->task;
    struct buffer *in = &request->in;
    for (const uint8_t *end = NULL; in->size <= PILOT_MAX_LINE_BYTES;) {
        uint8_t *room = buffer_reserve(in, READ_BYTES);
        if (!room)
            return task_oom(task);
        ssize_t got = recv(request->fd, room, READ_BYTES, 0);
        if (got == 0 || (got < 0 && (errno != EAGAIN || await_socket(request, EPOLLIN) < 0)))
            return task_invalid(task, "the request has no end of line");
        in->size += (size_t)GREATER(got, 0);
        if (got < 0 || !(end = memchr(room, '\n', (size_t)got)))
            continue;
        *out = json_read(in->data, (size_t)(end - in->data));
        buffer_drop_front(in, (size_t)(end + 1 - in->data));
        return json_is_object(*out) ? 0 : task_invalid(task, "the request is not a JSON object");
    }
    return task_invalid(task, "the request is longer than %d bytes", PILOT_MAX_LINE_BYTES);
}

static json_t *describe_error(const struct cloche_error *err)
{
    return json_pack("{ss ss}", "type", err->type, "message", err->message);
}

static int write_answer(struct request *request, const char *key, json_t *value)
{
    struct task *task = request->task;
    auto_json json_t *answer =
        json_pack("{so sI}", key, value, "epoch", (json_int_t)task->pilot->browser.epoch);
    if (!answer)
        return -ENOMEM;
    auto_buffer struct buffer line = { 0 };
    cdp_write(answer, &line);
    buffer_add_text(&line, "\n");
    task->deadline = deadline_after(PILOT_DEFAULT_TIMEOUT_MS);
    int r = line.failed ? -ENOMEM : 0;
    for (size_t at = 0; r == 0 && at < line.size;) {
        ssize_t sent = send(request->fd, line.data + at, line.size - at, MSG_NOSIGNAL);
        if (sent < 0)
            r = errno == EAGAIN ? await_socket(request, EPOLLOUT) : -errno;
        else
            at += (size_t)sent;
    }
    return r;
}

static void serve(struct task *task)
{
    struct pilot *pilot = task->pilot;
    auto_free struct request *request = task->data;
    auto_json json_t *args = NULL;
    auto_json json_t *result = json_object();
    int r = result ? read_request(request, &args) : task_oom(task);
    if (r == 0)
        r = operation_run(task, args, result);
    int written = r < 0 ? write_answer(request, "error", describe_error(&task->err))
                        : write_answer(request, "result", json_incref(result));
    loop_watch(&pilot->loop, &request->watch, request->fd, 0);
    if (r == 0 && written == 0 && text_equal(get_text(args, "op"), "screen"))
        screen_open_take(task, take_fd(&request->fd), &request->in);
    close_fd(&request->fd);
    buffer_clear(&request->in);
    pilot->connections--;
    loop_watch(&pilot->loop, &pilot->listen_watch, pilot->listen_fd, EPOLLIN);
}

static void admit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct pilot *pilot = CONTAINER_OF(watch, struct pilot, listen_watch);
    auto_close int fd = accept4(pilot->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct request *request = fd < 0 ? NULL : calloc(1, sizeof(*request));
    if (!request || !(request->task = task_spawn(pilot, serve, request))) {
        free(request);
        return;
    }
    request->fd = take_fd(&fd);
    request->watch.ready = ready;
    loop_watch(&pilot->loop, &request->watch, request->fd, EPOLLHUP);
    /* The rest wait in the kernel's queue. */
    if (++pilot->connections == PILOT_MAX_CONNECTIONS)
        loop_watch(&pilot->loop, watch, pilot->listen_fd, 0);
}

int requests_listen(struct pilot *pilot, struct cloche_error *err)
{
    /* It gets its name once it listens, so whoever sees that can connect. */
    struct sockaddr_un address = { AF_UNIX, PILOT_SOCKET ".new" };
    unlink(address.sun_path);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0 || rename(address.sun_path, PILOT_SOCKET) < 0)
        return error_errno(err, "listen on " PILOT_SOCKET);
    pilot->listen_fd = take_fd(&fd);
    pilot->listen_watch.ready = admit;
    loop_watch(&pilot->loop, &pilot->listen_watch, pilot->listen_fd, EPOLLIN);
    return 0;
}
