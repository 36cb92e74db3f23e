/* cloche-remote: takes calls until its caller leaves, however that happens, and then ends what was
 * to end with the caller. */
#include <fcntl.h>
#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "remote/remote.h"
#include "wire/rights.h"

enum { FAREWELL_MS = 8000 };

static bool is_busy(struct line *line)
{
    pthread_mutex_lock(&line->mutex);
    bool busy = line->task_count > 0;
    pthread_mutex_unlock(&line->mutex);
    return busy;
}

/* Threads change their working directory, and so may the caller. */
static int anchor_path(const char *name, const char *prefix)
{
    const char *value = getenv(name);
    const char *path = value ? text_after(value, prefix) : NULL;
    auto_free char *cwd = path && *path && *path != '/' ? getcwd(NULL, 0) : NULL;
    char anchored[2 * PATH_MAX];
    return !cwd || text_format(anchored, sizeof(anchored), "%s%s/%s", prefix, cwd, path) < 0
               ? 0
               : setenv(name, anchored, 1);
}

int main(void)
{
    /* So that the caller has no child to reap. */
    pid_t child = fork();
    if (child != 0)
        return child < 0;
    signal(SIGPIPE, SIG_IGN);
    if (anchor_path("CLOCHE_URL", "unix:") < 0 || anchor_path("SSL_CERT_FILE", "") < 0)
        return 1;
    struct line line = { getenv("CLOCHE_URL"), getenv("CLOCHE_API_KEY"),
                         .mutex = PTHREAD_MUTEX_INITIALIZER, .attached = json_object() };
    if (!line.url || !line.key || !line.attached || chdir("/") < 0 ||
        fcntl(REMOTE_FD_CALLS, F_SETFD, FD_CLOEXEC) < 0 || curl_global_init(CURL_GLOBAL_DEFAULT))
        return 1;
    uint8_t tag = 0;
    for (int fds[MAX_PASSED_FDS]; rights_receive(REMOTE_FD_CALLS, &tag, fds) >= 0;)
        task_start(&line, fds[0], fds[1]);
    struct backoff backoff = { .deadline = deadline_after(FAREWELL_MS) };
    while (is_busy(&line) && backoff_pause(&backoff))
        continue;
    attached_kill_all(&line);
    _exit(0);
}
