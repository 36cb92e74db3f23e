/* The namespaces that exist before init does. The keeper has one thread, so its children may use
 * the C library. Nothing untrusted runs yet. */
#include "isolation/namespaces.h"

#include <net/if.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clone.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"

/* Shared with the child, as is the descriptor table. */
struct maker {
    struct child_stack stack;
    pid_t keeper;
    pid_t pid;
    const char *hostname;
    const struct cgroup *cgroup;
    int mapped_fd; /* says that its maps have been written */
    int fd[NS_COUNT];
    struct cloche_error error;
};

static const char *const paths[NS_COUNT] = {
    "/proc/self/ns/user", "/proc/self/ns/net",    "/proc/self/ns/ipc",
    "/proc/self/ns/uts",  "/proc/self/ns/cgroup",
};

void namespaces_init(struct namespaces *namespaces)
{
    *namespaces = (struct namespaces){ 0 };
    for (size_t i = 0; i < NS_COUNT; i++)
        namespaces->fd[i] = -1;
}

static int raise_loopback(struct cloche_error *err)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
    return fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0 ? error_errno(err, "bring up loopback")
                                                           : 0;
}

static int furnish(const struct maker *maker, struct cloche_error *err)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return error_errno(err, "make the network, IPC and UTS namespaces");
    if (sethostname(maker->hostname, strlen(maker->hostname)) < 0 || setdomainname("(none)", 6) < 0)
        return error_errno(err, "set the host name");
    return raise_loopback(err);
}

int namespaces_configure(int settings_fd, bool nested_userns, struct cloche_error *err)
{
    /* The filter cannot see the flags of clone3(), so this is what refuses it. */
    int r = file_set(settings_fd, "user/max_user_namespaces", nested_userns ? "1024" : "0");
    /* In one of its own, a sandbox could mount its cgroups, which an ordinary user may write. The
     * kernel counts for each id, so no other limit would do. The sandbox's has been made by now. */
    if (r == 0)
        r = file_set(settings_fd, "user/max_cgroup_namespaces", "0");
    if (r == 0)
        r = file_set(settings_fd, "net/ipv4/ip_unprivileged_port_start", "0");
    if (r == 0)
        return 0;
    error_set(err, r, "set up the namespaces through /proc/sys");
    return negative(namespaces_advise(err));
}

static int hold(struct maker *maker, enum namespace first, enum namespace last)
{
    for (enum namespace i = first; i <= last; i++) {
        maker->fd[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
        if (maker->fd[i] < 0)
            return error_errno(&maker->error, "open %s", paths[i]);
    }
    return 0;
}

/* Runs beside the keeper and may share its errno, which no call that succeeds touches. */
static void make_most(void *argument)
{
    struct maker *maker = argument;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != maker->keeper)
        _exit(EXIT_FAILURE);
    bool made = (!maker->hostname || furnish(maker, &maker->error) == 0) &&
                hold(maker, NS_USER, maker->hostname ? NS_UTS : NS_USER) == 0;
    eventfd_t mapped = 0;
    _exit(eventfd_read(maker->mapped_fd, &mapped) == 0 && made ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void make_cgroup_namespace(void *argument)
{
    struct maker *maker = argument;
    int r = 0;
    for (size_t i = 0; r == 0 && i < maker->cgroup->join_count; i++)
        if (write(maker->cgroup->join_fds[i], "0", 1) < 0)
            r = error_errno(&maker->error, "join the sandbox's cgroup");
    if (r == 0 && unshare(CLONE_NEWCGROUP) < 0)
        r = error_errno(&maker->error, "make the cgroup namespace");
    _exit(r == 0 && hold(maker, NS_CGROUP, NS_CGROUP) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static int start(struct maker *maker, uint64_t flags, int cgroup_fd, void (*body)(void *),
                 struct cloche_error *err)
{
    maker->pid = clone_child(flags | CLONE_FILES, cgroup_fd, &maker->stack, body, maker);
    if (maker->pid > 0)
        return 0;
    error_errno(err, flags & CLONE_NEWUSER ? "make a user namespace"
                                           : "start a process in the sandbox's cgroup");
    return negative(namespaces_advise(err));
}

static int await(struct namespaces *namespaces, struct cloche_error *err)
{
    struct maker *maker = namespaces->maker;
    int status = sys_reap(maker->pid);
    maker->pid = 0;
    memcpy(namespaces->fd, maker->fd, sizeof(maker->fd));
    if (status == 0)
        return 0;
    if (maker->error.code == 0)
        return error_say(err, -EIO, "the process that makes the namespaces was killed");
    *err = maker->error;
    return negative(namespaces_advise(err));
}

int namespaces_begin(struct namespaces *namespaces, const struct ids *ids, const char *hostname,
                     struct cloche_error *err)
{
    struct maker *maker =
        mmap(NULL, sizeof(*maker), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (maker == MAP_FAILED)
        return error_oom(err);
    namespaces->maker = maker;
    maker->keeper = getpid();
    maker->hostname = hostname;
    memcpy(maker->fd, namespaces->fd, sizeof(maker->fd));
    maker->mapped_fd = eventfd(0, EFD_CLOEXEC);
    if (maker->mapped_fd < 0)
        return error_errno(err, "make an eventfd");
    int r = ids_act_as_owner(ids, true, err);
    if (r == 0)
        r = start(maker, CLONE_NEWUSER, -1, make_most, err);
    if (ids_act_as_owner(ids, false, err) < 0)
        return negative(err->code);
    if (r < 0)
        return r;
    if (ids_write_maps(ids, maker->pid, err) < 0)
        return negative(namespaces_advise(err));
    return eventfd_write(maker->mapped_fd, 1) < 0 ? error_errno(err, "make the namespaces") : 0;
}

int namespaces_finish(struct namespaces *namespaces, struct cloche_error *err)
{
    if (await(namespaces, err) == 0)
        return 0;
    /* The keeper may have overwritten the cause, so the child fails once more, this time alone. */
    struct maker *maker = namespaces->maker;
    struct cloche_error first = *err;
    if (eventfd_write(maker->mapped_fd, 1) < 0 ||
        start(maker, CLONE_NEWUSER | CLONE_VFORK, -1, make_most, err) < 0 ||
        await(namespaces, err) == 0)
        *err = first;
    return negative(err->code);
}

int namespaces_root_at(struct namespaces *namespaces, const struct cgroup *cgroup,
                       struct cloche_error *err)
{
    namespaces->maker->cgroup = cgroup;
    int r = start(namespaces->maker, CLONE_VFORK, cgroup->fd[HIERARCHY_UNIFIED],
                  make_cgroup_namespace, err);
    return r < 0 ? r : await(namespaces, err);
}

void namespaces_close(struct namespaces *namespaces)
{
    struct maker *maker = namespaces->maker;
    if (maker && maker->pid > 0) {
        struct cloche_error ignored;
        kill(maker->pid, SIGKILL);
        await(namespaces, &ignored);
    }
    if (maker) {
        close_fd(&maker->mapped_fd);
        munmap(maker, sizeof(*maker));
    }
    for (size_t i = 0; i < NS_COUNT; i++)
        close_fd(&namespaces->fd[i]);
    namespaces_init(namespaces);
}

static bool setting_is(const char *path, const char *value)
{
    char text[32];
    return file_read_line(AT_FDCWD, path, text, sizeof(text)) == 0 && text_equal(text, value);
}

int namespaces_advise(struct cloche_error *err)
{
    bool denied = err->code == -EPERM || err->code == -EACCES;
    bool user = geteuid() != 0;
    if (denied && user && setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        error_advise(err, "have root run: sysctl kernel.unprivileged_userns_clone=1");
    else if (denied && user &&
             setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        error_advise(err, "AppArmor restricts user namespaces here "
                          "(kernel.apparmor_restrict_unprivileged_userns=1), so have root copy "
                          "Cloche's profile, share/cloche/apparmor/cloche, to /etc/apparmor.d and "
                          "run: apparmor_parser -r /etc/apparmor.d/cloche");
    else if (err->code == -ENOSPC)
        error_advise(err, "the machine allows no more namespaces, so have root raise the sysctl "
                          "user.max_user_namespaces and its neighbours");
    else if (denied || err->code == -ENOSYS || err->code == -EROFS)
        error_advise(err, "in a container, its seccomp profile must allow namespaces and its /proc "
                          "must not be masked");
    else
        return err->code;
    return error_retype(err, "unsupported");
}
