/* Measuring a sandbox. A hostile process can keep its files in /proc locked, so they are read by a
 * child, which answers the client itself and which nothing waits for. */
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "keeper/keeper.h"

enum { PATIENCE_SECONDS = 10 };
/* Of /proc/PID/stat, counted from the one after the name; and of a line of /proc/net/dev. */
enum { STAT_PARENT = 1, STAT_FIRST_TIME = 11, STAT_LAST_TIME = 14, STAT_RESIDENT = 21 };
enum { NET_RECEIVED = 0, NET_SENT = 8 };

struct totals {
    uint64_t processes, ticks, resident_pages, read_bytes, write_bytes, received, sent;
};

static void read_numbers(const char *text, uint64_t *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        text += strspn(text, " ");
        out[i] = strtoull(text, NULL, 10);
        text += strcspn(text, " ");
    }
}

/* A process's times and bytes include those of the children that it has reaped. */
static void add_process(int process_fd, struct totals *totals)
{
    char line[1024];
    uint64_t fields[STAT_RESIDENT + 1];
    if (file_read_line(process_fd, "stat", line, sizeof(line)) < 0 || !strrchr(line, ')'))
        return;
    read_numbers(strrchr(line, ')') + 1, fields, ARRAY_SIZE(fields));
    for (size_t i = STAT_FIRST_TIME; i <= STAT_LAST_TIME; i++)
        totals->ticks += fields[i];
    if (fields[STAT_PARENT] > 1) { /* neither init nor a worker */
        totals->processes++;
        totals->resident_pages += fields[STAT_RESIDENT];
    }
    uint64_t bytes = 0;
    if (cgroup_read_number(process_fd, "io", "read_bytes:", &bytes) == 0)
        totals->read_bytes += bytes;
    if (cgroup_read_number(process_fd, "io", "write_bytes:", &bytes) == 0)
        totals->write_bytes += bytes;
}

static void add_interfaces(int proc_fd, struct totals *totals)
{
    auto_buffer struct buffer table = { 0 };
    char *rest = file_read(proc_fd, "1/net/dev", MIB, &table) < 0 ? NULL : buffer_text(&table);
    for (char *line = NULL; (line = strsep(&rest, "\n"));) {
        uint64_t fields[NET_SENT + 1];
        read_numbers(strchr(line, ':') ? strchr(line, ':') + 1 : "", fields, ARRAY_SIZE(fields));
        totals->received += fields[NET_RECEIVED];
        totals->sent += fields[NET_SENT];
    }
}

static struct totals add_up(pid_t init)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/root/proc", init);
    struct totals totals = { 0 };
    auto_dir DIR *proc = dir_list(AT_FDCWD, path);
    for (struct dirent *entry = NULL; proc && (entry = dir_next(proc));) {
        auto_close int fd =
            strchr("123456789", entry->d_name[0]) ? dir_open(dirfd(proc), entry->d_name) : -1;
        if (fd >= 0)
            add_process(fd, &totals);
    }
    if (proc)
        add_interfaces(dirfd(proc), &totals);
    return totals;
}

static json_t *number_or_null(bool known, uint64_t number)
{
    return known ? json_integer((json_int_t)number) : json_null();
}

static json_t *measure(const struct keeper *keeper, struct cgroup_usage usage)
{
    struct totals totals = add_up(keeper->isolation.init_pid);
    uint64_t resident = totals.resident_pages * (uint64_t)getpagesize();
    uint64_t limit = keeper->isolation.cgroup.memory_limit_bytes;
    uint64_t used = limit ? LESSER(usage.memory_bytes, limit) : resident;
    uint64_t cpu_us =
        usage.cpu_us ? usage.cpu_us : totals.ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    /* Loopback carries both directions of what the gateway relays, and counts each as both. */
    const struct gateway_counters *counters = keeper->network.counters;
    uint64_t sent = counters ? counters->sent_bytes : 0;
    uint64_t received = counters ? counters->received_bytes : 0;
    totals.sent -= LESSER(totals.sent, received);
    totals.received -= LESSER(totals.received, sent);
    cpu_set_t cpus = { 0 };
    sched_getaffinity(keeper->isolation.init_pid, sizeof(cpus), &cpus);
    return json_pack(
        "{s:o,s:I,s:i,s:I,s:I,s:o,s:I,s:o,s:I,s:I,s:I,s:I,s:I,s:I,s:I}", "time",
        time_to_json(clock_wall_ms()), "uptime_ms",
        (json_int_t)(clock_now_ms() - keeper->started_ms), "cpu_count", CPU_COUNT(&cpus),
        "cpu_time_ms", (json_int_t)(cpu_us / 1000), "memory_used_bytes", (json_int_t)used,
        "memory_available_bytes", number_or_null(limit, limit - used), "memory_resident_bytes",
        (json_int_t)resident, "memory_limit_bytes", number_or_null(limit, limit), "disk_read_bytes",
        (json_int_t)totals.read_bytes, "disk_write_bytes", (json_int_t)totals.write_bytes,
        "network_received_bytes", (json_int_t)totals.received, "network_sent_bytes",
        (json_int_t)totals.sent, "gateway_received_bytes", (json_int_t)received,
        "gateway_sent_bytes", (json_int_t)sent, "processes", (json_int_t)totals.processes);
}

uint64_t metrics_written_bytes(pid_t init)
{
    return add_up(init).write_bytes;
}

int metrics_in_child(int fd, void (*body)(const struct keeper *keeper, struct cgroup_usage usage),
                     const struct keeper *keeper)
{
    pid_t pid = fork();
    if (pid == 0) {
        pid = fork();
        struct cgroup_usage usage = cgroup_usage(&keeper->isolation.cgroup);
        alarm(PATIENCE_SECONDS);
        if (pid == 0 && fd_arrange(&fd, 1) == 0)
            body(keeper, usage);
        _exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    return pid < 0 || sys_reap(pid) != 0 ? -EAGAIN : 0;
}

static void answer(const struct keeper *keeper, struct cgroup_usage usage)
{
    struct channel channel = channel_take(STDIN_FILENO, 0);
    if (rpc_send_json(&channel, RPC_REPLY, measure(keeper, usage)) == 0)
        BEST_EFFORT(channel_wait_flush(&channel, -1, NO_DEADLINE));
}

int metrics_send(struct client *client, struct cloche_error *err)
{
    if (metrics_in_child(client->channel.fd, answer, client->keeper) < 0)
        return error_say(err, -EAGAIN, "cannot start a process to measure the sandbox");
    client->role = CLIENT_ANSWERED;
    return 0;
}
