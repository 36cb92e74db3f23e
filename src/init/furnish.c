/* What a sandbox's user is given at each start. The sandbox's files are hostile, so this is done in
 * a child, which holds none of init's descriptors for a symlink to lead to. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/sys.h"
#include "init/init.h"
#include "sudo/sudo.h"

#define OWN_SUDO_FOLDER "/.cloche/bin"
#define OWN_SUDO OWN_SUDO_FOLDER "/sudo"

extern const uint8_t sudo_program[];
extern const size_t sudo_program_size;

/* In memory that the child shares. */
struct furnishing {
    const struct guest_setup *setup;
    struct cloche_error error;
    int result;
};

static int append(const char *path, const void *data, size_t size, int flags, mode_t mode)
{
    auto_close int fd = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC | flags, mode);
    return fd < 0 ? -errno : write_all(fd, data, size);
}

static int append_growth(const char *path, const struct buffer *file, size_t old_size)
{
    return file->failed ? -ENOMEM
           : file->size == old_size
               ? 0
               : append(path, file->data + old_size, file->size - old_size, O_CREAT, 0644);
}

static int add_account(const char *name, struct cloche_error *err)
{
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    accounts_load(&accounts);
    const struct accounts before = accounts;
    accounts_add(&accounts, name);
    int r = append_growth("/etc/group", &accounts.group, before.group.size);
    if (r == 0)
        r = append_growth("/etc/passwd", &accounts.passwd, before.passwd.size);
    return r < 0 ? error_set(err, r, "add the user '%s'", name) : 0;
}

static int grant_sudo(const struct account *account)
{
    static const char inclusion[] = "\n#includedir " SUDO_RULES "\n";
    char path[64];
    char rule[64];
    snprintf(path, sizeof(path), SUDO_GRANT, account->uid);
    snprintf(rule, sizeof(rule), "#%u ALL=(ALL:ALL) NOPASSWD: ALL\n", account->uid);
    int r = dir_make(AT_FDCWD, SUDO_RULES, 0755);
    if (r == 0)
        r = file_create(AT_FDCWD, path, 0440, rule, strlen(rule));
    if (r < 0)
        return r == -EEXIST ? 0 : r;
    auto_buffer struct buffer rules = { 0 };
    accounts_read_take(open("/etc/sudoers", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), &rules);
    return rules.size == 0 || memmem(rules.data, rules.size, SUDO_RULES, strlen(SUDO_RULES))
               ? 0
               : append("/etc/sudoers", inclusion, strlen(inclusion), 0, 0);
}

/* A login shell sets a PATH of its own, which has /usr/local/bin. */
static int supply_sudo(void)
{
    unlink(OWN_SUDO);
    int r = dir_make_all(AT_FDCWD, OWN_SUDO_FOLDER, 0755);
    if (r == 0)
        r = file_create(AT_FDCWD, OWN_SUDO, 0755, sudo_program, sudo_program_size);
    if (r == 0)
        r = or_errno(chmod(OWN_SUDO, S_ISUID | 0755));
    if (r == 0 && dir_make_all(AT_FDCWD, "/usr/local/bin", 0755) == 0)
        BEST_EFFORT(symlink(OWN_SUDO, "/usr/local/bin/sudo"));
    return r;
}

static int give_sudo(const struct guest_setup *setup, const struct account *account,
                     struct cloche_error *err)
{
    if (setup->single_id)
        return error_invalid(err, "sudo",
                             "sudo: this sandbox has no root, because you have no subordinate ids; "
                             "'cloche doctor' says how to get them");
    int r = grant_sudo(account);
    if (r == 0 && !real_sudo_works())
        r = supply_sudo();
    if (r == -EPERM)
        return error_invalid(err, "sudo",
                             "sudo: beside a writable bind, the image must have its own sudo");
    return r < 0 ? error_set(err, r, "give '%s' sudo", account->name) : 0;
}

static int provide(const struct guest_setup *setup, struct cloche_error *err)
{
    bool equips = setup->add_user || setup->sudo;
    struct account account;
    if (!equips && access(setup->workdir, F_OK) == 0)
        return 0;
    if (setup->add_user && add_account(setup->user, err) < 0)
        return negative(err->code);
    /* Else each command says so. */
    if (confine_find_user(setup, setup->user, &account, err) < 0)
        return equips ? negative(err->code) : 0;
    if (equips)
        confine_welcome(setup, &account);
    if (*setup->workdir && access(setup->workdir, F_OK) < 0 &&
        dir_make_all(AT_FDCWD, setup->workdir, 0755) == 0)
        BEST_EFFORT(lchown(setup->workdir, account.uid, account.gid));
    return setup->sudo && account.uid != 0 ? give_sudo(setup, &account, err) : 0;
}

static void run(void *argument)
{
    struct furnishing *self = argument;
    if (sys_close_range(3, ~0U, 0) == 0)
        self->result = provide(self->setup, &self->error);
    _exit(0);
}

int furnish(const struct guest_setup *setup, struct cloche_error *err)
{
    bool equips = setup->add_user || setup->sudo;
    if (!equips && !*setup->workdir)
        return 0;
    struct furnishing *self =
        mmap(NULL, sizeof(*self), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (self == MAP_FAILED)
        return error_oom(err);
    self->setup = setup;
    self->result =
        equips ? error_say(&self->error, -ECHILD, "cannot set up the sandbox's user") : 0;
    pid_t pid = confine_spawn(setup, run, self);
    if (pid > 0)
        sys_reap(pid);
    int r = self->result;
    *err = self->error;
    munmap(self, sizeof(*self));
    return r;
}
