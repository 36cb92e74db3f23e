/* A command's stdin, stdout and stderr. The command is hostile. Nothing here waits: while the host
 * is not reading, neither is the relay, and the command blocks. */
#include "init/relay.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include "base/fd.h"

/* More than the kernel holds for a terminal, so that only a process still writing is cut off. */
#define TERMINAL_OWED_BYTES (256 * KIB)
#define DEFAULT_PIPE_BYTES (64 * KIB)
enum { END_OF_FILE_KEY = 4 };

static int open_terminal(struct relay *relay, int stdio[3])
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    int master = open("/dev/pts/ptmx", flags | O_NONBLOCK);
    int peer = master < 0 || unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, flags);
    struct termios settings;
    if (peer < 0 || tcgetattr(peer, &settings) < 0)
        return -errno;
    settings.c_iflag |= IUTF8;
    tcsetattr(peer, TCSANOW, &settings);
    stdio[0] = stdio[1] = stdio[2] = peer;
    relay->output_fds[0] = master;
    relay->input_fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return relay->input_fd < 0 ? -errno : 0;
}

static int open_pipe(int our_end, int *ours, int *theirs)
{
    int ends[2];
    /* So that any user can open it again as /dev/stdout. */
    if (pipe2(ends, O_CLOEXEC) < 0 || fchmod(ends[0], 0666) < 0)
        return -errno;
    *ours = ends[our_end];
    *theirs = ends[!our_end];
    return or_errno(fcntl(*ours, F_SETFL, O_NONBLOCK));
}

static int open_pipes(struct relay *relay, int stdio[3])
{
    stdio[0] = STDIN_FILENO; /* /dev/null */
    int r = relay->source_fd < 0 ? 0 : open_pipe(1, &relay->input_fd, &stdio[0]);
    for (size_t i = 0; r == 0 && i < 2; i++)
        r = open_pipe(0, &relay->output_fds[i], &stdio[1 + i]);
    return r;
}

int relay_open(struct relay *relay, const struct guest_exec *exec, int stdio[3],
               struct cloche_error *err)
{
    relay->terminal = exec->terminal;
    relay->input_fd = relay->output_fds[0] = relay->output_fds[1] = -1;
    relay->read_size = DEFAULT_PIPE_BYTES;
    int r = exec->terminal ? open_terminal(relay, stdio) : open_pipes(relay, stdio);
    if (r < 0)
        return error_set(err, r, "open the command's %s", exec->terminal ? "terminal" : "pipes");
    relay_resize(relay, exec->rows, exec->columns);
    return 0;
}

void relay_release(const struct relay *relay, int stdio[3])
{
    /* A terminal stays open here, or it would hang up whenever the command closed it. */
    for (size_t i = 0; !relay->terminal && i < 3; i++)
        close_fd(&stdio[i]);
}

void relay_resize(const struct relay *relay, uint32_t rows, uint32_t columns)
{
    struct winsize size = { .ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns };
    if (relay->terminal)
        ioctl(relay->output_fds[0], TIOCSWINSZ, &size);
}

void relay_want(const struct relay *relay, struct pollfd fds[RELAY_POLL_COUNT])
{
    for (size_t i = 0; i < 2; i++)
        fds[i] = (struct pollfd){ channel_is_backlogged(relay->stream) ? -1 : relay->output_fds[i],
                                  POLLIN, 0 };
    fds[2] = (struct pollfd){ relay->input.size ? -1 : relay->source_fd, POLLIN, 0 };
    fds[3] = (struct pollfd){ relay->input.size ? relay->input_fd : -1, POLLOUT, 0 };
}

static void take_input(struct relay *relay)
{
    uint8_t *room = buffer_reserve(&relay->input, DEFAULT_PIPE_BYTES);
    ssize_t got = room ? read_some(relay->source_fd, room, DEFAULT_PIPE_BYTES) : 0;
    if (got > 0) {
        relay->input.size = (size_t)got;
        relay->mid_line = room[got - 1] != '\n';
        return;
    }
    close_fd(&relay->source_fd);
    /* Ctrl-D means end of file only at the start of a line. */
    if (relay->terminal)
        buffer_add(&relay->input, (uint8_t[]){ END_OF_FILE_KEY, END_OF_FILE_KEY },
                   relay->mid_line ? 2 : 1);
}

static void end_input(struct relay *relay)
{
    close_fd(&relay->source_fd);
    close_fd(&relay->input_fd);
    relay->input.size = 0;
}

static void give_input(struct relay *relay)
{
    struct buffer *input = &relay->input;
    ssize_t written = input->size ? write(relay->input_fd, input->data, input->size) : 0;
    if (written > 0)
        buffer_drop_front(input, (size_t)written);
    if ((written < 0 && errno != EAGAIN) || (input->size == 0 && relay->source_fd < 0))
        end_input(relay);
}

/* Returns how much it passed on. */
static size_t pass_output(struct relay *relay, uint8_t which)
{
    if (!relay->scratch && !(relay->scratch = malloc(GUEST_MAX_OUTPUT_BYTES)))
        _exit(EXIT_FAILURE);
    int *fd = &relay->output_fds[which];
    ssize_t got = read_some(*fd, relay->scratch, GUEST_MAX_OUTPUT_BYTES);
    if (got <= 0) {
        if (got != -EAGAIN)
            close_fd(fd);
        return 0;
    }
    /* Large pipes count against their user's quota, so only a fast writer gets one. */
    if ((size_t)got == relay->read_size && relay->read_size < GUEST_MAX_OUTPUT_BYTES) {
        relay->read_size = GUEST_MAX_OUTPUT_BYTES;
        fcntl(*fd, F_SETPIPE_SZ, GUEST_MAX_OUTPUT_BYTES);
    }
    struct iovec parts[] = { { &which, 1 }, { relay->scratch, (size_t)got } };
    if (channel_send_parts(relay->stream, GUEST_OUTPUT, parts, ARRAY_SIZE(parts)) < 0)
        _exit(EXIT_FAILURE);
    relay->owed[which] -= LESSER(relay->owed[which], (size_t)got);
    return (size_t)got;
}

void relay_move(struct relay *relay, const struct pollfd fds[RELAY_POLL_COUNT])
{
    for (uint8_t which = 0; which < 2; which++) {
        if (fds[which].revents & POLLIN)
            pass_output(relay, which);
        else if (fds[which].revents)
            close_fd(&relay->output_fds[which]);
    }
    if (fds[2].revents)
        take_input(relay);
    if (fds[2].revents || fds[3].revents)
        give_input(relay);
}

void relay_count_owed(struct relay *relay)
{
    end_input(relay);
    for (size_t i = 0; i < 2; i++) {
        int waiting = 0;
        if (relay->output_fds[i] >= 0 && ioctl(relay->output_fds[i], FIONREAD, &waiting) == 0)
            relay->owed[i] = relay->terminal ? TERMINAL_OWED_BYTES : (size_t)waiting;
    }
}

bool relay_settle(struct relay *relay)
{
    for (uint8_t which = 0; which < 2; which++) {
        while (relay->owed[which] > 0) {
            if (channel_is_backlogged(relay->stream))
                return false;
            if (pass_output(relay, which) == 0)
                relay->owed[which] = 0;
        }
    }
    if (relay->terminal)
        close_fd(&relay->output_fds[0]);
    return true;
}

bool relay_is_open(const struct relay *relay)
{
    return relay->output_fds[0] >= 0 || relay->output_fds[1] >= 0;
}
