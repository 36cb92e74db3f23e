/* The caller's terminal. It is never handed to a sandbox: bytes are relayed. */
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/cli.h"

struct terminal {
    struct termios saved;
};

bool terminal_measure(json_t *args)
{
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
            return set_integer(args, "rows", size.ws_row) == 0 &&
                   set_integer(args, "columns", size.ws_col) == 0;
    return false;
}

struct terminal *terminal_make_raw(void)
{
    auto_free struct terminal *terminal = malloc(sizeof(*terminal));
    if (!terminal || tcgetattr(STDIN_FILENO, &terminal->saved) < 0)
        return NULL;
    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0 ? take_ptr(&terminal) : NULL;
}

void terminal_restore(struct terminal *terminal)
{
    if (terminal)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    free(terminal);
}
