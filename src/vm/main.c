/* cloche-vm: takes the keeper's orders. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "vm/vm.h"
#include "wire/rights.h"

static uint32_t read_number(void)
{
    uint32_t number = 0;
    if (read_exactly(GUEST_FD_CONTROL, &number, sizeof(number)) < 0)
        _exit(EXIT_FAILURE);
    return number;
}

/* Leaves in fds what it has not taken over. */
static int carry_out(struct vm *vm, enum guest_order order, int fds[MAX_PASSED_FDS],
                     struct cloche_error *err)
{
    switch (order) {
    case ORDER_COMMAND:
        stream_join(vm, LANE_COMMAND, 0, take_fd(&fds[0]), take_fd(&fds[1]));
        return 0;
    case ORDER_ADOPT:
        stream_join(vm, LANE_ADOPTED, read_number(), take_fd(&fds[0]), take_fd(&fds[1]));
        return 0;
    case ORDER_FILES:
    case ORDER_MEASURE:
        stream_join(vm, order == ORDER_FILES ? LANE_FILES : LANE_MEASURE, 0, take_fd(&fds[0]), -1);
        return 0;
    case ORDER_TCP_PORT:
    case ORDER_UDP_PORT:
        BEST_EFFORT(port_forward(vm, (uint16_t)read_number(), order == ORDER_UDP_PORT));
        return 0;
    case ORDER_TERMINATE:
        mux_send(&vm->mux, MUX_TERMINATE, NULL);
        return 0;
    case ORDER_BOOT:
        return power_boot(vm, fds[0], err);
    case ORDER_LULL:
        return power_lull(vm, LULL_TIMEOUT_MS, err);
    case ORDER_SAVE:
        return power_save(vm, fds[1], err);
    case ORDER_SHELVE:
        power_shelve(vm, take_fd(&fds[1]));
        return 0;
    case ORDER_WAKE:
        if (power_wake(vm, err) < 0)
            vm_fail(vm, err);
        return 0;
    default:
        return error_say(err, -EOPNOTSUPP, "a virtual machine takes no such order");
    }
}

static void on_order(struct watch *watch, uint32_t events)
{
    (void)events;
    struct vm *vm = CONTAINER_OF(watch, struct vm, control_watch);
    uint8_t order = 0;
    int fds[MAX_PASSED_FDS];
    struct cloche_error error;
    if (rights_receive(GUEST_FD_CONTROL, &order, fds) < 0)
        _exit(EXIT_FAILURE);
    int r = carry_out(vm, order, fds, &error);
    if (fds[0] >= 0)
        guest_answer(fds[0], r, &error);
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        close_fd(&fds[i]);
}

static int begin(struct vm *vm, struct channel *control, struct cloche_error *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || loop_open(&vm->loop) < 0)
        return error_errno(err, "protect cloche-vm");
    prctl(PR_SET_NAME, "cloche-vm", 0, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct frame frame;
    if (channel_wait_receive(control, &frame, -1, NO_DEADLINE) < 0 || frame.type != GUEST_SETUP ||
        guest_setup_decode(&frame.payload, &vm->setup) < 0)
        return error_say(err, -EBADMSG, "cloche-vm and cloche-keeper do not match; reinstall");
    /* Unlike init, it holds memory for the guest: all that is restored, and what the lanes carry.
     */
    for (uint32_t i = 0; i < vm->setup.join_count; i++)
        if (write(GUEST_FD_FIRST_JOIN + (int)i, "0", 1) < 0)
            return error_errno(err, "come under the sandbox's limits");
    if (sys_capset(vm->setup.own_capabilities, 0) < 0)
        return error_errno(err, "drop capabilities");
    vm->control_watch.ready = on_order;
    loop_watch(&vm->loop, &vm->control_watch, GUEST_FD_CONTROL, EPOLLIN);
    return power_prepare(vm, err);
}

int main(void)
{
    if (getpid() != 1) {
        fputs("cloche-vm is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    struct vm vm = { .qemu.fd = -1, .server.fd = -1, .ram_fd = -1, .shelved_fd = -1 };
    struct channel control = channel_take(GUEST_FD_CONTROL, GUEST_MAX_REQUEST_BYTES);
    struct cloche_error error;
    int r = begin(&vm, &control, &error);
    guest_answer(GUEST_FD_CONTROL, r, &error);
    while (r == 0 && (!vm.finished || mux_is_backlogged(&vm.mux))) {
        loop_run_once(&vm.loop);
        if (vm.mux.failure) {
            error_set(&error, vm.mux.failure, "hear its virtual machine");
            vm_fail(&vm, &error);
        }
    }
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
