/* cloche-opensandbox FOLDER VERB. The key is in that folder, and so on no command line. */
#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "model/home.h"
#include "opensandbox/client.h"

#define MAX_FILE_BYTES (64 * MIB)

static const struct verb {
    const char *name;
    int (*run)(struct client *client, struct cloche_error *err);
    bool needs_id;
} verbs[] = {
    { "start", rental_start, false },  { "remove", rental_remove, false },
    { "stop", rental_stop, true },     { "pause", rental_pause, true },
    { "resume", rental_resume, true }, { "status", rental_status, true },
    { "sh", link_shell, true },
};

static int read_file(const char *name, json_t **out, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    int r = file_read(AT_FDCWD, name, MAX_FILE_BYTES, &text);
    if (r == 0 && !(*out = json_read(text.data, text.size)))
        r = -EBADMSG;
    return r < 0 ? error_set(err, r, "read the sandbox's %s", name) : 0;
}

/* That variable may be relative to the working directory, which is about to change. */
static int enter(const char *folder, struct cloche_error *err)
{
    const char *authorities = getenv("SSL_CERT_FILE");
    auto_free char *whole = authorities ? realpath(authorities, NULL) : NULL;
    return (whole && setenv("SSL_CERT_FILE", whole, 1) < 0) || chdir(folder) < 0
               ? error_errno(err, "enter the sandbox's folder")
               : 0;
}

static int run(const struct verb *verb, struct client *client, struct cloche_error *err)
{
    auto_json json_t *secrets = NULL;
    if (read_file(SANDBOX_SECRETS, &secrets, err) < 0 ||
        (read_file(SANDBOX_RENTAL, &client->rental, err) < 0 && err->code != -ENOENT))
        return negative(err->code);
    const json_t *terms = get_member(secrets, "opensandbox");
    client->url = get_text(terms, "url");
    client->key = get_text(terms, "api_key");
    client->request = get_member(terms, "request");
    if (!client->url || (verb->needs_id && !get_text(client->rental, "id")))
        return error_say(err, -ENOENT, "the sandbox has not been made on a server");
    return verb->run(client, err);
}

int main(int argc, char **argv)
{
    const struct verb *verb = NULL;
    for (size_t i = 0; argc == 3 && i < ARRAY_SIZE(verbs); i++)
        verb = text_equal(argv[2], verbs[i].name) ? &verbs[i] : verb;
    if (!verb) {
        fputs("cloche-opensandbox is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    struct cloche_error error;
    struct client client = { 0 };
    int r = enter(argv[1], &error) < 0 ? -1 : run(verb, &client, &error);
    if (r < 0)
        fprintf(stderr, "%s\n", error.message);
    _exit(r < 0 ? EXIT_FAILURE : r);
}
