/* MCP on stdin and stdout: a message on each line, and a thread for each call of a tool. */
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread.h"
#include "computer/computer.h"
#include "manager/serving.h"
#include "mcp/internal.h"

enum { MAX_LINE_BYTES = 24 << 20, READ_BYTES = 64 << 10, MAX_CALLS = 64, PARTING_MS = 1000 };

struct stdio {
    struct mcp_session session;
    struct call call;
    pthread_mutex_t writing;
    _Atomic size_t busy;
    struct buffer line;
    bool too_long;
    char tag[13];
    char lock[SANDBOX_ID_LENGTH + 1];
};

struct job {
    struct stdio *stdio;
    json_t *message;
};

static void send_answer(struct stdio *self, json_t *answer)
{
    auto_json json_t *taken = answer;
    auto_buffer struct buffer text = { 0 };
    if (!answer)
        return;
    json_write(answer, &text);
    buffer_add_text(&text, "\n");
    pthread_mutex_lock(&self->writing);
    BEST_EFFORT(write_all(STDOUT_FILENO, text.data, text.failed ? 0 : text.size));
    pthread_mutex_unlock(&self->writing);
}

static void *work(void *argument)
{
    auto_free struct job *job = argument;
    struct stdio *self = job->stdio;
    send_answer(self, mcp_answer(&self->session, &self->call, job->message));
    json_decref(job->message);
    self->busy--;
    return NULL;
}

static void take_message(struct stdio *self, json_t *message)
{
    if (json_is_object(message) && !text_equal(get_text(message, "method"), "tools/call")) {
        send_answer(self, mcp_answer(&self->session, &self->call, message));
        return;
    }
    struct job *job = ++self->busy > MAX_CALLS ? NULL : malloc(sizeof(*job));
    if (job)
        *job = (struct job){ self, json_deep_copy(message) };
    if (job && thread_start(NULL, work, job) == 0)
        return;
    send_answer(self,
                mcp_error(get_member(message, "id"), RPC_INTERNAL, "too many calls are in hand"));
    json_decref(job ? job->message : NULL);
    free(job);
    self->busy--;
}

static void end_line(struct stdio *self)
{
    auto_json json_t *message = NULL;
    struct cloche_error error;
    const char *text = self->too_long ? NULL : buffer_text(&self->line);
    if (!text)
        send_answer(self, mcp_error(NULL, RPC_NOT_A_REQUEST, "the message is longer than 24 MiB"));
    else if (json_read_bounded(text, self->line.size, &message, &error) == 0)
        take_message(self, message);
    else if (strspn(text, " \t\r") < self->line.size)
        send_answer(self, mcp_error(NULL, RPC_NOT_JSON, error.message));
    buffer_clear(&self->line);
    self->too_long = false;
}

/* Returns whether it was stdin that ended, and no signal. */
static bool read_lines(struct stdio *self, int signal_fd)
{
    char data[READ_BYTES];
    while (fd_wait(STDIN_FILENO, POLLIN, signal_fd, NO_DEADLINE) == 0) {
        ssize_t got = read_some(STDIN_FILENO, data, sizeof(data));
        if (got <= 0 && got != -EAGAIN) {
            end_line(self);
            return true;
        }
        for (char *next = data, *end = data + GREATER(got, 0); next < end;) {
            char *newline = memchr(next, '\n', (size_t)(end - next));
            size_t size = (size_t)((newline ? newline : end) - next);
            self->too_long |= self->line.size + size > MAX_LINE_BYTES;
            buffer_add(&self->line, next, self->too_long ? 0 : size);
            if (newline)
                end_line(self);
            next += size + 1;
        }
    }
    return false;
}

static void await_calls(const struct stdio *self, int64_t timeout_ms)
{
    struct backoff backoff = { .deadline = deadline_after(timeout_ms) };
    while (self->busy > 0 && backoff_pause(&backoff))
        continue;
}

static int release_all(const struct mcp_session *session, const struct call *call,
                       struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int status = session->sandbox ? 0 : mcp_list_sandboxes(session, call, &all, err);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const char *id = get_text(json_array_get(all, i), "id");
        int r = mcp_release_sandbox(call, json_array_get(all, i), err);
        if (r > 0)
            fprintf(stderr,
                    "cloche: the workspace has changed, so the sandbox is kept: cloche diff %s\n",
                    id);
        status = LESSER(status, r);
    }
    int r = mcp_release_computer(session, call, err);
    return LESSER(status, r);
}

int mcp_serve_stdio(const struct call *call, struct mcp_session session, struct cloche_error *err)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGHUP);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    signal(SIGPIPE, SIG_IGN);
    auto_close int signal_fd = signalfd(-1, &endings, SFD_CLOEXEC);
    /* A thread that is stuck on stdout may outlast this call, so none of this is freed. */
    struct stdio *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct stdio){ { self->tag, session.spec, session.sandbox, mcp_calls_new(),
                              session.computer },
                            *call,
                            PTHREAD_MUTEX_INITIALIZER };
    self->call.cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (!self->session.calls || self->call.cancel_fd < 0 || signal_fd < 0 ||
        random_hex(self->tag, sizeof(self->tag)) < 0 ||
        random_hex(self->lock, sizeof(self->lock)) < 0) {
        free(self->session.calls);
        free(self);
        return error_errno(err, "start serving");
    }
    /* A computer outlives this process, so if that is killed, the lock is what tells. */
    auto_close int lock_fd = call->manager ? lock_take(call->manager, self->lock) : -1;
    self->session.lock = lock_fd < 0 ? NULL : self->lock;
    if (lock_fd >= 0)
        BEST_EFFORT(computers_remove_abandoned(call->manager, err));
    /* A script that has piped its requests in still reads the answers. */
    if (read_lines(self, signal_fd))
        await_calls(self, PARTING_MS);
    eventfd_write(self->call.cancel_fd, 1);
    await_calls(self, PARTING_MS);
    return release_all(&self->session, call, err);
}
