/* Serves the dashboard from a table in the program. Only the libraries that a build had to do
 * without are sought on disk. A path is hostile, and is never decoded. */
#include "server/web/web.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"

#define PREFIX "/dashboard"
#define PACKAGES "packages/"
#define PACKAGES_AT_HOME "web/node_modules"
#define PATH_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@/._-"

/* With no trusted type, the browser refuses to make markup or script of any string. noVNC draws
 * from data: URLs. */
#define POLICY                                                                          \
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                     \
    "require-trusted-types-for 'script'; trusted-types 'none'; style-src 'self'"

static const char *type_of(const char *path)
{
    static const char *const types[][2] = {
        { ".html", "text/html; charset=utf-8" },
        { ".css", "text/css; charset=utf-8" },
        { ".js", "text/javascript; charset=utf-8" },
        { ".mjs", "text/javascript; charset=utf-8" },
        { ".svg", "image/svg+xml" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (text_equal(strrchr(path, '.'), types[i][0]))
            return types[i][1];
    return "text/plain; charset=utf-8";
}

static void guard(struct exchange *exchange, const char *path)
{
    /* xterm.js makes style elements, and takes no nonce for them. */
    http_add_header(exchange, "Content-Security-Policy", POLICY "%s",
                    text_equal(path, "index.html") ? " 'unsafe-inline'" : "");
    http_add_header(exchange, "Cross-Origin-Opener-Policy", "same-origin");
    http_add_header(exchange, "Cross-Origin-Resource-Policy", "same-origin");
    http_add_header(exchange, "Referrer-Policy", "no-referrer");
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    http_add_header(exchange, "Cache-Control", "no-cache");
}

static const struct web_file *find_built_in(const char *path)
{
    for (const struct web_file *file = web_files; file->path; file++)
        if (text_equal(file->path, path))
            return file;
    return NULL;
}

static int open_at_home(const struct visit *visit, const char *path)
{
    char folder[PATH_MAX];
    if (path[strspn(path, PATH_LETTERS)] || strstr(path, "..") ||
        text_format(folder, sizeof(folder), "%s/" PACKAGES_AT_HOME,
                    manager_home(visit->server->manager)) < 0)
        return -ENOENT;
    auto_close int folder_fd = dir_open(AT_FDCWD, folder);
    auto_close int fd = folder_fd < 0 ? -1 : open_beneath(folder_fd, path, O_RDONLY);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? take_fd(&fd) : -ENOENT;
}

static int reply_with_package(struct visit *visit, const char *path, struct cloche_error *err)
{
    int fd = open_at_home(visit, path);
    if (fd < 0)
        return error_typed(err, -ENOENT, "not_found",
                           "the server lacks this library; on its machine, run this in its "
                           "CLOCHE_HOME: npm install --ignore-scripts --prefix web %s",
                           web_packages);
    http_reply_file(visit->exchange, 200, type_of(path), fd);
    return 0;
}

static int reply_with_file(struct visit *visit, const char *path, struct cloche_error *err)
{
    const struct web_file *file = find_built_in(path);
    if (!file && text_after(path, PACKAGES))
        return reply_with_package(visit, text_after(path, PACKAGES), err);
    if (!file)
        return error_typed(err, -ENOENT, "route_not_found", "the dashboard has no such page");
    struct buffer body = { 0 };
    buffer_add(&body, file->start, (size_t)(file->end - file->start));
    http_reply(visit->exchange, 200, type_of(path), &body);
    return 0;
}

bool web_claims(const struct visit *visit)
{
    const char *path = visit->exchange->path;
    return text_equal(path, "/") || text_equal(path, PREFIX) || text_after(path, PREFIX "/");
}

int web_handle(struct visit *visit, struct cloche_error *err)
{
    const char *path = text_after(visit->exchange->path, PREFIX "/");
    if (!path) {
        /* Relative, so that it also holds below a proxy's prefix. */
        http_reply(visit->exchange, 302, NULL, NULL);
        http_add_header(visit->exchange, "Location", "." PREFIX "/");
        return 0;
    }
    path = !*path ? "index.html" : text_equal(path, "handoff") ? "handoff.html" : path;
    int r = reply_with_file(visit, path, err);
    if (r == 0)
        guard(visit->exchange, path);
    return r;
}
