/* Measuring a sandbox. A hostile process can keep its files in /proc locked, so they are read by a
 * child, which answers the client itself and which nothing waits for. */
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "wire/usage.h"

enum { PATIENCE_SECONDS = 10 };
static json_t *number_or_null(bool known, uint64_t number)
{
    return known ? json_integer((json_int_t)number) : json_null();
}

static struct usage measure_here(const struct keeper *keeper, struct cgroup_usage by_cgroup)
{
    struct usage usage = usage_of_namespace(keeper->isolation.init_pid);
    usage.memory_limit_bytes = keeper->isolation.cgroup.memory_limit_bytes;
    usage.memory_bytes = usage.memory_limit_bytes ? by_cgroup.memory_bytes : usage.resident_bytes;
    usage.cpu_us = by_cgroup.cpu_us ? by_cgroup.cpu_us : usage.cpu_us;
    /* Loopback carries both directions of what the gateway relays, and counts each as both. */
    const struct gateway_counters *counters = keeper->network.counters;
    usage.sent_bytes -= LESSER(usage.sent_bytes, counters ? counters->received_bytes : 0);
    usage.received_bytes -= LESSER(usage.received_bytes, counters ? counters->sent_bytes : 0);
    cpu_set_t cpus = { 0 };
    sched_getaffinity(keeper->isolation.init_pid, sizeof(cpus), &cpus);
    usage.cpu_count = (uint64_t)CPU_COUNT(&cpus);
    return usage;
}

static int hear_from_stand_in(struct usage *out, struct cloche_error *err)
{
    struct channel channel = channel_take(STDOUT_FILENO, GUEST_MAX_REPORT_BYTES);
    struct frame frame;
    struct guest_report report;
    int r = channel_wait_receive(&channel, &frame, -1,
                                 deadline_after((PATIENCE_SECONDS - 1) * INT64_C(1000)));
    if (r == 0 && frame.type == GUEST_FAILED &&
        guest_report_decode(&frame, &(enum guest_phase){ PHASE_BOOTING }, &report) == 0) {
        *err = report.error;
        return negative(err->code);
    }
    if (r == 0)
        r = frame.type == GUEST_USAGE ? usage_decode(&frame.payload, out) : -EBADMSG;
    return r < 0 ? error_set(err, r == -EPIPE ? -ESRCH : r, "measure the sandbox") : 0;
}

static json_t *describe(const struct keeper *keeper, const struct usage *usage)
{
    uint64_t limit = usage->memory_limit_bytes;
    uint64_t used = limit ? LESSER(usage->memory_bytes, limit) : usage->memory_bytes;
    const struct gateway_counters *counters = keeper->network.counters;
    uint64_t sent = counters ? counters->sent_bytes : 0;
    uint64_t received = counters ? counters->received_bytes : 0;
    return json_pack(
        "{s:o,s:I,s:I,s:I,s:I,s:o,s:I,s:o,s:I,s:I,s:I,s:I,s:I,s:I,s:I}", "time",
        time_to_json(clock_wall_ms()), "uptime_ms",
        (json_int_t)(clock_now_ms() - keeper->started_ms), "cpu_count",
        (json_int_t)usage->cpu_count, "cpu_time_ms", (json_int_t)(usage->cpu_us / 1000),
        "memory_used_bytes", (json_int_t)used, "memory_available_bytes",
        number_or_null(limit, limit - used), "memory_resident_bytes",
        (json_int_t)usage->resident_bytes, "memory_limit_bytes", number_or_null(limit, limit),
        "disk_read_bytes", (json_int_t)usage->read_bytes, "disk_write_bytes",
        (json_int_t)usage->write_bytes, "network_received_bytes", (json_int_t)usage->received_bytes,
        "network_sent_bytes", (json_int_t)usage->sent_bytes, "gateway_received_bytes",
        (json_int_t)received, "gateway_sent_bytes", (json_int_t)sent, "processes",
        (json_int_t)usage->processes);
}

int metrics_in_child(int fd, int other_fd,
                     void (*body)(const struct keeper *keeper, struct cgroup_usage usage),
                     const struct keeper *keeper)
{
    pid_t pid = fork();
    if (pid == 0) {
        pid = fork();
        struct cgroup_usage usage = cgroup_usage(&keeper->isolation.cgroup);
        alarm(PATIENCE_SECONDS);
        if (pid == 0 && fd_arrange((int[]){ fd, other_fd }, 2) == 0)
            body(keeper, usage);
        _exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    return pid < 0 || sys_reap(pid) != 0 ? -EAGAIN : 0;
}

/* A guest knows its processes, and the host what they have really cost. While it sleeps, its memory
 * is what the host holds for it. */
static int measure(const struct keeper *keeper, struct cgroup_usage by_cgroup, struct usage *out,
                   struct cloche_error *err)
{
    if (keeper->kind == KIND_SHELL) {
        out->memory_limit_bytes = spec_memory_bytes(&keeper->spec);
        return keeper->frozen ? 0 : hear_from_stand_in(out, err);
    }
    struct usage host = *out = measure_here(keeper, by_cgroup);
    if (keeper->kind == KIND_NATIVE)
        return 0;
    int r = keeper->frozen ? 0 : hear_from_stand_in(out, err);
    out->cpu_us = host.cpu_us;
    out->read_bytes = host.read_bytes;
    out->write_bytes = host.write_bytes - LESSER(host.write_bytes, keeper->machine.saved_bytes);
    out->cpu_count = keeper->machine.shape.cpu_count;
    out->memory_limit_bytes = spec_memory_bytes(&keeper->spec);
    return r;
}

static void answer(const struct keeper *keeper, struct cgroup_usage by_cgroup)
{
    struct channel channel = channel_take(STDIN_FILENO, 0);
    struct cloche_error error;
    struct usage usage = { 0 };
    int r = measure(keeper, by_cgroup, &usage, &error) < 0
                ? rpc_send_error(&channel, &error)
                : rpc_send_json(&channel, RPC_REPLY, describe(keeper, &usage));
    if (r == 0)
        BEST_EFFORT(channel_wait_flush(&channel, -1, NO_DEADLINE));
}

int metrics_send(struct client *client, struct cloche_error *err)
{
    const struct keeper *keeper = client->keeper;
    auto_close int stream_fd = keeper->kind == KIND_NATIVE || keeper->frozen
                                   ? -1
                                   : stand_in_open(keeper, ORDER_MEASURE, -1);
    if (metrics_in_child(client->channel.fd, GREATER(stream_fd, -1), answer, keeper) < 0)
        return error_say(err, -EAGAIN, "cannot start a process to measure the sandbox");
    client->role = CLIENT_ANSWERED;
    return 0;
}
