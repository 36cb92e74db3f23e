/* Carrying bytes between the host and a unix socket inside. What listens there is hostile. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/file_job.h"

static int dial(const struct job *job, struct cloche_error *err)
{
    auto_place struct place place = NO_PLACE;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (job_resolve(job, job->request->path, 0, &place, err) < 0)
        return negative(err->code);
    auto_close int fd = or_errno(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    int r = fd < 0 ? fd
                   : text_format(address.sun_path, sizeof(address.sun_path), "%s",
                                 fd_path(place.dir_fd, place.name).text);
    if (r == 0 && (r = or_errno(connect(fd, (struct sockaddr *)&address, sizeof(address)))) == 0)
        r = fd_set_nonblocking(fd);
    return r < 0 ? error_set(err, r, "connect to '%s'", job->request->path) : take_fd(&fd);
}

/* Returns 0 once the host has left. */
static int take_input(struct job *job, int fd, struct buffer *held)
{
    struct frame frame;
    int r = 0;
    while (held->size == 0 && (r = channel_receive(&job->server.stream, &frame)) > 0) {
        if (frame.type == FILE_DATA)
            buffer_add(held, frame.payload.next, frame.payload.left);
        else
            shutdown(fd, SHUT_WR);
    }
    ssize_t sent = held->size ? send(fd, held->data, held->size, MSG_NOSIGNAL) : 0;
    /* What it has said before it hung up is still to be read. */
    buffer_drop_front(held, sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : held->size);
    return r >= 0 && !held->failed;
}

FILE_HANDLER(job_connect)
{
    auto_close int fd = dial(job, err);
    auto_buffer struct buffer held = { 0 };
    auto_free uint8_t *chunk = malloc(FILE_CHUNK_BYTES);
    if (fd < 0 || !chunk)
        return fd < 0 ? fd : error_oom(err);
    job_yield_to_stop();
    while (take_input(job, fd, &held)) {
        bool more = held.size == 0 && channel_has_frame(&job->server.stream);
        struct pollfd fds[] = { { fd, held.size ? POLLIN | POLLOUT : POLLIN, 0 },
                                { job->server.stream.fd, held.size ? 0 : POLLIN, 0 } };
        if (poll(fds, ARRAY_SIZE(fds), more ? 0 : -1) < 0 || fds[1].revents & POLLHUP)
            return 0;
        ssize_t got = fds[0].revents & ~POLLOUT ? read_some(fd, chunk, FILE_CHUNK_BYTES) : -EAGAIN;
        if (got <= 0 && got != -EAGAIN)
            return 0;
        if (got > 0 && job->server.to_host.data(&job->server.to_host, chunk, (size_t)got, err) < 0)
            return negative(err->code);
    }
    return 0;
}
