/* What the host and init say to each other. Every byte from init is hostile. */
#include "wire/guest.h"

#include <limits.h>

#include "base/clock.h"

enum { MAX_ERRNO = 4096, MAX_SIGNAL = 65, MAX_PID = 1 << 22, SMALLEST_TEXT_BYTES = 5 };

void guest_setup_encode(const struct guest_setup *setup, struct buffer *out)
{
    put_u64(out, setup->capabilities);
    put_u64(out, setup->own_capabilities);
    put_u8(out, setup->no_new_privileges);
    put_u8(out, setup->single_id);
    put_u8(out, setup->add_accounts);
    put_u8(out, setup->has_cgroup);
    put_u32(out, setup->join_count);
    put_text(out, setup->user);
    put_text(out, setup->workdir);
    /* Left out otherwise, for an older init in a snapshot's memory. */
    if (setup->add_user || setup->sudo) {
        put_u8(out, setup->add_user);
        put_u8(out, setup->sudo);
    }
}

int guest_setup_decode(struct reader *reader, struct guest_setup *out)
{
    out->capabilities = read_u64(reader);
    out->own_capabilities = read_u64(reader);
    out->no_new_privileges = read_u8(reader);
    out->single_id = read_u8(reader);
    out->add_accounts = read_u8(reader);
    out->has_cgroup = read_u8(reader);
    out->join_count = read_below(reader, GUEST_MAX_JOINS + 1);
    out->user = read_text(reader, PATH_MAX);
    out->workdir = read_text(reader, PATH_MAX);
    bool more = reader->left > 0;
    out->add_user = more && read_u8(reader);
    out->sudo = more && read_u8(reader);
    return read_end(reader);
}

static void put_list(struct buffer *out, char *const *list)
{
    uint32_t count = 0;
    while (list[count])
        count++;
    put_u32(out, count);
    for (uint32_t i = 0; i < count; i++)
        put_text(out, list[i]);
}

static char **read_list(struct reader *reader)
{
    uint32_t count = read_below(reader, (uint32_t)(reader->left / SMALLEST_TEXT_BYTES) + 1);
    char **list = calloc((size_t)count + 1, sizeof(*list));
    for (uint32_t i = 0; list && i < count; i++)
        list[i] = (char *)read_text(reader, GUEST_MAX_REQUEST_BYTES);
    return list;
}

void guest_exec_encode(const struct guest_exec *exec, struct buffer *out)
{
    put_list(out, exec->argv);
    put_list(out, exec->env);
    put_text(out, exec->user);
    put_text(out, exec->cwd);
    put_u8(out, exec->terminal);
    put_u32(out, exec->rows);
    put_u32(out, exec->columns);
    for (size_t i = 0; i < GUEST_RLIMIT_COUNT; i++) {
        put_u8(out, exec->rlimits[i].set);
        put_u64(out, exec->rlimits[i].soft);
        put_u64(out, exec->rlimits[i].hard);
    }
}

int guest_exec_decode(struct reader *reader, struct guest_exec *out)
{
    auto_free char **argv = read_list(reader);
    auto_free char **env = read_list(reader);
    if (!argv || !env)
        return -ENOMEM;
    out->user = read_text(reader, PATH_MAX);
    out->cwd = read_text(reader, PATH_MAX);
    out->terminal = read_u8(reader);
    out->rows = (uint16_t)read_below(reader, UINT16_MAX + 1);
    out->columns = (uint16_t)read_below(reader, UINT16_MAX + 1);
    for (size_t i = 0; i < GUEST_RLIMIT_COUNT; i++) {
        out->rlimits[i].set = read_u8(reader);
        out->rlimits[i].soft = read_u64(reader);
        out->rlimits[i].hard = read_u64(reader);
    }
    if (read_end(reader) < 0 || !argv[0])
        return -EBADMSG;
    out->argv = take_ptr(&argv);
    out->env = take_ptr(&env);
    return 0;
}

void guest_error_encode(const struct cloche_error *error, struct buffer *out)
{
    put_u32(out, (uint32_t)-error->code);
    put_text(out, error->type);
    put_text(out, error->field);
    put_text(out, error->message);
}

void guest_error_decode(struct reader *reader, struct cloche_error *out)
{
    int code = negative(-(int)read_below(reader, MAX_ERRNO));
    const char *type = read_text(reader, sizeof(out->type));
    const char *field = read_text(reader, sizeof(out->field));
    error_format(out, code, ERROR_PLAIN, "%s", read_text(reader, sizeof(out->message)));
    error_retype(out, type);
    error_blame(out, field);
}

void guest_report_encode(const struct guest_report *report, struct buffer *out)
{
    if (report->type == GUEST_STARTED) {
        put_u32(out, report->pid);
    } else if (report->type == GUEST_EXITED) {
        put_u32(out, report->exit_code);
        put_u32(out, report->signal);
        put_u32(out, report->full);
    } else if (report->type == GUEST_LIMITED) {
        put_u32(out, report->struck);
        put_u64(out, report->memory_peak_bytes);
    } else if (report->type == GUEST_OUTPUT) {
        put_u8(out, report->is_stderr);
        buffer_add(out, report->data, report->size);
    } else if (report->type == GUEST_FAILED) {
        put_u32(out, report->failure);
        guest_error_encode(&report->error, out);
    }
}

static const struct {
    enum guest_phase phase;
    enum guest_frame type;
    enum guest_phase next;
} permitted[] = {
    { PHASE_BOOTING, GUEST_READY, PHASE_OVER },
    { PHASE_BOOTING, GUEST_FAILED, PHASE_OVER },
    { PHASE_STARTING, GUEST_STARTED, PHASE_RUNNING },
    { PHASE_STARTING, GUEST_FAILED, PHASE_OVER },
    { PHASE_RUNNING, GUEST_OUTPUT, PHASE_RUNNING },
    { PHASE_RUNNING, GUEST_EXITED, PHASE_EXITED },
    { PHASE_EXITED, GUEST_OUTPUT, PHASE_EXITED },
    { PHASE_RUNNING, GUEST_LIMITED, PHASE_RUNNING },
    { PHASE_RUNNING, GUEST_FAILED, PHASE_OVER },
};

int guest_report_decode(struct frame *frame, enum guest_phase *phase, struct guest_report *out)
{
    size_t row = 0;
    while (permitted[row].phase != *phase || permitted[row].type != frame->type)
        if (++row == ARRAY_SIZE(permitted))
            return -EBADMSG;

    struct reader *reader = &frame->payload;
    struct guest_report report = { .type = permitted[row].type };
    if (report.type == GUEST_STARTED) {
        report.pid = read_below(reader, MAX_PID + 1);
    } else if (report.type == GUEST_EXITED) {
        report.exit_code = read_below(reader, 256);
        report.signal = read_below(reader, MAX_SIGNAL);
        report.full = read_below(reader, (FULL_DISK | FULL_SHM) + 1);
    } else if (report.type == GUEST_LIMITED) {
        report.struck = read_below(reader, (STRUCK_MEMORY | STRUCK_PROCESSES) + 1);
        report.memory_peak_bytes = read_u64(reader);
    } else if (report.type == GUEST_OUTPUT) {
        uint8_t stream = read_u8(reader);
        report.is_stderr = stream == 1;
        report.size = reader->left;
        report.data = read_bytes(reader, report.size);
        reader->failed |= stream > 1 || report.size == 0;
    } else if (report.type == GUEST_FAILED) {
        report.failure = read_below(reader, FAILURE_COUNT);
        guest_error_decode(reader, &report.error);
    }
    if (read_end(reader) < 0)
        return -EBADMSG;
    *phase = permitted[row].next;
    *out = report;
    return 0;
}

int guest_report_send(struct channel *channel, const struct guest_report *report)
{
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(report, &payload);
    int r = channel_send_buffer(channel, report->type, &payload);
    return r < 0 ? r : channel_wait_flush(channel, -1, NO_DEADLINE);
}

void guest_answer(int stream_fd, int code, const struct cloche_error *error)
{
    struct channel stream = channel_take(stream_fd, 0);
    struct guest_report report = { .type = code < 0 ? GUEST_FAILED : GUEST_READY };
    if (code < 0)
        report.error = *error;
    BEST_EFFORT(guest_report_send(&stream, &report));
    buffer_clear(&stream.out);
}

int guest_await_answer(struct channel *channel, const char *what, int cancel_fd, int64_t deadline,
                       struct cloche_error *err)
{
    struct frame frame;
    struct guest_report report = { 0 };
    enum guest_phase phase = PHASE_BOOTING;
    int r = channel_wait_receive(channel, &frame, cancel_fd, deadline);
    if (r == 0)
        r = guest_report_decode(&frame, &phase, &report);
    if (r < 0)
        return error_set(err, r, "%s", what);
    if (report.type == GUEST_READY)
        return 0;
    *err = report.error;
    return negative(err->code);
}
