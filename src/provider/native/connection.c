/* Requests to a running keeper, which is trusted. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/fd.h"
#include "provider/native/native.h"
#include "wire/rights.h"

int keeper_lost(int code, struct cloche_error *err)
{
    if (code == -EPIPE || code == -ENOENT || code == -ECONNREFUSED)
        return error_say(err, -ESRCH, "the sandbox is not running: its keeper has gone");
    return error_set(err, code, "wait for the sandbox's keeper");
}

int keeper_ask(const struct target *target, const char *verb, const json_t *args,
               struct channel *out, struct cloche_error *err)
{
    /* By way of the descriptor, since the whole path may not fit. */
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s/" SANDBOX_SOCKET,
             target->site->sandboxes_fd, target->id);
    auto_channel struct channel channel =
        channel_take(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), RPC_MAX_BYTES);
    int r = or_errno(channel.fd);
    while (r >= 0 && connect(channel.fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        r = errno == EINTR ? 0 : -errno;
    if (r >= 0)
        r = rpc_send_request(&channel, verb, args);
    if (r == 0)
        r = channel_wait_flush(&channel, target->cancel_fd, NO_DEADLINE);
    if (r < 0)
        return keeper_lost(r, err);
    *out = channel;
    channel = channel_take(-1, 0);
    return 0;
}

int keeper_await_reply(struct channel *channel, const struct target *target, json_t **out,
                       struct cloche_error *err)
{
    struct frame frame;
    auto_json json_t *reply = NULL;
    int r = channel_wait_receive(channel, &frame, target ? target->cancel_fd : -1,
                                 target ? target->deadline : NO_DEADLINE);
    r = r < 0 ? keeper_lost(r, err) : rpc_read_json(&frame, &reply, err);
    if (r == 0 && out)
        *out = take_ptr(&reply);
    return r;
}

int keeper_call(const struct target *target, const char *verb, const json_t *args, json_t **out,
                struct cloche_error *err)
{
    auto_channel struct channel channel = channel_take(-1, 0);
    int r = keeper_ask(target, verb, args, &channel, err);
    return r < 0 ? r : keeper_await_reply(&channel, target, out, err);
}

static int fetch_fds(const struct target *target, const char *verb, const json_t *args,
                     struct channel *held, int fds[MAX_PASSED_FDS], struct cloche_error *err)
{
    int r = keeper_ask(target, verb, args, held, err);
    if (r < 0)
        return r;
    uint8_t tag = 0;
    r = fd_wait(held->fd, POLLIN, target->cancel_fd, NO_DEADLINE);
    if (r == 0)
        r = rights_receive(held->fd, &tag, fds);
    if (r < 0 || fds[0] >= 0)
        return r < 0 ? keeper_lost(r, err) : 0;
    r = keeper_await_reply(held, target, NULL, err);
    return r < 0 ? r : keeper_lost(-EMFILE, err);
}

int keeper_fetch_stream(const struct target *target, const char *verb, const json_t *args,
                        struct channel *held, struct cloche_error *err)
{
    int fds[MAX_PASSED_FDS] = { -1, -1 };
    int r = fetch_fds(target, verb, args, held, fds, err);
    return r < 0 ? r : fds[0];
}

int keeper_borrow(const struct target *target, const json_t *args, struct loan *out,
                  struct cloche_error *err)
{
    auto_loan struct loan loan = NO_LOAN;
    int fds[MAX_PASSED_FDS] = { -1, -1 };
    int r = fetch_fds(target, "disk", args, &loan.channel, fds, err);
    loan.disk_fd = fds[0];
    loan.workspace_fd = fds[1];
    if (r == 0)
        r = keeper_await_reply(&loan.channel, target, &loan.terms, err);
    if (r == 0 && channel_has_frame(&loan.channel))
        return error_say(err, -ESRCH, "the sandbox is stopping");
    if (r == 0) {
        *out = loan;
        loan = NO_LOAN;
    }
    return r;
}
