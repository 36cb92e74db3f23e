/* The spec's commands that start the machine, stop it and say whether it runs. */
#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "shell/shell.h"

enum { STATUS_TIMEOUT_MS = 8000, SAID_BYTES = 600 };
/* As the Linux Standard Base has them for a service's status; and a shell's for a command. */
enum { EXIT_NOT_RUNNING = 3, EXIT_NO_SUCH = 4, EXIT_NOT_RUN = 126 };

/* Its output goes to a file, which a daemon that it starts may keep open. Returns its exit status.
 */
static int run(const struct shell *shell, const char *command, int64_t timeout_ms,
               char said[SAID_BYTES])
{
    auto_close int fd = memfd_create("said", MFD_CLOEXEC);
    pid_t pid = 0;
    *said = '\0';
    int r = fd < 0 ? -errno
                   : process_spawn((const char *const[]){ "/bin/sh", "-c", command, NULL }, environ,
                                   (int[]){ -1, fd, fd }, 3, &pid);
    if (r < 0)
        return r;
    auto_close int pidfd = sys_pidfd_open(pid);
    r = fd_wait(pidfd, POLLIN, shell->cancel_fd, deadline_after(timeout_ms));
    if (r < 0)
        kill(-pid, SIGKILL);
    int status = sys_reap(pid);
    char last[SAID_BYTES - 1];
    off_t size = lseek(fd, 0, SEEK_END);
    ssize_t got = pread(fd, last, sizeof(last), size - LESSER(size, (off_t)sizeof(last)));
    text_one_line(said, SAID_BYTES, last, (size_t)GREATER(got, 0));
    return r < 0 ? r : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int machine_run(const struct shell *shell, const char *flag, const char *command,
                int64_t timeout_ms, struct cloche_error *err)
{
    char said[SAID_BYTES];
    int status = run(shell, command, timeout_ms, said);
    if (status < 0)
        return error_set(err, status, "the %s command", flag);
    if (status != 0 && shell->rented)
        return error_typed(err, -EHOSTUNREACH, "transport_failed", "cannot %s the sandbox: %s",
                           flag, said);
    return status == 0 ? 0
                       : error_typed(err, -EHOSTUNREACH, "transport_failed",
                                     "the %s command exited with status %d%s%s", flag, status,
                                     *said ? ": " : "", said);
}

/* Only what is certain counts: a status command that fails otherwise says nothing. */
static enum presence read_status(int status, char *said)
{
    static const char *const stopped[] = { "stopped", "false",    "exited",    "created",
                                           "dead",    "paused",   "suspended", "succeeded",
                                           "failed",  "shut off", "poweroff",  NULL };
    static const char *const missing[] = { "no such object", "no such container", "(notfound)",
                                           "no instance" };
    for (char *letter = said; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (status < 0 || status >= EXIT_NOT_RUN)
        return PRESENCE_UNKNOWN;
    bool is_missing = status == EXIT_NO_SUCH || text_equal(said, "missing");
    for (size_t i = 0; i < ARRAY_SIZE(missing); i++)
        is_missing |= strstr(said, missing[i]) != NULL;
    return is_missing                                                     ? PRESENCE_MISSING
           : status == EXIT_NOT_RUNNING || text_index(stopped, said) >= 0 ? PRESENCE_STOPPED
           : status == 0                                                  ? PRESENCE_RUNNING
                                                                          : PRESENCE_UNKNOWN;
}

bool machine_is_gone(struct shell *shell)
{
    char said[SAID_BYTES];
    if (shell->via_status)
        shell->presence = read_status(run(shell, shell->via_status, STATUS_TIMEOUT_MS, said), said);
    return shell->presence >= PRESENCE_STOPPED;
}

int machine_explain_absence(enum presence presence, struct cloche_error *err)
{
    return presence == PRESENCE_STOPPED
               ? error_typed(err, -EHOSTDOWN, "stopped_outside", "the machine is stopped")
               : error_typed(err, -EHOSTDOWN, "missing", "the machine is missing");
}

const char *machine_path(const struct shell *shell, const char *path, struct pool *pool)
{
    const char *below = shell->project && *path == '/' && !path_below(path, shell->root)
                            ? path_below(path, shell->project)
                            : NULL;
    if (!below)
        return path;
    struct buffer mapped = { 0 };
    buffer_add_format(&mapped, "%s/%s%s%s", text_equal(shell->root, "/") ? "" : shell->root,
                      path_last(shell->project), *below ? "/" : "", below);
    const char *text = pool_take(pool, buffer_text(&mapped));
    return text ? text : "";
}
