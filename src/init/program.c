/* Finding and executing a program, and saying exactly why that failed. The files are hostile. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/init.h"

static const char *search_path(char *const *env)
{
    for (; *env; env++)
        if (text_after(*env, "PATH="))
            return text_after(*env, "PATH=");
    return "";
}

/* For a file that exists although execve() found nothing. */
static void explain_missing_interpreter(const char *path, struct cloche_error *err)
{
    char start[256] = "";
    BEST_EFFORT(file_read_line(AT_FDCWD, path, start, sizeof(start)));
    if (!text_after(start, "#!")) {
        error_say(err, -ENOENT,
                  "cannot execute '%s': the image lacks its dynamic loader; link it statically or "
                  "use an image with the same C library",
                  path);
        return;
    }
    char *interpreter = start + 2 + strspn(start + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    error_say(err, -ENOENT, "cannot execute '%s': its interpreter '%s' is not in the image", path,
              interpreter);
    if (strchr(interpreter, '\r'))
        error_advise(err, "the file has Windows line endings, so convert it");
}

static enum guest_failure explain(const char *path, int code, struct cloche_error *err)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && (code == -ENOENT || code == -ENOTDIR)) {
        error_say(err, -ENOENT, "command not found: '%s' does not exist", path);
        return FAILURE_NOT_FOUND;
    }
    if (exists && code == -ENOENT)
        explain_missing_interpreter(path, err);
    else if (exists && S_ISDIR(status.st_mode))
        error_say(err, code, "cannot execute '%s': it is a directory", path);
    else if (exists && code == -EACCES)
        error_say(err, code,
                  "cannot execute '%s': permission denied (mode %04o); make it executable with "
                  "chmod +x, or run it through its interpreter",
                  path, status.st_mode & 07777);
    else if (code == -ENOEXEC)
        error_say(err, code,
                  "cannot execute '%s': it is not a program for this machine, and has no #! line",
                  path);
    else
        error_set(err, code, "cannot execute '%s'", path);
    return FAILURE_NOT_EXECUTABLE;
}

enum guest_failure program_execute(char *const *argv, char *const *env, struct cloche_error *err)
{
    const char *name = argv[0];
    if (strchr(name, '/')) {
        execve(name, argv, env);
        return explain(name, -errno, err);
    }
    enum guest_failure failure = FAILURE_NOT_FOUND;
    for (const char *folder = search_path(env); *name && *folder; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        char path[PATH_MAX];
        int r =
            text_format(path, sizeof(path), "%.*s%s%s", length, folder, length ? "/" : "./", name);
        folder += length;
        if (r < 0 || access(path, F_OK) < 0)
            continue;
        execve(path, argv, env);
        /* A later folder may hold one that works; if none does, the first explains. */
        if (failure == FAILURE_NOT_FOUND)
            failure = explain(path, -errno, err);
    }
    if (failure == FAILURE_NOT_FOUND) {
        error_say(err, -ENOENT, "command not found: '%s' is not in PATH (%s)", name,
                  search_path(env));
        if (strchr(name, ' '))
            error_advise(err, "to run a shell line, use: sh -c 'LINE'");
    }
    return failure;
}
