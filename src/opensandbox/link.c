/* The transport for cloche-shell: joins this process's stdin, stdout and stderr to those of a shell
 * in the sandbox, by way of link.sh. A child sends the input, since that may block for long. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/text.h"
#include "opensandbox/client.h"

/* A variable holds little, but saves a request. */
enum { VARIABLE_BYTES = 48 << 10, UPLOAD_BYTES = 1 << 20 };
enum { FIRST_INPUT_MS = 1000, ENDING_MS = 2000, LAST_UPLOAD_MS = 600, PAUSED_STEP_US = 100000 };

/* Opened both ways first, or it would wait for a reader that may have gone. */
#define OPEN_PIPE "l=$CLOCHE_LINK && exec 3<>\"$l/in\" >\"$l/in\" 3<&- && "
#define MAYBE_END " && { [ -z \"$CLOCHE_END\" ] || echo 1<>\"$l/end\"; }"
#define FROM_VARIABLE OPEN_PIPE "printf %s \"$CLOCHE_INPUT\" | base64 -d" MAYBE_END
#define FROM_UPLOAD OPEN_PIPE "cat \"$l/upload\" && rm -f \"$l/upload\"" MAYBE_END

struct link {
    struct execution execution;
    struct client *client;
    char folder[64];
    int peer_fd; /* between parent and child: a byte says "ready", or "uploading" */
    bool ready;
    uint64_t counts[2]; /* of the lines on stdout and stderr */
};

static void await_resume(void)
{
    while (rental_is_paused())
        usleep(PAUSED_STEP_US);
}

/* Waits for some input, and takes what else is there. Returns 1 at its end. */
static int gather(struct buffer *out, size_t max_bytes, int64_t deadline)
{
    out->size = 0;
    uint8_t *room = buffer_reserve(out, max_bytes);
    if (!room)
        return -ENOMEM;
    struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
    while (out->size < max_bytes && poll(&input, 1, out->size ? 0 : deadline_left_ms(deadline))) {
        ssize_t got = read_some(STDIN_FILENO, room + out->size, max_bytes - out->size);
        if (got <= 0)
            return got < 0 ? (int)got : 1;
        out->size += (size_t)got;
    }
    return 0;
}

static json_t *variables_for(const struct link *self, const struct buffer *input)
{
    auto_buffer struct buffer text = { 0 };
    if (input)
        base64_encode(input->data, input->size, &text);
    return json_pack("{s:s,s:s}", "CLOCHE_LINK", self->folder, "CLOCHE_INPUT", buffer_text(&text));
}

static int upload(const struct link *self, const struct buffer *input, struct cloche_error *err)
{
    auto_json json_t *metadata = json_pack("{s:s+,s:i}", "path", self->folder, "/upload", "mode",
                                           644); /* octal digits, in a decimal number */
    struct exchange exchange = { "POST",   "/files/upload", TO_SANDBOX, EXECD_PORT,
                                 metadata, input,           NO_TIMEOUT };
    BEST_EFFORT(send(self->peer_fd, "", 1, MSG_DONTWAIT));
    return metadata ? http_ask(self->client, &exchange, NULL, err) : error_oom(err);
}

static int send_input(const struct link *self, const struct buffer *input, bool last,
                      struct cloche_error *err)
{
    bool large = input->size > VARIABLE_BYTES;
    auto_json json_t *env = variables_for(self, large ? NULL : input);
    if (set_text(env, "CLOCHE_END", last ? "yes" : "") < 0)
        return error_oom(err);
    await_resume();
    struct execution execution = { large ? FROM_UPLOAD : FROM_VARIABLE, env };
    int r = large ? upload(self, input, err) : 0;
    return r < 0 ? r : execd_run(self->client, &execution, err);
}

/* It exits only to say that input has been lost, which is no failure if the shell has ended. */
static _Noreturn void feed(const struct link *self)
{
    struct cloche_error error;
    struct buffer input = { 0 };
    int r = read_exactly(self->peer_fd, &(char){ 0 }, 1);
    if (r < 0)
        _exit(EXIT_FAILURE);
    for (int ended = 0; r == 0 && !ended;) {
        ended = gather(&input, UPLOAD_BYTES, NO_DEADLINE);
        r = ended < 0 ? error_set(&error, ended, "read") : send_input(self, &input, ended, &error);
    }
    if (fd_wait(self->peer_fd, POLLIN, -1, r < 0 ? deadline_after(ENDING_MS) : NO_DEADLINE) < 0 &&
        r < 0)
        fprintf(stderr, "cannot send input: %s\n", error.message);
    _exit(EXIT_FAILURE);
}

static int hear(struct execution *execution, bool is_stderr, const char *line,
                struct cloche_error *err)
{
    struct link *self = CONTAINER_OF(execution, struct link, execution);
    if (!self->ready && text_equal(line, "ready")) {
        self->ready = true;
        BEST_EFFORT(write_all(self->peer_fd, "", 1));
        return 1;
    }
    size_t digits = strspn(line, "0123456789");
    if (digits == 0 || line[digits] != ':')
        return 0;
    auto_buffer struct buffer bytes = { 0 };
    const char *text = line + digits + 1;
    if (strtoull(line, NULL, 10) != ++self->counts[is_stderr] ||
        base64_decode(text, strlen(text), &bytes) < 0 || bytes.failed)
        return error_say(err, -EBADMSG, "the server has lost or changed some output");
    int r = write_all(is_stderr ? STDERR_FILENO : STDOUT_FILENO, bytes.data, bytes.size);
    return r < 0 ? error_set(err, r, "pass output on") : 1;
}

/* It is given up when nobody reads its output any more, or when the child exits. */
static int relay(const struct link *self, const json_t *env, struct cloche_error *err)
{
    auto_close int cancel_fd = epoll_create1(EPOLL_CLOEXEC);
    if (cancel_fd < 0 ||
        epoll_ctl(cancel_fd, EPOLL_CTL_ADD, STDOUT_FILENO, &(struct epoll_event){ 0 }) < 0 ||
        epoll_ctl(cancel_fd, EPOLL_CTL_ADD, self->peer_fd, &(struct epoll_event){ 0 }) < 0)
        return error_errno(err, "watch the transport's output");
    await_resume();
    struct link own = *self;
    own.execution = (struct execution){ link_script, env, &cancel_fd, hear };
    return execd_run(own.client, &own.execution, err);
}

/* An upload that lands after the shell's end makes the folder again, so it is waited for. */
static void end_child(const struct link *self, pid_t child)
{
    bool uploaded = recv(self->peer_fd, &(char){ 0 }, 1, MSG_DONTWAIT) > 0;
    auto_close int pidfd = sys_pidfd_open(child);
    if (uploaded && shutdown(self->peer_fd, SHUT_WR) == 0)
        BEST_EFFORT(fd_wait(pidfd, POLLIN, -1, deadline_after(LAST_UPLOAD_MS)));
    kill(child, SIGKILL);
    sys_reap(child);
    auto_json json_t *env = variables_for(self, NULL);
    struct execution execution = { "rm -rf \"$CLOCHE_LINK\"", env };
    if (uploaded)
        BEST_EFFORT(execd_run(self->client, &execution, &(struct cloche_error){ 0 }));
}

VERB(link_shell)
{
    struct link self = { .client = client, .folder = "/tmp/cloche-link-0123456789abcdef" };
    auto_buffer struct buffer first = { 0 };
    int pair[2];
    int r = random_hex(strchr(self.folder, '0'), sizeof("0123456789abcdef"));
    if (r < 0 || (r = gather(&first, VARIABLE_BYTES, deadline_after(FIRST_INPUT_MS))) < 0 ||
        (r = or_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))) < 0)
        return error_set(err, r, "prepare the transport");
    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "prepare the transport");
    self.peer_fd = pair[child == 0];
    close(pair[child != 0]);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        feed(&self);
    }
    auto_json json_t *env = variables_for(&self, &first);
    r = env ? relay(&self, env, err) : error_oom(err);
    end_child(&self, child);
    close(self.peer_fd);
    return r;
}
