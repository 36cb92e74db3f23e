/* cloche: the command line. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/result.h"
#include "provider/native/native.h"

/* Otherwise the store could be opened as stdout, and get a command's output. */
static void fill_standard_fds(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            _exit(EXIT_CLOCHE);
}

#ifdef CLOCHE_IS_STATIC
/* A static program cannot load libpq, so its twin that can takes over. */
static int hand_over(char **argv, struct cloche_error *err)
{
    const char *store = getenv("CLOCHE_STORE");
    const char *url = getenv("CLOCHE_URL");
    if (!store || !*store || (url && *url && !text_equal(argv[1], "store")))
        return 0;
    char path[PATH_MAX];
    int r = program_find("cloche-dynamic", path);
    return program_failed(path, r < 0 ? r : or_errno(execv(path, argv)), err);
}
#else
#define hand_over(argv, err) 0
#endif

/* Returns how many words name the verb, or 0 once it has listed the family that they name. */
static int find_verb(struct cli *cli, int count, char **words, struct cloche_error *err)
{
    const char *nearest = NULL;
    char family[64] = "";
    int most = 0;
    for (const struct verb *verb = verbs_starting(words[0]); verb->name; verb++) {
        size_t length = 0;
        int shared = verb_shared_words(verb, count, words, &length);
        if (shared > most) {
            most = shared;
            cli->verb = verb->name[length] ? NULL : verb;
            snprintf(family, sizeof(family), "%.*s", (int)length, verb->name);
        }
        nearest = help_nearer(words[0], nearest, verb->name);
    }
    if (cli->verb)
        return most;
    if (most && (count == most || text_has_word("--help -h", " ", words[most]))) {
        help_overview(family);
        return 0;
    }
    if (most)
        return error_say(err, -EINVAL, "unknown verb '%s %s'; 'cloche %s --help' lists them",
                         family, words[most], family);
    error_say(err, -EINVAL, "unknown verb '%s'", words[0]);
    return nearest ? error_advise(err, "did you mean '%s'?", nearest)
                   : error_advise(err, "'cloche --help' lists them");
}

static bool asks_for(const char *word, const char *what, const char *letter)
{
    return text_equal(word, what) || text_equal(word, what + 2) || text_equal(word, letter);
}

static int run(struct cli *cli, int count, char **words, struct cloche_error *err)
{
    if (count == 0)
        return error_say(err, -EINVAL,
                         "say what to do, as in: cloche run host python3 -c 'print(6 * 7)'; "
                         "'cloche --help' lists the verbs");
    if (asks_for(words[0], "--version", "-V")) {
        puts("cloche " CLOCHE_VERSION);
        return 0;
    }
    if (text_equal(words[0], "__complete") && count > 1) {
        completion_offer(cli, count - 1, words + 1);
        return 0;
    }
    cli->help = asks_for(words[0], "--help", "-h");
    if (cli->help && count == 1) {
        help_overview(NULL);
        return 0;
    }
    int used = cli->help;
    int r = find_verb(cli, count - used, words + used, err);
    if (r <= 0)
        return r;
    r = options_parse(cli, count - used - r, words + used + r, err);
    if (r == 0 && cli->help)
        help_verb(cli->verb);
    if (r < 0 || cli->help)
        return r;
    r = cli->verb->run(cli, err);
    if (r < 0)
        options_name_flag(cli, err);
    return r;
}

int main(int argc, char **argv)
{
    fill_standard_fds();
    signal(SIGCHLD, SIG_DFL);
    struct cli cli = { .args = json_object(), .local = json_object(), .call.cancel_fd = -1 };
    struct cloche_error error;
    int status = hand_over(argv, &error);
    if (status == 0)
        status = cli.args && cli.local ? run(&cli, argc - 1, argv + 1, &error) : error_oom(&error);
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = error_errno(&error, "write to stdout");
    if (status < 0)
        cli_say("%s", error.message);
    /* The kernel frees it all sooner than closing the store would. */
    _exit(status < 0 ? EXIT_CLOCHE : status);
}
