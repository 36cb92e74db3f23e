/* What the gateway and the child that unpacks can still do, if what they read takes them over. */
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

#include "base/sys.h"
#include "gateway/gateway.h"
#include "isolation/profile.h"
#include "unit.h"

enum { NOT_CONFINED = 255 };

static bool become_gateway(void)
{
    static struct gateway gateway;
    struct cloche_error error;
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           dup2(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), GATEWAY_FD_NAMESPACE) >= 0 &&
           confine(&gateway, 0, &error) == 0;
}

static bool become_unpacker(void)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &syscall_filters[FILTER_UNPACKING]) ==
               0;
}

/* The errno of an attempt in a confined child, or 0. */
static int outcome(bool (*become)(void), long (*attempt)(void))
{
    pid_t pid = fork();
    if (pid == 0)
        syscall(SYS_exit_group, !become() ? NOT_CONFINED : attempt() < 0 ? errno : 0);
    int status = sys_reap(pid);
    assert_true(WIFEXITED(status));
    assert_int_not_equal(WEXITSTATUS(status), NOT_CONFINED);
    return WEXITSTATUS(status);
}

static long write_a_file(void)
{
    return open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

static long run_a_program(void)
{
    return execve("absent", (char *[]){ "absent", NULL }, (char *[]){ NULL });
}

static long make_a_unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static long read_settings(void)
{
    return open("/etc/passwd", O_RDONLY | O_CLOEXEC);
}

static long read_elsewhere(void)
{
    return open(".", O_RDONLY | O_CLOEXEC);
}

/* No filter can see these flags. */
static long make_a_user_namespace(void)
{
    uint64_t request[8] = { CLONE_NEWUSER, 0, 0, 0, SIGCHLD };
    return syscall(SYS_clone3, request, sizeof(request));
}

static long make_a_process(void)
{
    return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static void the_gateway_writes_no_file_and_runs_no_program(void **state)
{
    assert_int_equal(outcome(become_gateway, write_a_file), EPERM);
    assert_int_equal(outcome(become_gateway, run_a_program), ENOSYS);
    assert_int_equal(outcome(become_gateway, make_a_process), EPERM);
    assert_int_equal(outcome(become_gateway, make_a_unix_socket), EPERM);
}

static void the_gateway_reads_only_the_systems_folders(void **state)
{
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 0) {
        print_message("this kernel has no Landlock\n");
        skip();
    }
    assert_ok(outcome(become_gateway, read_settings));
    assert_int_equal(outcome(become_gateway, read_elsewhere), EACCES);
}

static void the_child_that_unpacks_gets_no_namespace_or_process(void **state)
{
    assert_ok(outcome(become_unpacker, write_a_file));
    assert_int_equal(outcome(become_unpacker, make_a_user_namespace), EPERM);
    assert_int_equal(outcome(become_unpacker, make_a_process), EPERM);
    assert_int_equal(outcome(become_unpacker, run_a_program), EPERM);
    assert_int_equal(outcome(become_unpacker, make_a_unix_socket), EPERM);
}

RUN_TESTS(in_scratch(the_gateway_writes_no_file_and_runs_no_program),
          in_scratch(the_gateway_reads_only_the_systems_folders),
          in_scratch(the_child_that_unpacks_gets_no_namespace_or_process))
