/* A sudo for images that have none. It is set-id to the sandbox's root, and serves only the users
 * whom init has granted everything. It trusts nothing of a caller until it has seen that. */
#include <getopt.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/accounts.h"
#include "base/text.h"
#include "sudo/sudo.h"

#define SAFE_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct wish {
    const char *user;
    bool keep_environment;
    bool shell;
    bool login;
    bool only_check;
};

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "sudo: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static struct wish read_flags(int argc, char **argv)
{
    static const struct option names[] = {
        { "user", required_argument, NULL, 'u' },
        { "preserve-env", optional_argument, NULL, 'E' },
        { "set-home", no_argument, NULL, 'H' },
        { "non-interactive", no_argument, NULL, 'n' },
        { "login", no_argument, NULL, 'i' },
        { "shell", no_argument, NULL, 's' },
        { "stdin", no_argument, NULL, 'S' },
        { "validate", no_argument, NULL, 'v' },
        { 0 },
    };
    struct wish wish = { "root" };
    for (int flag = 0; (flag = getopt_long(argc, argv, "+u:p:EHnisSvkK", names, NULL)) != -1;) {
        if (flag == '?')
            fail("usage", "sudo [-u USER] [-EHinsv] [NAME=VALUE...] COMMAND");
        wish.user = flag == 'u' ? optarg + (*optarg == '#') : wish.user;
        wish.keep_environment |= flag == 'E';
        wish.shell |= flag == 's' || flag == 'i';
        wish.login |= flag == 'i';
        wish.only_check |= flag == 'v' || flag == 'k' || flag == 'K';
    }
    return wish;
}

static void drop_environment(void)
{
    static const char *const kept[] = { "TERM=", "LANG=", "LANGUAGE=", "LC_", "TZ=", "DISPLAY=" };
    char **next = environ;
    for (char **each = environ; *each; each++)
        for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
            if (text_after(*each, kept[i]))
                *next++ = *each;
    *next = NULL;
}

static void set_number(const char *name, unsigned value)
{
    char digits[16];
    snprintf(digits, sizeof(digits), "%u", value);
    setenv(name, digits, true);
}

static void become(const struct wish *wish)
{
    struct accounts accounts = { 0 };
    struct account account;
    struct cloche_error error;
    char caller[MAX_ACCOUNT_NAME];
    accounts_load(&accounts);
    if (accounts_find(&accounts, wish->user, &account, &error) < 0)
        fail(wish->user, "unknown user");
    accounts_name_of(&accounts.passwd, getuid(), caller);
    if (!wish->keep_environment)
        drop_environment();
    setenv("PATH", SAFE_PATH, true);
    setenv("HOME", account.home, true);
    setenv("USER", account.name, true);
    setenv("LOGNAME", account.name, true);
    setenv("SUDO_USER", caller, true);
    set_number("SUDO_UID", getuid());
    set_number("SUDO_GID", getgid());
    if (setgroups(account.group_count, account.groups) < 0 || setgid(account.gid) < 0 ||
        setuid(account.uid) < 0 || (wish->login && chdir(account.home) < 0))
        fail(wish->user, strerror(errno));
    accounts_clear(&accounts);
}

static void run_in_shell(bool login, int argc, char **argv)
{
    char **words = calloc((size_t)argc + 6, sizeof(*words));
    if (!words)
        return;
    size_t count = 0;
    words[count++] = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
    if (login)
        words[count++] = "-l";
    for (size_t i = 0; argc > 0 && i < 3; i++)
        words[count++] = (char *[]){ "-c", "\"$@\"", "sudo" }[i];
    memcpy(words + count, argv, (size_t)argc * sizeof(*argv));
    execv(*words, words);
    free(words);
}

int main(int argc, char **argv)
{
    if (real_sudo_works() && setuid(getuid()) == 0)
        execv(REAL_SUDO, argv);
    char grant[64];
    struct stat status;
    snprintf(grant, sizeof(grant), SUDO_GRANT, getuid());
    if (getuid() != 0 &&
        (lstat(grant, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != 0))
        fail("not allowed", "this user has not been given sudo");
    struct wish wish = read_flags(argc, argv);
    become(&wish);
    while (optind < argc && argv[optind][strcspn(argv[optind], "=/")] == '=')
        putenv(argv[optind++]);
    if (optind == argc && !wish.shell && wish.only_check)
        return EXIT_SUCCESS;
    if (optind == argc && !wish.shell)
        fail("usage", "name a command");
    if (wish.shell)
        run_in_shell(wish.login, argc - optind, argv + optind);
    else
        execvp(argv[optind], argv + optind);
    fail(wish.shell ? "the shell" : argv[optind],
         errno == ENOENT ? "command not found" : strerror(errno));
}
