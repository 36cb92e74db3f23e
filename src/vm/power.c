/* Starting the guest, putting it to sleep and waking it. */
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/sys.h"
#include "share/share.h"
#include "vm/vm.h"
#include "wire/rights.h"

enum { FIRST_BOOT_TIMEOUT_MS = 40000, BOOT_TIMEOUT_MS = 120000 };
enum { SERVER_FD_PORT = 3, SERVER_FD_ORDERS };

static int on_frame(struct mux *mux, struct frame *frame)
{
    struct vm *vm = CONTAINER_OF(mux, struct vm, mux);
    struct guest_report report = { 0 };
    enum guest_phase phase = PHASE_BOOTING;
    vm->finished |= frame->type == MUX_FINISHED;
    if (frame->type != MUX_QUIET && frame->type != MUX_FINISHED &&
        guest_report_decode(frame, &phase, &report) < 0)
        return -EBADMSG;
    /* One that was late answers an earlier request. */
    if (frame->type == MUX_QUIET && vm->hushes > 0 && --vm->hushes > 0)
        return 0;
    vm->heard = frame->type;
    vm->refusal = report.error;
    return 0;
}

static void on_nothing(struct timer *timer)
{
    (void)timer;
}

/* Lanes go on meanwhile, and the keeper's orders wait. */
static int await(struct vm *vm, uint32_t wanted, int64_t timeout_ms, struct cloche_error *err)
{
    struct timer timer = { on_nothing };
    loop_set_timer(&vm->loop, &timer, deadline_after(timeout_ms));
    loop_watch(&vm->loop, &vm->control_watch, GUEST_FD_CONTROL, 0);
    for (vm->heard = 0;
         timer.deadline && !vm->mux.failure && vm->heard != wanted && vm->heard != GUEST_FAILED;)
        loop_run_once(&vm->loop);
    loop_watch(&vm->loop, &vm->control_watch, GUEST_FD_CONTROL, EPOLLIN);
    loop_set_timer(&vm->loop, &timer, NO_DEADLINE);
    if (vm->heard == wanted)
        return 0;
    if (vm->heard == GUEST_FAILED) {
        *err = vm->refusal;
        return negative(err->code);
    }
    error_say(err, -ETIMEDOUT, "the virtual machine does not answer");
    return console_explain(vm, err);
}

static int make_port(int *qemu_fd, struct cloche_error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare the virtual machine");
    *qemu_fd = pair[1];
    return pair[0];
}

int power_prepare(struct vm *vm, struct cloche_error *err)
{
    int port_fd = make_port(&vm->lanes_fd, err);
    if (port_fd < 0 || console_open(vm) < 0)
        return port_fd < 0 ? port_fd : error_errno(err, "prepare the virtual machine");
    mux_open(&vm->mux, &vm->loop, channel_take(port_fd, 0), GUEST_MAX_REPORT_BYTES);
    vm->mux.on_frame = on_frame;
    return 0;
}

static void become_server(const struct vm *vm, void *unused)
{
    (void)unused;
    /* QEMU may need the caller's groups, to open /dev/kvm. */
    syscall(SYS_setgroups, 0, NULL);
    if (sys_capset(vm->setup.capabilities, 0) == 0)
        share_serve(SERVER_FD_PORT, SERVER_FD_ORDERS, vm->plan.host_image, vm->plan.has_workspace);
}

static int start_server(struct vm *vm, struct cloche_error *err)
{
    auto_close int orders_fd = -1;
    auto_close int port_fd = make_port(&vm->files_fd, err);
    vm->server_fd = port_fd < 0 ? port_fd : make_port(&orders_fd, err);
    const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, port_fd, orders_fd };
    return vm->server_fd < 0
               ? vm->server_fd
               : child_start(vm, &vm->server, fds, ARRAY_SIZE(fds), become_server, NULL, err);
}

/* The keeper's own deadline bounds this. */
static int hear_server(const struct vm *vm)
{
    int32_t outcome = 0;
    int r = read_exactly(vm->server_fd, &outcome, sizeof(outcome));
    return r < 0 ? r : outcome ? negative(outcome) : 0;
}

static int restore_names(struct vm *vm, int fd, struct cloche_error *err)
{
    int r = rights_send(vm->server_fd, SHARE_RESTORE, &fd, 1);
    r = r < 0 ? r : hear_server(vm);
    return r < 0 ? error_set(err, r, "restore what the virtual machine knows of its files") : 0;
}

/* Through a pipe, so that the server can neither fill the disk nor change the file later. */
static int save_names(struct vm *vm, int fd, struct cloche_error *err)
{
    int ends[2] = { -1, -1 };
    int r =
        pipe2(ends, O_CLOEXEC) < 0 ? -errno : rights_send(vm->server_fd, SHARE_SAVE, &ends[1], 1);
    bool ordered = r == 0;
    close_fd(&ends[1]);
    int64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);
    uint8_t data[64 << 10];
    ssize_t got = 0;
    for (uint64_t total = 0; r == 0 && (r = fd_wait(ends[0], POLLIN, -1, deadline)) == 0 &&
                             (got = read_some(ends[0], data, sizeof(data))) > 0;)
        r = (total += (uint64_t)got) > vm->plan.shape.ram_bytes ? -EFBIG
                                                                : write_all(fd, data, (size_t)got);
    close_fd(&ends[0]);
    int outcome = ordered && r != -ETIMEDOUT ? hear_server(vm) : 0;
    if (r == -EFBIG)
        return error_say(err, r,
                         "files that are removed but still open take more than the machine's RAM");
    return r < 0 || outcome < 0 ? error_set(err, r < 0 ? r : outcome,
                                            "save what the virtual machine knows of its files")
                                : 0;
}

static int try_boot(struct vm *vm, const int files[MACHINE_FILE_COUNT], int64_t timeout_ms,
                    struct cloche_error *err)
{
    if (qemu_start(vm, files, err) < 0 || monitor_greet(vm, err) < 0)
        return negative(err->code);
    return await(vm, MUX_QUIET, timeout_ms, err);
}

/* Nothing of the sandbox has been shown to the guest or to QEMU yet. */
static int boot_cold(struct vm *vm, const int files[MACHINE_FILE_COUNT], struct cloche_error *err)
{
    int draft_fd = files[MACHINE_DRAFT];
    int r = try_boot(vm, files, FIRST_BOOT_TIMEOUT_MS, err);
    /* Now and then an emulated kernel hangs as it boots, before it has used either port. */
    if (r == -ETIMEDOUT) {
        qemu_end(vm);
        /* What it said in its last moment is not the next one's word. */
        BEST_EFFORT(await(vm, MUX_QUIET, 10, err));
        r = try_boot(vm, files, BOOT_TIMEOUT_MS, err);
    }
    if (r < 0)
        return r;
    if (draft_fd >= 0 && (memory_save(vm, draft_fd, err) < 0 || save_names(vm, draft_fd, err) < 0))
        return error_wrap(err, err->code, "make a template");
    return 0;
}

/* In the guest root is real, unless the profile says otherwise. */
static void describe_sandbox(const struct vm *vm, struct buffer *out)
{
    bool restricted = vm->plan.sandbox.restricted;
    struct guest_setup setup = vm->setup;
    setup.capabilities = restricted ? 0 : UINT64_MAX;
    setup.own_capabilities = restricted ? setup.own_capabilities : UINT64_MAX;
    setup.no_new_privileges = restricted;
    setup.single_id = false;
    setup.has_cgroup = true;
    setup.join_count = 1;
    machine_sandbox_encode(&vm->plan.sandbox, out);
    guest_setup_encode(&setup, out);
}

static int rouse(struct vm *vm, bool new_host, struct cloche_error *err)
{
    uint8_t seed[MUX_SEED_BYTES];
    if (random_bytes(seed, sizeof(seed)) < 0)
        return error_errno(err, "make a seed");
    if (monitor_run(vm, "cont", err) < 0)
        return negative(err->code);
    auto_buffer struct buffer news = { 0 };
    put_u64(&news, (uint64_t)clock_wall_us());
    buffer_add(&news, seed, sizeof(seed));
    put_u8(&news, new_host);
    mux_send_first(&vm->mux, MUX_WAKE, &news);
    news.size = 0;
    if (new_host) {
        describe_sandbox(vm, &news);
        mux_send_first(&vm->mux, MUX_SANDBOX, &news);
    }
    mux_send(&vm->mux, MUX_PROCEED, NULL);
    mux_hold(&vm->mux, false);
    vm->asleep = false;
    /* What follows reaches it in order, so only a new sandbox's outcome is worth the wait. */
    return new_host ? await(vm, GUEST_READY, BOOT_TIMEOUT_MS, err) : 0;
}

static int receive_plan(struct vm *vm, int stream_fd, int files[MACHINE_FILE_COUNT])
{
    int r = 0;
    for (size_t i = 0; i < MACHINE_FILE_COUNT; i++) {
        int fds[MAX_PASSED_FDS] = { -1, -1 };
        r = r < 0 ? r : rights_receive(stream_fd, &(uint8_t){ 0 }, fds);
        files[i] = fds[0];
    }
    struct channel stream = channel_take(stream_fd, GUEST_MAX_REQUEST_BYTES);
    struct frame frame;
    if (r == 0)
        r = channel_wait_receive(&stream, &frame, -1, NO_DEADLINE);
    vm->plan_frame = stream.in;
    return r < 0 ? r : machine_plan_decode(&frame.payload, &vm->plan);
}

int power_boot(struct vm *vm, int stream_fd, struct cloche_error *err)
{
    int files[MACHINE_FILE_COUNT];
    int r = receive_plan(vm, stream_fd, files);
    r = r < 0 ? error_say(err, r, "cloche-vm and cloche-keeper do not match; reinstall")
              : start_server(vm, err);
    int memory_fd = files[MACHINE_MEMORY];
    if (r == 0)
        r = memory_fd < 0 ? boot_cold(vm, files, err) : memory_restore(vm, memory_fd, err);
    if (r == 0 && memory_fd >= 0)
        r = restore_names(vm, memory_fd, err);
    /* Above all the template, which other sandboxes will start from. */
    for (size_t i = 0; i < MACHINE_FILE_COUNT; i++)
        close_fd(&files[i]);
    return r < 0 ? r : rouse(vm, true, err);
}

int power_lull(struct vm *vm, int64_t timeout_ms, struct cloche_error *err)
{
    if (!vm->asleep)
        mux_send(&vm->mux, MUX_HUSH, NULL);
    vm->hushes += !vm->asleep;
    mux_hold(&vm->mux, true);
    vm->asleep = true;
    return vm->hushes == 0 ? 0 : await(vm, MUX_QUIET, timeout_ms, err);
}

int power_save(struct vm *vm, int file_fd, struct cloche_error *err)
{
    /* QEMU saves only once, unless the guest has run in between. */
    if (power_lull(vm, ANSWER_TIMEOUT_MS, err) < 0 || monitor_run(vm, "cont", err) < 0 ||
        memory_save(vm, file_fd, err) < 0)
        return negative(err->code);
    return save_names(vm, file_fd, err);
}

void power_shelve(struct vm *vm, int file_fd)
{
    vm->shelved_fd = file_fd;
    qemu_end(vm);
}

/* The server of files has stayed, and still knows all that was saved. */
int power_wake(struct vm *vm, struct cloche_error *err)
{
    auto_close int memory_fd = take_fd(&vm->shelved_fd);
    if (memory_fd >= 0 && memory_restore(vm, memory_fd, err) < 0)
        return negative(err->code);
    return vm->asleep ? rouse(vm, false, err) : 0;
}
