/* cloche-guest. Trusts the host. */
#include <linux/random.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>

#include "base/fd.h"
#include "guest/guest.h"
#include "wire/rights.h"

/* Commands stand still from before a save until the clock and the random pool are right again. */
static void freeze_work(bool frozen)
{
    BEST_EFFORT(file_set(AT_FDCWD, WORK_CGROUP "/cgroup.freeze", frozen ? "1" : "0"));
}

static int hush(struct guest *guest)
{
    if (guest->courier_fd >= 0) {
        freeze_work(true);
        sync();
        guest->courier_halted = courier_halt(guest->courier_fd) == 0;
    }
    mux_hold(&guest->mux, true);
    mux_send_first(&guest->mux, MUX_QUIET, NULL);
    return 0;
}

static int reseed(const uint8_t *seed)
{
    struct {
        int bits, size;
        uint8_t bytes[MUX_SEED_BYTES];
    } entropy = { 8 * MUX_SEED_BYTES, MUX_SEED_BYTES };
    memcpy(entropy.bytes, seed, sizeof(entropy.bytes));
    auto_close int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    return ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0 ? -errno : 0;
}

static int wake(struct guest *guest, struct reader *news)
{
    uint64_t now_us = read_u64(news);
    const uint8_t *seed = read_bytes(news, MUX_SEED_BYTES);
    bool new_host = read_u8(news);
    struct timespec now = { (time_t)(now_us / 1000000), (long)(now_us % 1000000 * 1000) };
    if (read_end(news) < 0 || clock_settime(CLOCK_REALTIME, &now) < 0 || reseed(seed) < 0)
        return -EINVAL;
    if (new_host) {
        lanes_orphan(guest);
        buffer_clear(&guest->mux.held);
    }
    mux_hold(&guest->mux, false);
    if (!guest->courier_halted)
        return 0;
    guest->courier_halted = false;
    int r = courier_go_on(guest->courier_fd);
    /* Files such as /etc/hostname are now another sandbox's. */
    if (new_host)
        BEST_EFFORT(file_set(AT_FDCWD, "/proc/sys/vm/drop_caches", "2"));
    return r;
}

static void on_init_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct guest *guest = CONTAINER_OF(watch, struct guest, init_watch);
    loop_watch(&guest->loop, watch, guest->init_fd, 0);
    guest->init_gone = true;
}

static int take_sandbox(struct guest *guest, struct reader *description)
{
    struct machine_sandbox sandbox;
    machine_sandbox_decode(description, &sandbox);
    if (description->failed)
        return -EBADMSG;
    int r = or_errno(sethostname(sandbox.hostname, strlen(sandbox.hostname)));
    if (r == 0 && sandbox.ipv6)
        r = interfaces_add_ipv6();
    if (r < 0) {
        error_set(&guest->failure, r, "name and address the virtual machine");
    } else if (guest->init_fd < 0 &&
               sandbox_start(guest, &sandbox, description, &guest->failure) == 0) {
        guest->init_watch.ready = on_init_exit;
        loop_watch(&guest->loop, &guest->init_watch, guest->init_fd, EPOLLIN);
    }
    return 0;
}

static int proceed(struct guest *guest)
{
    lanes_drop_orphans(guest);
    freeze_work(false);
    struct guest_report report = { guest->failure.code ? GUEST_FAILED : GUEST_READY,
                                   .error = guest->failure };
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(&report, &payload);
    mux_send(&guest->mux, report.type, &payload);
    return 0;
}

static int on_frame(struct mux *mux, struct frame *frame)
{
    struct guest *guest = CONTAINER_OF(mux, struct guest, mux);
    switch (frame->type) {
    case MUX_OPEN:
        return lanes_open(guest, &frame->payload);
    case MUX_TERMINATE:
        BEST_EFFORT(rights_send(guest->control.fd, ORDER_TERMINATE, NULL, 0));
        return 0;
    case MUX_HUSH:
        return hush(guest);
    case MUX_WAKE:
        return wake(guest, &frame->payload);
    case MUX_SANDBOX:
        return take_sandbox(guest, &frame->payload);
    case MUX_PROCEED:
        return proceed(guest);
    default:
        return -EBADMSG;
    }
}

static bool has_more_to_say(const struct guest *guest)
{
    const struct lane *lane = NULL;
    LIST_FOREACH(lane, &guest->mux.lanes, link)
        if (lane->reading && lane->unit == UNIT_FRAME)
            return true;
    return false;
}

static int serve(struct guest *guest, struct cloche_error *err)
{
    int port_fd = boot_machine(guest, err);
    if (port_fd < 0)
        return port_fd;
    if (loop_open(&guest->loop) < 0)
        return error_errno(err, "make an event loop");
    mux_open(&guest->mux, &guest->loop, (struct channel){ port_fd, .device = true },
             GUEST_MAX_REQUEST_BYTES);
    guest->mux.on_frame = on_frame;
    guest->mux.on_unit = lanes_on_unit;
    hush(guest);
    while (!guest->mux.failure) {
        loop_run_once(&guest->loop);
        while (guest->init_fd >= 0 && waitpid(-1, NULL, WNOHANG) > 0)
            continue;
        if (guest->init_gone && !has_more_to_say(guest)) {
            guest->init_gone = false;
            mux_send(&guest->mux, MUX_FINISHED, NULL);
        }
    }
    return error_set(err, guest->mux.failure, "hear the host");
}

int main(void)
{
    if (getpid() != 1 || access("/cloche-init", X_OK) < 0) {
        fputs("cloche-guest is started by cloche, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    struct guest guest = { .courier_fd = -1, .init_fd = -1, .control.fd = -1 };
    struct cloche_error error;
    serve(&guest, &error);
    dprintf(STDERR_FILENO, "%s\n", error.message);
    tcdrain(STDERR_FILENO);
    return reboot(RB_AUTOBOOT);
}
