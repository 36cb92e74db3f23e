/* The worker behind one command. An ordinary one lives as long as its transport. A lasting one is
 * detached on the machine, and its log is read by offset, over one transport after another. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "shell/shell.h"

enum { BY_SIGNAL = 128, MAX_SIGNAL = 64, INPUT_BYTES = 64 << 10 };
enum { DETACH_TIMEOUT_MS = 25000, SILENCE_TIMEOUT_MS = 30000, RETRY_MS = 1000 };

struct command {
    struct shell *shell;
    struct channel stream;
    int stdin_fd;
    char nonce[NONCE_SIZE];
    struct buffer request; /* which exec points into */
    struct guest_exec exec;
    struct transport transport;
    enum guest_phase phase;
    uint32_t pid;
    uint64_t signals; /* that have been sent */
    int status;
    unsigned ends;       /* of its two streams */
    struct buffer early; /* stderr that has overtaken the news of its start */
    bool abandoned;      /* by the keeper */

    bool lasting;
    struct scanner logs[2];
    uint64_t offsets[2];
    size_t log; /* the one that is coming */
};

static void report(struct command *self, const struct guest_report *news)
{
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(news, &payload);
    self->abandoned |= channel_send_buffer(&self->stream, news->type, &payload) < 0;
}

static void fail(struct command *self, enum guest_failure failure, const struct cloche_error *why)
{
    if (self->phase < PHASE_EXITED)
        report(self, &(struct guest_report){ GUEST_FAILED, .failure = failure, .error = *why });
    self->phase = PHASE_OVER;
}

static void refuse(struct command *self, const char *kind)
{
    struct cloche_error why;
    const char *program = self->exec.argv[0];
    if (text_equal(kind, "cwd")) {
        error_say(&why, -ENOENT, "bad working directory '%s'; make it, or choose another",
                  self->exec.cwd);
        fail(self, FAILURE_BAD_CWD, &why);
    } else if (text_equal(kind, "missing")) {
        error_say(&why, -ENOENT, "command not found: '%s' %s", program,
                  strchr(program, '/') ? "does not exist" : "is not in the machine's PATH");
        fail(self, FAILURE_NOT_FOUND, &why);
    } else {
        error_say(&why, -EACCES, "cannot execute '%s': it is not an executable file", program);
        fail(self, FAILURE_NOT_EXECUTABLE, &why);
    }
}

static void report_output(struct command *self, bool is_stderr, const uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size; at += GUEST_MAX_OUTPUT_BYTES)
        report(self,
               &(struct guest_report){ GUEST_OUTPUT, .is_stderr = is_stderr, .data = data + at,
                                       .size = LESSER(size - at, GUEST_MAX_OUTPUT_BYTES) });
}

/* A shell cannot tell a death by a signal from an exit status, so only our own are known. */
static void report_end(struct command *self)
{
    int signal = self->status - BY_SIGNAL;
    bool signaled = signal > 0 && signal <= MAX_SIGNAL && self->signals >> (signal - 1) & 1;
    report(self,
           &(struct guest_report){ GUEST_EXITED, .exit_code = signaled ? 0 : (uint32_t)self->status,
                                   .signal = signaled ? (uint32_t)signal : 0 });
    self->phase = PHASE_EXITED;
}

static void on_token(struct command *self, const struct token *token, bool is_stderr)
{
    uint64_t number = 0;
    bool numbered = text_to_u64(token->line, INT32_MAX, &number) == 0;
    if (self->phase == PHASE_STARTING && token->letter == 'P' && numbered && number > 1) {
        self->phase = PHASE_RUNNING;
        report(self, &(struct guest_report){ GUEST_STARTED, self->pid = (uint32_t)number });
        report_output(self, true, self->early.data, self->early.size);
    } else if (self->phase == PHASE_STARTING && token->letter == 'F') {
        refuse(self, token->line);
    } else if (token->letter == 'X' || token->letter == 'Y') {
        self->status = token->letter == 'X' ? (int)(number & 0xff) : self->status;
        self->ends++;
    } else if (self->phase == PHASE_STARTING && self->early.size < GUEST_MAX_REQUEST_BYTES) {
        buffer_add(&self->early, token->data, token->size);
    } else if (self->phase == PHASE_RUNNING || self->phase == PHASE_EXITED) {
        report_output(self, is_stderr, token->data, token->size);
    }
    if (self->ends < 2 || self->phase >= PHASE_EXITED)
        return;
    char said[400];
    struct cloche_error why;
    text_one_line(said, sizeof(said), self->early.data, self->early.size);
    error_typed(&why, -EIO, "guest_command_failed",
                "the machine's sh exited with status %d before it ran the command: %s",
                self->status, said);
    if (self->phase == PHASE_RUNNING)
        report_end(self);
    else
        fail(self, FAILURE_OTHER, &why);
}

static void on_log_token(struct command *self, const struct token *token)
{
    if (token->letter == 'O' || token->letter == 'E')
        self->log = token->letter == 'E';
    buffer_add(&self->logs[self->log].in, token->data, token->size);
    self->offsets[self->log] += token->size;
    for (struct token inner; scanner_next(&self->logs[self->log], &inner);)
        on_token(self, &inner, self->log == 1);
    struct cloche_error why;
    error_typed(&why, -EHOSTUNREACH, "transport_failed",
                "the machine no longer has the main process, and its end was not recorded");
    if (token->letter == 'K')
        fail(self, FAILURE_TRANSPORT, &why);
}

static int send_signal(struct command *self, uint32_t signal, uint32_t target,
                       struct cloche_error *err)
{
    auto_transport struct transport transport = NO_TRANSPORT;
    char values[2][16];
    snprintf(values[0], sizeof(values[0]), "%u", signal);
    snprintf(values[1], sizeof(values[1]), "%u", self->pid);
    self->signals |= UINT64_C(1) << ((signal - 1) % MAX_SIGNAL);
    if (transport_open(self->shell, "serve", NULL, -1, &transport, err) < 0)
        return negative(err->code);
    if (target == TARGET_TREE)
        return step_sweep(&transport, self->nonce, SIGKILL, err);
    struct step step = { "signal",
                         { values[0], values[1], target == TARGET_GROUP ? "group" : "" } };
    return step_take(&transport, step, NULL, err);
}

static void hear_keeper(struct command *self)
{
    struct frame frame;
    struct cloche_error why;
    int r = channel_flush(&self->stream);
    while (r >= 0 && (r = channel_receive(&self->stream, &frame)) > 0) {
        uint32_t signal = read_u32(&frame.payload);
        uint32_t target = read_u32(&frame.payload);
        if (frame.type != GUEST_SIGNAL || self->phase > PHASE_RUNNING)
            continue;
        /* With no pid yet, all that can be done is to give it up. */
        if (self->phase == PHASE_STARTING)
            r = -ECANCELED;
        else if (send_signal(self, signal, target, &why) < 0 && target == TARGET_TREE)
            fail(self, FAILURE_TRANSPORT, &why);
    }
    self->abandoned |= r < 0;
}

static void pass_input(struct command *self, bool readable)
{
    struct transport *transport = &self->transport;
    uint8_t *room = readable ? buffer_reserve(&transport->unsent, INPUT_BYTES) : NULL;
    ssize_t got = room ? read_some(self->stdin_fd, room, INPUT_BYTES) : 0;
    transport->unsent.size += (size_t)GREATER(got, 0);
    if ((readable && got <= 0) || self->phase >= PHASE_EXITED)
        close_fd(&self->stdin_fd);
    if (self->stdin_fd < 0 && transport->unsent.size == 0)
        close_fd(&transport->in_fd);
}

static bool is_wanted(const struct command *self)
{
    return !self->abandoned && self->phase < (self->lasting ? PHASE_EXITED : PHASE_OVER);
}

/* Returns once the command or its transport has ended. A lasting one's is never silent for long. */
static int relay(struct command *self)
{
    int64_t heard_ms = clock_now_ms();
    for (int r = 0; is_wanted(self);) {
        struct token token;
        bool is_stderr = false;
        bool reading = !channel_is_backlogged(&self->stream);
        r = reading ? transport_receive(&self->transport, &token, &is_stderr) : 0;
        if (r > 0)
            self->lasting ? on_log_token(self, &token) : on_token(self, &token, is_stderr);
        heard_ms = r > 0 || !reading ? clock_now_ms() : heard_ms;
        int64_t deadline = self->lasting ? heard_ms + SILENCE_TIMEOUT_MS : NO_DEADLINE;
        if (r < 0 || deadline_left_ms(deadline) == 0)
            return r < 0 ? r : -ETIMEDOUT;
        pass_input(self, false);
        struct pollfd fds[3 + TRANSPORT_WATCHES] = {
            { self->shell->cancel_fd, POLLIN, 0 },
            { self->stream.fd, reading ? POLLIN : POLLIN | POLLOUT, 0 },
            { self->transport.unsent.size ? -1 : self->stdin_fd, POLLIN, 0 },
        };
        transport_watches(&self->transport, &fds[3]);
        bool due = reading && (r > 0 || self->transport.fds[0] < 0);
        poll(fds, reading ? ARRAY_SIZE(fds) : 3, due ? 0 : deadline_left_ms(deadline));
        if (fds[0].revents)
            return -ECANCELED;
        if (fds[1].revents)
            hear_keeper(self);
        pass_input(self, fds[2].revents);
    }
    return 0;
}

/* Some shells work out what their own variables are set to, and so run what is in a subscript. */
static bool is_shell_variable(const char *pair)
{
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";
    static const char *const special[] = {
        "_c",         "BASH", "EUID=", "FUNCNEST=", "GROUPS=",  "HIST",       "IFS=",     "LINENO=",
        "MAILCHECK=", "OPT",  "PPID=", "RANDOM=",   "SECONDS=", "SHELLOPTS=", "SRANDOM=", "UID="
    };
    for (size_t i = 0; i < ARRAY_SIZE(special); i++)
        if (text_after(pair, special[i]))
            return false;
    return !strchr("0123456789", *pair) && pair[strspn(pair, allowed)] == '=' && !strchr(pair, '[');
}

/* What a shell cannot export or exec goes by way of env. */
static void put_request(struct command *self)
{
    struct transport *transport = &self->transport;
    const struct guest_exec *exec = &self->exec;
    size_t counts[2] = { 0 }; /* of the other variables, and of a shell's */
    size_t words = 0;
    for (char **pair = exec->env; *pair; pair++)
        counts[is_shell_variable(*pair)]++;
    while (exec->argv[words])
        words++;
    auto_pool struct pool pool = { 0 };
    transport_put(transport, machine_path(self->shell, exec->cwd, &pool));
    transport_put(transport, exec->argv[0]);
    transport_put_number(transport, counts[1]);
    for (char **pair = exec->env; *pair; pair++)
        if (is_shell_variable(*pair))
            transport_put(transport, *pair);
    bool by_env = counts[0] > 0 || *exec->argv[0] == '-';
    transport_put_number(transport, words + (by_env ? 2 + counts[0] : 0));
    buffer_add_text(&transport->unsent, by_env ? "env\n--\n" : "");
    for (char **pair = exec->env; *pair; pair++)
        if (!is_shell_variable(*pair))
            transport_put(transport, *pair);
    for (size_t i = 0; i < words; i++)
        transport_put(transport, exec->argv[i]);
}

static int run_attached(struct command *self, struct cloche_error *err)
{
    int r = transport_open(self->shell, "run", self->nonce, self->stream.fd, &self->transport, err);
    if (r < 0)
        return r;
    self->transport.passes_stderr = true;
    put_request(self);
    r = relay(self);
    return r == -EPIPE && self->phase < PHASE_EXITED ? transport_explain(&self->transport, r, err)
           : r == -ECANCELED                         ? r
                                                     : 0;
}

static int detach(struct command *self, struct cloche_error *err)
{
    struct transport *transport = &self->transport;
    int r = transport_open(self->shell, "detach", self->nonce, self->stream.fd, transport, err);
    if (r < 0)
        return r;
    put_request(self);
    struct token token = { 0 };
    bool is_stderr = false;
    int64_t deadline = deadline_after(DETACH_TIMEOUT_MS);
    while (r == 0 && transport->unsent.size &&
           transport_receive(transport, &token, &is_stderr) >= 0)
        r = transport->unsent.size ? fd_wait(transport->in_fd, POLLOUT, -1, deadline) : 0;
    close_fd(&transport->in_fd);
    return step_await(transport, NULL, "detach the main process", deadline, err);
}

static int run_lasting(struct command *self, struct cloche_error *err)
{
    struct transport *transport = &self->transport;
    scanner_begin(&self->logs[0], self->nonce);
    scanner_begin(&self->logs[1], self->nonce);
    int r = detach(self, err);
    while (r == 0 && is_wanted(self)) {
        transport_close(transport);
        r = transport_open(self->shell, "follow", NULL, -1, transport, err);
        if (r == 0) {
            transport_put(transport, self->nonce);
            transport_put_number(transport, self->offsets[0]);
            transport_put_number(transport, self->offsets[1]);
            r = relay(self);
            r = r == -EPIPE || r == -ETIMEDOUT ? transport_explain(transport, r, err) : r;
        }
        if (r != -EHOSTUNREACH || self->phase != PHASE_RUNNING ||
            self->shell->presence >= PRESENCE_STOPPED)
            break;
        r = fd_wait(self->stream.fd, POLLIN, self->shell->cancel_fd, deadline_after(RETRY_MS));
        r = r == -ECANCELED ? r : 0;
        hear_keeper(self);
    }
    return r;
}

void command_serve(struct shell *shell, int stream_fd, int stdin_fd, bool lasting)
{
    struct command self = { shell,
                            channel_take(stream_fd, GUEST_MAX_REQUEST_BYTES),
                            stdin_fd,
                            .transport = NO_TRANSPORT,
                            .phase = PHASE_STARTING,
                            .lasting = lasting && stdin_fd < 0 };
    struct frame frame;
    struct cloche_error error;
    if (channel_wait_receive(&self.stream, &frame, shell->cancel_fd, NO_DEADLINE) < 0)
        return;
    buffer_add(&self.request, frame.payload.next, frame.payload.left);
    if (guest_exec_decode(&(struct reader){ self.request.data, self.request.size }, &self.exec) <
            0 ||
        random_hex(self.nonce, sizeof(self.nonce)) < 0)
        return;
    int r = self.lasting ? run_lasting(&self, &error) : run_attached(&self, &error);
    /* Whatever has lost its transport or its keeper may still be running. */
    bool astray = self.phase < PHASE_EXITED && self.transport.greeted[0] &&
                  shell->presence < PRESENCE_STOPPED &&
                  fd_wait(-1, 0, shell->cancel_fd, 0) != -ECANCELED;
    if (r < 0 && r != -ECANCELED)
        fail(&self, error_is(&error, "transport_failed") ? FAILURE_TRANSPORT : FAILURE_OTHER,
             &error);
    BEST_EFFORT(channel_wait_flush(&self.stream, shell->cancel_fd, NO_DEADLINE));
    if (astray)
        BEST_EFFORT(send_signal(&self, SIGKILL, TARGET_TREE, &error));
    channel_close(&self.stream);
    transport_close(&self.transport);
}
