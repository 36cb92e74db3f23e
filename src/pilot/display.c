/* The X server, which only Chromium may reach. The sandbox's other users are hostile. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/fd.h"
#include "base/random.h"
#include "pilot/pilot.h"

/* X has these names built in. */
#define SOCKET_FOLDER "/tmp/.X11-unix"
#define SOCKET_PATH SOCKET_FOLDER "/X0"

enum { COOKIE_BYTES = 16, WINDOW_MARGIN = 200 };

static int write_authority(void)
{
    /* Any host, no address, display 0, then the method and the cookie, each after its length. */
    static const char head[] = "\xff\xff\0\0\0\1"
                               "0\0\x12MIT-MAGIC-COOKIE-1\0\x10";
    uint8_t entry[sizeof(head) - 1 + COOKIE_BYTES];
    memcpy(entry, head, sizeof(head) - 1);
    int r = random_bytes(entry + sizeof(head) - 1, COOKIE_BYTES);
    unlink(DISPLAY_AUTHORITY);
    return r < 0 ? r : file_create(AT_FDCWD, DISPLAY_AUTHORITY, 0600, entry, sizeof(entry));
}

int display_reserve(struct cloche_error *err)
{
    /* The server would open the folder to everybody if it could read it. */
    const mode_t mode = S_ISVTX | 0300;
    struct stat folder;
    if (dir_make(AT_FDCWD, SOCKET_FOLDER, mode) < 0 || lstat(SOCKET_FOLDER, &folder) < 0 ||
        folder.st_uid != geteuid() || folder.st_mode != (S_IFDIR | mode))
        return error_say(err, -EPERM, SOCKET_FOLDER " is not the browser's alone");

    /* A client tries the abstract name first, and would give its cookie to whoever has that. So
     * the pilot holds it, and never listens. */
    struct sockaddr_un name = { AF_UNIX, "\0" SOCKET_PATH };
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name,
                       offsetof(struct sockaddr_un, sun_path) + sizeof(SOCKET_PATH)) < 0)
        return error_errno(err, "reserve the display");
    take_fd(&fd);
    int r = write_authority();
    return r < 0 ? error_set(err, r, "write " DISPLAY_AUTHORITY) : 0;
}

static void stir(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
}

/* The server writes its number and a newline once it listens, and dies if nobody reads them. */
static bool has_announced(int fd)
{
    char said[16];
    ssize_t got = recv(fd, said, sizeof(said), MSG_DONTWAIT);
    return got > 0 && said[got - 1] == '\n';
}

int display_start(struct task *task)
{
    struct pilot *pilot = task->pilot;
    const char *program = display_program();
    int pair[2];
    if (!program)
        return task_fail(task, "internal", "the image has no X server");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(&task->err, "start %s", program);
    auto_close int ours = pair[0];
    auto_close int theirs = pair[1];

    bool vnc = strstr(program, "vnc");
    char size[32];
    snprintf(size, sizeof(size), "%dx%d%s", pilot->width + WINDOW_MARGIN,
             pilot->height + WINDOW_MARGIN, vnc ? "" : "x24");
#define COMMON                                                                            \
    program, ":0", "-displayfd", "3", "-auth", authority, "-noreset", "-nolisten", "tcp", \
        "-nolisten", "local"
    const char *authority = DISPLAY_AUTHORITY;
    const char *xvfb[] = { COMMON, "-extension", "GLX", "-screen", "0", size, NULL };
    const char *xvnc[] = { COMMON, "-rfbport", "-1", "-depth", "24", "-geometry", size, NULL };
    unlink(SOCKET_PATH);
    int r = child_launch(pilot, &pilot->browser.display, vnc ? xvnc : xvfb,
                         (int[]){ -1, -1, -1, theirs }, 4, &task->err);
    if (r < 0)
        return r;
    struct watch watch = { stir };
    loop_watch(&pilot->loop, &watch, ours, EPOLLIN);
    r = task_until(task, has_announced(ours), NO_DEADLINE);
    loop_watch(&pilot->loop, &watch, ours, 0);
    return r < 0 ? task_fail(task, "internal", "%s did not start", program) : 0;
}
