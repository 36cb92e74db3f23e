/* clone3(), which no C library wraps. */
#include "base/clone.h"

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

#define INTO_CGROUP UINT64_C(0x200000000)

/* The kernel's struct clone_args, whose header clashes with the C library's. */
struct clone_request {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls;
    uint64_t set_tid, set_tid_size, cgroup;
};

/* A sanitizer cannot follow a child onto another stack. */
#if defined(__x86_64__) && !defined(SANITIZED)
static pid_t start_sharing(struct clone_request *request, struct child_stack *stack,
                           void (*body)(void *), void *argument)
{
    request->flags |= CLONE_VM;
    request->stack = (uintptr_t)stack->bytes;
    request->stack_size = sizeof(stack->bytes);
    /* The child comes back from the kernel on an empty stack, where no C function could return. */
    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "hlt\n"
                     "1:"
                     : "+a"(result)
                     : "D"(request), "S"(sizeof(*request)), "b"(body), "d"(argument)
                     : "rcx", "r11", "memory", "cc");
    if (result < 0)
        errno = (int)-result;
    return result < 0 ? -1 : (pid_t)result;
}
#endif

pid_t clone_child(uint64_t flags, int cgroup_fd, struct child_stack *stack, void (*body)(void *),
                  void *argument)
{
    struct clone_request request = { .flags = flags | (cgroup_fd >= 0 ? INTO_CGROUP : 0),
                                     .exit_signal = SIGCHLD,
                                     .cgroup = cgroup_fd >= 0 ? (uint64_t)cgroup_fd : 0 };
#if defined(__x86_64__) && !defined(SANITIZED)
    if (stack)
        return start_sharing(&request, stack, body, argument);
#else
    (void)stack;
#endif
    pid_t pid = (pid_t)syscall(SYS_clone3, &request, sizeof(request));
    if (pid == 0) {
        body(argument);
        abort();
    }
    return pid;
}
