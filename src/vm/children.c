/* QEMU and the server of files as processes, and what they say as they fail. */
#include <string.h>

#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "vm/vm.h"

enum { SHOWN_BYTES = 400 };

static bool read_console(struct vm *vm)
{
    char fresh[CONSOLE_BYTES / 2];
    ssize_t got = read(vm->said_fd, fresh, sizeof(fresh));
    if (got <= 0)
        return false;
    size_t kept = LESSER(vm->said_size, sizeof(vm->said) - (size_t)got - 1);
    memmove(vm->said, vm->said + vm->said_size - kept, kept);
    memcpy(vm->said + kept, fresh, (size_t)got);
    vm->said_size = kept + (size_t)got;
    vm->said[vm->said_size] = '\0';
    return true;
}

static void on_console(struct watch *watch, uint32_t events)
{
    (void)events;
    struct vm *vm = CONTAINER_OF(watch, struct vm, said_watch);
    /* A panic's cause comes before pages of detail. */
    if (read_console(vm) && strstr(vm->said, "Kernel panic")) {
        struct cloche_error error;
        char *cause = strstr(vm->said, "Kernel panic");
        if (!strchr(cause, '\n'))
            return;
        error_say(&error, -EIO, "its virtual machine failed: %.*s", (int)strcspn(cause, "\r\n"),
                  cause);
        vm->said_size = 0;
        guest_answer(GUEST_FD_CONTROL, -1, &error);
        _exit(EXIT_FAILURE);
    }
}

int console_open(struct vm *vm)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    vm->said_fd = ends[0];
    vm->console_fd = ends[1];
    vm->said_watch.ready = on_console;
    loop_watch(&vm->loop, &vm->said_watch, vm->said_fd, EPOLLIN);
    return fd_set_nonblocking(vm->said_fd);
}

int console_explain(struct vm *vm, struct cloche_error *err)
{
    for (int i = 0; i < 64 && read_console(vm); i++)
        continue;
    size_t size = LESSER(vm->said_size, SHOWN_BYTES);
    char last[SHOWN_BYTES + 1];
    text_one_line(last, sizeof(last), vm->said + vm->said_size - size, size);
    vm->said_size = 0;
    return *last ? error_advise(err, "it said: %s", last) : negative(err->code);
}

void vm_fail(struct vm *vm, struct cloche_error *err)
{
    console_explain(vm, err);
    guest_answer(GUEST_FD_CONTROL, -1, err);
    _exit(EXIT_FAILURE);
}

static void on_qemu_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct vm *vm = CONTAINER_OF(watch, struct vm, qemu.watch);
    struct cloche_error error;
    int status = sys_reap(vm->qemu.pid);
    if (WIFSIGNALED(status))
        error_say(&error, -EIO, "QEMU was killed by signal %d", WTERMSIG(status));
    else
        error_say(&error, -EIO, status ? "QEMU failed" : "its virtual machine shut down");
    vm_fail(vm, &error);
}

static void on_server_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct cloche_error error;
    error_say(&error, -EIO, "the process that serves its files ended");
    vm_fail(CONTAINER_OF(watch, struct vm, server.watch), &error);
}

int child_start(struct vm *vm, struct child *child, const int *fds, size_t count,
                void (*body)(const struct vm *vm, void *argument), void *argument,
                struct cloche_error *err)
{
    child->pid = fork();
    if (child->pid == 0) {
        if (fd_arrange(fds, count) == 0)
            body(vm, argument);
        _exit(EXIT_FAILURE);
    }
    child->fd = child->pid < 0 ? -1 : sys_pidfd_open(child->pid);
    if (child->fd < 0)
        return error_errno(err, "start a process for the virtual machine");
    child->watch.ready = child == &vm->qemu ? on_qemu_exit : on_server_exit;
    loop_watch(&vm->loop, &child->watch, child->fd, EPOLLIN);
    return 0;
}

void child_end(struct vm *vm, struct child *child)
{
    loop_watch(&vm->loop, &child->watch, child->fd, 0);
    if (sys_pidfd_kill(child->fd, SIGKILL) == 0)
        sys_reap(child->pid);
    close_fd(&child->fd);
}
