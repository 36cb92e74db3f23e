/* Having a server do the operations. cloche-remote speaks HTTP for us, since libcurl would take
 * longer to load than a sandbox takes to start. It is started at the first call, and leaves with
 * us. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "ops/handlers.h"
#include "provider/native/native.h"
#include "rpc/remote.h"
#include "wire/rights.h"

struct remote {
    pthread_mutex_t mutex;
    char *variables[2]; /* its URL and its key */
    int calls_fd;
};

static int make_remote(const char *url, const char *key, struct remote **out,
                       struct cloche_error *err)
{
    if (!text_after(url, "http://") && !text_after(url, "https://") && !text_after(url, "unix:"))
        return error_invalid(err, "url",
                             "CLOCHE_URL: give http://HOST:PORT, https://HOST or unix:PATH");
    if (!key || !*key)
        return error_typed(
            err, -EACCES, "unauthenticated",
            "a server wants a key; set CLOCHE_API_KEY to one from 'cloche key create'");
    struct remote *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *out = self;
    *self = (struct remote){ PTHREAD_MUTEX_INITIALIZER, .calls_fd = -1 };
    return asprintf(&self->variables[0], "CLOCHE_URL=%s", url) < 0 ||
                   asprintf(&self->variables[1], "CLOCHE_API_KEY=%s", key) < 0
               ? error_oom(err)
               : 0;
}

int ops_connect(const struct manager_options *options, const char *url, const char *key,
                struct call *call, struct cloche_error *err)
{
    bool here = options->home || options->in_memory || options->store || options->mock_callback;
    if (url && here)
        return error_invalid(err, "url",
                             "a client of a server has no home, store or callback of its own");
    url = url || here ? url : getenv("CLOCHE_URL");
    if (key && !(url && *url))
        return error_invalid(err, "url", "a key is for a server; give its URL too");
    return url && *url ? make_remote(url, key ? key : getenv("CLOCHE_API_KEY"), &call->remote, err)
                       : manager_open(options, &call->manager, err);
}

/* It first kills the sandboxes that were to die with us, and that is waited for. */
void ops_disconnect(struct call *call)
{
    enum { FAREWELL_MS = 10000 };
    manager_close(take_ptr(&call->manager));
    auto_free struct remote *self = take_ptr(&call->remote);
    if (!self)
        return;
    if (self->calls_fd >= 0 && shutdown(self->calls_fd, SHUT_WR) == 0)
        BEST_EFFORT(fd_wait(self->calls_fd, POLLIN, -1, deadline_after(FAREWELL_MS)));
    close_fd(&self->calls_fd);
    free(self->variables[0]);
    free(self->variables[1]);
}

/* The first of two variables of one name counts. */
static int start_helper(struct remote *self, struct cloche_error *err)
{
    auto_buffer struct buffer env = { 0 };
    buffer_add(&env, self->variables, sizeof(self->variables));
    for (char **variable = environ; variable && *variable; variable++)
        buffer_add(&env, variable, sizeof(*variable));
    buffer_add(&env, &(char *){ NULL }, sizeof(char *));
    int pair[2];
    if (env.failed || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare to reach the server");
    close_fd(&self->calls_fd);
    self->calls_fd = pair[0];
    auto_close int theirs = pair[1];
    char path[PATH_MAX];
    pid_t pid = 0;
    int r = program_find("cloche-remote", path);
    if (r == 0)
        r = process_spawn((const char *const[]){ path, NULL }, (char **)(void *)env.data,
                          (const int[]){ -1, -1, -1, theirs }, REMOTE_FD_CALLS + 1, &pid);
    if (r == 0)
        sys_reap(pid); /* it forks at once */
    return r < 0 ? program_failed(path, r, err) : 0;
}

static int hand_over(struct remote *self, const int *fds, size_t count, struct cloche_error *err)
{
    pthread_mutex_lock(&self->mutex);
    int r = self->calls_fd < 0 ? -EPIPE : rights_send(self->calls_fd, 0, fds, count);
    bool started = r < 0 && r != -EAGAIN;
    if (started && start_helper(self, err) < 0) {
        pthread_mutex_unlock(&self->mutex);
        return negative(err->code);
    }
    for (r = started ? -EAGAIN : r;
         r == -EAGAIN && (r = fd_wait(self->calls_fd, POLLOUT, -1, NO_DEADLINE)) == 0;)
        r = rights_send(self->calls_fd, 0, fds, count);
    pthread_mutex_unlock(&self->mutex);
    return r < 0 ? error_set(err, r, "reach cloche-remote") : 0;
}

int remote_lost(int code, struct cloche_error *err)
{
    return code == -EPIPE ? error_say(err, -EIO, "cloche-remote died while it was at work")
                          : error_set(err, code, "wait for the server");
}

int remote_ask(const struct request *request, bool stream, struct channel *out, struct frame *first,
               struct cloche_error *err)
{
    const struct call *call = request->call;
    enum cargo cargo = request->operation->cargo;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare to reach the server");
    *out = channel_take(pair[0], REMOTE_MAX_BYTES);
    const int fds[] = { pair[1], cargo == CARGO_ARCHIVE_IN ? STDIN_FILENO : STDOUT_FILENO };
    int r =
        hand_over(call->remote, fds, call->lends_stdio && cargo >= CARGO_ARCHIVE_IN ? 2 : 1, err);
    close_fd(&pair[1]);
    if (r < 0)
        return r;
    auto_free char *cwd = getcwd(NULL, 0);
    auto_json json_t *asked =
        json_pack("{s:s,s:{s:O,s:o,s:b,s:b}}", "verb", request->operation->name, "args", "args",
                  request->args, "cwd", text_to_json(cwd ? cwd : "/nonexistent"), "stream", stream,
                  "collect", request->collect);
    auto_buffer struct buffer text = { 0 };
    json_write(asked, &text);
    r = channel_send_buffer(out, RPC_REQUEST, &text);
    if (r == 0)
        r = channel_wait_receive(out, first, call->cancel_fd, call_deadline(call));
    /* Either its answer is here already, or it finds that it cannot give one, and undoes the call.
     */
    if ((r == -ECANCELED || r == -ETIMEDOUT) && request->operation->creates &&
        shutdown(out->fd, SHUT_RD) == 0 && channel_wait_receive(out, first, -1, NO_DEADLINE) == 0)
        return 0;
    return r < 0 ? remote_lost(r, err) : 0;
}

CALL_HANDLER(remote_call)
{
    auto_channel struct channel channel = channel_take(-1, 0);
    struct frame frame;
    int r = remote_ask(request, false, &channel, &frame, err);
    return r < 0 ? r : rpc_read_json(&frame, out, err);
}
