/* The caller's credentials for a registry, where Docker keeps them. */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "model/encoding.h"
#include "registry/registry.h"

/* What Docker files the Hub under. */
#define HUB_KEY "https://index.docker.io/v1/"
enum { HELPER_TIMEOUT_MS = 120000 };

static int read_config(json_t **out, struct cloche_error *err)
{
    const char *folder = getenv("DOCKER_CONFIG");
    const char *home = getenv("HOME");
    bool chosen = folder && *folder;
    char path[PATH_MAX];
    if ((!chosen && !home) ||
        text_format(path, sizeof(path), chosen ? "%s/config.json" : "%s/.docker/config.json",
                    chosen ? folder : home) < 0)
        return 0;
    auto_buffer struct buffer text = { 0 };
    int r = file_read(AT_FDCWD, path, MAX_DOCUMENT_BYTES, &text);
    if (r < 0)
        return r == -ENOENT || r == -ENOTDIR ? 0 : error_set(err, r, "read %s", path);
    r = encoding_normalize(&text, err);
    if (r < 0 || !buffer_text(&text))
        return r < 0 ? error_wrap(err, r, "%s", path) : error_oom(err);
    if (strspn((char *)text.data, " \t\n") == text.size)
        return 0;
    /* The parser's own words would quote the file. */
    json_error_t problem;
    *out = json_loads((char *)text.data, 0, &problem);
    return *out ? 0
                : error_say(err, -EINVAL, "%s is not valid JSON, at line %d, column %d; mend it",
                            path, problem.line, problem.column);
}

/* A key may be a URL. */
static const json_t *find_for(json_t *map, const char *registry)
{
    const json_t *found = get_member(map, registry);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(map, key, value) {
        const char *host = strstr(key, "://") ? strstr(key, "://") + strlen("://") : key;
        char name[256];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(host, "/"), host);
        if (!found && (strcasecmp(name, registry) == 0 ||
                       (text_equal(registry, DOCKER_HUB) &&
                        text_has_word("index.docker.io registry-1.docker.io", " ", name))))
            found = value;
    }
    return found;
}

void credentials_take(struct credentials *out, const char *user, const char *secret)
{
    if (!secret || !*secret)
        return;
    out->user = strdup(user ? user : "");
    out->secret = out->user ? strdup(secret) : NULL;
    if (!out->secret)
        free(take_ptr(&out->user));
}

static int run_helper(const char *program, const char *server, struct buffer *said)
{
    auto_close int in_fd = memfd_create("helper", MFD_CLOEXEC);
    auto_close int out_fd = memfd_create("helper", MFD_CLOEXEC);
    pid_t pid = 0;
    int r = in_fd < 0 || out_fd < 0 || pwrite(in_fd, server, strlen(server), 0) < 0
                ? negative(-errno)
                : process_spawn((const char *const[]){ program, "get", NULL }, environ,
                                (int[]){ in_fd, out_fd, -1 }, 3, &pid);
    if (r < 0)
        return r;
    auto_close int pid_fd = sys_pidfd_open(pid);
    r = fd_wait(pid_fd, POLLIN, -1, deadline_after(HELPER_TIMEOUT_MS));
    if (r < 0)
        kill(pid, SIGKILL);
    int status = sys_reap(pid);
    lseek(out_fd, 0, SEEK_SET);
    return r < 0 || (r = read_all(out_fd, MIB, said)) < 0 ? r : status != 0;
}

/* A helper that fails must not keep a public image from being pulled. */
static void ask_helper(const char *helper, const char *registry, struct credentials *out)
{
    char program[NAME_MAX];
    snprintf(program, sizeof(program), "docker-credential-%s", helper);
    auto_buffer struct buffer said = { 0 };
    int r = run_helper(program, text_equal(registry, DOCKER_HUB) ? HUB_KEY : registry, &said);
    auto_json json_t *answer = r == 0 ? json_read(said.data, said.size) : NULL;
    if (r < 0)
        error_set(&out->helper_failure, r, "cannot run %s", program);
    else if (!answer && buffer_text(&said) && !strstr((char *)said.data, "not found"))
        error_say(&out->helper_failure, -EIO, "%s failed%s%.200s", program, r ? ": " : "",
                  r ? (char *)said.data : "");
    credentials_take(out, get_text(answer, "Username"), get_text(answer, "Secret"));
    out->refresh_token = text_equal(out->user, "<token>");
}

static int read_entry(const json_t *entry, const char *registry, struct credentials *out,
                      struct cloche_error *err)
{
    credentials_take(out, NULL, get_text(entry, "identitytoken"));
    out->refresh_token = out->user;
    if (!out->user)
        credentials_take(out, NULL, get_text(entry, "registrytoken"));
    out->access_token = out->user && !out->refresh_token;
    const char *auth = get_text(entry, "auth");
    if (!out->user && (!auth || !*auth))
        credentials_take(out, get_text(entry, "username"), get_text(entry, "password"));
    if (out->user || !auth || !*auth)
        return 0;
    auto_buffer struct buffer pair = { 0 };
    char *secret =
        base64_decode(auth, strcspn(auth, "\r\n"), &pair) < 0 ? NULL : buffer_text(&pair);
    const char *user = strsep(&secret, ":");
    if (!secret)
        return error_say(err, -EINVAL,
                         "in Docker's config.json, the auth for %s is not USER:PASSWORD in base64; "
                         "sign in again",
                         registry);
    secret[strcspn(secret, "\r\n")] = '\0'; /* as `echo | base64` leaves it */
    credentials_take(out, user, secret);
    return 0;
}

int credentials_find(const char *registry, struct credentials *out, struct cloche_error *err)
{
    auto_json json_t *config = NULL;
    int r = read_config(&config, err);
    const char *helper = json_string_value(find_for(get_member(config, "credHelpers"), registry));
    if (!helper)
        helper = get_text(config, "credsStore");
    if (helper && *helper && !strchr(helper, '/'))
        ask_helper(helper, registry, out);
    return r < 0 || out->user
               ? r
               : read_entry(find_for(get_member(config, "auths"), registry), registry, out, err);
}
