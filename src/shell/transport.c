/* The command that leads to the machine. It is given the one word "sh", so it makes no difference
 * whether it joins its arguments. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/text.h"
#include "shell/shell.h"

enum { GREETING_TIMEOUT_MS = 25000, EXIT_TIMEOUT_MS = 1000 };
enum { READ_BYTES = 64 << 10, COMPLAINT_BYTES = 400 };

void transport_put(struct transport *transport, const char *value)
{
    for (const uint8_t *byte = (const uint8_t *)(value ? value : ""); *byte; byte++) {
        if (*byte < ' ' || *byte > '~' || *byte == '\\')
            buffer_add_format(&transport->unsent, "\\0%03o", *byte);
        else
            buffer_add(&transport->unsent, byte, 1);
    }
    buffer_add_text(&transport->unsent, "\n");
}

void transport_put_number(struct transport *transport, uint64_t number)
{
    buffer_add_format(&transport->unsent, "%" PRIu64 "\n", number);
}

/* The shell that reads this is replaced, so nothing that follows is ever read as a command. */
static void put_script(struct transport *transport, const char *nonce, const char *job)
{
    struct buffer *out = &transport->unsent;
    buffer_add_text(out, "export CLOCHE_SCRIPT='");
    for (const char *rest = remote_script; *rest; rest++)
        buffer_add(out, *rest == '\'' ? "'\\''" : rest, *rest == '\'' ? 4 : 1);
    buffer_add_format(out, "'; exec sh -c 'eval \"$CLOCHE_SCRIPT\"' cloche %s %s\n", nonce, job);
}

static int spawn(struct transport *self)
{
    int pipes[3][2] = { { -1, -1 }, { -1, -1 }, { -1, -1 } };
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(pipes); i++)
        r = pipe2(pipes[i], O_CLOEXEC) < 0 ? -errno : fd_set_nonblocking(pipes[i][i == 0]);
    self->in_fd = pipes[0][1];
    self->fds[0] = pipes[1][0];
    self->fds[1] = pipes[2][0];
    int theirs[] = { pipes[0][0], pipes[1][1], pipes[2][1] };
    auto_buffer struct buffer line = { 0 };
    buffer_add_format(&line, "%s sh", self->shell->via);
    if (r == 0)
        r = buffer_text(&line)
                ? process_spawn((const char *const[]){ "/bin/sh", "-c", buffer_text(&line), NULL },
                                environ, theirs, ARRAY_SIZE(theirs), &self->pid)
                : -ENOMEM;
    for (size_t i = 0; i < ARRAY_SIZE(theirs); i++)
        close_fd(&theirs[i]);
    return r < 0 ? r : (self->pidfd = or_errno(sys_pidfd_open(self->pid)));
}

static void send_some(struct transport *self)
{
    ssize_t sent = self->unsent.size ? write(self->in_fd, self->unsent.data, self->unsent.size) : 0;
    /* One that takes no more may still say why. */
    if (sent >= 0 || errno != EAGAIN)
        buffer_drop_front(&self->unsent, sent < 0 ? self->unsent.size : (size_t)sent);
}

static bool read_more(struct transport *self, size_t which)
{
    struct buffer *in = &self->scanners[which].in;
    uint8_t *room = self->fds[which] < 0 ? NULL : buffer_reserve(in, READ_BYTES);
    ssize_t got = room ? read_some(self->fds[which], room, READ_BYTES) : 0;
    in->size += (size_t)GREATER(got, 0);
    if (got <= 0 && got != -EAGAIN)
        close_fd(&self->fds[which]);
    return got > 0;
}

static void note_complaint(struct transport *self, const struct token *token)
{
    struct buffer *complaint = &self->complaint;
    buffer_add(complaint, token->data, token->size);
    buffer_drop_front(complaint, complaint->size - LESSER(complaint->size, COMPLAINT_BYTES));
}

/* What comes before the greeting is a banner, or the transport's own complaint. */
static bool take_token(struct transport *self, size_t which, struct token *out)
{
    while (scanner_next(&self->scanners[which], out)) {
        bool passed = self->greeted[which] && (which == 0 || self->passes_stderr);
        bool greeting = out->letter == 'G';
        if (which == 1 || !passed)
            note_complaint(self, out);
        self->greeted[which] |= greeting;
        if (greeting ? which == 0 && !passed : passed)
            return true;
    }
    return false;
}

int transport_receive(struct transport *self, struct token *out, bool *is_stderr)
{
    send_some(self);
    /* All that has been read goes first, so that neither stream can starve the other. */
    for (int turn = 0; turn < 2; turn++) {
        *is_stderr = !take_token(self, 0, out);
        if (!*is_stderr || take_token(self, 1, out))
            return 1;
        if (turn == 0 && !((int)read_more(self, 0) | (int)read_more(self, 1)))
            return self->unsent.failed || self->fds[0] < 0 ? -EPIPE : 0;
    }
    return 0;
}

void transport_watches(const struct transport *self, struct pollfd out[TRANSPORT_WATCHES])
{
    out[0] = (struct pollfd){ self->fds[0] < 0 ? self->pidfd : self->fds[0], POLLIN, 0 };
    out[1] = (struct pollfd){ self->fds[1], POLLIN, 0 };
    out[2] = (struct pollfd){ self->unsent.size ? self->in_fd : -1, POLLOUT, 0 };
}

int transport_next(struct transport *self, struct token *out, int cancel_fd, int64_t deadline,
                   struct cloche_error *err)
{
    deadline = LESSER(deadline, self->shell->deadline);
    /* Looked at first, since a flood would never come to a wait. */
    for (bool due = true;; due = self->fds[0] < 0) {
        struct pollfd fds[TRANSPORT_WATCHES + 2] = { { cancel_fd, POLLIN, 0 },
                                                     { self->shell->cancel_fd, POLLIN, 0 } };
        transport_watches(self, &fds[2]);
        poll(fds, ARRAY_SIZE(fds), due ? 0 : deadline_left_ms(deadline));
        if (fds[0].revents || fds[1].revents)
            return error_say(err, -ECANCELED, "the sandbox is stopping, or the caller has left");
        int r = deadline_left_ms(deadline) == 0 ? -ETIMEDOUT
                                                : transport_receive(self, out, &(bool){ false });
        if (r != 0)
            return r < 0 ? transport_explain(self, r, err) : 0;
    }
}

/* Returns its wait status, or -1 if it had to be killed. */
static int end(struct transport *self, int64_t patience_ms)
{
    close_fd(&self->in_fd);
    if (self->pid <= 0)
        return -1;
    bool exited = fd_wait(self->pidfd, POLLIN, -1, clock_now_ms() + patience_ms) == 0;
    if (!exited)
        kill(-self->pid, SIGKILL);
    int status = sys_reap(self->pid);
    self->pid = 0;
    return exited ? status : -1;
}

int transport_explain(struct transport *self, int code, struct cloche_error *err)
{
    int status = end(self, code == -ETIMEDOUT ? 0 : EXIT_TIMEOUT_MS);
    struct token token;
    if (read_more(self, 1))
        while (take_token(self, 1, &token))
            continue;
    char how[64] = "stopped answering";
    if (status >= 0)
        snprintf(how, sizeof(how), WIFEXITED(status) ? "exited with status %d" : "got signal %d",
                 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    char said[COMPLAINT_BYTES + 1];
    text_one_line(said, sizeof(said), self->complaint.data, self->complaint.size);
    error_typed(err, -EHOSTUNREACH, "transport_failed", "the transport failed: '%.200s' %s%s%s",
                self->shell->rented ? "cloche-opensandbox" : self->shell->via, how,
                *said ? ": " : "", said);
    if (machine_is_gone(self->shell))
        return error_advise(err, "the machine is %s",
                            self->shell->presence == PRESENCE_STOPPED ? "stopped" : "missing");
    if (status == 0 && !self->greeted[0])
        return error_advise(err,
                            "it must run 'sh' there and pass stdin on, as 'docker exec -i' does");
    return -EHOSTUNREACH;
}

int transport_open(struct shell *shell, const char *job, const char *nonce, int cancel_fd,
                   struct transport *out, struct cloche_error *err)
{
    *out = NO_TRANSPORT;
    out->shell = shell;
    char fresh[NONCE_SIZE];
    int r = nonce ? 0 : random_hex(fresh, sizeof(fresh));
    nonce = nonce ? nonce : fresh;
    if (r < 0 || (r = spawn(out)) < 0)
        return error_set(err, r, "start the transport");
    scanner_begin(&out->scanners[0], nonce);
    scanner_begin(&out->scanners[1], nonce);
    put_script(out, nonce, job);
    struct token greeting = { 0 };
    r = transport_next(out, &greeting, cancel_fd, deadline_after(GREETING_TIMEOUT_MS), err);
    if (r == 0 && *greeting.line)
        return error_typed(err, -EINVAL, "transport_failed",
                           "the transport gives the machine a terminal, which changes bytes on "
                           "their way; drop -t from '%.200s'",
                           shell->via);
    if (r == 0)
        transport_put(out, shell->folder);
    return r;
}

void transport_close(struct transport *self)
{
    /* So that one with more to say ends too. */
    close_fd(&self->fds[0]);
    end(self, EXIT_TIMEOUT_MS);
    close_fd(&self->pidfd);
    close_fd(&self->fds[1]);
    buffer_clear(&self->scanners[0].in);
    buffer_clear(&self->scanners[1].in);
    buffer_clear(&self->unsent);
    buffer_clear(&self->complaint);
}
