/* Giving up every privilege, before the first byte from the sandbox is read.
 *
 * One thread, the porter, first moves into the sandbox's network, so that sockets can still be made
 * there afterwards. */
#include <linux/landlock.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "gateway/gateway.h"
#include "isolation/profile.h"

struct porter {
    struct gateway *gateway;
    uid_t run_as;
    pthread_mutex_t turn;
    sem_t asked;
    sem_t answered;
    int family;
    int type;
    int result;
};

/* By raw calls, which concern this thread alone. */
static int drop_privileges(uid_t id)
{
    if (id != 0 && (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, id, id, id) < 0 ||
                    syscall(SYS_setresuid, id, id, id) < 0))
        return -errno;
    return or_errno(sys_capset(0, 0));
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0)
        continue;
}

static void *serve(void *argument)
{
    struct porter *porter = argument;
    int *raw_fds = porter->gateway->raw_fds;
    int r = or_errno(setns(GATEWAY_FD_NAMESPACE, CLONE_NEWNET));
    if (r == 0)
        r = raw_fds[0] =
            or_errno(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW));
    raw_fds[1] =
        r < 0 ? -1 : socket(AF_INET6, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW);
    porter->result = r < 0 ? r : drop_privileges(porter->run_as);
    for (;;) {
        sem_post(&porter->answered);
        await(&porter->asked);
        porter->result =
            or_errno(socket(porter->family, porter->type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    }
    return NULL;
}

int porter_socket(struct porter *porter, int family, int type)
{
    pthread_mutex_lock(&porter->turn);
    porter->family = family;
    porter->type = type;
    sem_post(&porter->asked);
    await(&porter->answered);
    int fd = porter->result;
    pthread_mutex_unlock(&porter->turn);
    return fd;
}

static void let_read(int ruleset_fd, const char *path)
{
    struct landlock_path_beneath_attr rule = { LANDLOCK_ACCESS_FS_READ_FILE |
                                                   LANDLOCK_ACCESS_FS_READ_DIR,
                                               open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) };
    auto_close int fd = rule.parent_fd;
    if (fd >= 0)
        syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

/* The host's resolver needs its settings and modules, and nothing needs an ordinary user's home. A
 * kernel may lack Landlock. */
static int hide_files(void)
{
    static const char *const folders[] = { "/etc",   "/usr",       "/lib",
                                           "/lib64", "/nix/store", "/var/lib/sss/mc",
                                           "/var/db" };
    static const char *const linked[] = { "/etc/resolv.conf", "/etc/hosts" };
    struct landlock_ruleset_attr all = { .handled_access_fs =
                                             (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1 };
    auto_close int fd =
        (int)syscall(SYS_landlock_create_ruleset, &all, sizeof(all.handled_access_fs), 0);
    if (fd < 0) /* EPERM is from a container's filter that does not know the call */
        return errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM ? 0 : negative(-errno);
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        let_read(fd, folders[i]);
    for (size_t i = 0; i < ARRAY_SIZE(linked); i++) {
        auto_free char *real = realpath(linked[i], NULL);
        if (real) {
            *strrchr(real, '/') = '\0';
            let_read(fd, real);
        }
    }
    return or_errno(syscall(SYS_landlock_restrict_self, fd, 0));
}

int confine(struct gateway *gateway, uid_t run_as, struct cloche_error *err)
{
    /* The table of descriptors is slow to grow once threads share it. */
    close(fcntl(GATEWAY_FD_CONTROL, F_DUPFD_CLOEXEC, 1000));
    gateway->routes_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct porter *porter = gateway->porter = calloc(1, sizeof(*porter));
    if (!porter || gateway->routes_fd < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || hide_files() < 0)
        return error_errno(err, "confine itself");
    *porter = (struct porter){ gateway, run_as, PTHREAD_MUTEX_INITIALIZER };
    sem_init(&porter->asked, 0, 0);
    sem_init(&porter->answered, 0, 0);
    pthread_t thread;
    int r = -pthread_create(&thread, NULL, serve, porter);
    if (r == 0) {
        await(&porter->answered);
        r = porter->result;
    }
    close(GATEWAY_FD_NAMESPACE);
    if (r < 0 || (r = drop_privileges(run_as)) < 0)
        return error_set(err, r, "give up its privileges");
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                &syscall_filters[FILTER_GATEWAY]) != 0)
        return error_errno(err, "load its system call filter");
    return 0;
}
