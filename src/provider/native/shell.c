/* What sets the shell provider apart from the others that have a keeper. */
#include "base/clock.h"
#include "provider/native/native.h"
#include "wire/guest.h"

int shell_check(const struct provider *provider, const json_t *spec, struct cloche_error *err)
{
    (void)provider;
    return get_member(spec, "via")
               ? 0
               : error_invalid(err, "via",
                               "the shell provider needs a command that leads to the machine, "
                               "as in: --via 'ssh HOST'");
}

/* A stand-in that finds its machine gone answers with a failure, and then exits. */
void shell_probe(const struct target *target, const json_t *spec)
{
    struct cloche_error ignored;
    auto_channel struct channel held = channel_take(-1, 0);
    int fd = get_member(spec, "via_status") || get_member(spec, "opensandbox")
                 ? keeper_fetch_stream(target, "check", NULL, &held, &ignored)
                 : -1;
    if (fd < 0)
        return;
    auto_channel struct channel stream = channel_take(fd, GUEST_MAX_REPORT_BYTES);
    if (guest_await_answer(&stream, "check", target->cancel_fd, target->deadline, &ignored) ==
        -ESRCH)
        BEST_EFFORT(keeper_call(target, "wait", NULL, NULL, &ignored));
}
