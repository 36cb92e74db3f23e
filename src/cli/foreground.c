/* Standing in for a command: its input, output, signals and exit status are this process's. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "cli/cli.h"
#include "model/units.h"

enum { INPUT_BYTES = 128 * 1024, MAX_EVENTS_PER_TURN = 16 };

static const int forwarded[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                 SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH };

/* A handler can reach nothing else. */
static int signal_pipe[2] = { -1, -1 }; // NOLINT(*-avoid-non-const-global-variables)

struct foreground {
    struct cli *cli;
    struct stream *stream;
    bool tty;
    bool reading_stdin;
    struct buffer input;
    size_t warnings_said;
    bool mid_line; /* on stderr */
    struct terminal *terminal;
    json_t *result;
    struct cloche_error lost; /* why a signal to end did not reach the server */
};

static void note_signal(int signal)
{
    int saved = errno;
    BEST_EFFORT(write(signal_pipe[1], &(uint8_t){ (uint8_t)signal }, 1));
    errno = saved;
}

/* Without SA_RESTART, so that a signal gets through while stdout is blocked. */
static int catch_signals(struct cloche_error *err)
{
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "watch for signals");
    signal(SIGPIPE, SIG_IGN);
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++) {
        struct sigaction before;
        sigaction(forwarded[i], &(struct sigaction){ .sa_handler = note_signal }, &before);
        if (forwarded[i] == SIGHUP && before.sa_handler == SIG_IGN) /* under nohup */
            signal(SIGHUP, SIG_IGN);
        sigaddset(&caught, forwarded[i]);
    }
    sigprocmask(SIG_UNBLOCK, &caught, NULL);
    return 0;
}

/* A command that has just ended cannot be signalled, which is no failure. While a server is away,
 * Ctrl-C must still get its user out. */
static void forward_signals(struct foreground *self)
{
    for (uint8_t signal = 0; read(signal_pipe[0], &signal, 1) == 1;) {
        struct cloche_error error = { 0 };
        auto_json json_t *args = json_object();
        if (signal != SIGWINCH && set_integer(args, "signal", signal) == 0)
            BEST_EFFORT(stream_control(self->stream, "signal", args, &error));
        else if (self->tty && terminal_measure(args))
            BEST_EFFORT(stream_control(self->stream, "resize", args, &error));
        if ((error_is(&error, "unreachable") || error_is(&error, "unsupported")) &&
            (signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM))
            self->lost = error;
    }
}

static int write_output(struct foreground *self, const struct chunk *chunk,
                        struct cloche_error *err)
{
    if (chunk->source == SOURCE_SYSTEM) {
        fprintf(stderr, "%scloche: %.*s", self->mid_line ? "\n" : "", (int)chunk->size,
                chunk->data);
        self->mid_line = false;
        return 0;
    }
    int fd = chunk->source == SOURCE_STDERR ? STDERR_FILENO : STDOUT_FILENO;
    for (size_t done = 0; done < chunk->size;) {
        ssize_t written = write(fd, chunk->data + done, chunk->size - done);
        if (written < 0 && errno == EAGAIN)
            poll((struct pollfd[]){ { fd, POLLOUT, 0 } }, 1, -1);
        else if (written < 0 && errno != EINTR)
            return error_errno(err, "write to %s", source_names[fd == STDERR_FILENO]);
        done += (size_t)GREATER(written, 0);
        if (done < chunk->size)
            forward_signals(self);
    }
    if (chunk->size > 0 && (fd == STDERR_FILENO || self->terminal))
        self->mid_line = chunk->data[chunk->size - 1] != '\n';
    return 0;
}

static void say(struct foreground *self, const char *prefix, const char *message)
{
    if (get_flag(self->cli->local, "quiet"))
        return;
    if (self->mid_line)
        fputc('\n', stderr);
    self->mid_line = false;
    cli_say("%s%s", prefix, message);
}

static void say_warnings(struct foreground *self, const json_t *from)
{
    const json_t *warnings = get_member(from, "warnings");
    while (self->warnings_said < json_array_size(warnings))
        say(self, "warning: ", json_string_value(json_array_get(warnings, self->warnings_said++)));
}

static int on_event(struct foreground *self, const struct event *event, struct cloche_error *err)
{
    if (event->kind == EVENT_DATA)
        return write_output(self, &event->chunk, err);
    if (event->kind == EVENT_END) {
        self->result = event->json;
        return 0;
    }
    say_warnings(self, event->json);
    /* A command that is attached to has the size of whoever started it. */
    if (get_flag(event->json, "tty") && !self->tty && self->reading_stdin)
        note_signal(SIGWINCH);
    self->tty = get_flag(event->json, "tty");
    if (self->tty && self->reading_stdin && !self->terminal)
        self->terminal = terminal_make_raw();
    return 0;
}

static int pass_input(struct foreground *self, bool readable, struct cloche_error *err)
{
    if (readable) {
        uint8_t *room = buffer_reserve(&self->input, INPUT_BYTES);
        ssize_t got = room ? read(STDIN_FILENO, room, INPUT_BYTES) : -1;
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return 0;
        /* A terminal that has hung up gives EIO. */
        if (got < 0 && errno != EIO)
            return error_errno(err, "read stdin");
        self->reading_stdin = got > 0;
        if (got <= 0)
            return stream_end_input(self->stream, err);
        self->input.size = (size_t)got;
    }
    ssize_t taken = stream_write(self->stream, self->input.data, self->input.size, err);
    if (taken == -EPIPE) {
        self->reading_stdin = false;
        taken = (ssize_t)self->input.size;
    }
    if (taken > 0)
        buffer_drop_front(&self->input, (size_t)taken);
    return taken < 0 ? (int)taken : 0;
}

static int take_turn(struct foreground *self, struct cloche_error *err)
{
    int r = 1;
    for (int i = 0; r > 0 && i < MAX_EVENTS_PER_TURN; i++) {
        struct event event;
        r = stream_read(self->stream, &event, err);
        if (r < 0 || (r > 0 && (on_event(self, &event, err) < 0 || self->result)))
            return self->result ? 0 : negative(err->code);
    }
    bool has_input = self->input.size > 0;
    struct pollfd fds[] = {
        stream_readiness(self->stream, false),
        { signal_pipe[0], POLLIN, 0 },
        has_input ? stream_readiness(self->stream, true)
                  : (struct pollfd){ self->reading_stdin ? STDIN_FILENO : -1, POLLIN, 0 },
    };
    if (poll(fds, ARRAY_SIZE(fds), r > 0 ? 0 : -1) < 0 && errno != EINTR)
        return error_errno(err, "wait for the command");
    if (fds[1].revents)
        forward_signals(self);
    if (self->lost.code) {
        *err = self->lost;
        return error_advise(err, "%s",
                            error_is(err, "unsupported") ? "it is killed instead"
                                                         : "the command may still be running");
    }
    return fds[2].revents ? pass_input(self, !has_input, err) : 0;
}

static void explain(struct foreground *self)
{
    const char *cause = get_text(self->result, "message");
    int64_t dropped = get_integer(self->result, "dropped_bytes", 0);
    if (dropped > 0) {
        char message[128];
        snprintf(message, sizeof(message), "%lld bytes of the output were dropped",
                 (long long)dropped);
        say(self, "", message);
    }
    size_t i = 0;
    json_t *note = NULL;
    json_array_foreach(get_member(self->result, "notes"), i, note)
        if (!json_equal(get_member(note, "message"), get_member(self->result, "message")))
            say(self, "", get_text(note, "message"));
    if (cause)
        say(self, "", cause);
    /* Even when asked to be quiet: nobody would know that it is there. */
    const char *sandbox = get_text(self->result, "sandbox");
    if (get_flag(self->result, "workspace_changed"))
        fprintf(stderr,
                "%scloche: the workspace has changed, so the sandbox is kept\n"
                "cloche:   cloche diff %s\ncloche:   cloche apply %s\ncloche:   cloche rm %s\n",
                self->mid_line ? "\n" : "", sandbox, sandbox, sandbox);
}

int foreground_run(struct cli *cli, const char *operation, struct cloche_error *err)
{
    struct foreground self = { .cli = cli,
                               .tty = get_flag(cli->args, "tty"),
                               .reading_stdin = get_flag(cli->args, "open_stdin") ||
                                                get_flag(cli->local, "interactive") };
    if (self.tty)
        terminal_measure(cli->args);
    auto_stream struct stream *stream = NULL;
    /* Somebody who only reads along just leaves. */
    int r = get_member(cli->args, "command") && !self.reading_stdin ? 0 : catch_signals(err);
    if (r == 0)
        r = cli_open(cli, operation, cli->json, &stream, err);
    self.stream = stream;
    while (r == 0 && !self.result)
        r = take_turn(&self, err);
    terminal_restore(self.terminal);
    buffer_clear(&self.input);
    /* As the command itself would have ended, had it written to that pipe. */
    if (r < 0)
        return r == -EPIPE ? 128 + SIGPIPE : r;
    say_warnings(&self, self.result);
    if (cli->json)
        cli_print_json(self.result);
    else
        explain(&self);
    return (int)get_integer(self.result, "exit_code", 0);
}
