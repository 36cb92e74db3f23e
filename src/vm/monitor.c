/* QMP: a JSON object on each line. QEMU may have been taken over by its guest. */
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "vm/vm.h"
#include "wire/rights.h"

#define MAX_LINE_BYTES MIB

static int read_message(struct channel *monitor, int64_t deadline, json_t **out)
{
    struct buffer *in = &monitor->in;
    const uint8_t *end = NULL;
    while (!in->size || !(end = memchr(in->data, '\n', in->size))) {
        uint8_t *room = in->size < MAX_LINE_BYTES ? buffer_reserve(in, 4 * KIB) : NULL;
        int r = room ? fd_wait(monitor->fd, POLLIN, -1, deadline) : -EBADMSG;
        ssize_t got = r < 0 ? r : read_some(monitor->fd, room, 4 * KIB);
        if (got <= 0)
            return got < 0 ? (int)got : -EPIPE;
        in->size += (size_t)got;
    }
    size_t size = (size_t)(end - in->data) + 1;
    *out = json_read(in->data, size);
    buffer_drop_front(in, size);
    return *out ? 0 : -EBADMSG;
}

/* Takes over arguments, which may be NULL. */
static int execute(struct vm *vm, const char *command, json_t *arguments, json_t **out,
                   struct cloche_error *err)
{
    auto_json json_t *request = json_pack("{s:s,s:o*}", "execute", command, "arguments", arguments);
    int64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);
    json_write(request, &vm->monitor.out);
    int r = channel_wait_flush(&vm->monitor, -1, deadline);
    while (r == 0 && deadline_left_ms(deadline) > 0) {
        auto_json json_t *message = NULL;
        r = read_message(&vm->monitor, deadline, &message);
        const char *refusal = get_text(get_member(message, "error"), "desc");
        if (refusal)
            return error_say(err, -EIO, "QEMU refused %s: %s", command, refusal);
        if (out && get_member(message, "return"))
            *out = json_incref(get_member(message, "return"));
        if (get_member(message, "return"))
            return 0;
    }
    if (r == -EPIPE || r == -ECONNRESET)
        error_say(err, -EIO, "QEMU failed");
    else
        error_set(err, r < 0 ? r : -ETIMEDOUT, "wait for QEMU");
    return console_explain(vm, err);
}

int monitor_run(struct vm *vm, const char *command, struct cloche_error *err)
{
    return execute(vm, command, NULL, NULL, err);
}

/* The RAM is a file of ours, which QEMU is to leave out. */
int monitor_greet(struct vm *vm, struct cloche_error *err)
{
    int r = monitor_run(vm, "qmp_capabilities", err);
    return r < 0 ? r
                 : execute(vm, "migrate-set-capabilities",
                           json_pack("{s:[{s:s,s:b}]}", "capabilities", "capability",
                                     "x-ignore-shared", "state", true),
                           NULL, err);
}

int monitor_migrate(struct vm *vm, int fd, bool incoming, struct cloche_error *err)
{
    int r = rights_send(vm->monitor.fd, ' ', &fd, 1);
    if (r < 0)
        return error_set(err, r, "pass QEMU a file");
    if (execute(vm, "getfd", json_pack("{s:s}", "fdname", "state"), NULL, err) < 0 ||
        execute(vm, incoming ? "migrate-incoming" : "migrate",
                json_pack("{s:s}", "uri", "fd:state"), NULL, err) < 0)
        return negative(err->code);
    for (int64_t deadline = deadline_after(ANSWER_TIMEOUT_MS); deadline_left_ms(deadline) > 0;
         usleep(1000)) {
        auto_json json_t *progress = NULL;
        r = execute(vm, "query-migrate", NULL, &progress, err);
        if (r < 0 || text_equal(get_text(progress, "status"), "completed"))
            return r;
        if (text_equal(get_text(progress, "status"), "failed"))
            return error_say(err, -EIO, "QEMU failed: %s",
                             get_text(progress, "error-desc") ? get_text(progress, "error-desc")
                                                              : "it gave no reason");
    }
    return error_set(err, -ETIMEDOUT, "wait for QEMU");
}
