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

#define FURNISHED (CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

/* Shared with the maker, as is the descriptor table. */
struct maker_page {
    struct child_stack stack;
    struct namespace_plan plan;
    pid_t keeper;
    int go_fd;
    int join_fds[HIERARCHY_COUNT];
    size_t join_count;
    int fd[NS_COUNT];
    struct cloche_error error;
};

static const char *const paths[NS_COUNT] = {
    "/proc/self/ns/user", "/proc/self/ns/net",    "/proc/self/ns/ipc",
    "/proc/self/ns/uts",  "/proc/self/ns/cgroup",
};

void namespaces_init(struct namespaces *namespaces)
{
    *namespaces = (struct namespaces){ .go_fd = -1 };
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

/* The settings written here belong to the new namespaces, not to the machine. */
static int furnish(const struct namespace_plan *plan, bool unshared, struct cloche_error *err)
{
    if (!unshared && unshare(FURNISHED) < 0)
        return error_errno(err, "make the network, IPC and UTS namespaces");
    if (sethostname(plan->hostname, strlen(plan->hostname)) < 0 || setdomainname("(none)", 6) < 0)
        return error_errno(err, "set the host name");
    /* The filter cannot see the flags of clone3(), so this is what refuses it. */
    int r = file_set(AT_FDCWD, "/proc/sys/user/max_user_namespaces",
                     plan->nested_userns ? "1024" : "0");
    if (r < 0)
        return error_set(err, r, "limit nested user namespaces through /proc/sys");
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"));
    return raise_loopback(err);
}

static int make(struct maker_page *page, bool unshared)
{
    const struct namespace_plan *plan = &page->plan;
    struct cloche_error *err = &page->error;
    if (plan->hostname && furnish(plan, unshared, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < page->join_count; i++)
        if (write(page->join_fds[i], "0", 1) < 0)
            return error_errno(err, "join the sandbox's cgroup");
    if (plan->hostname && unshare(CLONE_NEWCGROUP) < 0)
        return error_errno(err, "make the cgroup namespace");
    for (size_t i = 0; i < NS_COUNT; i++) {
        page->fd[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
        if (page->fd[i] < 0)
            return error_errno(err, "open %s", paths[i]);
    }
    return 0;
}

/* Only the slowest step overlaps with the keeper's work. The two may share errno, so if that step
 * fails, it is tried again for the cause once the keeper is waiting. */
static void run_maker(void *argument)
{
    struct maker_page *page = argument;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != page->keeper)
        _exit(EXIT_FAILURE);
    bool unshared = page->plan.hostname && unshare(FURNISHED) == 0;
    eventfd_t go = 0;
    _exit(eventfd_read(page->go_fd, &go) == 0 && make(page, unshared) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

int namespaces_begin(struct namespaces *namespaces, const struct namespace_plan *plan,
                     const struct ids *ids, struct cloche_error *err)
{
    struct maker_page *page = mmap(NULL, sizeof(*namespaces->page), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return error_oom(err);
    namespaces->page = page;
    namespaces->go_fd = eventfd(0, EFD_CLOEXEC);
    if (namespaces->go_fd < 0)
        return error_errno(err, "make an eventfd");
    page->plan = *plan;
    page->keeper = getpid();
    page->go_fd = namespaces->go_fd;
    pid_t pid = clone_child(CLONE_NEWUSER | CLONE_FILES, plan->cgroup_fd, &page->stack, run_maker, page);
    if (pid < 0) {
        error_errno(err, "make a user namespace");
        return negative(namespaces_advise(err));
    }
    namespaces->maker = pid;
    return ids_write_maps(ids, pid, err) < 0 ? negative(namespaces_advise(err)) : 0;
}

int namespaces_finish(struct namespaces *namespaces, const int *join_fds, size_t join_count,
                      struct cloche_error *err)
{
    struct maker_page *page = namespaces->page;
    for (page->join_count = 0; page->join_count < join_count; page->join_count++)
        page->join_fds[page->join_count] = join_fds[page->join_count];
    if (eventfd_write(namespaces->go_fd, 1) < 0)
        return error_errno(err, "make the namespaces");
    int status = sys_reap(namespaces->maker);
    namespaces->maker = 0;
    if (status == 0) {
        memcpy(namespaces->fd, page->fd, sizeof(page->fd));
        return 0;
    }
    if (page->error.code == 0)
        return error_say(err, -EIO, "the process that makes the namespaces was killed");
    *err = page->error;
    return negative(namespaces_advise(err));
}

void namespaces_close(struct namespaces *namespaces)
{
    if (namespaces->maker > 0) {
        kill(namespaces->maker, SIGKILL);
        sys_reap(namespaces->maker);
    }
    if (namespaces->page)
        munmap(namespaces->page, sizeof(*namespaces->page));
    close_fd(&namespaces->go_fd);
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
