/* Starting other programs. Trusts them. */
#include "base/process.h"

#include <spawn.h>

#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"

static int plan_fds(posix_spawn_file_actions_t *actions, const int *fds, size_t count)
{
    /* By way of places above them all: a descriptor may sit where another one must go. */
    int above = (int)count;
    for (size_t i = 0; i < count; i++)
        above = GREATER(above, fds[i] + 1);
    int r = 0;
    for (int i = 0; i < (int)count; i++)
        if (fds[i] >= 0)
            r |= posix_spawn_file_actions_adddup2(actions, fds[i], above + i);
    for (int i = 0; i < (int)count; i++)
        r |= fds[i] >= 0 ? posix_spawn_file_actions_adddup2(actions, above + i, i)
                         : posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
    r |= posix_spawn_file_actions_addclosefrom_np(actions, (int)count);
    return r == 0 ? 0 : r == ENOMEM ? -ENOMEM : -EMFILE;
}

/* The store's URL opens a whole fleet, and no helper has a use for it. */
static char **withhold_secrets(char *const *env)
{
    size_t count = 0;
    while (env && env[count])
        count++;
    char **kept = calloc(count + 1, sizeof(*kept));
    for (char **next = kept; kept && env && *env; env++)
        if (!text_after(*env, "CLOCHE_STORE=") && !text_after(*env, "PGPASSWORD="))
            *next++ = *env;
    return kept;
}

int process_spawn(const char *const *argv, char *const *env, const int *fds, size_t count,
                  pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    auto_free char **kept = withhold_secrets(env);
    int r = kept ? plan_fds(&actions, fds, count) : -ENOMEM;
    if (r == 0)
        r = -posix_spawnp(pid, argv[0], &actions, &attributes, (char *const *)argv, kept);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return r;
}

int process_run(const char *const *argv, struct cloche_error *err)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "run %s", argv[0]);
    auto_close int said_fd = pipe_fds[0];
    pid_t pid = 0;
    int r = process_spawn(argv, environ, (int[]){ -1, -1, pipe_fds[1] }, 3, &pid);
    close(pipe_fds[1]);
    if (r < 0)
        return error_set(err, r, "run %s", argv[0]);
    auto_buffer struct buffer said = { 0 };
    BEST_EFFORT(read_all(said_fd, 64 * KIB, &said));
    close_fd(&said_fd);
    if (sys_reap(pid) == 0)
        return 0;
    while (said.size > 0 && said.data[said.size - 1] == '\n')
        said.size--;
    return error_say(err, -EIO, "%s failed: %s", argv[0],
                     buffer_text(&said) ? (char *)said.data : "");
}
