/* Talking to a program that stands in for init: cloche-vm, which a guest may have taken over, or
 * cloche-shell, which reads what a remote machine sends. */
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "wire/rights.h"

enum { GIVE_UP_TIMEOUT_MS = 5000 };

int stand_in_open(const struct keeper *keeper, enum guest_order order, int file_fd)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return negative(-errno);
    auto_close int ours = pair[0];
    auto_close int theirs = pair[1];
    int r = rights_send(keeper->isolation.control.fd, (uint8_t)order, (int[]){ theirs, file_fd },
                        file_fd < 0 ? 1 : 2);
    return r < 0 ? r : take_fd(&ours);
}

bool stand_in_last_words(struct keeper *keeper, struct cloche_error *out)
{
    struct frame frame;
    struct guest_report report;
    if (keeper->kind == KIND_NATIVE || channel_receive(&keeper->isolation.control, &frame) <= 0 ||
        guest_report_decode(&frame, &(enum guest_phase){ PHASE_BOOTING }, &report) < 0 ||
        report.type != GUEST_FAILED)
        return false;
    *out = report.error;
    return true;
}

int stand_in_add_number(const struct keeper *keeper, uint32_t number)
{
    return write_all(keeper->isolation.control.fd, &number, sizeof(number));
}

int stand_in_await(struct keeper *keeper, struct channel *stream, const char *what, int cancel_fd,
                   int64_t deadline, struct cloche_error *err)
{
    struct cloche_error why;
    int r = guest_await_answer(stream, what, cancel_fd, deadline, err);
    if (r < 0 && stand_in_last_words(keeper, &why))
        return error_say(err, -EIO, "%s: %s", what, why.message);
    return r;
}

static int spawn_shell(struct keeper *keeper, int control_fd, struct cloche_error *err)
{
    char path[PATH_MAX];
    struct isolation *isolation = &keeper->isolation;
    int r = sibling_find("cloche-shell", path);
    if (r == 0)
        r = process_spawn((const char *const[]){ path, keeper->id, NULL }, environ,
                          (int[]){ -1, -1, -1, control_fd }, GUEST_FD_CONTROL + 1,
                          &isolation->init_pid);
    if (r == 0)
        r = isolation->init_fd = or_errno(sys_pidfd_open(isolation->init_pid));
    return r < 0 ? error_set(err, r, "start cloche-shell") : 0;
}

int stand_in_start_shell(struct keeper *keeper, struct cloche_error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "start cloche-shell");
    keeper->isolation.control = channel_take(pair[0], GUEST_MAX_REPORT_BYTES);
    auto_close int theirs = pair[1];
    return spawn_shell(keeper, theirs, err);
}

int stand_in_reach_machine(struct keeper *keeper, int cancel_fd, struct cloche_error *err)
{
    struct isolation *isolation = &keeper->isolation;
    auto_json json_t *args = json_pack("{s:s,s:O}", "id", keeper->id, "spec", keeper->spec.json);
    if (!args || (keeper->rented && set_member(args, "rental", rental_describe(keeper)) < 0) ||
        rpc_send_request(&isolation->control, "launch", args) < 0)
        return error_oom(err);
    /* It bounds the wait itself: only it knows whether a machine is being started. */
    int r = guest_await_answer(&isolation->control, "the machine was not reached", cancel_fd,
                               NO_DEADLINE, err);
    /* Left to itself, it ends the commands that it has started. */
    if (r < 0 && shutdown(isolation->control.fd, SHUT_RDWR) == 0)
        BEST_EFFORT(fd_wait(isolation->init_fd, POLLIN, -1, deadline_after(GIVE_UP_TIMEOUT_MS)));
    return r;
}
